//! `clscope sensors`.

use clap::Args;
use serde_json::{Value, json};

use super::output::{self, ACCENT, DIM, OutputBuffer, PLAIN, WARNING};
use super::run::CommandRunner;
use super::styled::write_styled_lines;
use super::{BuildFlags, CommonOptions};
use crate::config::MIN_REFRESH_INTERVAL;
use crate::runtime::RunMode;
use crate::sensors::json::serialize_hardware;
use crate::sensors::processes::{ProcessQuery, ProcessSortKey, ProcessTable};
use crate::sensors::state::HardwareUnit;
use crate::text;

const LABEL_WIDTH: usize = 13;

#[derive(Args)]
pub struct SensorsArguments {
    /// Repeat at the `refresh` interval until Ctrl-C; with --json, one object per line
    #[arg(long)]
    watch: bool,
    /// The order of the processes
    #[arg(long, value_name = "KEY", default_value = "load")]
    sort: ProcessSortKey,
    /// List only the processes whose pid, name or driver id contains each word of TEXT
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,
    #[command(flatten)]
    pub common: CommonOptions,
}

pub fn run_command(
    arguments: &SensorsArguments,
    common_options: &CommonOptions,
) -> anyhow::Result<u8> {
    let interval = if arguments.watch {
        common_options.load_settings()?.refresh_interval
    } else {
        MIN_REFRESH_INTERVAL
    };
    let mut run = CommandRunner::start(common_options, &BuildFlags::default(), RunMode::List)?;
    run.load_devices()?;
    run.app_state
        .sensors_mut()
        .request_readings(interval, true, false);
    let query = ProcessQuery {
        sort_key: arguments.sort,
        filter: arguments.filter.clone().unwrap_or_default(),
    };
    // A rate needs two samples, so the first is not printed.
    let mut last_sample_count = 1;
    while run.interrupt_status.is_none() {
        run.handle_next_event(|_| String::new())?;
        if run.app_state.sensors().reading_count <= last_sample_count {
            continue;
        }
        last_sample_count = run.app_state.sensors().reading_count;
        let hardware_list = run
            .app_state
            .sensors()
            .hardware_units
            .iter()
            .filter(|hardware| !hardware.device_ids.is_empty());
        if common_options.json {
            let sensors: Value = hardware_list
                .map(|hardware| serialize_hardware_unit(hardware, &query))
                .collect();
            output::print_json(json!({ "sensors": sensors }))?;
        } else {
            let mut page = OutputBuffer::default();
            for hardware in hardware_list {
                write_hardware(&mut page, hardware, &query);
            }
            run.print_buffer(page)?;
        }
        if !arguments.watch {
            break;
        }
        if output::is_stdout_closed() {
            return Ok(crate::os::BROKEN_PIPE_STATUS);
        }
    }
    Ok(run.interrupt_status.unwrap_or(0))
}

fn write_hardware(buffer: &mut OutputBuffer, hardware: &HardwareUnit, query: &ProcessQuery) {
    let description = format!(
        "{}  {}",
        hardware.model_name,
        hardware.device_ids.join(", ")
    );
    let description = format!("  {}", description.trim());
    buffer.write_line([(&*hardware.label, ACCENT.bold()), (&description, PLAIN)]);
    let mut write_row = |label: &str, value: &str, style| {
        buffer.write_line([
            ("  ", PLAIN),
            (&text::pad_to_width(label, LABEL_WIDTH), DIM),
            (value, style),
        ]);
    };
    for row in hardware.latest_sample.build_rows() {
        match &row.formatted_reading {
            Ok(value) if row.is_warning => write_row(row.label, value, WARNING),
            Ok(value) => write_row(row.label, value, PLAIN),
            Err(error) => write_row(row.label, &format!("– {error}"), DIM),
        }
    }
    let rows = hardware.select_processes(hardware.summarize_processes(), query);
    if !rows.is_empty() {
        let table = ProcessTable::new(&rows, usize::MAX);
        write_styled_lines(buffer, "  ", [table.format_header(query.sort_key)]);
        write_styled_lines(buffer, "  ", rows.iter().map(|row| table.format_row(row)));
    }
    buffer.write_blank_line();
}

fn serialize_hardware_unit(hardware: &HardwareUnit, query: &ProcessQuery) -> Value {
    serialize_hardware(
        &hardware.target,
        &hardware.device_ids,
        &hardware.latest_sample,
        &hardware.select_processes(hardware.processes.clone(), query),
    )
}
