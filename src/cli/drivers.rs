//! `clscope drivers`.

use std::ffi::OsString;

use clap::{Args, Subcommand};

use super::output::{self, OutputBuffer, PLAIN};
use super::run::CommandRunner;
use super::styled::write_styled_lines;
use super::{BuildFlags, CommonOptions, EXIT_FAILURE, EXIT_INVALID_INPUT};
use crate::app::AppState;
use crate::installer::report::list_driver_states;
use crate::installer::task::{InstallerOutput, InstallerRequest};
use crate::outcome::Outcome;
use crate::runtime::RunMode;

#[derive(Args)]
pub struct DriversArguments {
    #[command(flatten)]
    common: CommonOptions,
    #[command(subcommand)]
    subcommand: Option<DriversCommand>,
}

#[derive(Subcommand)]
enum DriversCommand {
    /// List the installed versions, and those that conda-forge has (the default)
    List {
        /// List only the installed versions, without using the network
        #[arg(long)]
        installed: bool,
        /// Search conda-forge even if it was searched in the last day
        #[arg(long, conflicts_with = "installed")]
        refresh: bool,
        #[command(flatten)]
        common: CommonOptions,
    },
    /// Install versions from conda-forge, or one driver from .deb files
    Install {
        /// pocl[=VERSION], intel[=VERSION], or the .deb files of a driver and its dependencies
        #[arg(required = true, value_name = "DRIVER")]
        operands: Vec<OsString>,
        #[command(flatten)]
        common: CommonOptions,
    },
    /// Delete versions that clscope has installed
    Remove {
        /// As `clscope drivers list` prints it, such as pocl-6.0
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
        #[command(flatten)]
        common: CommonOptions,
    },
}

impl DriversArguments {
    pub fn common(&self) -> CommonOptions {
        let overrides = match &self.subcommand {
            Some(
                DriversCommand::List { common, .. }
                | DriversCommand::Install { common, .. }
                | DriversCommand::Remove { common, .. },
            ) => common.clone(),
            None => CommonOptions::default(),
        };
        self.common.clone().merge_with(overrides)
    }
}

pub fn format_progress(app_state: &AppState) -> String {
    let spans = app_state.installer().render_progress().into_iter();
    spans.map(|span| span.text).collect()
}

pub fn run_command(
    arguments: &DriversArguments,
    common_options: &CommonOptions,
) -> anyhow::Result<u8> {
    let create_search = |should_refresh| vec![InstallerRequest::ListReleases { should_refresh }];
    let (requests, is_list) = match &arguments.subcommand {
        None => (create_search(false), true),
        Some(DriversCommand::List {
            installed: true, ..
        }) => (Vec::new(), true),
        Some(DriversCommand::List { refresh, .. }) => (create_search(*refresh), true),
        Some(DriversCommand::Install { operands, .. }) => {
            (InstallerRequest::parse_operands(operands)?, false)
        }
        Some(DriversCommand::Remove { ids, .. }) => (
            ids.iter().cloned().map(InstallerRequest::Remove).collect(),
            false,
        ),
    };
    // A device's id depends on the other drivers, so they are loaded unless nothing prints one.
    let is_removal = matches!(arguments.subcommand, Some(DriversCommand::Remove { .. }));
    let mut runner_options = common_options.clone();
    runner_options.no_system_drivers |= is_removal;
    let mut run = CommandRunner::start(&runner_options, &BuildFlags::default(), RunMode::List)?;
    for request in requests {
        run.app_state.installer_mut().submit_request(request);
    }
    run.run_until_idle(format_progress)?;
    let status = if is_list {
        print_list(&run.app_state, common_options.json)?
    } else {
        print_changes(&run.app_state, common_options.json)?
    };
    Ok(run.interrupt_status.unwrap_or(status))
}

fn print_list(app_state: &AppState, is_json: bool) -> anyhow::Result<u8> {
    let (installer, inventory) = (app_state.installer(), app_state.inventory());
    if is_json {
        output::print_json(installer.serialize_list(inventory))?;
        return Ok(0);
    }
    let mut page = OutputBuffer::default();
    // Without the header, each line is a driver.
    write_styled_lines(
        &mut page,
        "",
        installer.render_table(inventory).into_iter().skip(1),
    );
    if installer.installed_drivers.is_empty() {
        let hint = "clscope has installed no driver. Add one with `clscope drivers install ID`.";
        page.write_line([(hint, PLAIN)]);
    }
    page.print_to_stdout()?;
    for completed in installer
        .completed_requests
        .iter()
        .filter(|completed| completed.result.is_err())
    {
        output::print_notice(&completed.format_message(inventory));
    }
    Ok(0)
}

fn print_changes(app_state: &AppState, is_json: bool) -> anyhow::Result<u8> {
    let (installer, inventory) = (app_state.installer(), app_state.inventory());
    let mut status = 0;
    for completed in &installer.completed_requests {
        let message = completed.format_message(inventory);
        if completed.result.is_err() {
            output::print_notice(&message);
            status = EXIT_INVALID_INPUT;
            continue;
        }
        if let Ok(InstallerOutput::Installed(installation)) = &completed.result {
            let mut states = list_driver_states(&installation.driver, inventory);
            if states.any(|state| state.status.outcome().is_some_and(Outcome::is_failure)) {
                status = status.max(EXIT_FAILURE);
            }
        }
        if !is_json {
            let mut page = OutputBuffer::default();
            page.write_lines("", &message, &PLAIN);
            page.print_to_stdout()?;
        }
    }
    if is_json {
        output::print_json(installer.serialize_changes(inventory))?;
    }
    Ok(status)
}
