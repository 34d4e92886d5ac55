//! Local memory read bandwidth, and the expected output of `local.cl`.

use super::iterated_kernel::{IteratedKernel, compute_wrapping_sum};
use super::shape::LaunchShape;
use crate::bench::Session;
use crate::bench::programs::VariantPrograms;
use crate::bench::sweep::{VariantSweep, sweep_variants};
use crate::measure::WorkUnit;
use crate::opencl::Capabilities;

const SOURCE_FILE: &str = "peak/local.cl";
/// Must match the kernel.
const ROW_COUNT: usize = 16;
/// 16 KiB: half the minimum local memory size, and within any CPU's L1 cache.
const WORDS_PER_TILE: usize = 4096;

fn list_shapes(device: &Capabilities) -> Vec<LaunchShape> {
    LaunchShape::list_candidates(device, "uint", 4, &[1, 4])
}

fn count_columns(shape: LaunchShape) -> usize {
    WORDS_PER_TILE / ROW_COUNT / shape.vector_width
}

fn format_build_options(shape: LaunchShape) -> String {
    format!(
        "{} -D COLUMNS={}",
        shape.format_build_options(),
        count_columns(shape)
    )
}

pub(super) fn list_variant_programs(device: &Capabilities) -> Vec<VariantPrograms> {
    Vec::from_iter(list_shapes(device).into_iter().map(|shape| {
        let program = (SOURCE_FILE, format_build_options(shape));
        VariantPrograms::new("peak local-bandwidth".into(), &shape, [program])
    }))
}

pub(super) fn sweep_shapes(session: &mut Session) -> VariantSweep<LaunchShape> {
    let column_step = 1;
    let table: Vec<u32> = [column_step as u32]
        .into_iter()
        .chain((0..WORDS_PER_TILE).map(|_| rand::random()))
        .collect();
    let shapes = list_shapes(&session.context.capabilities);
    sweep_variants(session, shapes, 0.0..1.0, |session, &shape, _| {
        let column_count = count_columns(shape);
        let iter_vectors = || table[1..].chunks(shape.vector_width);
        let sum_column = |column| {
            compute_wrapping_sum(
                iter_vectors()
                    .skip(column)
                    .step_by(column_count)
                    .flatten()
                    .copied(),
            )
        };
        let column_sums: Vec<u32> = (0..column_count).map(sum_column).collect();
        let compute_checksums = &|iteration_count| {
            let compute_checksum =
                |item| {
                    compute_wrapping_sum((0..iteration_count).map(|iteration| {
                        column_sums[(item + iteration * column_step) % column_count]
                    }))
                };
            (0..column_count).map(compute_checksum).collect()
        };
        IteratedKernel {
            source_file: SOURCE_FILE,
            build_options: format_build_options(shape),
            assembly_patch: None,
            work_group_size: shape.work_group_size,
            input_table: &table,
            work_per_iteration: (4 * ROW_COUNT * shape.vector_width) as f64,
            work_unit: WorkUnit::Byte,
            compute_checksums,
        }
        .measure_rate(session)
    })
}
