//! The convolution benchmark, through the real binary on real drivers.

use std::collections::BTreeSet;
use std::fs;

use crate::common::{Driver, Machine, Output};
use serde_json::Value;

/// Shapes that fill no tile: odd sizes, strides, padding, dilation, groups, depthwise, and a single
/// pixel.
const IRREGULAR_LAYERS: [&str; 10] = [
    "channels=5,size=9,filters=7,kernel=3,pad=1",
    "channels=4,size=11,filters=17,kernel=5,stride=2,pad=2",
    "channels=6,size=11,filters=9,kernel=3,pad=2,dilation=2,groups=3",
    "channels=7,size=19,filters=7,kernel=3,pad=1,groups=7",
    "channels=32,size=7,filters=34,kernel=3,groups=2",
    "channels=9,size=6,filters=70,kernel=1",
    "channels=9,size=7,filters=10,kernel=1,stride=2",
    "channels=2,size=5,filters=10,kernel=1,pad=2",
    "channels=2,size=13,filters=10,kernel=2,stride=3,dilation=3,pad=4",
    "channels=1,size=1,filters=1,kernel=1",
];
/// A layer that has Winograd, implicit and im2col variants.
const ALL_METHODS_LAYER: &str = "channels=16,size=10,filters=16,kernel=3,pad=1";

fn format_bench_command(layers: &[&str], batch_size: usize) -> String {
    format!(
        "bench conv --batch {batch_size} --layer {}",
        layers.join(" --layer ")
    )
}

fn get_variants(result: &Value) -> &[Value] {
    result["variants"].as_array().unwrap()
}

/// Asserts that every variant of every result is correct, and returns the methods that ran.
fn assert_verified_methods(output: &Output) -> BTreeSet<String> {
    assert_eq!(
        output.exit_status, 0,
        "{}\n{}",
        output.stdout, output.stderr
    );
    let mut methods = BTreeSet::new();
    for variant in output.list_results().iter().flat_map(get_variants) {
        assert_eq!(variant["outcome"], "ok", "{variant}");
        assert!(variant["error"].as_f64().unwrap() < 2e-5);
        methods.insert(
            variant["variant"]
                .as_str()
                .unwrap()
                .split('-')
                .next()
                .unwrap()
                .to_owned(),
        );
    }
    methods
}

/// Runs `line` on PoCL with `from` replaced by `to` in the kernel file `file`.
fn run_with_edit(command_line: &str, file_name: &str, old_text: &str, new_text: &str) -> Output {
    let machine = Machine::with_drivers(&[Driver::Pocl]);
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/assets/kernels/conv"))
        .unwrap()
        .flatten()
    {
        let mut source = fs::read_to_string(entry.path()).unwrap();
        if entry.file_name() == file_name {
            assert!(
                source.contains(old_text),
                "{file_name} no longer has `{old_text}`"
            );
            source = source.replace(old_text, new_text);
        }
        machine.write_file(
            &format!("kernels/conv/{}", entry.file_name().display()),
            source,
        );
    }
    crate::common::collect_output(
        machine
            .create_command(command_line)
            .env("CLSCOPE_KERNELS", machine.resolve_path("kernels")),
    )
}

#[test]
fn default_suite_is_alexnet_and_scores_the_fastest_variant() {
    let output = Machine::with_drivers(&[Driver::Pocl]).run_clscope("bench conv --json");
    assert!(
        // A slow or loaded machine gets reduced layers, which may also have other methods.
        assert_verified_methods(&output)
            .is_superset(&["im2col", "implicit", "winograd"].map(String::from).into())
    );
    let results = output.list_results();
    assert!(
        results
            .iter()
            .map(|result| &result["subject"])
            .eq(["conv1", "conv2", "conv3", "conv4", "conv5"].iter())
    );
    for result in &results {
        assert_eq!(
            (&result["class"], &result["unit"]),
            (&"fp32".into(), &"GFLOP/s".into())
        );
        assert!(
            result["size"]
                .as_str()
                .unwrap()
                .starts_with(&format!("batch {}", result["batch"]))
        );
        let fastest = get_variants(result)
            .iter()
            .map(|variant| variant["rate"].as_f64().unwrap())
            .fold(0.0, f64::max);
        assert!((result["rate"].as_f64().unwrap() / fastest - 1.0).abs() < 1e-9);
        assert_eq!(result["best_plain"]["variant"], result["variant"]);
    }
}

