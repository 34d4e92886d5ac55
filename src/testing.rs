//! Fixtures for unit tests.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use proptest::test_runner::{Config, RngSeed};

use crate::build::{BuildOptions, Source, SourceReader};
use crate::devices::{DeviceInfo, Driver, Properties, PropertyValue};
use crate::opencl::{Capabilities, DeviceKind};
use crate::outcome::Phase;
use crate::profile::Spec;
use crate::runtime::JobStatus;
use crate::stacks::{SampledFunction, StackFrame, StackProfile, classify};

/// Property tests try the same cases on every run.
pub fn make_proptest_config() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

pub fn make_driver(name: &str) -> Driver {
    let icd_path = format!("/etc/OpenCL/vendors/{name}.icd");
    Driver {
        registration_source: icd_path,
        library_path: Ok(format!("lib{name}.so").into()),
        label: None,
        environment_variables: Default::default(),
    }
}

pub fn make_device_info(platform: &str, version: &str, kind: DeviceKind, name: &str) -> DeviceInfo {
    let texts = [
        ("CL_PLATFORM_NAME", platform),
        ("CL_DRIVER_VERSION", version),
        ("CL_DEVICE_NAME", name),
    ];
    let properties =
        texts.map(|(key, text)| (key.to_owned(), PropertyValue::Text(text.into()).into()));
    DeviceInfo {
        properties: Properties(properties.into()),
        capabilities: Capabilities {
            kind,
            ..Default::default()
        },
    }
}

/// A build that has been generating code for `seconds`, with a time limit of 60 s.
pub fn make_job_status(seconds: f64) -> JobStatus {
    let elapsed = Duration::from_secs_f64(seconds);
    let limit = Duration::from_secs(60);
    JobStatus {
        phase: Phase::GenerateCode,
        elapsed,
        timeout: limit,
        is_waiting: false,
        usage_sample: None,
        core_wait_fraction: 0.0,
        worker_pid: 0,
    }
}

/// Each entry is the function names from the outermost, separated by spaces, and a sample count.
pub fn make_stack_profile(stacks: &[(&str, usize)]) -> StackProfile {
    let mut profile = StackProfile::default();
    for &(names, sample_count) in stacks {
        let mut frames = Vec::new();
        for name in names.split(' ') {
            let functions = &mut profile.functions;
            let index = functions.iter().position(|function| function.name == name);
            let function = index.unwrap_or(functions.len()) as u32;
            functions.extend(index.is_none().then(|| {
                std::sync::Arc::new(SampledFunction {
                    is_named: true,
                    stage: classify::find_stage(name, ""),
                    pass_name: classify::find_pass_name(name),
                    ..SampledFunction::from_label(name)
                })
            }));
            frames.insert(
                0,
                StackFrame {
                    function_id: function,
                    offset_bytes: 0,
                },
            );
        }
        for _ in 0..sample_count {
            profile.add_sample(&frames, None);
        }
    }
    profile
}

/// Reads the first of `files` with `inc` as an include directory. Returns the root directory, the
/// source and its dependencies.
pub fn make_source(files: &[(&str, &str)]) -> (PathBuf, Source, BTreeSet<PathBuf>) {
    let temporary_directory = tempfile::tempdir().unwrap();
    let root = temporary_directory.path().canonicalize().unwrap();
    for (name, content) in files {
        std::fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        std::fs::write(root.join(name), content).unwrap();
    }
    let options = BuildOptions {
        include_directories: vec![root.join("inc")],
        ..BuildOptions::default()
    };
    let mut dependencies = BTreeSet::new();
    let loaded_source = SourceReader::default()
        .read_source(&root.join(files[0].0), &options, &mut dependencies)
        .unwrap();
    (root, loaded_source, dependencies)
}

/// Reads a spec that consists of `yaml` and defaults for the required keys that it omits.
pub fn parse_spec(yaml: &str) -> Result<Spec, crate::yaml::YamlError> {
    let directory = tempfile::tempdir().unwrap();
    let required_lines = [
        "source: k.cl",
        "kernel: k",
        "global: [4]",
        "args: [{ name: y, type: float, count: 4, output: true }]",
    ];
    let is_missing = |line: &&str| {
        !yaml
            .lines()
            .any(|input_line| input_line.split(':').next() == line.split(':').next())
    };
    let lines: Vec<&str> = [yaml]
        .into_iter()
        .chain(required_lines.into_iter().filter(is_missing))
        .collect();
    std::fs::write(directory.path().join("spec.yaml"), lines.join("\n")).unwrap();
    std::fs::write(
        directory.path().join("k.cl"),
        "kernel void k(global float *y) { y[0] = WIDTH + TILE + FAST; }",
    )
    .unwrap();
    Spec::read_file(
        &directory.path().join("spec.yaml"),
        &Default::default(),
        &mut SourceReader::default(),
        &mut BTreeSet::new(),
    )
}

/// The source "k.cl", without headers.
pub fn make_text_source(text: &str) -> crate::build::Source {
    crate::build::Source {
        path: "k.cl".into(),
        working_directory: "/".into(),
        code: crate::build::SourceCode::Text(text.into()),
        options: Default::default(),
        include_directories: Vec::new(),
        headers: Default::default(),
        is_self_contained: true,
        linkage: None,
    }
}

/// An inspection of "k.cl" with the kernel `k`. Each instruction has its line, or 0 for none.
pub fn make_inspection(code: &[(u32, &str)]) -> crate::inspect::Inspection {
    use crate::inspect::model::*;
    let instructions = code.iter().map(|&(line, text)| Instruction {
        text: text.into(),
        source_line: (line > 0).then_some(SourceLine {
            file_index: 0,
            line,
        }),
        ..Instruction::default()
    });
    Inspection {
        kernels: vec![KernelCode {
            name: "k".into(),
            listing: Listing::new(InstructionSet::X86_64, instructions.collect(), Vec::new()),
            ..KernelCode::default()
        }],
        file_names: vec!["k.cl".into()],
        line_table: LineTableStatus::Exact,
        ..Inspection::default()
    }
}
