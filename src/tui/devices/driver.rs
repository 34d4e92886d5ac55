//! The details of the loader and of a driver, with the shell line that selects that driver.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Text};

use super::DevicesScreen;
use crate::app::AppState;
use crate::devices::{INSTALL_INSTRUCTIONS, Inventory, TreeNode};
use crate::tui::theme::{self, BOLD, DIM, ERROR, HEADING, PLAIN, WARNING};
use crate::tui::widgets::{
    Lines, build_pane, draw_pane, render_labelled, render_line, render_span, render_wrapped,
};

/// The pane below the tree needs this many rows that the tree does not use.
const MIN_DRIVER_PANE_HEIGHT: usize = 8;

/// Returns the areas of the tree and of the driver pane, which is empty if the tree needs the rows.
pub fn split_tree_area(area: Rect, tree_row_count: usize) -> [Rect; 2] {
    let spare_height = usize::from(area.height).saturating_sub(tree_row_count + 2);
    let pane_height = if spare_height < MIN_DRIVER_PANE_HEIGHT {
        0
    } else {
        spare_height as u16
    };
    Layout::vertical([Constraint::Fill(1), Constraint::Length(pane_height)]).areas(area)
}

/// Shows the parent of the node under the cursor: the driver of a device or platform, and else the loader.
pub fn draw_driver_pane(
    screen: &DevicesScreen,
    frame: &mut Frame,
    area: Rect,
    app_state: &AppState,
) {
    if area.is_empty() {
        return;
    }
    let inventory = app_state.inventory();
    let width = usize::from(area.width).saturating_sub(4);
    let (title, mut lines) = match screen.find_cursor_driver(inventory) {
        Some(index) if screen.get_cursor_node(inventory) != TreeNode::Driver(index) => {
            ("driver", render_driver(app_state, index, width))
        }
        Some(_) => ("loader", render_loader(inventory, width)),
        None => (
            "driver",
            render_wrapped("No driver is selected.", width, DIM),
        ),
    };
    let inner = draw_pane(frame, area, build_pane(title, false));
    if lines.len() > inner.height.into() {
        lines.truncate(usize::from(inner.height).saturating_sub(1));
        lines.push(render_line(
            format!("… select the {title} for all details"),
            DIM,
        ));
    }
    frame.render_widget(Text::from(lines), inner);
}

fn render_field(label: &str, value: &str, width: usize) -> Lines {
    let indent_width = if label.starts_with("CL_") { 21 } else { 13 };
    match value {
        "" => Vec::new(),
        _ if width < 2 * indent_width => [
            render_wrapped(label, width, DIM),
            render_wrapped(value, width, PLAIN),
        ]
        .concat(),
        _ => render_labelled(render_span(label, DIM), indent_width, value, PLAIN, width),
    }
}

pub fn render_loader(inventory: &Inventory, width: usize) -> Lines {
    let mut lines = match &inventory.loader {
        None => vec![render_line("Locating the loader…", DIM)],
        Some(Err(reason)) => render_wrapped(&reason.to_string(), width, ERROR),
        Some(Ok(loader)) => {
            let properties = loader
                .properties
                .iter()
                .flat_map(|(name, value)| render_field(name, value, width));
            render_field("Library", &loader.library_name, width)
                .into_iter()
                .chain(properties)
                .collect()
        }
    };
    if inventory.is_complete() && inventory.devices.is_empty() {
        lines.extend([
            Line::default(),
            render_line("No OpenCL device was found.", BOLD),
        ]);
        lines.extend(render_wrapped(INSTALL_INSTRUCTIONS, width, PLAIN));
    }
    lines
}

pub fn render_driver(app_state: &AppState, driver_index: usize, width: usize) -> Lines {
    let driver_state = &app_state.inventory().drivers[driver_index];
    let mut lines = match driver_state.status.outcome() {
        None => vec![render_line("Loading…", WARNING)],
        Some(outcome) => render_wrapped(
            if driver_state.status_message.is_empty() {
                "Loaded"
            } else {
                &driver_state.status_message
            },
            width,
            theme::get_outcome_style(outcome).not_dim(),
        ),
    };
    let variables: Vec<String> = driver_state
        .driver
        .environment_variables
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    lines.extend(render_field(
        "Registration",
        &driver_state.driver.registration_source,
        width,
    ));
    lines.extend(render_field(
        "Library",
        &driver_state.get_library_path(),
        width,
    ));
    lines.extend(render_field(
        "Label",
        driver_state.driver.label.as_deref().unwrap_or_default(),
        width,
    ));
    lines.extend(render_field("Environment", &variables.join(" "), width));
    if let Some(shell_line) = app_state.doctor().shell_lines.get(&driver_index) {
        lines.extend(render_wrapped(
            "Shell line that selects only this driver",
            width,
            HEADING,
        ));
        lines.extend(match shell_line {
            Ok(shell_line) => render_wrapped(shell_line, width, PLAIN),
            Err(error) => render_wrapped(&error.to_string(), width, ERROR),
        });
    }
    if !driver_state.driver_output.is_empty() {
        lines.push(render_line("Driver output", HEADING));
        lines.extend(render_wrapped(&driver_state.driver_output, width, PLAIN));
    }
    lines
}
