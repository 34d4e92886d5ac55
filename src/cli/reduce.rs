//! `clscope reduce` and `clscope report`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use clap::Args;
use serde_json::{Value, json};

use super::destination::print_message;
use super::output::{self, OutputBuffer};
use super::profile::page::write_diagnostics;
use super::run::CommandRunner;
use super::styled::write_styled_lines;
use super::{BuildFlags, CommonOptions, EXIT_FAILURE, build, compute_exit_status};
use crate::app::AppState;
use crate::build::Source;
use crate::os::SystemIdentity;
use crate::output::{OutputFile, OutputProducer};
use crate::profile::{LaunchPlan, Spec};
use crate::reduce::ReductionOutcome;
use crate::reduce::output::ReductionOutput;
use crate::reduce::spec::{SpecReductionMode, SpecReductionRequest};
use crate::reduce::state::Reduction;
use crate::reduce::task::ReduceError;
use crate::runtime::RunMode;
use crate::styled::TextLayout;
use crate::text;
use crate::watch::LoadedFile;
use crate::watch::load_files;

#[derive(Args)]
pub struct ReduceArguments {
    /// The kernel file or the spec, which is never modified
    #[arg(value_name = "FILE")]
    file: PathBuf,
    /// The file to write
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    pub options: BuildFlags,
    #[command(flatten)]
    pub common: CommonOptions,
    #[command(flatten)]
    pub targets: super::targets::TargetOptions,
}

#[derive(Args)]
pub struct ReportArguments {
    /// Reduce the source for the device with the most severe failure, and report that instead
    #[arg(long)]
    reduce: bool,
    #[command(flatten)]
    pub shared: ReduceArguments,
}

struct CommandFiles {
    loaded_file: LoadedFile,
    /// The source with the first option set.
    source: Arc<Source>,
    /// For a spec whose first configuration can be launched.
    plan: Option<LaunchPlan>,
    output: ReductionOutput,
}

impl ReduceArguments {
    /// Loads the input file and validates the output path.
    fn open_files(
        &self,
        build_flags: &BuildFlags,
        common_options: &CommonOptions,
        producer: OutputProducer,
    ) -> anyhow::Result<CommandFiles> {
        let loaded = load_files([&self.file], &build_flags.to_load_options()).remove(0);
        let source = loaded
            .sources
            .as_ref()
            .map_err(|error| anyhow!("{error}"))?[0]
            .clone();
        // Fail early: headers that exceed the flattening limits would also stall the compilers.
        if source.text().is_some() {
            source
                .flatten_includes()
                .with_context(|| self.file.display().to_string())?;
        }
        let input_paths = build_flags.list_inputs(&self.file, None);
        let create_plan = |spec: Arc<Spec>| {
            let spec = super::profile::complete_spec(spec, build_flags)?;
            anyhow::Ok(spec.create_plan(&spec.first_configuration())?)
        };
        let plan = loaded
            .spec
            .clone()
            .and_then(Result::ok)
            .map(create_plan)
            .transpose();
        Ok(CommandFiles {
            plan: plan.unwrap_or_else(|error| {
                output::print_notice(&format!("the spec is built, and not launched: {error}"));
                None
            }),
            loaded_file: loaded,
            source,
            output: ReductionOutput {
                source_file: common_options.check_output_path(
                    &self.output,
                    producer,
                    &input_paths,
                )?,
                input_paths,
            },
        })
    }
}

/// Targets the selected devices. A launch can hang a GPU, so each must be named with `--device`.
fn create_request(
    app_state: &AppState,
    common: &CommonOptions,
    plan: LaunchPlan,
    goal: SpecReductionMode,
) -> SpecReductionRequest {
    let devices = app_state.inventory().list_build_devices();
    let target_keys: Vec<_> = devices.iter().map(|device| device.key).collect();
    SpecReductionRequest {
        plan,
        allowed_gpu_keys: if common.devices.is_empty() {
            Vec::new()
        } else {
            target_keys.clone()
        },
        target_device_keys: target_keys,
        mode: goal,
    }
}

/// Prints on standard error if the output file is standard output.
fn print_diagnosis(output_file: &OutputFile, reduction: &Reduction) -> std::io::Result<()> {
    let Some(diagnosis) = &reduction.progress.diagnosis else {
        return Ok(());
    };
    if output_file.is_stdout() {
        return print_message(output_file, &diagnosis.format_conclusion());
    }
    let mut page = OutputBuffer::default();
    write_styled_lines(&mut page, "", diagnosis.format_lines(TextLayout::UNBOUNDED));
    write_diagnostics(
        &mut page,
        &diagnosis.diagnostics,
        &reduction.source.format_name(),
    );
    page.print_to_stdout()
}

