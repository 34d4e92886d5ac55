//! `clscope exec`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::Command;
use std::sync::Arc;

use anyhow::Context;
use clap::Args;
use serde_json::{Value, json};

use super::output::{self, OutputBuffer, PLAIN};
use super::run::{self, CommandRunner};
use super::{BuildFlags, CommonOptions, ExitStatusError};
use crate::devices::Device;
use crate::devices::Driver;
use crate::devices::DriverState;
use crate::devices::DriverStatus;
use crate::devices::Inventory;
use crate::doctor::program;
use crate::os;
use crate::runtime::RunMode;

/// How long a driver may take to load once every selector has matched a complete id.
const DRIVER_LOAD_GRACE_PERIOD: std::time::Duration = std::time::Duration::from_secs(1);
/// The exit statuses that POSIX shells use.
const EXIT_NOT_EXECUTABLE: u8 = 126;
const EXIT_NOT_FOUND: u8 = 127;

#[derive(Args)]
pub struct ExecArguments {
    /// Only print the environment for a shell: eval "$(clscope exec --device SEL
    /// --print-env)"
    #[arg(long, conflicts_with = "command")]
    print_env: bool,
    /// The program and its arguments, preferably after --
    #[arg(
        value_name = "COMMAND",
        trailing_var_arg = true,
        required_unless_present = "print_env"
    )]
    command: Vec<OsString>,
    #[command(flatten)]
    pub common: CommonOptions,
}

pub fn run_command(
    arguments: &ExecArguments,
    common_options: &CommonOptions,
) -> anyhow::Result<u8> {
    anyhow::ensure!(
        arguments.print_env || !common_options.json,
        "--json requires --print-env, since the command's output is not captured"
    );
    // Record the inherited dispositions before signal handlers replace them.
    os::program::get_ignored_signals();
    let driver = select_driver(common_options)?;
    let program = arguments.command.first().map(AsRef::as_ref);
    let mut isolation = driver.build_isolation(program).with_context(|| {
        format!(
            "cannot write the .icd file for {}",
            driver.registration_source
        )
    })?;
    let Some((name, program_arguments)) = arguments.command.split_first() else {
        if common_options.json {
            let text = |value: OsString| value.to_string_lossy().into_owned();
            let environment: Value = isolation
                .resolve_variables()
                .into_iter()
                .map(|(name, value)| (text(name), value.map(text)))
                .collect();
            output::print_json(json!({
                "driver": driver.registration_source,
                "environment": environment,
                "shell": isolation.to_shell_line().ok(),
            }))?;
        } else {
            let mut page = OutputBuffer::default();
            page.write_line([(&*isolation.to_shell_line()?, PLAIN)]);
            page.print_to_stdout()?;
        }
        return Ok(0);
    };
    let mut command = Command::new(name);
    if let Some((loader, replacement_loader)) = program::find_unrestrictable_loader(name.as_ref()) {
        let effect = replacement_loader
            .as_ref()
            .map_or("may load other drivers".into(), |file| {
                format!("uses {}", file.location.path.display())
            });
        output::print_notice(&format!(
            "{} ignores OCL_ICD_VENDORS, so {} {effect}",
            loader.location.path.display(),
            name.display()
        ));
        if let Some(replacement) = replacement_loader {
            isolation.prepend_path("LD_PRELOAD", replacement.location.path);
        }
    }
    isolation.apply_to_command(command.args(program_arguments));
    let error = os::exec_command(command);
    let status = if error.kind() == ErrorKind::NotFound {
        EXIT_NOT_FOUND
    } else {
        EXIT_NOT_EXECUTABLE
    };
    Err(ExitStatusError {
        exit_status: status,
        message: format!("cannot run {}: {error}", name.display()),
    }
    .into())
}

/// Returns the single driver that the selectors match. All workers have exited on return.
fn select_driver(common_options: &CommonOptions) -> anyhow::Result<Arc<Driver>> {
    let mut run = CommandRunner::start(common_options, &BuildFlags::default(), RunMode::List)?;
    // This command must work when another driver hangs. A complete id does not depend on the other
    // drivers.
    let is_selection_final = |inventory: &Inventory| {
        let is_id = |selector: &String| {
            inventory
                .devices
                .iter()
                .any(|device| device.id == *selector)
        };
        let is_overdue = |row: &DriverState| {
            row.load_progress
                .as_ref()
                .is_some_and(|progress| progress.status.elapsed > DRIVER_LOAD_GRACE_PERIOD)
        };
        let mut loading = inventory
            .drivers
            .iter()
            .filter(|row| row.status == DriverStatus::Loading);
        !common_options.devices.is_empty()
            && common_options.devices.iter().all(is_id)
            && loading.all(is_overdue)
    };
    while !run.app_state.inventory().is_complete() && !is_selection_final(run.app_state.inventory())
    {
        run.handle_next_event(run::format_loading_progress)?;
    }
    if run.app_state.inventory().is_complete() || run.interrupt_status.is_some() {
        run.load_devices()?;
    }
    let inventory = &run.app_state.inventory();
    let selected = inventory.list_execution_devices();
    let join_ids = |is_listed: &dyn Fn(&Device) -> bool| {
        inventory
            .devices
            .iter()
            .filter(|device| is_listed(device))
            .map(|device| &*device.id)
            .collect::<Vec<_>>()
            .join(", ")
    };
    let is_selected = |device: &Device| {
        selected
            .iter()
            .any(|selected_device| selected_device.key == device.key)
    };
    let first = selected
        .first()
        .context("no device matches the --device selectors")?;
    anyhow::ensure!(
        selected
            .iter()
            .all(|device| device.key.driver_index == first.key.driver_index),
        "the selected devices belong to more than one driver; choose one with --device: {}",
        join_ids(&is_selected)
    );
    let unselected_ids = join_ids(&|device| {
        device.key.driver_index == first.key.driver_index && !is_selected(device)
    });
    if !unselected_ids.is_empty() {
        output::print_notice(&format!(
            "the selected driver also exposes {unselected_ids} to the program"
        ));
    }
    Ok(first.driver.clone())
}
