//! The variants for CPUs with SIMD vectors. Their tasks fit a core's L2 cache.

mod panel;
mod strip;
mod strip_direct;
mod strip_gemm;
mod winograd;

use super::{
    ConvVariant, ConvWorkload, KernelStage, LaunchExtent, direct, format_defines, select_lane_count,
};
use crate::bench::conv::detail::ConvAlgorithm;
use crate::opencl::Capabilities;

/// PoCL gives its first thread more than an equal part of the work-groups, so with one worker per
/// compute unit some threads would get none.
const WORKERS_PER_COMPUTE_UNIT: usize = 2;
/// Enough tasks for a compute unit that the last one leaves the others idle only briefly.
const TASKS_PER_COMPUTE_UNIT: usize = 4;
/// `COUNTER_LENGTH` in `task_queue.h`. It is also the alignment of each worker's memory.
const COUNTER_LENGTH: usize = 32;
/// If Winograd's method saves this factor of multiplications, `strip-gemm` is never faster.
const DECISIVE_MULTIPLY_REDUCTION: f64 = 2.5;

/// The task counter and the workers' memory. See `task_queue.h`.
#[derive(Clone, Copy)]
pub struct Workspace {
    worker_count: usize,
    pub worker_length: usize,
}

impl Workspace {
    pub fn count_values(self) -> usize {
        COUNTER_LENGTH + self.worker_count * self.worker_length
    }
}

#[derive(Clone, Copy)]
struct VectorCpu {
    lane_count: usize,
    compute_unit_count: usize,
}

impl VectorCpu {
    /// x86 has 16 vector registers at widths up to 256 bits, and 32 at 512 bits.
    fn has_32_registers(self) -> bool {
        self.lane_count == 16
    }

    fn get_min_task_count(self) -> usize {
        TASKS_PER_COMPUTE_UNIT * self.compute_unit_count
    }

    /// A stage whose work-items are workers, with `worker_length` floats of memory each.
    fn create_stage(
        self,
        source_and_kernel: (&'static str, &'static str),
        mut defines: Vec<(&'static str, String)>,
        geometry_fields: [usize; 8],
        worker_length: usize,
        count_target_values: impl Fn(usize) -> usize + 'static,
    ) -> KernelStage {
        let worker_count = WORKERS_PER_COMPUTE_UNIT * self.compute_unit_count;
        defines.extend(format_defines([("LANES", self.lane_count)]));
        let extent = move |image_count| LaunchExtent {
            image_count,
            work_item_count: worker_count,
            target_value_count: count_target_values(image_count),
        };
        KernelStage {
            workspace: Some(Workspace {
                worker_count,
                worker_length: worker_length.next_multiple_of(COUNTER_LENGTH),
            }),
            ..KernelStage::new(source_and_kernel, 1, defines, geometry_fields, extent)
        }
    }
}

/// The variants that apply to `workload`, with the expected fastest first.
pub fn create_variants(capabilities: &Capabilities, workload: ConvWorkload) -> Vec<ConvVariant> {
    let cpu = VectorCpu {
        lane_count: select_lane_count(capabilities),
        compute_unit_count: capabilities.compute_unit_count.max(1),
    };
    let direct = strip_direct::create_variant(cpu, workload)
        .or_else(|| direct::create_variant(capabilities, workload.layer));
    let winograd = winograd::create_variant(cpu, workload);
    let is_winograd_decisive = winograd.as_ref().is_some_and(|variant| {
        matches!(variant.algorithm, ConvAlgorithm::Winograd { multiply_reduction }
            if multiply_reduction >= DECISIVE_MULTIPLY_REDUCTION)
    });
    let gemm = strip_gemm::create_variant(cpu, workload).filter(|_| !is_winograd_decisive);
    [direct, winograd, gemm].into_iter().flatten().collect()
}

/// The smallest part size that divides `count` into as few parts as `max_size` does.
fn balance_part_size(count: usize, max_size: usize) -> usize {
    count.div_ceil(count.div_ceil(max_size.max(1)))
}

/// Divides `total` into full parts and a remainder, and returns the size and count of each kind.
fn count_parts(total: usize, part_size: usize) -> [(usize, usize); 2] {
    let remainder = total % part_size;
    [
        (part_size, total / part_size),
        (remainder, usize::from(remainder > 0)),
    ]
}

#[cfg(test)]
mod tests;
