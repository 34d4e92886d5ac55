//! What a comparison of the current selection would do.

use super::CompareScreen;
use super::workloads::list_watched_files;
use crate::app::AppState;
use crate::compare::format_column_label;
use crate::compare::source::CURRENT_MACHINE_OPERAND;
use crate::devices::quote_for_shell;
use crate::tui::theme::{ACCENT, BOLD, DIM, PLAIN};
use crate::tui::widgets::{Lines, render_labelled, render_span};

const LABEL_WIDTH: usize = 11;

/// The columns, the workloads and the equivalent command. Empty if nothing is selected.
pub fn render_preview(screen: &CompareScreen, app_state: &AppState, width: usize) -> Lines {
    let Some(operands) = screen.list_selected_operands(app_state) else {
        return Lines::new();
    };
    let mut lines = Lines::new();
    let mut add_entry = |label: &str, content: &str, style| {
        lines.extend(render_labelled(
            render_span(label, DIM),
            LABEL_WIDTH,
            content,
            style,
            width,
        ));
    };
    // A single stored operand is compared with this machine.
    let implied_operand = (operands.len() == 1).then_some(CURRENT_MACHINE_OPERAND);
    let mut has_live_device = false;
    for (index, operand) in operands
        .iter()
        .map(String::as_str)
        .chain(implied_operand)
        .enumerate()
    {
        let device = app_state
            .inventory()
            .devices
            .iter()
            .find(|device| device.id == operand);
        has_live_device |= device.is_some() || operand == CURRENT_MACHINE_OPERAND;
        let description = match device {
            Some(device) => format!("{operand}, {}", device.info.name()),
            None if operand == CURRENT_MACHINE_OPERAND => "this machine".into(),
            None => operand.into(),
        };
        let label = if index == 0 {
            "A baseline".into()
        } else {
            format_column_label(index)
        };
        add_entry(&label, &description, BOLD);
    }
    let files = if has_live_device {
        list_watched_files(app_state)
    } else {
        Vec::new()
    };
    let workloads = match &files[..] {
        _ if !has_live_device => "properties and stored results".into(),
        [] => "properties, features, and the baseline's or else the default benchmarks".into(),
        files => format!("properties, features, and {}", files.join(", ")),
    };
    add_entry("compares", &workloads, PLAIN);
    let arguments = Vec::from_iter(operands.iter().chain(&files).map(quote_for_shell));
    let command = format!("clscope compare {}", arguments.join(" "));
    add_entry("command", &command, ACCENT);
    lines
}
