//! `clscope devices`.

use clap::Args;

use super::output::{self, ACCENT, BOLD, DIM, OutputBuffer, PLAIN, WARNING, get_outcome_style};
use super::run::{self, CommandRunner};
use super::{BuildFlags, CommonOptions, EXIT_NO_DEVICE};
use crate::devices::json::serialize_inventory;
use crate::devices::{Device, Inventory, TreeNode, table};
use crate::doctor::probe::Feature;
use crate::runtime::RunMode;
use crate::text;

/// In side-by-side output, longer values wrap.
const MAX_COLUMN_WIDTH: usize = 44;

#[derive(Args)]
pub struct DevicesArguments {
    /// Also print every property of each device
    #[arg(short, long)]
    properties: bool,
    /// Print the properties whose name or value contains all of these words
    #[arg(short, long, value_name = "WORDS")]
    search: Option<String>,
    /// Print the devices' properties side by side, with differences marked
    #[arg(long)]
    side_by_side: bool,
    /// Like --side-by-side, but only the properties that differ
    #[arg(long)]
    differences: bool,
    /// Partition each device that supports it, run a kernel on each sub-device, and list them
    #[arg(long)]
    sub_devices: bool,
    #[command(flatten)]
    pub common: CommonOptions,
}

pub fn run_command(
    arguments: &DevicesArguments,
    common_options: &CommonOptions,
) -> anyhow::Result<u8> {
    let is_side_by_side = arguments.side_by_side || arguments.differences;
    let with_properties = is_side_by_side || arguments.properties || arguments.search.is_some();
    let run_mode = if common_options.json || with_properties {
        RunMode::Properties
    } else {
        RunMode::List
    };
    let mut run = CommandRunner::start(common_options, &BuildFlags::default(), run_mode)?;
    run.run_until_idle(run::format_loading_progress)?;
    if arguments.sub_devices && run.interrupt_status.is_none() {
        let keys: Vec<_> = run
            .app_state
            .inventory()
            .list_execution_devices()
            .iter()
            .map(|device| device.key)
            .collect();
        for key in keys {
            run.app_state
                .doctor_mut()
                .request_probes(key, Feature::is_fission);
        }
        run.run_until_idle(|_| "partitioning devices".into())?;
    }
    let inventory = run.app_state.inventory();
    if let Some(error) = &inventory.host_error {
        return Err(error.clone().into());
    }
    if !inventory.devices.is_empty() {
        inventory.check_selectors()?;
    }
    if common_options.json {
        output::print_json(serialize_inventory(inventory))?;
    } else {
        let mut page = OutputBuffer::default();
        write_tree(&mut page, inventory);
        if with_properties {
            for group in inventory
                .list_selected_devices()
                .chunks(if is_side_by_side { usize::MAX } else { 1 })
            {
                write_properties(&mut page, group, arguments);
            }
        }
        run.print_buffer(page)?;
    }
    if inventory.devices.is_empty() && run.interrupt_status.is_none() {
        output::print_notice(&run::format_no_device_error());
        return Ok(EXIT_NO_DEVICE);
    }
    Ok(run.interrupt_status.unwrap_or(0))
}

fn write_tree(buffer: &mut OutputBuffer, inventory: &Inventory) {
    for row in inventory.build_tree(false) {
        let (symbol, symbol_style) = row.outcome.map_or((String::new(), PLAIN), |outcome| {
            (format!("{} ", outcome.symbol()), get_outcome_style(outcome))
        });
        let is_device = matches!(row.node, TreeNode::Device(_));
        let detail_style = if is_device || row.outcome.is_some_and(|outcome| outcome.is_failure()) {
            PLAIN
        } else {
            DIM
        };
        let title_style = if is_device { ACCENT.bold() } else { PLAIN };
        buffer.write_line([
            (&*row.branch_prefix, DIM),
            (&symbol, symbol_style),
            (&row.title, title_style),
            ("  ", PLAIN),
            (&row.detail_text, detail_style),
        ]);
    }
}

fn write_properties(buffer: &mut OutputBuffer, devices: &[&Device], arguments: &DevicesArguments) {
    let columns: Vec<_> = devices
        .iter()
        .map(|device| &device.info.properties)
        .collect();
    let rows = table::build_rows(
        &columns,
        arguments.search.as_deref().unwrap_or_default(),
        arguments.differences,
    );
    let label_width = rows
        .iter()
        .map(|row| text::measure_width(&row.definition.label))
        .max()
        .unwrap_or(0)
        + 2;
    let measure_column = |column: usize| {
        rows.iter()
            .map(|row| text::measure_width(&row.cells[column].text))
            .max()
            .unwrap_or(0)
    };
    let max_width = if devices.len() == 1 {
        usize::MAX
    } else {
        MAX_COLUMN_WIDTH
    };
    let widths: Vec<usize> = (0..devices.len())
        .map(|index| {
            measure_column(index)
                .min(max_width)
                .max(devices[index].id.len())
        })
        .collect();

    buffer.write_blank_line();
    let indent = if devices.len() == 1 {
        0
    } else {
        label_width + 2
    };
    let titles: String = devices
        .iter()
        .zip(&widths)
        .map(|(device, width)| text::pad_to_width(&device.id, width + 2))
        .collect();
    buffer.write_line([
        (&*" ".repeat(indent), PLAIN),
        (titles.trim_end(), ACCENT.bold()),
    ]);
    if rows.is_empty() {
        buffer.write_line([(table::NO_MATCH_MESSAGE, DIM)]);
    }
    for group in rows.chunk_by(|a, b| a.definition.group_name == b.definition.group_name) {
        buffer.write_line([(&*group[0].definition.group_name, BOLD)]);
        for row in group {
            let columns: Vec<_> = row
                .cells
                .iter()
                .zip(&widths)
                .map(|(cell, width)| (cell.text.as_str(), width + 2))
                .collect();
            for (line_index, contents) in table::wrap_columns(&columns, 2).iter().enumerate() {
                let label =
                    text::pad_to_width(if line_index == 0 { row.label() } else { "" }, label_width);
                let prefix = [
                    (row.get_difference_marker(line_index), WARNING),
                    (&*label, DIM),
                ];
                let cells = contents.iter().zip(&row.cells).map(|(content, cell)| {
                    (&**content, if cell.is_valid { PLAIN } else { WARNING })
                });
                buffer.write_line(prefix.into_iter().chain(cells));
            }
        }
    }
}