#[test]
fn irregular_shapes_are_correct_on_two_cpu_drivers() {
    let output = Machine::with_drivers(&[Driver::Pocl, Driver::Rusticl])
        .run_clscope(&(format_bench_command(&IRREGULAR_LAYERS, 3) + " --json"));
    assert!(
        assert_verified_methods(&output)
            .iter()
            .eq(["direct", "im2col", "implicit", "strip", "winograd"])
    );
    assert_eq!(output.list_results().len(), 2 * IRREGULAR_LAYERS.len());
    assert!(
        output
            .list_results()
            .iter()
            .all(|result| result["batch"] == 3)
    );
}

#[test]
fn gpu_kernels_have_no_invalid_accesses_or_races() {
    let machine = Machine::with_drivers(&[Driver::Oclgrind]);
    // The race detector is slow, so these are the smallest layers that reach each kernel and each
    // kind of edge.
    let layers = [
        "channels=16,size=3,filters=16,kernel=3,pad=1",
        "channels=2,size=9,filters=2,kernel=3,stride=2,pad=1,groups=2",
        "channels=3,size=6,filters=33,kernel=1",
        "channels=32,size=2,filters=3,kernel=1",
    ];
    let mut command = machine.create_command(&(format_bench_command(&layers, 1) + " --json"));
    let output = crate::common::collect_output(
        command
            .env("OCLGRIND_DATA_RACES", "1")
            .env("OCLGRIND_LOG", machine.resolve_path("log")),
    );
    assert!(
        assert_verified_methods(&output)
            .iter()
            .eq(["direct", "im2col", "implicit", "sliced", "winograd"])
    );
    assert!(output.stdout.contains("implicit-gemm-split2"));
    assert_eq!(fs::read_to_string(machine.resolve_path("log")).unwrap(), "");
}

#[test]
fn gpu_variants_are_correct_on_irregular_shapes() {
    let grouped = "channels=96,size=5,filters=10,kernel=3,stride=2,pad=2,dilation=2,groups=2";
    let layers = [
        IRREGULAR_LAYERS[1],
        IRREGULAR_LAYERS[2],
        IRREGULAR_LAYERS[7],
        IRREGULAR_LAYERS[8],
        IRREGULAR_LAYERS[9],
        grouped,
        "channels=3,size=12,filters=3,kernel=9,stride=2,pad=8,groups=3",
        ALL_METHODS_LAYER,
    ];
    let machine = Machine::with_drivers(&[Driver::Faulty("gpu")]);
    // PoCL reports as many compute units as it has threads.
    let output = crate::common::collect_output(
        machine
            .create_command(&(format_bench_command(&layers, 3) + " --json"))
            .env("POCL_MAX_PTHREAD_COUNT", "12"),
    );
    assert_verified_methods(&output);
    let has_variant = |result: &Value, name: &str| {
        get_variants(result)
            .iter()
            .any(|variant| variant["variant"] == name)
    };
    let results = output.list_results();
    assert!(
        results
            .iter()
            .all(|result| has_variant(result, "sliced") && has_variant(result, "sliced-compact")),
        "{}",
        output.stdout
    );
    assert!(
        get_variants(&results[5])
            .iter()
            .any(|variant| variant["variant"].as_str().unwrap().contains("-split"))
    );
    assert!(has_variant(&results[6], "direct"), "{}", results[6]);
    // PoCL emulates local memory.
    for suffix in ["32x8", "32x4", "registers"] {
        assert!(
            has_variant(&results[7], &format!("implicit-gemm-{suffix}")),
            "{}",
            results[7]
        );
    }
}