pub fn run_reduce(
    arguments: &ReduceArguments,
    build_flags: &BuildFlags,
    common_options: &CommonOptions,
) -> anyhow::Result<u8> {
    anyhow::ensure!(
        build_flags.list_variant_options().len() == 1,
        "reduce requires exactly one option set and does not accept --versus"
    );
    let CommandFiles {
        source,
        plan,
        output: reduction_output,
        ..
    } = arguments.open_files(build_flags, common_options, OutputProducer::Reduce)?;
    let mut run = CommandRunner::start(common_options, build_flags, RunMode::Build)?;
    run.load_devices()?;
    let selected = run.app_state.inventory().list_build_devices();
    let ids: Vec<&str> = selected.iter().map(|device| device.id.as_str()).collect();
    anyhow::ensure!(
        ids.len() == 1,
        "reduce requires exactly one device, got {}; pass --device with one of: {}",
        ids.len(),
        ids.join(", ")
    );
    let target = selected[0].key;
    let runs_on_host = selected[0].info.capabilities.kind.runs_on_host();
    let output = reduction_output.source_file.clone();
    if let Some(plan) = plan {
        if common_options.devices.is_empty() && !runs_on_host {
            output::print_notice(&ReduceError::NoLaunchDevice.to_string());
        }
        let goal = SpecReductionMode::ReduceAnyFailure(reduction_output);
        let request = create_request(&run.app_state, common_options, plan, goal);
        run.app_state
            .reductions_mut()
            .start_spec_reduction(request)?;
    } else {
        run.app_state
            .reductions_mut()
            .start_reduction(source, target, Some(output.clone()))?;
    }
    run.run_until_idle(format_progress)?;

    let Some(
        reduction @ Reduction {
            result: Some(outcome),
            ..
        },
    ) = &run.app_state.reductions().latest_reduction
    else {
        return Ok(EXIT_FAILURE);
    };
    let outcome = *outcome
        .as_ref()
        .map_err(|error| anyhow!("{}: {error}", arguments.file.display()))?;
    let output_path = reduction.has_result().then_some(arguments.output.as_path());
    if common_options.json {
        output::print_json(serialize_reduction(reduction, outcome, output_path))?;
    } else {
        let statistics = format!(
            "{} in {}",
            text::format_count(reduction.progress.candidate_count, "candidate"),
            text::format_seconds(reduction.elapsed().as_secs_f64())
        );
        print_diagnosis(&output, reduction)?;
        print_message(&output, &reduction.format_summary())?;
        if let Some(path) = output_path {
            let spec_name = get_written_spec(reduction)
                .map_or_default(|path| format!(" and {}", path.display()));
            print_message(
                &output,
                &format!("Wrote {}{spec_name}, after {statistics}.", path.display()),
            )?;
        }
    }
    Ok(run
        .interrupt_status
        .unwrap_or(if outcome == ReductionOutcome::Confirmed {
            0
        } else {
            EXIT_FAILURE
        }))
}

