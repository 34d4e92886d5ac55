use proptest::prelude::*;

use super::super::{ConvLayer, select_variants};
use super::*;
use crate::bench::conv::layer::tests::generate_layers;
use crate::opencl::DeviceKind;

fn make_cpu_capabilities(float_vector_width: usize) -> Capabilities {
    Capabilities {
        kind: DeviceKind::Cpu,
        compute_unit_count: 2,
        max_work_group_size: 4096,
        float_vector_width,
        ..Capabilities::default()
    }
}

/// The name and the launch count of each variant that precedes `implicit-gemm`.
fn describe_variants(lane_count: usize, layer_text: &str) -> String {
    let workload = ConvWorkload {
        layer: layer_text.parse().unwrap(),
        batch_size: 10,
    };
    let descriptions = select_variants(&make_cpu_capabilities(lane_count), workload)
        .into_iter()
        .take_while(|variant| variant.name != "implicit-gemm")
        .map(|variant| format!("{}:{}", variant.name, variant.stages.len()));
    Vec::from_iter(descriptions).join(" ")
}

#[test]
fn selects_variants_by_shape() {
    for (layer_text, expected) in [
        ("channels=64,size=56,filters=256,kernel=1", "strip-gemm:1"),
        (
            "channels=3,size=224,filters=384,kernel=16,stride=16",
            "strip-gemm:1",
        ),
        (
            "channels=64,size=28,filters=64,kernel=9,stride=3",
            "strip-gemm:1",
        ),
        (
            "channels=96,size=27,filters=256,kernel=5,pad=2,groups=2",
            "winograd-4x4:1",
        ),
        (
            "channels=256,size=13,filters=384,kernel=3,pad=1",
            "winograd-5x5:3",
        ),
        (
            "channels=192,size=35,filters=384,kernel=3,stride=2",
            "winograd-6x6:3 strip-gemm:1",
        ),
        (
            "channels=128,size=28,filters=128,kernel=31,pad=15,groups=128",
            "direct:1",
        ),
        (
            "channels=8,size=28,filters=24,kernel=3,groups=2",
            "direct:1 strip-gemm:1",
        ),
        // The strip of one output row would have 2^25 values.
        ("channels=4096,size=8192,filters=64,kernel=1", ""),
    ] {
        assert_eq!(describe_variants(16, layer_text), expected, "{layer_text}");
    }
}

#[test]
fn device_without_vectors_uses_the_scalar_kernels() {
    let layer_text = "channels=96,size=27,filters=256,kernel=5,pad=2,groups=2";
    assert_eq!(describe_variants(1, layer_text), "winograd-4x4:3");
    assert_eq!(
        describe_variants(1, "channels=64,size=56,filters=256,kernel=1"),
        ""
    );
}

#[test]
fn memory_check_includes_the_workspace() {
    let workload = ConvWorkload {
        layer: ConvLayer::new_dense(64, 56, 256, 1),
        batch_size: 10,
    };
    let compute_total_bytes = |compute_unit_count| -> u64 {
        let capabilities = Capabilities {
            compute_unit_count,
            ..make_cpu_capabilities(16)
        };
        create_variants(&capabilities, workload)[0]
            .list_buffer_sizes(10)
            .iter()
            .sum()
    };
    // Each of the 124 further workers has at least one row of every channel.
    assert!(compute_total_bytes(64) > compute_total_bytes(2) + 124 * 64 * 56 * 4);
}

proptest! {
    #![proptest_config(crate::testing::make_proptest_config())]

    #[test]
    fn strip_gemm_reads_within_its_strip(layer in generate_layers(), batch_size in 1..12usize) {
        let cpu = VectorCpu { lane_count: 8, compute_unit_count: 2 };
        if let Some(variant) = strip_gemm::create_variant(cpu, ConvWorkload { layer, batch_size }) {
            let stage = &variant.stages[0];
            let ([_, row_count, _, pitch, channel_stride, _], offsets) =
                stage.lookup_table.split_first_chunk().unwrap();
            let (tap_offsets, pixel_offsets) = offsets.split_at(layer.weights_per_filter());
            let max_offset =
                tap_offsets.iter().max().unwrap() + pixel_offsets.iter().max().unwrap();
            let last_channel_start = (layer.channels_per_group() as u32 - 1) * channel_stride;
            prop_assert_eq!(max_offset + 1, last_channel_start + row_count * pitch);
            prop_assert!(row_count * pitch + 8 <= *channel_stride);
        }
    }
}
