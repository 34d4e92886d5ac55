//! Convolution on Hopper's tensor cores. See `fused.cl`.

mod cost;
mod geometry;
mod stages;
mod tiling;

use super::tensor_weights::TensorFormat;
use super::{AccuracyClass, ConvVariant, ConvWorkload};
use crate::bench::ptx::TensorInstruction;
use crate::opencl::Capabilities;
use geometry::FusedGeometry;
use tiling::{PIXELS_PER_FRAGMENT, TileShape, Tiling};

/// With fewer filters after merging groups, most of the narrowest tile would be padding.
const MIN_FILTER_COUNT: usize = 8;
/// Each candidate is a program of its own, which takes most of a second to build.
const MAX_CANDIDATE_COUNT: usize = 3;
/// The estimate's typical error. Slower tilings are not timed.
const MAX_ESTIMATE_RATIO: f64 = 1.08;
/// The same between tilings with and without a packed input, which have separate estimates.
const MAX_PACKED_CANDIDATE_COUNT: usize = 2;
const MAX_PACKED_ESTIMATE_RATIO: f64 = 1.2;

/// The variants with the most promising tilings, with the expected fastest first.
pub fn create_variants(
    capabilities: &Capabilities,
    workload: ConvWorkload,
    accuracy_class: AccuracyClass,
) -> Vec<ConvVariant> {
    let geometry = FusedGeometry::new(workload);
    let format = TensorFormat::from_class(accuracy_class);
    let is_supported = TensorInstruction::Wgmma.is_supported(capabilities)
        && geometry.layer.filters_per_group() >= MIN_FILTER_COUNT
        && format.is_accurate(geometry.count_steps())
        && i32::try_from(geometry.count_positions()).is_ok();
    if !is_supported {
        return Vec::new();
    }
    let compute_unit_count = capabilities.compute_unit_count.max(1);
    let create_variant = |tiling| {
        let stages = stages::create_stages(geometry, tiling, format, compute_unit_count);
        format.create_variant(
            TensorInstruction::Wgmma,
            &format_suffix(tiling.shape),
            stages,
        )
    };
    let tilings = select_tilings(&geometry, format.part_count(), compute_unit_count);
    tilings.into_iter().map(create_variant).collect()
}

/// Such as "-3x64x128": consumers, pixels per consumer, and filters.
fn format_suffix(shape: TileShape) -> String {
    let pixel_count = shape.fragment_count * PIXELS_PER_FRAGMENT;
    let suffix = format!(
        "-{}x{pixel_count}x{}",
        shape.consumer_count, shape.filter_count
    );
    match shape.split_count {
        1 if shape.is_packed => format!("{suffix}-packed"),
        1 => suffix,
        count => format!("{suffix}-split{count}"),
    }
}

fn select_tilings(
    geometry: &FusedGeometry,
    part_count: usize,
    compute_unit_count: usize,
) -> Vec<Tiling> {
    let mut estimates: Vec<(f64, Tiling)> = TileShape::list_candidates(geometry, part_count)
        .into_iter()
        .filter(|shape| {
            shape.split_count == 1
                || shape.count_tiles(geometry, geometry.batch_size) <= compute_unit_count
        })
        .filter_map(|shape| Tiling::new(geometry, shape))
        .map(|tiling| {
            (
                cost::estimate_cycles(geometry, &tiling, compute_unit_count),
                tiling,
            )
        })
        .collect();
    estimates.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut suffixes = std::collections::HashSet::new();
    estimates.retain(|(_, tiling)| suffixes.insert(format_suffix(tiling.shape)));
    let min_unpacked_cycles = estimates
        .iter()
        .find(|(_, tiling)| !tiling.shape.is_packed)
        .map_or(0.0, |(cycles, _)| *cycles);
    let (mut packed_indices, mut unpacked_indices) =
        (0..MAX_PACKED_CANDIDATE_COUNT, 0..MAX_CANDIDATE_COUNT);
    estimates.retain(|(cycles, tiling)| {
        let (max_ratio, indices) = match tiling.shape.is_packed {
            true => (MAX_PACKED_ESTIMATE_RATIO, &mut packed_indices),
            false => (MAX_ESTIMATE_RATIO, &mut unpacked_indices),
        };
        *cycles <= min_unpacked_cycles * max_ratio && indices.next().is_some()
    });
    estimates.into_iter().map(|(_, tiling)| tiling).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::bench::conv::ConvLayer;
    use crate::bench::conv::layer::tests::generate_layers;

    #[test]
    fn selects_tiles_that_fill_whole_waves() {
        let select_suffix = |channel_count, size, batch_size| {
            let layer = ConvLayer {
                padding: 1,
                ..ConvLayer::new_dense(channel_count, size, channel_count, 3)
            };
            let geometry = FusedGeometry::new(ConvWorkload { layer, batch_size });
            format_suffix(select_tilings(&geometry, 1, 132)[0].shape)
        };
        // 264 tiles.
        assert_eq!(select_suffix(512, 28, 16), "-3x64x128");
        assert!(select_suffix(512, 7, 1).contains("-split"));
    }

    #[test]
    fn packs_the_input_only_if_many_filter_tiles_share_it() {
        let list_suffixes = |layer| {
            let geometry = FusedGeometry::new(ConvWorkload {
                layer,
                batch_size: 32,
            });
            let tilings = select_tilings(&geometry, 1, 132).into_iter();
            Vec::from_iter(tilings.map(|tiling| format_suffix(tiling.shape))).join(" ")
        };
        let shortcut = ConvLayer {
            stride: 2,
            ..ConvLayer::new_dense(1024, 14, 2048, 1)
        };
        assert!(list_suffixes(shortcut).starts_with("-1x128x128-packed "));
        assert!(!list_suffixes(ConvLayer::new_dense(1024, 14, 64, 1)).contains("packed"));
        assert!(!list_suffixes(ConvLayer::new_dense(256, 14, 2048, 3)).contains("packed"));
    }

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn tiling_covers_each_weight_once_within_register_limit(
            layer in generate_layers(),
            batch_size in 1..20usize,
            part_count in 1..=2usize,
        ) {
            let geometry = FusedGeometry::new(ConvWorkload { layer, batch_size });
            for tiling in select_tilings(&geometry, part_count, 132).into_iter().take(1) {
                let steps = tiling.list_steps(&geometry).into_iter().filter(|step| step.0 == 0);
                let mut taps: Vec<usize> = steps.flat_map(|step| step.1).flatten().collect();
                taps.sort_unstable();
                prop_assert!(taps.into_iter().eq(0..geometry.layer.weights_per_filter()));
                let shape = tiling.shape;
                let register_count = tiling.consumer_register_count * shape.count_consumers()
                    + tiling.producer_register_count * shape.producer_count;
                let launch_count = 512 / shape.warpgroup_count() / 8 * 8;
                prop_assert!(register_count <= launch_count * shape.warpgroup_count());
                prop_assert!(shape.producer_count <= tiling.buffer_count);
            }
        }
    }
}