pub fn run_report(
    arguments: &ReportArguments,
    build_flags: &BuildFlags,
    common_options: &CommonOptions,
) -> anyhow::Result<u8> {
    let CommandFiles {
        loaded_file: loaded,
        plan,
        output: ReductionOutput {
            source_file: output,
            ..
        },
        ..
    } = arguments
        .shared
        .open_files(build_flags, common_options, OutputProducer::Report)?;
    let mut run = CommandRunner::start(common_options, build_flags, RunMode::Build)?;
    let path = loaded.path.clone();
    run.load_devices()?;
    run.app_state
        .builds_mut()
        .update_file(loaded.path, loaded.sources);
    run.run_until_idle(build::format_progress)?;

    let list_results = || {
        run.app_state.builds().files[&path]
            .builds
            .iter()
            .filter_map(|(column, build)| Some((column.device_key, build.current_result()?)))
    };
    let mut status = compute_exit_status(list_results().map(|(_, result)| result.outcome()));
    let most_severe = list_results()
        .filter(|(_, result)| result.outcome().is_failure())
        .min_by_key(|(_, result)| !result.is_compiler_fault());
    let failed_build = most_severe.map(|(device, result)| (device, result.source.clone()));
    let has_compiler_fault = list_results().any(|(_, result)| result.is_compiler_fault());
    let built_keys: Vec<_> = (list_results().filter(|(_, result)| result.artifact.is_some()))
        .map(|(device, _)| device)
        .collect();
    let mut plan = plan.filter(|_| !has_compiler_fault && !built_keys.is_empty());
    if let Some(launched_plan) = plan.clone().filter(|_| run.interrupt_status.is_none()) {
        let goal = if arguments.reduce {
            SpecReductionMode::ReduceLaunch
        } else {
            SpecReductionMode::Diagnose
        };
        let mut request = create_request(&run.app_state, common_options, launched_plan, goal);
        request
            .target_device_keys
            .retain(|key| built_keys.contains(key));
        if diagnose_launch(&mut run, request)? {
            status = EXIT_FAILURE;
        } else if failed_build.is_some() {
            plan = None;
        }
    }
    if let Some((device, source)) = failed_build
        && arguments.reduce
        && plan.is_none()
        && run.interrupt_status.is_none()
    {
        run.app_state
            .reductions_mut()
            .start_reduction(source, device, None)?;
        run.run_until_idle(format_progress)?;
    }
    let markdown = crate::reduce::report::format_bug_report(
        &path,
        plan.as_ref(),
        run.app_state.builds(),
        run.app_state.reductions(),
        run.app_state.inventory(),
        &SystemIdentity::from_current_system(),
    )?;
    output.write(markdown.as_bytes())?;
    let display_path = arguments.shared.output.display().to_string();
    let reduction = run.app_state.reductions().latest_reduction.as_ref();
    if common_options.json {
        let diagnosis = reduction.and_then(|reduction| reduction.progress.diagnosis.as_ref());
        output::print_json(output::merge_json_objects(
            json!({ "output": display_path, "diagnosis": diagnosis.map(|diagnosis| diagnosis.to_json()) }),
            build::serialize_builds(&run.app_state, false),
        ))?;
    } else {
        reduction.map_or(Ok(()), |reduction| print_diagnosis(&output, reduction))?;
        let contents = if plan.is_some() {
            "source, -D values and data"
        } else {
            "source and -D values"
        };
        print_message(
            &output,
            &format!(
                "Wrote {display_path}. The report contains the {contents}; \
                 review it before publishing."
            ),
        )?;
    }
    Ok(run.interrupt_status.unwrap_or(status))
}

/// Returns whether the launch fails, or the kernel has an error.
fn diagnose_launch(run: &mut CommandRunner, request: SpecReductionRequest) -> anyhow::Result<bool> {
    match run.app_state.reductions_mut().start_spec_reduction(request) {
        Err(error @ ReduceError::NoLaunchDevice) => output::print_notice(&error.to_string()),
        result => result?,
    }
    run.run_until_idle(format_progress)?;
    let Some(reduction) = &run.app_state.reductions().latest_reduction else {
        return Ok(false);
    };
    if let Some(Err(error)) = &reduction.result {
        anyhow::bail!("{error}");
    }
    let diagnosis = reduction.progress.diagnosis.as_ref();
    Ok(diagnosis.is_some_and(|diagnosis| diagnosis.has_failure()))
}

fn get_written_spec(reduction: &Reduction) -> Option<PathBuf> {
    reduction.progress.get_reduced_launch()?;
    reduction.output.as_ref()?.get_spec_path()
}

fn format_progress(app_state: &AppState) -> String {
    app_state
        .reductions()
        .latest_reduction
        .as_ref()
        .map_or_else(String::new, |reduction| {
            let (lines_before, lines_after) = reduction.get_line_counts();
            let progress = &reduction.progress;
            format!(
                "{lines_before} → {lines_after} lines, {}, {} s: {}",
                text::format_count(progress.candidate_count, "candidate"),
                reduction.elapsed().as_secs(),
                progress.stage_description
            )
        })
}

fn serialize_reduction(
    reduction: &Reduction,
    outcome: ReductionOutcome,
    output_path: Option<&Path>,
) -> Value {
    let (lines_before, lines_after) = reduction.get_line_counts();
    let progress = &reduction.progress;
    json!({
        "device": reduction.target_id(),
        "subject": reduction.source.format_name(),
        "output": output_path.map(|path| path.display().to_string()),
        "symptom": output_path.and(progress.failure_signature.as_ref()).map(ToString::to_string),
        "confirmed": outcome == ReductionOutcome::Confirmed,
        "message": reduction.format_summary(),
        "failures": progress.reproduction_rate.failure_count,
        "tries": progress.reproduction_rate.attempt_count,
        "lines_before": lines_before,
        "lines_after": lines_after,
        "builds_on": reduction.list_reference_ids(),
        "candidates": progress.candidate_count,
        "seconds": reduction.elapsed().as_secs_f64(),
        "spec": get_written_spec(reduction).map(|path| path.display().to_string()),
        "diagnosis": progress.diagnosis.as_ref().map(|diagnosis| diagnosis.to_json()),
    })
}
