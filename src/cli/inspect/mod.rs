//! `clscope inspect`.

mod diff;
mod page;

use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use serde_json::{Value, json};

use super::run::CommandRunner;
use super::{BuildFlags, CommonOptions, compute_exit_status, output, profile};
use crate::app::AppState;
use crate::build::{Diagnostic, SourceReader};
use crate::inspect::job::InspectionSubject;
use crate::inspect::json::serialize_kernel;
use crate::inspect::model::Roofline;
use crate::inspect::report::list_notes;
use crate::inspect::selection::{CodeOrigin, CodeSelection};
use crate::inspect::state::InspectionEntry;
use crate::inspect::{Finding, KernelCode};
use crate::outcome::Outcome;
use crate::profile::spec::is_spec_path;
use crate::runtime::{JobId, RunMode};
use crate::text;
use crate::tui::{StartupAction, Tab};

#[derive(Args)]
pub struct InspectArguments {
    /// A kernel file, or a spec for the code that runs at its work-group size
    #[arg(value_name = "FILE.cl|SPEC.yaml")]
    file: PathBuf,
    /// Show only this kernel, with its code
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// Print the code of every kernel [default: only if there is one kernel]
    #[arg(long)]
    code: bool,
    /// Print NVIDIA's PTX instead of its SASS
    #[arg(long)]
    ptx: bool,
    /// Open the code view of the TUI
    #[arg(long, conflicts_with_all = ["code", "ptx"])]
    tui: bool,
    #[command(flatten)]
    baseline: diff::BaselineArguments,
    #[command(flatten)]
    pub options: BuildFlags,
    #[command(flatten)]
    pub common: CommonOptions,
    #[command(flatten)]
    pub targets: super::targets::TargetOptions,
}

/// What is printed for one device.
struct DeviceResult<'a> {
    device_id: &'a str,
    entry: &'a InspectionEntry,
    /// Each selected kernel, with its findings.
    kernels: Vec<(&'a KernelCode, Vec<Finding>)>,
    roofline: Roofline,
}

impl DeviceResult<'_> {
    fn outcome(&self) -> Outcome {
        self.entry
            .failure()
            .map_or(Outcome::Ok, |failure| failure.outcome)
    }

    fn to_json(&self) -> Value {
        let inspection = self.entry.inspection.as_deref();
        let kernels = self
            .kernels
            .iter()
            .filter_map(|(kernel, findings)| Some(serialize_kernel(kernel, findings, inspection?)));
        let diagnostics = self
            .entry
            .compiler_output
            .diagnostics
            .iter()
            .map(Diagnostic::to_json);
        let mut result = json!({
            "device": self.device_id,
            "outcome": self.outcome(),
            "message": self.entry.failure().map(|failure| &failure.message),
            "diagnostics": Value::from_iter(diagnostics),
            "line_table": inspection.map(|inspection| inspection.line_table),
            "notes": Value::from_iter(inspection.into_iter().flat_map(list_notes)),
            "compute_fraction": self.roofline.compute_fraction,
            "bandwidth_fraction": self.roofline.bandwidth_fraction,
        });
        // `json!` would copy every instruction.
        result["kernels"] = kernels.collect();
        result
    }
}

pub fn run_command(
    arguments: &InspectArguments,
    build_flags: &BuildFlags,
    common_options: &CommonOptions,
) -> anyhow::Result<u8> {
    let path = &arguments.file;
    anyhow::ensure!(
        build_flags.list_variant_options().len() == 1,
        "--versus applies only to builds"
    );
    if arguments.baseline != Default::default() {
        anyhow::ensure!(!arguments.ptx, "--ptx does not apply to a diff");
        return diff::run_diff(arguments, build_flags, common_options);
    } else if arguments.tui {
        return open_code_view(arguments, build_flags, common_options);
    }
    let (mut run, subject) = open_subject(arguments, build_flags, common_options)?;
    let devices = run.app_state.inventory().list_inspection_devices();
    let device_keys = Vec::from_iter(devices.iter().map(|device| device.key));
    let request = |key| {
        run.app_state
            .inspections_mut()
            .request_inspection(key, subject.clone(), None)
    };
    let entry_ids: Vec<JobId> = device_keys.into_iter().filter_map(request).collect();
    run.run_until_idle(|app_state| format_progress(app_state, &entry_ids))?;
    if let InspectionSubject::Launch(plan) = &subject
        && plan.flop_count.or(plan.byte_count).is_some()
        && run.interrupt_status.is_none()
        && list_results(&run.app_state, &entry_ids, arguments)
            .iter()
            .any(|result| !result.kernels.is_empty())
    {
        let configuration = run.app_state.profiles().specs[path]
            .get_spec()?
            .first_configuration();
        run.app_state.checks_mut().state.is_race_check_enabled = false;
        run.app_state
            .profiles_mut()
            .select_configuration(path, configuration)
            .map_err(anyhow::Error::msg)?;
        run.run_until_idle(|_| format!("timing {} for its roofline", path.display()))?;
    }

    let results = list_results(&run.app_state, &entry_ids, arguments);
    let inspections = Vec::from_iter(
        results
            .iter()
            .filter_map(|result| result.entry.inspection.as_deref()),
    );
    if !inspections.is_empty() {
        let names = inspections
            .iter()
            .flat_map(|inspection| &inspection.kernels)
            .map(|kernel| kernel.name.as_str());
        check_kernel_name(
            arguments,
            &Vec::from_iter(indexmap::IndexSet::<_>::from_iter(names)),
        )?;
    }
    if common_options.json {
        let mut document = json!({ "subject": path.display().to_string() });
        document["results"] = results.iter().map(DeviceResult::to_json).collect();
        output::print_json(document)?;
    } else {
        run.print_buffer(page::render_results(arguments, &results))?;
    }
    Ok(run.interrupt_status.unwrap_or(compute_exit_status(
        results.iter().map(DeviceResult::outcome),
    )))
}

