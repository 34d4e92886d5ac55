//! Compiles the benchmarks' kernels for AMD and Intel GPUs, and checks their spills and occupancy.
//!
//! usage: scripts/benchmark portability [TARGET | SUBJECT_PREFIX]...
//!
//! It needs the offline compilers, and finds them through the user's settings.

#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, HashMap};
use std::process::{Command, ExitCode};

use clscope::bench::programs::{BenchmarkProgram, VariantPrograms, list_variant_programs};
use clscope::opencl::{Capabilities, DeviceKind};
use serde_json::Value;

/// Each target, with the compute units of a typical GPU.
const TARGETS: [(&str, usize); 5] = [
    ("amd:gfx906", 60),
    ("amd:gfx90a", 104),
    (DUAL_ISSUE_TARGET, 48),
    ("intel:tgllp", 96),
    ("intel:dg2", 512),
];
const DUAL_ISSUE_TARGET: &str = "amd:gfx1100";
const MIN_AMD_WAVE_COUNT: f64 = 4.0;
const MIN_DUAL_ISSUE_FRACTION: f64 = 0.9;

struct KernelFigures {
    name: String,
    register_count: u64,
    spill_bytes: u64,
    wave_count: f64,
    /// Of the fp32 multiply-adds.
    dual_issue_fraction: f64,
    meets_limits: bool,
}

fn make_capabilities(target: &str, compute_unit_count: usize) -> Capabilities {
    let mut extensions = vec!["cl_khr_fp16".to_owned()];
    extensions.extend(target.starts_with("amd").then(|| "cl_khr_fp64".into()));
    Capabilities {
        kind: DeviceKind::Gpu,
        compute_unit_count,
        max_work_group_size: 256,
        float_vector_width: 1,
        local_memory_bytes: 64 << 10,
        max_buffer_bytes: 1 << 30,
        extensions,
        ..Capabilities::default()
    }
}

fn compute_dual_issue_fraction(instructions: &[Value]) -> f64 {
    let count_operations = |prefix: &str| {
        let words = instructions
            .iter()
            .flat_map(|instruction| instruction["text"].as_str().unwrap().split_whitespace());
        words.filter(|word| word.starts_with(prefix)).count() as f64
    };
    let dual_count = count_operations("v_dual_fma");
    dual_count / (dual_count + count_operations("v_fma")).max(1.0)
}

fn inspect_program(target: &str, program: &BenchmarkProgram) -> Vec<KernelFigures> {
    let path = format!(
        "{}/assets/kernels/{}",
        env!("CARGO_MANIFEST_DIR"),
        program.source_file
    );
    let output = Command::new(env!("CARGO_BIN_EXE_clscope"))
        .args(["inspect", &path, "--json", "--target", target])
        .args(program.build_options.split_whitespace())
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "cannot compile {path} {} for {target}: {}{}",
        program.build_options,
        String::from_utf8_lossy(&output.stderr),
        String::from_utf8_lossy(&output.stdout)
    );
    let document: Value = serde_json::from_slice(&output.stdout).unwrap();
    let kernels = document["results"][0]["kernels"].as_array().unwrap();
    assert!(!kernels.is_empty(), "{path} has no kernel on {target}");
    Vec::from_iter(kernels.iter().map(|kernel| {
        let spill_bytes = kernel["spill_bytes"].as_u64().unwrap();
        let wave_count = kernel["waves_per_simd"].as_f64().unwrap();
        KernelFigures {
            name: format!(
                "{} {}",
                program.source_file,
                kernel["name"].as_str().unwrap()
            ),
            register_count: kernel["registers"].as_u64().unwrap(),
            spill_bytes,
            wave_count,
            dual_issue_fraction: compute_dual_issue_fraction(
                kernel["instructions"].as_array().unwrap(),
            ),
            meets_limits: spill_bytes == 0
                && (wave_count >= MIN_AMD_WAVE_COUNT || !target.starts_with("amd")),
        }
    }))
}

fn print_verdict(description: &str, is_met: bool) -> bool {
    println!(
        "{description:<106} {}",
        if is_met { "met" } else { "MISSED" }
    );
    is_met
}

/// Returns whether each kernel, and each subject, has a variant within the limits.
fn check_target(target: &str, variants: &[VariantPrograms]) -> bool {
    let mut figures = HashMap::new();
    for program in variants.iter().flat_map(|variant| &variant.programs) {
        figures
            .entry(program)
            .or_insert_with(|| inspect_program(target, program));
    }
    let mut builds_by_kernel: BTreeMap<&str, Vec<(&KernelFigures, &str)>> = BTreeMap::new();
    let mut subject_verdicts: BTreeMap<&str, bool> = BTreeMap::new();
    for variant in variants {
        let kernels = Vec::from_iter(
            variant
                .programs
                .iter()
                .flat_map(|program| &figures[program]),
        );
        *subject_verdicts.entry(&variant.subject).or_default() |=
            kernels.iter().all(|kernel| kernel.meets_limits);
        for kernel in kernels {
            builds_by_kernel
                .entry(&kernel.name)
                .or_default()
                .push((kernel, &variant.variant_name));
        }
    }

    println!(
        "\n{target:<42} {:<34} {:>9} {:>11} {:>6}",
        "variant", "registers", "spill bytes", "waves"
    );
    let mut is_met = true;
    for (name, builds) in &builds_by_kernel {
        // Sweeps list their largest tile first.
        let (kernel, variant_name) = builds
            .iter()
            .find(|(kernel, _)| kernel.meets_limits)
            .unwrap_or(&builds[0]);
        let row = format!(
            "{name:<42} {variant_name:<34} {:>9} {:>11} {:>6}",
            kernel.register_count, kernel.spill_bytes, kernel.wave_count
        );
        is_met &= print_verdict(&row, kernel.meets_limits);
    }
    subject_verdicts.retain(|_, has_variant| !*has_variant);
    let missed_subjects = Vec::from_iter(subject_verdicts.into_keys());
    let description = format!("subjects without a variant within the limits: {missed_subjects:?}");
    is_met &= print_verdict(&description, missed_subjects.is_empty());

    let peak_variants = variants
        .iter()
        .filter(|variant| variant.subject == "peak fp32");
    let fractions =
        peak_variants.map(|variant| figures[&variant.programs[0]][0].dual_issue_fraction);
    if target == DUAL_ISSUE_TARGET
        && let Some(fraction) = fractions.reduce(f64::max)
    {
        let description = format!(
            "dual-issued multiply-adds of the fp32 peak: {:.0}%",
            100.0 * fraction
        );
        is_met &= print_verdict(&description, fraction >= MIN_DUAL_ISSUE_FRACTION);
    }
    is_met
}

fn main() -> ExitCode {
    let arguments = std::env::args()
        .skip(1)
        .filter(|argument| argument != "--bench");
    let (target_names, prefixes): (Vec<_>, Vec<_>) =
        arguments.partition(|argument| argument.contains(':'));
    let mut verdicts = Vec::new();
    for (target, compute_unit_count) in TARGETS {
        if !target_names.is_empty() && !target_names.iter().any(|name| name == target) {
            continue;
        }
        let mut variants = list_variant_programs(&make_capabilities(target, compute_unit_count));
        variants.retain(|variant| {
            prefixes.is_empty()
                || prefixes
                    .iter()
                    .any(|prefix| variant.subject.starts_with(prefix))
        });
        if !variants.is_empty() {
            verdicts.push(check_target(target, &variants));
        }
    }
    assert!(
        !verdicts.is_empty(),
        "no kernel matches targets {target_names:?} and subjects {prefixes:?}"
    );
    if verdicts.contains(&false) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    }
}