#[test]
fn slow_device_runs_and_reports_a_reduced_layer() {
    let line = "bench conv --json --layer channels=256,size=13,filters=384,kernel=3,pad=1";
    let result = Machine::with_drivers(&[Driver::Oclgrind])
        .run_clscope(line)
        .get_result("oclgrind");
    assert_eq!(
        (&result["outcome"], &result["subject"]),
        (&"ok".into(), &"256x13-384 k3 p1".into())
    );
    assert_eq!(result["size"], "batch 1, cut to 4x7-48 k3 p1");
    assert_eq!(
        result["layer"],
        "channels=4,size=7,filters=48,kernel=3,pad=1"
    );
}

#[test]
fn large_batch_runs_in_passes() {
    let layer = "channels=16,size=41,filters=16,kernel=3,pad=1";
    let output = Machine::with_drivers(&[Driver::Pocl])
        .run_clscope(&(format_bench_command(&[layer], 251) + " --json"));
    assert_eq!(assert_verified_methods(&output).len(), 3);
    assert_eq!(output.get_result("pocl")["size"], "batch 251");
}

#[test]
fn miscomputing_driver_has_no_score() {
    let output = Machine::with_drivers(&[Driver::Faulty("miscompute")])
        .run_clscope(&(format_bench_command(&[ALL_METHODS_LAYER], 2) + " --json"));
    let result = &output.list_results()[0];
    assert_eq!(
        (output.exit_status, &result["outcome"]),
        (1, &"wrong".into())
    );
    assert!(result.get("rate").is_none() && result["best_plain"].is_null());
    assert!(
        get_variants(result)
            .iter()
            .all(|variant| variant["outcome"] == "wrong" && variant.get("rate").is_none())
    );
}

#[test]
fn failing_variant_is_reported_and_others_still_run() {
    for (replacement, outcome) in [("1.0f + *point", "wrong"), ("if", "failed")] {
        let output = run_with_edit(
            &format_bench_command(&[ALL_METHODS_LAYER], 2),
            "winograd_block.h",
            "values[y] = *point",
            &format!("values[y] = {replacement}"),
        );
        // The tile size depends on the CPU's vector width and core count.
        let is_reported = (2..=6).any(|size| {
            output
                .stdout
                .contains(&format!("winograd-{size}x{size} {outcome}"))
        });
        assert!(
            is_reported && output.stdout.contains("-gemm"),
            "{}",
            output.stdout
        );
        assert_eq!(output.exit_status == 1, outcome == "wrong");
    }
}

#[test]
fn rejects_a_kernel_without_fp32_range() {
    let line = format_bench_command(&[IRREGULAR_LAYERS[5]], 2) + " --json";
    let output = run_with_edit(
        &line,
        "stage.h",
        "(((global const UnalignedVector *)(address))->lanes)",
        "clamp(((global const UnalignedVector *)(address))->lanes, -65504.0f, 65504.0f)",
    );
    let result = output.get_result("pocl");
    assert_eq!(result["outcome"], "wrong");
    assert!(
        result["message"]
            .as_str()
            .unwrap()
            .starts_with("on inputs scaled by 1e12"),
        "{result}"
    );
}

#[test]
fn rejects_a_layer_beyond_device_or_host_memory() {
    let line =
        format_bench_command(&["channels=4096,size=8192,filters=1,kernel=1"], 256) + " --json";
    let result = Machine::with_drivers(&[Driver::Pocl])
        .run_clscope(&line)
        .get_result("pocl");
    assert_eq!(result["outcome"], "out-of-memory");
    assert!(
        result["message"]
            .as_str()
            .unwrap()
            .starts_with("batch 256 needs 256 TiB in one buffer"),
        "{result}"
    );

    let line = format_bench_command(&["channels=256,size=256,filters=1,kernel=1"], 32)
        + " --memory-limit 1GiB --json";
    let result = Machine::with_drivers(&[Driver::Pocl])
        .run_clscope(&line)
        .get_result("pocl");
    assert!(
        result["message"]
            .as_str()
            .unwrap()
            .ends_with("--memory-limit), limit 1 GiB"),
        "{result}"
    );
}

