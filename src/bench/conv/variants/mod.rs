//! Device-independent descriptions of the convolution variants, and the rules that select them.

mod chunks;
mod cpu;
mod direct;
mod fused;
mod planes;
mod product;
mod small_workload;
mod tensor;
mod tensor_weights;
mod toom_cook;
mod winograd;

use std::fmt;

use super::pipeline::compute_buffer_bytes;
use super::{AccuracyClass, ConvLayer, ConvWorkload};
use crate::bench::conv::detail::ConvAlgorithm;
use crate::bench::kernels::AssemblyPatch;
use crate::opencl::{Capabilities, DeviceKind};
use crate::outcome::Failure;
use cpu::Workspace;
use planes::PlaneLayout;
use product::ProductTile;

/// Keeps a launch's indices well within 32 bits.
const MAX_VALUES_PER_PASS: usize = 1 << 30;
/// The target number of intermediate values per pass: the last-level cache on a CPU, and a small
/// fraction of memory on a GPU.
const CPU_SCRATCH_VALUE_COUNT: usize = 1 << 22;
const GPU_SCRATCH_VALUE_COUNT: usize = 1 << 28;

/// A chain of kernels from the NCHW input to the NCHW output.
pub struct ConvVariant {
    pub name: String,
    pub accuracy_class: AccuracyClass,
    /// Whether it is pure OpenCL C, without vendor assembly.
    pub is_pure_opencl_c: bool,
    pub algorithm: ConvAlgorithm,
    pub stages: Vec<KernelStage>,
}

