//! `clscope snapshot`.

use std::path::{Path, PathBuf};

use anyhow::Error;
use clap::Args;
use serde_json::json;

use super::destination::print_message;
use super::run::CommandRunner;
use super::{BuildFlags, CommonOptions, ExitStatusError, compare, output};
use crate::compare::source::{CURRENT_MACHINE_OPERAND, is_kernel_or_spec};
use crate::compare::task::CompareOptions;
use crate::history;
use crate::output::OutputProducer;
use crate::runtime::RunMode;
use crate::{os, text};

#[derive(Args)]
pub struct SnapshotArguments {
    /// Kernel files, specs or directories of them, to build and time on every device
    #[arg(value_name = "FILE")]
    files: Vec<String>,
    /// The output file, or a directory for HOST.json [default: standard output, on one line]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Also time the default benchmarks, or one in the syntax of `clscope bench` (repeatable)
    #[arg(long, value_name = "BENCHMARK", num_args = 0..=1, default_missing_value = "")]
    bench: Vec<String>,
    /// Record properties only: run no probe and no benchmark
    #[arg(long, conflicts_with_all = ["bench", "files"])]
    quick: bool,
    #[command(flatten)]
    options: BuildFlags,
    #[command(flatten)]
    pub common: CommonOptions,
}

fn is_operand(value: &str) -> bool {
    let path = os::paths::resolve_path(Path::new(""), Path::new(value));
    !super::bench::starts_with_benchmark(value)
        && (path.exists() || is_kernel_or_spec(&path) || value.ends_with('/'))
}

pub fn run_command(
    arguments: &SnapshotArguments,
    build_flags: BuildFlags,
    common_options: &CommonOptions,
) -> anyhow::Result<u8> {
    let build_flags = build_flags.merge_with(arguments.options.clone());
    anyhow::ensure!(
        build_flags.list_variant_options().len() == 1,
        "`snapshot` does not accept --versus; use it with `compare`"
    );
    let mut files = arguments.files.clone();
    let mut benchmarks = arguments.bench.clone();
    // The value of --bench is optional, so `--bench src/` is a bare --bench and an operand.
    for value in benchmarks.iter_mut().filter(|value| is_operand(value)) {
        files.push(std::mem::take(value));
    }
    let compare_options = CompareOptions {
        operands: [vec![CURRENT_MACHINE_OPERAND.into()], files].concat(),
        benchmark_tasks: compare::plan_tasks(&benchmarks)?,
        is_properties_only: arguments.quick,
        snapshot_path: Some(None),
        ..CompareOptions::default()
    };
    let prepared = compare::prepare_comparison(compare_options, &build_flags)?;
    anyhow::ensure!(
        prepared.operands.column_sources.len() == 1,
        "the operands of `snapshot` must be kernel files, specs or directories of them; use -o \
         for the output file"
    );
    let file = match &arguments.output {
        Some(path) if path.as_os_str() != "-" => Some(common_options.check_output_path(
            &history::resolve_snapshot_path(path)?,
            OutputProducer::Snapshot,
            &prepared.input_paths,
        )?),
        _ => None,
    };

    let mut run = CommandRunner::start(
        common_options,
        &build_flags,
        if arguments.quick {
            RunMode::QuickProperties
        } else {
            RunMode::Properties
        },
    )?;
    run.app_state
        .compare_mut()
        .start_prepared_comparison(prepared);
    // A node without devices still writes a snapshot, so that a cluster comparison reports it.
    let load_result = run.load_devices();
    if !run.app_state.inventory().devices.is_empty() {
        load_result?;
    }
    run.run_until_idle(compare::format_progress)?;
    if let Some(status) = run.interrupt_status {
        return Err(ExitStatusError {
            exit_status: status,
            message: "interrupted, so no snapshot was written".into(),
        }
        .into());
    }
    let record = run
        .app_state
        .compare_mut()
        .state
        .snapshot
        .take()
        .ok_or_else(|| Error::msg("the snapshot was interrupted"))?
        .map_err(Error::msg)?;
    let Some(file) = file else {
        output::print_json(json!(record))?;
        return Ok(0);
    };
    file.write(record.to_json_line().as_bytes())?;
    let path = file.resolved_path();
    let counts = [
        (record.devices.len(), "device"),
        (record.findings.as_ref().map_or(0, Vec::len), "finding"),
        (record.probes.len(), "probe"),
        (record.results.len(), "result"),
    ];
    if common_options.json {
        output::print_json(output::merge_json_objects(
            json!(record),
            json!({ "output": path.to_string_lossy() }),
        ))?;
    } else {
        let counts = counts
            .map(|(count, noun)| text::format_count(count, noun))
            .join(", ");
        print_message(
            &file,
            &format!("Wrote {}: {counts}.", os::paths::abbreviate_path(path)),
        )?;
    }
    Ok(0)
}
