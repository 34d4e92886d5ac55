use proptest::prelude::*;

use super::*;

pub fn generate_layers() -> impl Strategy<Value = ConvLayer> {
    let value_ranges = [1..200usize, 1..300, 1..200, 1..12, 1..5, 0..6, 1..4, 1..9];
    value_ranges.prop_filter_map("invalid layer shape", |values| {
        let mut layer = ConvLayer::from_values(values);
        layer.channel_count *= layer.group_count;
        layer.filter_count *= layer.group_count;
        layer.validate_shape().ok()
    })
}

#[test]
fn traffic_excludes_skipped_rows_and_sectors() {
    let count_input_values = |kernel_size, stride| {
        let layer = ConvLayer {
            stride,
            ..ConvLayer::new_dense(1, 64, 1, kernel_size)
        };
        layer.compute_traffic_bytes(1) as usize / 4
            - layer.output_value_count()
            - layer.weight_count()
    };
    assert_eq!(count_input_values(3, 2), 64 * 64);
    assert_eq!(count_input_values(1, 2), 32 * 64);
    assert_eq!(count_input_values(1, 16), 4 * 32);
}

#[test]
fn invalid_layer_error_names_reason_and_choices() {
    for (text, expected) in [
        (
            "chanels=4",
            "did you mean `channels`? The choices are: channels, size,",
        ),
        ("channels=4,size=8,filters=6", "`kernel` is missing"),
        ("channels=4,size", "expected key=value, got `size`"),
        ("size=8,size=9", "duplicate key `size`"),
        (
            "stride=0",
            "`stride` must be an integer from 1 to 64, got `0`",
        ),
        (
            "channels=4,size=8,filters=6,kernel=3,groups=4",
            "use one of 1, 2",
        ),
        (
            "channels=4,size=8,filters=6,kernel=3,dilation=4",
            "kernel size 9 exceeds the padded image size 8",
        ),
        (
            "channels=4096,size=8,filters=6,kernel=3",
            "36864 weights per filter exceed the limit of 32768",
        ),
        (
            "channels=16384,size=8,filters=16384,kernel=1",
            "268435456 weights per layer",
        ),
    ] {
        let error = text.parse::<ConvLayer>().unwrap_err().to_string();
        assert!(error.contains(expected), "{text}: {error}");
    }
}

proptest! {
    #![proptest_config(crate::testing::make_proptest_config())]

    #[test]
    fn round_trips_through_text(layer in generate_layers()) {
        prop_assert_eq!(layer.to_string().replace(',', " , ").parse(), Ok(layer));
    }

    #[test]
    fn arbitrary_text_yields_error_or_valid_layer(
        text in "channels=[0-9]{1,5},size=[0-9]{1,4},filters=[0-9]{1,4},kernel=[0-9]\
                 (,(stride|pad|dilation|groups|\\PC{0,3})=\
                 (-?[0-9]{1,2}|[0-9]{20}|\\PC{0,2})){0,2}"
    ) {
        match text.parse::<ConvLayer>() {
            Ok(layer) => {
                prop_assert!(layer.compute_flop_per_image() >= 2.0);
                prop_assert!(layer.compute_traffic_bytes(256) > 0);
            }
            Err(error) => prop_assert!(!error.to_string().is_empty()),
        }
    }
}
