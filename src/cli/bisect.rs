//! `clscope bisect`.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::output::{self, OutputBuffer};
use super::run::{self, CommandRunner};
use super::styled::write_styled_lines;
use super::{BuildFlags, CommonOptions, EXIT_FAILURE, EXIT_INVALID_INPUT};
use crate::app::AppState;
use crate::bisect::state::{BisectStage, BisectState};
use crate::bisect::{BisectOptions, Bisection, InstallPolicy, Subject};
use crate::runtime::RunMode;
use crate::styled::TextLayout;
use crate::tui::{StartupAction, Tab};
use crate::{config, os};

const MAX_STRIP_WIDTH: usize = 64;

#[derive(Args)]
pub struct BisectArguments {
    /// A kernel file to build, or a spec to run, on each version that --device matches
    #[arg(
        value_name = "FILE",
        required_unless_present = "command",
        conflicts_with = "command"
    )]
    file: Option<PathBuf>,
    /// A program to run on each version
    #[arg(value_name = "COMMAND", last = true)]
    command: Vec<OsString>,
    /// Install versions in between from conda-forge without a prompt
    #[arg(long, conflicts_with = "no_install")]
    install: bool,
    /// Test only the installed versions [default without a terminal]
    #[arg(long)]
    no_install: bool,
    /// Also install the versions between two that behave the same
    #[arg(long, conflicts_with = "no_install")]
    all: bool,
    /// Try each version at least this many times [default: 3]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000))]
    repeat: Option<u16>,
    /// Compare timings [default for a spec or a command, unless an outcome changes]
    #[arg(long, conflicts_with = "quick")]
    time: bool,
    /// Compare no timings
    #[arg(long)]
    quick: bool,
    /// Start no new round of timings for a pair of versions after this duration [default: 20s]
    #[arg(long, value_name = "TIME", value_parser = config::parse_duration)]
    budget: Option<Duration>,
    /// Show the bisection in the TUI
    #[arg(long)]
    tui: bool,
    #[command(flatten)]
    pub options: BuildFlags,
    #[command(flatten)]
    pub common: CommonOptions,
}

impl BisectArguments {
    fn to_options(
        &self,
        build_flags: &BuildFlags,
        common_options: &CommonOptions,
    ) -> BisectOptions {
        let subject = match &self.file {
            Some(path) => Subject::File(path.clone()),
            None => Subject::Command(self.command.clone()),
        };
        let is_interactive = std::io::stdin().is_terminal()
            && std::io::stderr().is_terminal()
            && !common_options.json;
        let defaults = BisectOptions::new(subject, common_options.devices.clone());
        BisectOptions {
            install_policy: if self.install {
                InstallPolicy::Always
            } else if !self.no_install && (self.tui || is_interactive) {
                InstallPolicy::Prompt
            } else {
                InstallPolicy::Never
            },
            is_exhaustive: self.all,
            min_attempt_count: self.repeat.map_or(defaults.min_attempt_count, Into::into),
            is_timed: (self.time || self.quick).then_some(self.time),
            time_budget: self.budget.unwrap_or(defaults.time_budget),
            allows_commands: build_flags.allows_commands,
            ..defaults
        }
    }
}

fn get_strip_width() -> usize {
    super::compare::get_terminal_width().min(MAX_STRIP_WIDTH)
}

fn format_progress(app_state: &AppState) -> String {
    let state = app_state.bisect();
    let status = state.render_status(app_state.installer());
    let versions = state
        .bisection
        .iter()
        .flat_map(|bisection| &bisection.versions);
    let outcomes = versions.filter_map(|version| {
        Some(format!(
            "{} {}  ",
            version.format_number(),
            version.get_outcome()?.symbol()
        ))
    });
    outcomes
        .chain(status.into_iter().map(|span| span.text))
        .collect()
}

