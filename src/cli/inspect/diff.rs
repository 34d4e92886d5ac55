//! `clscope inspect --against…`: the code on each device beside that of a baseline.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Error;
use clap::Args;
use serde_json::{Value, json};

use super::{DeviceResult, InspectArguments, check_kernel_name, format_progress, list_results};
use crate::app::AppState;
use crate::build::{BuildOptions, SourceReader};
use crate::cli::compare::get_terminal_width;
use crate::cli::output::{self, BOLD, DIM, OutputBuffer};
use crate::cli::profile::page::write_diagnostics;
use crate::cli::run::{CommandRunner, run_tui};
use crate::cli::styled::write_styled_lines;
use crate::cli::{BuildFlags, CommonOptions, args, compute_exit_status, profile};
use crate::devices::{Device, Inventory};
use crate::inspect::diff::json::serialize_kernel_diff;
use crate::inspect::diff::report::DiffDetail;
use crate::inspect::diff::{DiffSide, KernelDiff, ProgramDiff};
use crate::inspect::job::InspectionSubject;
use crate::inspect::selection::{CodeOrigin, CodeRequest, CodeSelection, CodeTarget};
use crate::profile::spec::is_spec_path;
use crate::profile::{Configuration, Spec};
use crate::runtime::RunMode;
use crate::target::Target;
use crate::tui::{StartupAction, Tab};

/// The baseline of a diff is the subject with these changes.
#[derive(Args, Clone, Default, PartialEq)]
pub struct BaselineArguments {
    /// Show a diff against this source, such as a previous save
    #[arg(long, value_name = "OLD.cl")]
    against: Option<PathBuf>,
    /// Show a diff against the code on this device or target
    #[arg(long, value_name = "SEL")]
    against_device: Option<String>,
    /// Show a diff against this value of a spec parameter (repeatable)
    #[arg(long, value_name = "NAME=V", value_parser = args::parse_assignment)]
    against_set: Vec<(String, String)>,
    /// Show a diff against this work-group size of a spec, such as 16,8
    #[arg(long, value_name = "SIZES", value_delimiter = ',')]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    against_local: Vec<u32>,
    /// Show a diff against these compiler options, instead of -D, -I and --options
    #[arg(long, value_name = "STRING", allow_hyphen_values = true, value_parser = BuildOptions::parse)]
    against_options: Option<BuildOptions>,
}

/// One side of a diff, on no device yet.
#[derive(Clone)]
struct DiffSubject {
    label: String,
    subject: InspectionSubject,
}

/// Also returns the spec, which owns the files of its commands.
fn read_subject(
    arguments: &InspectArguments,
    build_flags: &BuildFlags,
    changes: &BaselineArguments,
) -> anyhow::Result<(DiffSubject, Option<Arc<Spec>>)> {
    let flags = build_flags.with_overrides(changes.against_options.as_ref(), &changes.against_set);
    let options = flags.to_compiler_options();
    let path = changes.against.as_ref().unwrap_or(&arguments.file);
    let mut label_parts = vec![path.display().to_string(), options.to_string()];
    let mut spec = None;
    let subject = if is_spec_path(&arguments.file) {
        let spec = spec.insert(match is_spec_path(path) {
            true => profile::read_spec(path, &flags, None)?,
            false => profile::read_spec(&arguments.file, &flags, Some(path.clone()))?,
        });
        let local_size = Vec::from_iter(changes.against_local.iter().map(|size| *size as usize));
        label_parts.push((spec.parameter_space).format_combination(&spec.first_combination));
        let configuration = Configuration {
            local_size: (!local_size.is_empty()).then_some(local_size),
            ..spec.first_configuration()
        };
        let plan = spec.create_plan(&configuration).map_err(Error::msg)?;
        InspectionSubject::Launch(Arc::new(plan))
    } else {
        anyhow::ensure!(
            flags.parameter_overrides.is_empty()
                && changes.against_local.is_empty()
                && !is_spec_path(path),
            "parameters, work-group sizes and baseline specs need a spec, but {} is a kernel file",
            arguments.file.display()
        );
        let source =
            SourceReader::default().read_source(path, &options, &mut Default::default())?;
        InspectionSubject::Source(Arc::new(source))
    };
    label_parts.retain(|part| !part.is_empty());
    let label = label_parts.join(" ");
    Ok((DiffSubject { label, subject }, spec))
}

