use proptest::prelude::*;

use super::*;

/// Returns whether a difference is found, and if so whether rounding may explain it.
fn compare_texts(runs: [&[&str]; 2], may_have_rounding: bool) -> Option<bool> {
    let identity = DeviceIdentity {
        names: ["pthread-skylake-", "cpu-skylake-avx5", "7.1"]
            .map(String::from)
            .into(),
        number_pairs: vec![[4096.0, 8192.0]],
    };
    let create_stream = |text: &&str| StreamContent {
        bytes: text.as_bytes().into(),
        is_truncated: false,
        hash: xxhash_rust::xxh3::xxh3_64(text.as_bytes()),
    };
    let streams = runs.map(|texts| Vec::from_iter(texts.iter().map(create_stream)));
    let streams = streams.each_ref().map(Vec::from_iter);
    compare_streams([&streams[0], &streams[1]], &identity, may_have_rounding)
        .map(|difference| difference.may_be_rounding)
}

#[test]
fn times_device_names_and_last_digits_are_not_differences() {
    for (first, second) in [
        ("done in 12 ms", "done in 130 ms"),
        ("elapsed: 0.01", "elapsed: 0.20"),
        ("kernel_time_ms=3 sum=7", "kernel_time_ms=4 sum=7"),
        (
            "12.5 GB/s, 3 frames per second",
            "9.5 GB/s, 4 frames per second",
        ),
        ("on pthread-skylake-avx512", "on cpu-skylake-avx512"),
        ("WARNING: unsupported OpenCL implementation\nok", "ok"),
        ("driver 3.0", "driver 7.1"),
        ("max group 4096", "max group 8192"),
        ("mean  0.333", "mean 0.334"),
        ("energy -1234.5678", "energy -1234.5702"),
        ("a\r\nb\n", "b\n\x1b[1ma\x1b[0m\n"),
    ] {
        assert_eq!(compare_texts([&[first], &[second]], false), None, "{first}");
    }
}

#[test]
fn only_the_parts_that_vary_on_one_driver_are_noise() {
    let baseline = ["seed 1 sum 42\ntmp_x", "seed 8 sum 42\ntmp_y"];
    let compare = |runs: [&str; 2]| compare_texts([&baseline, &runs], false);
    assert_eq!(
        compare(["seed 3 sum 42\ntmp_z", "seed 3 sum 42\ntmp_w"]),
        None
    );
    assert_eq!(
        compare(["seed 3 sum 43\ntmp_z", "seed 4 sum 43\ntmp_w"]),
        Some(false)
    );
}

#[test]
fn changed_results_are_differences() {
    for (first, second, is_small) in [
        ("result 42 in 3 ms", "result 0 in 4 ms", false),
        ("time 3 ms, result 42", "time 4 ms, result 0", false),
        ("3 ms, sum 42", "4 ms, sum 0", false),
        ("done", "OpenCL error -5\ndone", false),
        ("PASS", "FAIL", false),
        ("sum 1.5", "sum nan", false),
        ("sum 17.12", "sum 27.12", false),
        ("done", "done\nusing the CPU path", false),
        ("checksum 1000000", "checksum 1000001", true),
        ("error 1.2e-06", "error 3.4e-06", true),
        (
            "MD5=9e107d9d372bb6826bd81d3542a419d6",
            "MD5=e4d909c290d0fb1ca068ffaddf22cbd0",
            true,
        ),
        ("\0\x01", "\0\x02", true),
    ] {
        assert_eq!(
            compare_texts([&[first], &[second]], false),
            Some(false),
            "{first}"
        );
        assert_eq!(
            compare_texts([&[first], &[second]], true),
            Some(is_small),
            "{first}"
        );
    }
}

proptest! {
    #![proptest_config(crate::testing::make_proptest_config())]

    #[test]
    fn an_added_line_is_the_only_difference(text in "([-+.0-9aeéx \r\n]|ms|0x|7[.]1){0,40}") {
        prop_assert_eq!(compare_texts([&[&text], &[&format!("{text}\n")]], false), None);
        prop_assert_eq!(compare_texts([&[&text], &[&format!("{text}\nWRONG")]], false), Some(false));
    }
}