/// One kernel. Its arguments are the source, the target, a `Pass`, the geometry, and then the
/// weights, the table and the workspace, if present.
pub struct KernelStage {
    pub source_file: &'static str,
    pub kernel_name: &'static str,
    /// The work-group size.
    pub work_group_size: usize,
    /// Preprocessor definitions. Sizes go in `geometry_fields` where possible, so that layers share
    /// programs.
    defines: Vec<(&'static str, String)>,
    /// The fields of the kernel's geometry struct.
    pub geometry_fields: [usize; 8],
    pub weight_packing: Option<WeightPacking>,
    pub lookup_table: Vec<u32>,
    /// Maps the image count of a pass to its launch size.
    pub compute_launch_extent: Box<dyn Fn(usize) -> LaunchExtent>,
    /// A patch for the built program's assembly, which is then rebuilt.
    pub assembly_patch: Option<AssemblyPatch>,
    pub workspace: Option<Workspace>,
}

/// The size of one launch.
pub struct LaunchExtent {
    /// The value of `Pass::images` for the kernel.
    pub image_count: usize,
    pub work_item_count: usize,
    pub target_value_count: usize,
}

/// Rearranges the layer's weights for a kernel. Packing is deferred until the memory check passes.
pub struct WeightPacking {
    value_count: usize,
    pub pack_weights: WeightPackFunction,
}

type WeightPackFunction = Box<dyn Fn(&[f32]) -> Vec<u32>>;

impl KernelStage {
    fn new(
        (source_file, kernel_name): (&'static str, &'static str),
        work_group_size: usize,
        defines: Vec<(&'static str, String)>,
        geometry_fields: [usize; 8],
        extent: impl Fn(usize) -> LaunchExtent + 'static,
    ) -> Self {
        let compute_launch_extent = Box::new(extent);
        Self {
            source_file,
            kernel_name,
            work_group_size,
            defines,
            geometry_fields,
            weight_packing: None,
            lookup_table: Vec::new(),
            compute_launch_extent,
            assembly_patch: None,
            workspace: None,
        }
    }

    pub fn get_source_path(&self) -> String {
        format!("conv/{}", self.source_file)
    }

    pub fn format_build_options(&self) -> String {
        let defines = self
            .defines
            .iter()
            .map(|(name, value)| format!(" -D {name}={value}"));
        format!(
            "-D ITEMS={}{}",
            self.work_group_size,
            defines.collect::<String>()
        )
    }
}

fn format_defines<const N: usize>(
    macro_values: [(&'static str, usize); N],
) -> Vec<(&'static str, String)> {
    macro_values
        .map(|(name, value)| (name, value.to_string()))
        .into()
}

/// The variants that apply to `workload`, by accuracy class, with the expected fastest first.
pub fn select_variants(capabilities: &Capabilities, workload: ConvWorkload) -> Vec<ConvVariant> {
    let layer = workload.layer;
    let create_split_variant = |class| {
        small_workload::create_split_variant(capabilities, workload, |layer| {
            tensor::create_variant(capabilities, layer, class)
        })
    };
    let tiles = ProductTile::list_for_device(capabilities, layer.filters_per_group());
    let is_vector_cpu = select_lane_count(capabilities) > 1;
    let mut variants = if is_vector_cpu {
        cpu::create_variants(capabilities, workload)
    } else {
        Vec::from_iter(direct::create_variant(capabilities, layer))
    };
    variants.extend(fused::create_variants(
        capabilities,
        workload,
        AccuracyClass::Fp32,
    ));
    for is_compact in [false, true] {
        variants.extend(small_workload::create_sliced_variant(
            capabilities,
            workload,
            is_compact,
        ));
    }
    variants.extend(create_split_variant(AccuracyClass::Fp32));
    variants.extend(small_workload::create_split_variant(
        capabilities,
        workload,
        |layer| Some(create_implicit_gemm(capabilities, layer)),
    ));
    variants.extend(tensor::create_variant(
        capabilities,
        layer,
        AccuracyClass::Fp32,
    ));
    variants.extend(
        tiles
            .iter()
            .filter(|_| !is_vector_cpu)
            .filter_map(|tile| winograd::create_variant(capabilities, layer, *tile)),
    );
    variants.extend(tiles.iter().map(|tile| {
        create_gemm(
            capabilities,
            "implicit-gemm",
            PlaneLayout::new_padded(layer),
            *tile,
        )
    }));
    if layer.kernel_size > 1 {
        variants.push(create_gemm(
            capabilities,
            "im2col-gemm",
            PlaneLayout::new_im2col(layer),
            tiles[0],
        ));
    }
    variants.extend(fused::create_variants(
        capabilities,
        workload,
        AccuracyClass::Tensor,
    ));
    variants.extend(create_split_variant(AccuracyClass::Tensor));
    variants.extend(tensor::create_variant(
        capabilities,
        layer,
        AccuracyClass::Tensor,
    ));
    variants
}

/// The variant that supports every layer on every device.
pub fn create_implicit_gemm(capabilities: &Capabilities, layer: ConvLayer) -> ConvVariant {
    let tile = ProductTile::list_for_device(capabilities, layer.filters_per_group())[0];
    create_gemm(
        capabilities,
        "implicit-gemm",
        PlaneLayout::new_padded(layer),
        tile,
    )
}

fn create_gemm(
    capabilities: &Capabilities,
    method_name: &str,
    plane_layout: PlaneLayout,
    tile: ProductTile,
) -> ConvVariant {
    let multiply = tile.create_stage(
        plane_layout.to_matrix_product(),
        plane_layout.compute_tap_offsets(),
    );
    let split =
        (!plane_layout.matches_input_layout()).then(|| plane_layout.create_stage(capabilities));
    ConvVariant::new_fp32(
        format!("{method_name}{}", tile.name_suffix),
        split.into_iter().chain([multiply]).collect(),
    )
}

/// The number of floats in a work-item's vector: the SIMD width on a CPU, and 1 elsewhere.
fn select_lane_count(capabilities: &Capabilities) -> usize {
    match capabilities.float_vector_width {
        lanes @ 4.. if capabilities.kind == DeviceKind::Cpu => 1 << lanes.min(16).ilog2(),
        _ => 1,
    }
}

/// The work-group size. It is 1 with explicit vectors, so that the driver does not vectorize across
/// work-items.
fn select_work_group_size(capabilities: &Capabilities) -> usize {
    match capabilities.kind {
        _ if select_lane_count(capabilities) > 1 => 1,
        DeviceKind::Cpu | DeviceKind::Simulator => {
            1 << capabilities.max_work_group_size.min(32).ilog2()
        }
        _ => 1 << capabilities.max_work_group_size.min(128).ilog2(),
    }
}

impl fmt::Display for ConvVariant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name)
    }
}

impl ConvVariant {
    fn new_fp32(name: String, stages: Vec<KernelStage>) -> Self {
        Self {
            name,
            accuracy_class: AccuracyClass::Fp32,
            is_pure_opencl_c: true,
            algorithm: ConvAlgorithm::Fma,
            stages,
        }
    }

