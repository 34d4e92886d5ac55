//! Outputs that another driver rounded differently.

use super::{assert_outcome, assert_verified, run_profile};
use crate::common::Driver::{Faulty, Pocl};
use crate::common::Machine;

const PIXEL_COUNT: usize = 1024;
const KERNEL_SOURCE: &str = "kernel void k(global uchar *y, write_only image2d_t image) {
    int i = get_global_id(0);
    float value = i * (1.0f / 6);
    y[i] = convert_uchar_sat_rte(value);
    write_imagef(image, (int2)(i, 0), (float4)(value / 255));
}";
const SPEC_TEXT: &str = "global: 1024
args:
  - { name: y, type: uchar, count: 1024, output: true }
  - { name: image, type: uchar4, image: [1024, 1], normalized: true, output: true }
expect: { files: { y: y.bin, image: image.bin } }";

#[test]
fn a_difference_of_one_passes_only_at_a_rounding_boundary() {
    let machine = Machine::with_drivers(&[Pocl]);
    // One value in six is a tie, and these round every tie up.
    let expected = (0..PIXEL_COUNT).map(|index| ((index + 3) / 6) as u8);
    machine.write_file("y.bin", Vec::from_iter(expected.clone()));
    machine.write_file(
        "image.bin",
        Vec::from_iter(expected.flat_map(|value| [value; 4])),
    );
    let results = run_profile(&machine, KERNEL_SOURCE, SPEC_TEXT);
    assert_verified(&results);
    assert_eq!(results[0]["max_error"], 1.0);
    for (old, new, expected) in [
        (
            "rte(value)",
            "rte(value + (i == 600))",
            "1 of the 1024 values of y differ: y[600]",
        ),
        ("_sat_rte(value)", "_sat(value)", "values of y differ"),
        ("value / 255", "value / 256", "values of image differ"),
    ] {
        assert_outcome(
            &run_profile(&machine, &KERNEL_SOURCE.replace(old, new), SPEC_TEXT),
            expected,
        );
    }
}

#[test]
fn a_small_error_of_a_native_function_is_inconclusive() {
    let machine = Machine::with_drivers(&[Pocl]);
    let code = "kernel void k(global float *y) { y[0] = native_recip(4.0f); }";
    let spec = "global: 1\nargs: [{ name: y, type: float, count: 1, output: true }]
expect: { files: { y: y.bin } }";
    for (expected_value, outcome) in [(0.2502_f32, "inconclusive: "), (0.26, "wrong: ")] {
        machine.write_file("y.bin", expected_value.to_le_bytes());
        assert_outcome(&run_profile(&machine, code, spec), outcome);
    }
}

#[test]
fn an_imprecise_native_function_is_named_as_the_cause() {
    let machine = Machine::with_drivers(&[Faulty("imprecise-native")]);
    let code = "kernel void k(global float *y) { y[0] = native_recip(4.0f); }";
    let spec = "global: 1\nargs: [{ name: y, type: float, count: 1, output: true }]
expect: { files: { y: y.bin } }";
    for (expected_value, outcome) in [(0.25_f32, "inconclusive: this driver's"), (0.5, "wrong: ")] {
        machine.write_file("y.bin", expected_value.to_le_bytes());
        assert_outcome(&run_profile(&machine, code, spec), outcome);
    }
}
