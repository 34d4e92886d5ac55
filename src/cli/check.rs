//! `clscope check`.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::output::{self, BOLD, OutputBuffer, PLAIN};
use super::profile::{self, page};
use super::run::{self, CommandRunner};
use super::styled::write_styled_lines;
use super::{BuildFlags, CommonOptions, EXIT_NO_DEVICE, ExitStatusError, compute_exit_status};
use crate::check::find_oclgrind;
use crate::check::state::CheckState;
use crate::runtime::RunMode;
use crate::styled::TextLayout;

#[derive(Args)]
pub struct CheckArguments {
    #[arg(value_name = "SPEC.yaml")]
    spec: PathBuf,
    #[command(flatten)]
    pub options: BuildFlags,
    #[command(flatten)]
    pub common: CommonOptions,
}

pub fn run_command(
    arguments: &CheckArguments,
    build_flags: &BuildFlags,
    common_options: &CommonOptions,
) -> anyhow::Result<u8> {
    let path = &arguments.spec;
    let spec = profile::read_spec(path, build_flags, None)?;
    // Loading Oclgrind as a driver gives it a device id. One from --driver takes precedence.
    let mut common_options = common_options.clone();
    common_options.drivers.extend(find_oclgrind());
    let mut run = CommandRunner::start(&common_options, build_flags, RunMode::Run)?;
    run.run_until_idle(run::format_loading_progress)?;
    run.app_state.inventory().check_selectors()?;
    if let Some(status) = run.interrupt_status {
        return Ok(status);
    }
    let Some(device) = crate::check::task::find_simulator(run.app_state.inventory())
        .map(|device| device.id.clone())
    else {
        let message = match find_oclgrind() {
            Ok(library) => format!(
                "Oclgrind ({0}) provides no device; run `clscope doctor --driver {0}`",
                library.display()
            ),
            Err(error) => error.to_string(),
        };
        return Err(ExitStatusError {
            exit_status: EXIT_NO_DEVICE,
            message,
        }
        .into());
    };
    let profile = run.app_state.profiles_mut().state.get_or_insert_spec(path);
    let version = profile
        .create_next_version(spec.clone(), spec.first_configuration())
        .map_err(anyhow::Error::msg)?;
    profile.current_version = Ok(version.clone());
    profile.may_use_gpus = true;
    run.app_state.checks_mut().start_check(path)?;
    run.run_until_idle(|_| format!("{device}: checking {}", path.display()))?;

    let Some(CheckState::Finished(report)) = run
        .app_state
        .checks()
        .get_check(&run.app_state.profiles().specs[path])
    else {
        anyhow::bail!("the check of {} returned no result", path.display());
    };
    if common_options.json {
        let parameters = spec
            .parameter_space
            .combination_to_json(&spec.first_combination);
        let subject = json!({
            "device": device,
            "subject": path.display().to_string(),
            "parameters": parameters,
        });
        output::print_json(
            json!({ "results": [output::merge_json_objects(subject, report.to_json())] }),
        )?;
    } else {
        let mut page = OutputBuffer::default();
        page.write_line([
            (&*format!("{}  ", path.display()), BOLD),
            (&version.describe_configuration(), PLAIN),
        ]);
        let title = vec![page::format_device_label(&device), report.format_headline()];
        write_styled_lines(&mut page, "  ", [title]);
        write_styled_lines(
            &mut page,
            "    ",
            report.format_details(TextLayout::UNBOUNDED),
        );
        page::write_diagnostics(&mut page, &report.diagnostics, &spec.source().format_name());
        run.print_buffer(page)?;
    }
    Ok(run
        .interrupt_status
        .unwrap_or(compute_exit_status([report.outcome()])))
}