/// Watches the file, and shows its code on the first selected device.
fn open_code_view(
    arguments: &InspectArguments,
    build_flags: &BuildFlags,
    common_options: &CommonOptions,
) -> anyhow::Result<u8> {
    let path = &arguments.file;
    anyhow::ensure!(
        !path.is_dir(),
        "{}: expected a file, got a directory",
        path.display()
    );
    let origin = match is_spec_path(path) {
        true => CodeOrigin::Profile(path.clone()),
        false => CodeOrigin::Build(path.clone()),
    };
    let selection = CodeSelection {
        kernel_name: arguments.kernel.clone(),
        ..CodeSelection::new(origin, 0)
    };
    let startup_action = Some(StartupAction {
        tab: Tab::from_watched_path(path),
        on_devices_loaded: Box::new(|app_state: &mut AppState| {
            app_state.inspections_mut().startup_selection = Some(selection);
            Ok(())
        }),
    });
    Ok(super::run::run_tui(
        vec![path.clone()],
        build_flags,
        common_options,
        startup_action,
    )?
    .0)
}

/// Reads the file, and loads the drivers.
fn open_subject(
    arguments: &InspectArguments,
    build_flags: &BuildFlags,
    common_options: &CommonOptions,
) -> anyhow::Result<(CommandRunner, InspectionSubject)> {
    let path = &arguments.file;
    if is_spec_path(path) {
        let (run, spec) = profile::open_spec(path, build_flags, common_options)?;
        let plan = spec
            .create_plan(&spec.first_configuration())
            .map_err(anyhow::Error::msg)?;
        check_kernel_name(arguments, &plan.program.list_kernel_names())?;
        return Ok((run, InspectionSubject::Launch(Arc::new(plan))));
    }
    anyhow::ensure!(
        build_flags.parameter_overrides.is_empty(),
        "--set needs a spec, but {} is a kernel file; use -D",
        path.display()
    );
    let source = SourceReader::default().read_source(
        path,
        &build_flags.to_compiler_options(),
        &mut Default::default(),
    )?;
    let mut run = CommandRunner::start(common_options, build_flags, RunMode::Build)?;
    run.load_devices()?;
    Ok((run, InspectionSubject::Source(Arc::new(source))))
}

fn check_kernel_name(arguments: &InspectArguments, kernel_names: &[&str]) -> anyhow::Result<()> {
    match arguments
        .kernel
        .as_deref()
        .filter(|name| !kernel_names.contains(name))
    {
        Some(name) => anyhow::bail!(
            "{} has no kernel `{name}`; {}",
            arguments.file.display(),
            text::format_choices(name, kernel_names)
        ),
        None => Ok(()),
    }
}

fn list_results<'a>(
    app_state: &'a AppState,
    entry_ids: &[JobId],
    arguments: &InspectArguments,
) -> Vec<DeviceResult<'a>> {
    let (inspections, inventory, profiles) = (
        app_state.inspections(),
        app_state.inventory(),
        app_state.profiles(),
    );
    let create_result = |id: &JobId| {
        let entry = inspections.get_entry(*id)?;
        let profile = profiles.specs.get(&arguments.file);
        let roofline = profile
            .map_or_default(|profile| Roofline::from_profile(profiles, profile, entry.device_key));
        let kernels = (entry
            .inspection
            .iter()
            .flat_map(|inspection| &inspection.kernels))
        .filter(|kernel| {
            arguments
                .kernel
                .as_ref()
                .is_none_or(|name| *name == kernel.name)
        })
        .map(|kernel| {
            (
                kernel,
                inspections.list_findings(entry, kernel, roofline, inventory),
            )
        });
        Some(DeviceResult {
            device_id: &inventory.find_device(entry.device_key)?.id,
            entry,
            kernels: kernels.collect(),
            roofline,
        })
    };
    entry_ids.iter().filter_map(create_result).collect()
}

fn format_progress(app_state: &AppState, entry_ids: &[JobId]) -> String {
    let format_status = |id: &JobId| {
        let entry = app_state
            .inspections()
            .get_entry(*id)
            .filter(|entry| entry.is_running())?;
        Some(format!(
            "{}: {}",
            app_state.inventory().find_device(entry.device_key)?.id,
            entry.job_status?.phase
        ))
    };
    Vec::from_iter(entry_ids.iter().filter_map(format_status)).join("; ")
}
