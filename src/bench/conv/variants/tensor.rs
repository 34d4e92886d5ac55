//! Implicit GEMM with NVIDIA's `mma` instruction. See `tensor.h` and the kernels that include it.

use super::chunks::{CHANNELS_PER_STEP, ChunkSchedule, MAX_HALO_LENGTH};
use super::planes::PlaneLayout;
use super::tensor_weights::{CHANNELS_PER_OCTET, TensorFormat, WeightLayout};
use super::{AccuracyClass, ConvLayer, ConvVariant, KernelStage, LaunchExtent, format_defines};
use crate::bench::ptx::TensorInstruction;
use crate::opencl::Capabilities;

/// The kernels require these sizes.
const WORK_GROUP_SIZE: usize = 128;
const FILTERS_PER_TILE: usize = 64;
const COLUMNS_PER_TILE: usize = 256;
/// The maximum steps per chunk, which keeps a work-group within 48 KiB of local memory.
const MAX_STEP_COUNT: usize = 5;
/// With fewer filters in a group, nearly all of a tile would be padding.
const MIN_FILTER_COUNT: usize = 16;

pub fn create_variant(
    capabilities: &Capabilities,
    layer: ConvLayer,
    accuracy_class: AccuracyClass,
) -> Option<ConvVariant> {
    if !TensorInstruction::Mma.is_supported(capabilities)
        || layer.filters_per_group() < MIN_FILTER_COUNT
    {
        return None;
    }
    let format = TensorFormat::from_class(accuracy_class);
    let (part_count, terms) = (format.part_count(), format.list_terms());
    let planes = PlaneLayout::new_padded(layer);
    let chunks = ChunkSchedule::new(&planes, MAX_STEP_COUNT);
    if !format.is_accurate(chunks.iter_steps().count()) {
        return None;
    }

    let groups = layer.group_count;
    let filters = layer.filters_per_group();
    let pitch = planes.row_pitch;
    let octet_count = count_octets(&planes);
    let tail_length = chunks.compute_tail_length();
    let steps: Vec<_> = terms
        .iter()
        .flat_map(|term| chunks.iter_steps().map(|taps| (term.0, taps)))
        .collect();
    let macro_values = [
        ("LANES", 1),
        ("PARTS", part_count),
        ("HALO", MAX_HALO_LENGTH),
        ("STEPS", MAX_STEP_COUNT),
    ];
    let geometry = [
        groups,
        octet_count,
        pitch,
        tail_length,
        filters,
        layer.compute_output_size(),
        terms.len() * chunks.chunk_count(),
        steps.len(),
    ];
    let weight_layout = WeightLayout {
        layer,
        merged_group_count: 1,
        tile_filter_count: FILTERS_PER_TILE,
        steps,
    };
    let multiply = KernelStage {
        weight_packing: Some(weight_layout.into_packing(format)),
        lookup_table: terms
            .iter()
            .flat_map(|term| chunks.build_chunk_table(term.1 * octet_count))
            .collect(),
        ..KernelStage::new(
            ("tensor_tile.cl", "multiply"),
            WORK_GROUP_SIZE,
            format_defines(macro_values),
            geometry,
            move |images| {
                let items = count_column_tiles(images, pitch)
                    * groups
                    * filters.div_ceil(FILTERS_PER_TILE)
                    * WORK_GROUP_SIZE;
                LaunchExtent {
                    image_count: images,
                    work_item_count: items,
                    target_value_count: images * layer.output_value_count(),
                }
            },
        )
    };
    let stages = vec![
        create_conversion_stage(planes, part_count, tail_length),
        multiply,
    ];
    Some(format.create_variant(TensorInstruction::Mma, "", stages))
}

/// The plane count of one group and part: its channels in every phase, padded to whole steps.
fn count_octets(planes: &PlaneLayout) -> usize {
    (planes.layer.channels_per_group() * planes.phase_count.pow(2))
        .next_multiple_of(CHANNELS_PER_STEP)
        / CHANNELS_PER_OCTET
}

/// The number of work-groups that cover one plane.
fn count_column_tiles(image_count: usize, row_pitch: usize) -> usize {
    (image_count * row_pitch * row_pitch).div_ceil(COLUMNS_PER_TILE)
}

fn create_conversion_stage(
    planes: PlaneLayout,
    part_count: usize,
    tail_length: usize,
) -> KernelStage {
    let PlaneLayout {
        layer,
        phase_count: phases,
        row_pitch: pitch,
        ..
    } = planes;
    let channels = layer.channels_per_group();
    let octet_count = count_octets(&planes);
    let geometry = [
        layer.group_count,
        octet_count,
        pitch,
        tail_length,
        channels,
        layer.input_size,
        layer.stride,
        layer.padding,
    ];
    let extent = move |images| {
        let plane_count = layer.group_count * octet_count;
        let length = count_column_tiles(images, pitch) * COLUMNS_PER_TILE + tail_length;
        let target_values = plane_count * part_count * length * CHANNELS_PER_OCTET / 2;
        LaunchExtent {
            image_count: images,
            work_item_count: plane_count * length.next_multiple_of(WORK_GROUP_SIZE),
            target_value_count: target_values,
        }
    };
    let phase_origins = |phase| {
        (0..channels).map(move |channel| channel << 16 | (phase / phases) << 8 | (phase % phases))
    };
    let mut origins: Vec<u32> = (0..phases * phases)
        .flat_map(phase_origins)
        .map(|origin| origin as u32)
        .collect();
    origins.resize(octet_count * CHANNELS_PER_OCTET, u32::MAX);
    let defines = format_defines([("LANES", 1), ("PARTS", part_count)]);
    KernelStage {
        lookup_table: origins,
        ..KernelStage::new(
            ("tensor_input.cl", "convert_planes"),
            WORK_GROUP_SIZE,
            defines,
            geometry,
            extent,
        )
    }
}