/// One target for each selected device whose baseline is not the same code.
fn list_targets(
    inventory: &Inventory,
    [baseline, current]: &[DiffSubject; 2],
    baseline_selector: Option<&str>,
) -> anyhow::Result<Vec<CodeTarget>> {
    let mut baseline_device = None;
    if let Some(selector) = baseline_selector {
        let devices = inventory.find_matching_build_devices(selector)?;
        anyhow::ensure!(
            devices.len() == 1,
            "--against-device must match one device, but `{selector}` matches {}",
            Vec::from_iter(devices.iter().map(|device| device.id.as_str())).join(", ")
        );
        baseline_device = Some(devices[0]);
    }
    let create_request = |side: &DiffSubject, device: &Device| CodeRequest {
        label: format!("{} on {}", side.label, device.id),
        device_key: device.key,
        subject: side.subject.clone(),
    };
    let mut targets = Vec::new();
    for device in inventory.list_inspection_devices() {
        let request = create_request(current, device);
        let baseline = create_request(baseline, baseline_device.unwrap_or(device));
        if !request.has_same_code(&baseline) {
            let baseline = Some(baseline);
            targets.push(CodeTarget { request, baseline });
        }
    }
    anyhow::ensure!(
        !targets.is_empty(),
        "the baseline has the same source, options and device as {}",
        current.label
    );
    Ok(targets)
}

pub fn run_diff(
    arguments: &InspectArguments,
    build_flags: &BuildFlags,
    common_options: &CommonOptions,
) -> anyhow::Result<u8> {
    let (current, _spec) = read_subject(arguments, build_flags, &BaselineArguments::default())?;
    let (baseline, _baseline_spec) = read_subject(arguments, build_flags, &arguments.baseline)?;
    let subjects = [baseline, current];
    let selector = arguments.baseline.against_device.clone();
    let mut common_options = common_options.clone();
    let baseline_target = selector
        .as_deref()
        .and_then(|selector| selector.parse::<Target>().ok());
    common_options.targets.extend(baseline_target);
    let common_options = &common_options;
    if arguments.tui {
        let kernel_name = arguments.kernel.clone();
        let open_diff = move |app_state: &mut AppState| {
            let targets = list_targets(app_state.inventory(), &subjects, selector.as_deref())?;
            app_state.inspections_mut().startup_selection = Some(CodeSelection {
                kernel_name,
                shows_diff: true,
                ..CodeSelection::new(CodeOrigin::Fixed(targets), 0)
            });
            Ok(())
        };
        let startup_action = Some(StartupAction {
            tab: Tab::Builds,
            on_devices_loaded: Box::new(open_diff),
        });
        return Ok(run_tui(Vec::new(), build_flags, common_options, startup_action)?.0);
    }

    let mut run = CommandRunner::start(common_options, build_flags, RunMode::Build)?;
    run.load_devices()?;
    let targets = list_targets(run.app_state.inventory(), &subjects, selector.as_deref())?;
    let requests = targets
        .iter()
        .flat_map(|target| target.baseline.iter().chain([&target.request]));
    let requests = Vec::from_iter(requests);
    let entry_ids = Vec::from_iter(requests.iter().filter_map(|request| {
        (run.app_state.inspections_mut()).request_inspection(
            request.device_key,
            request.subject.clone(),
            None,
        )
    }));
    run.run_until_idle(|app_state| format_progress(app_state, &entry_ids))?;
    let results = list_results(&run.app_state, &entry_ids, arguments);
    let pairs = results
        .as_chunks::<2>()
        .0
        .iter()
        .zip(requests.as_chunks::<2>().0);
    let mut page = OutputBuffer::default();
    let mut json_results = Vec::new();
    for (sides, requests) in pairs {
        let labels = requests.map(|request| request.label.as_str());
        let diffs = compare_kernels(arguments, sides, labels)?;
        if common_options.json {
            let result = json_results.push_mut(sides[1].to_json());
            result["baseline"] = sides[0].to_json();
            result["diff"] = diffs.iter().map(serialize_kernel_diff).collect();
        } else {
            write_failures(&mut page, sides, labels);
            write_diffs(&mut page, &diffs, arguments);
        }
    }
    if common_options.json {
        let mut document = json!({ "subject": arguments.file.display().to_string() });
        document["results"] = Value::Array(json_results);
        output::print_json(document)?;
    } else {
        run.print_buffer(page)?;
    }
    let exit_status = compute_exit_status(results.iter().map(DeviceResult::outcome));
    Ok(run.interrupt_status.unwrap_or(exit_status))
}