#[test]
fn custom_suite_keeps_its_layer_names() {
    let machine = Machine::with_drivers(&[Driver::Pocl]);
    let layer = "channels: 3, size: 8, filters: 16, kernel";
    machine.write_file(
        "my net.yaml",
        format!("\u{feff}layers:\r\n- {{ name: stem, {layer}: 3 }}\r\n- {{ {layer}: 1 }}\r\n"),
    );
    let output = machine.run_clscope("bench conv --suite 'my net.yaml' --json");
    assert!(!assert_verified_methods(&output).is_empty());
    assert!(
        output
            .list_results()
            .iter()
            .map(|result| &result["subject"])
            .eq(["stem", "layer2"].iter())
    );
}

#[test]
fn invalid_input_reports_the_error_and_choices() {
    let machine = Machine::with_drivers(&[Driver::Pocl]);
    machine.write_file("bad.yaml", "layers: [{ name: stem, chanels: 3 }]");
    for (arguments, expected) in [
        (
            "--suite resnet",
            "did you mean `resnet50`? The choices are: alexnet, mobilenet, resnet50, vgg16",
        ),
        ("--suite missing.yaml", "missing.yaml: No such file"),
        (
            "--suite bad.yaml",
            "bad.yaml: layer 1 (stem): unknown key `chanels`; did you mean `channels`?",
        ),
        ("--layer channels=3,size=8,filters=4", "`kernel` is missing"),
        ("--batch 257", "--batch must be from 1 to 256"),
    ] {
        let output = machine.run_clscope(&format!("bench conv {arguments}"));
        assert!(
            output.exit_status == 2 && output.stderr.contains(expected),
            "{arguments}: {}",
            output.stderr
        );
    }
}

/// Runs `layers` on two threads, since the variants divide their work by the thread count.
fn run_on_two_threads(drivers: &[Driver], layers: &[&str], batch_size: usize) -> Output {
    let machine = Machine::with_drivers(drivers);
    let mut command =
        machine.create_command(&(format_bench_command(layers, batch_size) + " --json"));
    crate::common::collect_output(command.env("POCL_MAX_PTHREAD_COUNT", "2"))
}

#[test]
fn cpu_variants_are_correct_across_blocks_and_strides() {
    let layers = [
        // Unfused Winograd, with a partial block of channels and a partial panel.
        "channels=268,size=9,filters=246,kernel=3,pad=1,groups=2",
        // Fused Winograd, with the phases of a stride and blocks narrower than the image.
        "channels=3,size=260,filters=16,kernel=13,stride=2,pad=6",
        // `strip-gemm`, with several blocks of weights, panels and strips.
        "channels=20,size=33,filters=150,kernel=3,stride=3,pad=2,dilation=2,groups=2",
        // `direct`, with a filter column of two steps and several strips.
        "channels=2,size=41,filters=2,kernel=19,pad=9,groups=2",
    ];
    let output = run_on_two_threads(&[Driver::Pocl], &layers, 2);
    assert!(
        assert_verified_methods(&output)
            .iter()
            .eq(["direct", "im2col", "implicit", "strip", "winograd"])
    );
}

#[test]
fn cpu_variants_are_correct_on_narrower_vectors() {
    let drivers = [Driver::Faulty("lanes-4"), Driver::Faulty("lanes-8")];
    let layers = ["channels=10,size=23,filters=14,kernel=3,stride=2,pad=1,groups=2"];
    let output = run_on_two_threads(&drivers, &layers, 2);
    assert!(
        assert_verified_methods(&output)
            .iter()
            .eq(["direct", "im2col", "implicit", "strip", "winograd"])
    );
    assert_eq!(output.list_results().len(), 2);
}
