//! `clscope bench`.

mod json;
mod options;
mod page;
mod registry;

use clap::Args;

use super::run::{self, CommandRunner};
use super::{BuildFlags, CommonOptions, compute_exit_status, output};
use crate::app::AppState;
use crate::bench::hash_value;
use crate::bench::state::BenchSection;
use crate::devices::Device;
use crate::outcome::Outcome;
use crate::runtime::RunMode;
pub use options::{plan_command_line, starts_with_benchmark};
pub(super) use registry::BenchmarkArguments;
use registry::BenchmarkCommand;

#[derive(Args)]
pub struct BenchArguments {
    /// Show the run in the TUI
    #[arg(long, global = true)]
    tui: bool,
    /// List every variant below the fastest
    #[arg(long, global = true)]
    variants: bool,
    /// Repeat the sizes and variants of a saved run or a snapshot, so that the two can be compared
    #[arg(long, value_name = "RUN", global = true)]
    like: Option<String>,
    #[command(flatten)]
    common: CommonOptions,
    /// Without a subcommand, convolution and transport run on their default suites.
    #[command(subcommand)]
    benchmark: Option<BenchmarkCommand>,
}

impl BenchArguments {
    pub fn common(&self) -> CommonOptions {
        match &self.benchmark {
            None => self.common.clone(),
            Some(command) => self
                .common
                .clone()
                .merge_with(command.common_options().clone()),
        }
    }
}

pub fn run_command(
    arguments: &BenchArguments,
    common_options: &CommonOptions,
) -> anyhow::Result<u8> {
    let like = arguments.like.as_deref().map(options::resolve_run_id);
    let sections = plan_sections(arguments, like.as_deref())?;
    if arguments.tui {
        if let Some(command) = &arguments.benchmark {
            command.arguments().check_tui_support()?;
        }
        let shows_variants = arguments.variants;
        let start: crate::tui::StartupCallback = Box::new(move |app_state| {
            app_state.benches_mut().state.shows_variants = shows_variants;
            for section in sections {
                app_state.benches_mut().start_benchmark(section, None);
            }
            Ok(())
        });
        let startup_action = crate::tui::StartupAction {
            tab: crate::tui::Tab::Bench,
            on_devices_loaded: start,
        };
        return Ok(run::run_tui(
            Vec::new(),
            &BuildFlags::default(),
            common_options,
            Some(startup_action),
        )?
        .0);
    }
    let mut run = CommandRunner::start(common_options, &BuildFlags::default(), RunMode::Run)?;
    run.load_devices()?;
    let devices: Vec<Device> = run
        .app_state
        .inventory()
        .list_execution_devices()
        .into_iter()
        .cloned()
        .collect();
    for section in sections {
        run.app_state.benches_mut().start_benchmark(section, None);
    }
    run.run_until_idle(format_progress)?;

    let sections = &run.app_state.benches().sections;
    if common_options.json {
        let saved = run
            .app_state
            .history()
            .saved_run_ids
            .last()
            .map(ToString::to_string);
        output::print_json(output::merge_json_objects(
            json::serialize_sections(sections, &devices),
            serde_json::json!({ "run": saved }),
        ))?;
    } else {
        for section in sections {
            run.print_buffer(page::format_section(section, &devices, arguments.variants))?;
        }
    }
    if let Some(command) = &arguments.benchmark {
        command
            .arguments()
            .report_and_export(&sections[0], &devices, common_options.json)?;
    }
    super::history::print_saved_run(&run.app_state, common_options.json, like.as_deref());
    let scores = sections.iter().flat_map(|section| {
        devices
            .iter()
            .flat_map(|device| section.iter_scores(device.key))
    });
    let outcomes = scores.map(|score| {
        if score.has_wrong_variant() {
            Outcome::Wrong
        } else {
            score.outcome()
        }
    });
    Ok(run
        .interrupt_status
        .unwrap_or(compute_exit_status(outcomes)))
}

fn plan_sections(
    arguments: &BenchArguments,
    baseline_run: Option<&str>,
) -> anyhow::Result<Vec<BenchSection>> {
    let mut sections = match &arguments.benchmark {
        None if baseline_run.is_some() => Vec::new(),
        None => plan_command_line("")?,
        Some(command) => vec![command.arguments().plan_section()?],
    };
    let Some(baseline_run) = baseline_run else {
        return Ok(sections);
    };
    let Some(requested) = sections.pop() else {
        return options::plan_repeat(baseline_run);
    };
    // Without options, the benchmark's tasks equal its default tasks.
    let has_default_options = plan_command_line(requested.kind.name())
        .is_ok_and(|default| hash_value(&default[0].tasks()) == hash_value(&requested.tasks()));
    anyhow::ensure!(
        has_default_options,
        "--like {baseline_run} cannot be combined with size or suite options"
    );
    let mut sections = options::plan_repeat(baseline_run)?;
    sections.retain(|section| section.kind == requested.kind);
    anyhow::ensure!(
        !sections.is_empty(),
        "{baseline_run} has no `{}` results",
        requested.kind.name()
    );
    Ok(sections)
}

fn format_progress(app_state: &AppState) -> String {
    let fraction_done = app_state.benches().compute_progress(None).unwrap_or(1.0);
    let task_runs = app_state
        .benches()
        .sections
        .iter()
        .flat_map(|section| &section.task_runs);
    let mut device_task_runs = task_runs
        .flat_map(|(key, task_runs)| task_runs.iter().map(move |task_run| (*key, task_run)));
    let activity = device_task_runs.find_map(|(key, task_run)| {
        let status = task_run
            .job_progress
            .as_ref()
            .map(|progress| progress.status)
            .filter(|status| !status.is_waiting)?;
        Some(format!(
            "{} on {}: {}",
            task_run.subject,
            app_state.inventory().find_device(key)?.id,
            status.phase
        ))
    });
    format!(
        "{:3.0}% {} {}",
        fraction_done * 100.0,
        page::format_progress_bar(fraction_done),
        activity.unwrap_or_default()
    )
}