/// Empty unless both sides have code.
fn compare_kernels(
    arguments: &InspectArguments,
    sides: &[DeviceResult; 2],
    labels: [&str; 2],
) -> anyhow::Result<Vec<KernelDiff>> {
    let [Some(baseline), Some(current)] = [0, 1].map(|index| {
        let entry = sides[index].entry;
        Some(DiffSide::new(
            labels[index],
            entry.subject.source(),
            entry.inspection.as_ref()?,
        ))
    }) else {
        return Ok(Vec::new());
    };
    let program = ProgramDiff::new([baseline, current]);
    let mut names = program.list_kernel_names();
    check_kernel_name(arguments, &names)?;
    names.retain(|name| {
        arguments
            .kernel
            .as_ref()
            .is_none_or(|selected| selected == name)
    });
    let create_diff = |name: &str| {
        KernelDiff::new(&program, name, &|side_index, _| {
            let mut kernels = sides[side_index].kernels.iter();
            (kernels.find(|(kernel, _)| kernel.name == name))
                .map_or_default(|(_, findings)| findings.clone())
        })
    };
    Ok(names.into_iter().map(create_diff).collect())
}

fn write_failures(page: &mut OutputBuffer, sides: &[DeviceResult; 2], labels: [&str; 2]) {
    for (DeviceResult { entry, .. }, label) in sides.iter().zip(labels) {
        if let Some(failure) = entry.failure() {
            let outcome = failure.outcome;
            let status = format!("  {} {outcome}: {failure}", outcome.symbol());
            page.write_line([(label, BOLD), (&status, output::get_outcome_style(outcome))]);
            let file_name = entry.subject.source().format_name();
            write_diagnostics(page, &entry.compiler_output.diagnostics, &file_name);
        }
    }
}

fn write_diffs(page: &mut OutputBuffer, diffs: &[KernelDiff], arguments: &InspectArguments) {
    let width = get_terminal_width();
    if let Some(diff) = diffs.first() {
        write_styled_lines(page, "", diff.format_heading(width));
    }
    for diff in diffs {
        page.write_line([
            (&*diff.kernel_name, BOLD),
            (&format!("  {}", diff.describe_changes()), DIM),
        ]);
        if diffs.len() > 1 && diff.is_code_identical() && !arguments.code {
            continue;
        }
        write_styled_lines(page, "", diff.format_summary(width));
        page.write_blank_line();
        let detail = match arguments.code {
            true => DiffDetail::AllLines,
            false => DiffDetail::ChangedLines,
        };
        let rows = diff.list_rows(detail).into_iter();
        write_styled_lines(page, "", rows.map(|row| diff.format_row(row, width)));
        page.write_blank_line();
    }
}