    /// The first two words of the name. Any others describe a tile shape or a split.
    pub fn get_method_name(&self) -> &str {
        let separator = self.name.match_indices('-').nth(1);
        separator.map_or(&self.name, |(index, _)| &self.name[..index])
    }

    /// The value count of each intermediate buffer.
    pub fn iter_scratch_lengths(&self, image_count: usize) -> impl Iterator<Item = usize> {
        self.stages[..self.stages.len() - 1]
            .iter()
            .map(move |stage| (stage.compute_launch_extent)(image_count).target_value_count)
    }

    /// The size of every buffer that the variant needs besides the batch's input and output.
    pub fn list_buffer_sizes(&self, image_count: usize) -> Vec<u64> {
        let weights = self
            .stages
            .iter()
            .filter_map(|stage| Some(stage.weight_packing.as_ref()?.value_count));
        let workspaces = self
            .stages
            .iter()
            .filter_map(|stage| Some(stage.workspace?.count_values()));
        self.iter_scratch_lengths(image_count)
            .chain(weights)
            .chain(workspaces)
            .map(compute_buffer_bytes)
            .collect()
    }

    /// The number of images per pass: at most `max_image_count`, and about equal in all passes.
    pub fn select_pass_size(
        &self,
        capabilities: &Capabilities,
        workload: ConvWorkload,
        max_image_count: usize,
    ) -> Result<usize, Failure> {
        let weights = self
            .stages
            .iter()
            .filter_map(|stage| stage.weight_packing.as_ref())
            .map(|packing| packing.value_count);
        let weights: usize = weights.sum();
        let is_addressable = |images: &usize| {
            let batch = [
                workload.layer.input_value_count() * images,
                workload.layer.output_value_count() * images,
                weights,
            ];
            self.iter_scratch_lengths(*images)
                .chain(batch)
                .all(|values| values <= MAX_VALUES_PER_PASS)
        };
        // Each pass rereads all weights, so scratch buffers smaller than the weights save nothing.
        let target_scratch_values = if capabilities.kind.runs_on_host() {
            CPU_SCRATCH_VALUE_COUNT.max(2 * weights) * capabilities.compute_unit_count.div_ceil(4)
        } else {
            GPU_SCRATCH_VALUE_COUNT.min(capabilities.max_buffer_bytes as usize / 8)
        };
        let fits_scratch_target = |images: &usize| {
            *images == 1
                || self.iter_scratch_lengths(*images).sum::<usize>() <= target_scratch_values
        };
        let images = (1..=workload.batch_size.min(max_image_count))
            .rev()
            .filter(is_addressable)
            .find(fits_scratch_target);
        let images = images.ok_or_else(|| {
            Failure::unsupported(format!(
                "buffer size for one image of layer {} exceeds the 4 GiB limit",
                workload.layer.format_label()
            ))
        })?;
        Ok(workload
            .batch_size
            .div_ceil(workload.batch_size.div_ceil(images)))
    }
}

#[cfg(test)]
mod tests;