pub fn run_command(
    arguments: &BisectArguments,
    build_flags: &BuildFlags,
    common_options: &CommonOptions,
) -> anyhow::Result<u8> {
    anyhow::ensure!(
        !common_options.devices.is_empty(),
        "bisect requires --device with the versions to test, such as --device pocl"
    );
    anyhow::ensure!(
        build_flags.list_variant_options().len() == 1,
        "bisect requires exactly one option set and does not accept --versus"
    );
    let options = arguments.to_options(build_flags, common_options);
    let load_options = build_flags.to_load_options();
    let start_bisection = |app_state: &mut AppState| {
        app_state
            .bisect_mut()
            .start_bisection(options, load_options);
        Ok(())
    };
    if arguments.tui {
        let startup_action = Some(StartupAction {
            tab: Tab::Bisect,
            on_devices_loaded: Box::new(start_bisection),
        });
        return Ok(run::run_tui(Vec::new(), build_flags, common_options, startup_action)?.0);
    }
    let mode = match arguments.file {
        Some(_) => RunMode::Build,
        // Image formats can explain a program's failure.
        None => RunMode::QuickProperties,
    };
    let mut run = CommandRunner::start(common_options, build_flags, mode)?;
    run.load_devices()?;
    start_bisection(&mut run.app_state)?;
    run.run_until_idle(format_progress)?;
    while run.app_state.bisect().get_proposed_release().is_some() {
        match prompt_for_installation(&run.app_state) {
            Some(policy) => run.app_state.bisect_mut().answer_proposal(policy),
            None => {
                os::acknowledge_quit();
                run.interrupt_status = Some(os::INTERRUPTED_STATUS);
                run.app_state.cancel_all_jobs();
            }
        }
        run.run_until_idle(format_progress)?;
    }
    let status = print_result(run.app_state.bisect(), common_options.json)?;
    Ok(run.interrupt_status.unwrap_or(status))
}

/// `None` after Ctrl-C.
fn prompt_for_installation(app_state: &AppState) -> Option<InstallPolicy> {
    let state = app_state.bisect();
    let mut lines = state
        .bisection
        .as_ref()?
        .render_strip(&state.stage, get_strip_width());
    lines.push(state.render_status(app_state.installer()));
    let mut page = OutputBuffer::default();
    write_styled_lines(&mut page, "", lines);
    page.write_lines(
        "",
        "y: yes   a: yes, and any further ones   n: no\n\n",
        &output::DIM,
    );
    page.print_to_stderr();
    loop {
        match console::Term::stderr().read_key_raw().ok()? {
            console::Key::Char('y' | 'Y') => return Some(InstallPolicy::Prompt),
            console::Key::Char('a' | 'A') => return Some(InstallPolicy::Always),
            console::Key::Char('n' | 'N' | 'q') | console::Key::Enter | console::Key::Escape => {
                return Some(InstallPolicy::Never);
            }
            console::Key::CtrlC => return None,
            _ => {}
        }
    }
}

fn print_result(state: &BisectState, is_json: bool) -> anyhow::Result<u8> {
    let has_attempts = |bisection: &&Bisection| {
        bisection
            .versions
            .iter()
            .any(|version| !version.attempts.is_empty())
    };
    let bisection = match (state.bisection.as_ref().filter(has_attempts), &state.error) {
        (Some(bisection), _) => bisection,
        (None, Some(error)) => anyhow::bail!("{error}"),
        (None, None) => {
            output::print_error("interrupted before the first result", is_json);
            return Ok(EXIT_INVALID_INPUT);
        }
    };
    if is_json {
        let mut json = bisection.to_json();
        if let Some(error) = &state.error {
            json["error"] = error.to_string().into();
        }
        output::print_json(json)?;
    } else {
        let sections = [
            bisection.render_strip(&BisectStage::Idle, get_strip_width()),
            bisection.render_versions(),
            bisection.render_conclusion(TextLayout::UNBOUNDED),
        ];
        let mut page = OutputBuffer::default();
        write_styled_lines(&mut page, "", sections.join(&Vec::new()));
        page.print_to_stdout()?;
    }
    Ok(match &state.error {
        Some(error) => {
            output::print_notice(&error.to_string());
            EXIT_INVALID_INPUT
        }
        None if bisection.has_failure() => EXIT_FAILURE,
        None => 0,
    })
}
