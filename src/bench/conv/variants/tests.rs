use super::*;

const HOPPER: Option<(u32, u32)> = Some((9, 0));

fn make_gpu_capabilities(nvidia_compute_capability: Option<(u32, u32)>) -> Capabilities {
    Capabilities {
        kind: DeviceKind::Gpu,
        compute_unit_count: 132,
        max_work_group_size: 256,
        local_memory_bytes: 48 << 10,
        max_buffer_bytes: 1 << 30,
        nvidia_compute_capability,
        ..Capabilities::default()
    }
}

fn list_names(capabilities: &Capabilities, layer: ConvLayer, batch_size: usize) -> Vec<String> {
    let variants = select_variants(capabilities, ConvWorkload { layer, batch_size });
    variants.into_iter().map(|variant| variant.name).collect()
}

/// The variants' names without their tile shapes.
fn list_methods(architecture: Option<(u32, u32)>, layer: ConvLayer, batch_size: usize) -> String {
    let variants = select_variants(
        &make_gpu_capabilities(architecture),
        ConvWorkload { layer, batch_size },
    );
    let mut methods = Vec::from_iter(variants.iter().map(ConvVariant::get_method_name));
    methods.dedup();
    methods.join(" ")
}

#[test]
fn selects_variants_by_shape_and_architecture() {
    let pointwise = ConvLayer::new_dense(64, 56, 256, 1);
    // A large depth excludes the methods whose error grows fastest.
    let [shallow, deep] = [512, 2048].map(|channels| ConvLayer::new_dense(channels, 14, 256, 3));
    let [depthwise, large_depthwise] = [3, 31].map(|kernel_size| ConvLayer {
        group_count: 144,
        ..ConvLayer::new_dense(144, 56, 144, kernel_size)
    });
    for (architecture, layer, expected) in [
        (Some((7, 5)), pointwise, "implicit-gemm"),
        (Some((8, 9)), pointwise, "mma-3xbf16 implicit-gemm mma-fp16"),
        (
            HOPPER,
            pointwise,
            "wgmma-3xbf16 mma-3xbf16 implicit-gemm wgmma-fp16 mma-fp16",
        ),
        (
            None,
            shallow,
            "winograd-6x6 winograd-3x3 implicit-gemm im2col-gemm",
        ),
        (
            HOPPER,
            deep,
            "winograd-4x4 winograd-3x3 implicit-gemm im2col-gemm wgmma-fp16 mma-fp16",
        ),
        (
            HOPPER,
            depthwise,
            "direct wgmma-3xbf16 implicit-gemm im2col-gemm wgmma-fp16",
        ),
        (None, large_depthwise, "direct implicit-gemm im2col-gemm"),
    ] {
        assert_eq!(list_methods(architecture, layer, 128), expected);
    }
}

#[test]
fn splits_only_workloads_that_underutilize_the_gpu() {
    let list_split_variants = |layer, batch_size| {
        let mut names = list_names(&make_gpu_capabilities(Some((8, 0))), layer, batch_size);
        names.retain(|name| name == "sliced" || name.contains("-split"));
        names.join(" ")
    };
    let reduction_layer = ConvLayer::new_dense(1024, 14, 256, 1);
    assert_eq!(
        list_split_variants(reduction_layer, 1),
        "sliced mma-3xbf16-split32 implicit-gemm-split32 mma-fp16-split32"
    );
    assert_eq!(
        list_split_variants(reduction_layer, 16),
        "sliced mma-3xbf16-split4 implicit-gemm-split4 mma-fp16-split4"
    );
    assert_eq!(list_split_variants(reduction_layer, 128), "");
    assert_eq!(
        list_split_variants(ConvLayer::new_dense(37, 31, 50, 5), 1),
        "sliced"
    );
}

#[test]
fn product_tiles_fit_the_local_memory() {
    let list_tiles = |local_memory_bytes, is_local_memory_emulated| {
        let capabilities = Capabilities {
            local_memory_bytes,
            is_local_memory_emulated,
            ..make_gpu_capabilities(None)
        };
        let names = list_names(&capabilities, ConvLayer::new_dense(64, 56, 256, 1), 128);
        names.join(" ").replace("implicit-", "")
    };
    assert_eq!(
        list_tiles(32 << 10, false),
        "gemm gemm-32x8 gemm-32x4 gemm-16x4"
    );
    assert_eq!(
        list_tiles(32 << 10, true),
        "gemm gemm-32x8 gemm-32x4 gemm-16x4 gemm-registers"
    );
    assert_eq!(list_tiles(8 << 10, false), "gemm-32x4 gemm-16x4");
    assert_eq!(list_tiles(1 << 10, false), "gemm-registers");
}

#[test]
fn passes_are_balanced_and_within_buffer_limit() {
    let capabilities = make_gpu_capabilities(None);
    let layer = ConvLayer::new_dense(64, 226, 64, 3);
    let workload = ConvWorkload {
        layer,
        batch_size: 10,
    };
    let im2col = select_variants(&capabilities, workload).pop().unwrap();
    assert_eq!(im2col.select_pass_size(&capabilities, workload, 10), Ok(4));
    let buffer_sizes = im2col.list_buffer_sizes(4);
    assert!(
        buffer_sizes
            .iter()
            .all(|bytes| *bytes < capabilities.max_buffer_bytes)
    );
    assert_eq!(
        create_implicit_gemm(&capabilities, layer).select_pass_size(&capabilities, workload, 8),
        Ok(5)
    );
}
