//! The properties of one node of the tree, or of several devices side by side.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Text};
use ratatui::widgets::Block;

use super::driver::{render_driver, render_loader};
use super::{DevicesScreen, DevicesView};
use crate::app::AppState;
use crate::devices::Device;
use crate::devices::Properties;
use crate::devices::TreeNode;
use crate::devices::table::{self, ABSENT_PLACEHOLDER, PropertyCell, PropertyRow};
use crate::text;
use crate::tui::theme::{self, ACCENT, DIM, ERROR, HEADING, PLAIN, WARNING};
use crate::tui::widgets::{
    Lines, build_fitted_pane, draw_pane, render_line, render_span, render_wrapped,
};

const MIN_COLUMN_WIDTH: usize = 20;
const MAX_LABEL_WIDTH: usize = 34;
/// The minimum width at which a single column also shows each property's `CL_*` name.
const MIN_WIDTH_FOR_NAMES: usize = 112;
const MAX_PROPERTY_NAME_WIDTH: usize = 60;
/// Fits a UUID.
const MIN_VALUE_WIDTH_BESIDE_NAMES: usize = 37;
/// The indent of a value that is too wide to be beside its label.
const WIDE_VALUE_INDENT: &str = "    ";

#[derive(Default)]
struct PropertyLines {
    lines: Lines,
    /// The `CL_*` name of each line's property. Empty for a heading.
    property_names: Vec<&'static str>,
}

impl From<Lines> for PropertyLines {
    fn from(lines: Lines) -> Self {
        Self {
            lines,
            property_names: Vec::new(),
        }
    }
}

/// Draws `header` above the lines. With the focus, the cursor's property is named on the border.
fn draw_lines(
    screen: &DevicesScreen,
    frame: &mut Frame,
    area: Rect,
    title: &str,
    header: Lines,
    content: PropertyLines,
) {
    let PropertyLines {
        lines,
        property_names,
    } = content;
    let cursor = &screen.properties_cursor;
    let selected_index = (screen.view != DevicesView::Tree).then(|| cursor.get_index(lines.len()));
    let mut block = add_search_title(
        screen,
        build_fitted_pane(title, selected_index.is_some(), area),
    );
    if let Some(name) = selected_index
        .and_then(|index| property_names.get(index))
        .filter(|name| !name.is_empty())
    {
        let name = text::elide_middle(name, usize::from(area.width).saturating_sub(4));
        block = block.title_bottom(render_line(format!(" {name} "), ACCENT).right_aligned());
    }
    let [header_area, lines_area] =
        Layout::vertical([Constraint::Length(header.len() as u16), Constraint::Fill(1)])
            .areas(draw_pane(frame, area, block));
    frame.render_widget(Text::from(header), header_area);
    screen.property_line_count.set(lines.len());
    cursor
        .scroll
        .draw_rows(frame, lines_area, lines.len(), selected_index, &|index| {
            lines[index].clone()
        });
}

pub fn draw_node(screen: &DevicesScreen, frame: &mut Frame, area: Rect, app_state: &AppState) {
    let inventory = app_state.inventory();
    let width = usize::from(area.width).saturating_sub(4);
    let table = |properties: &Properties| {
        let rows = table::build_rows(&[properties], &screen.search_query, false);
        render_table(&rows, 1, width)
    };
    let (title, content) = match screen.get_cursor_node(inventory) {
        TreeNode::Loader => ("loader".into(), render_loader(inventory, width).into()),
        TreeNode::Driver(index) => (
            "driver".into(),
            render_driver(app_state, index, width).into(),
        ),
        TreeNode::Platform {
            driver_index: index,
            platform_index: child_index,
        } => (
            "platform".into(),
            table(&inventory.drivers[index].listing.platforms[child_index].properties),
        ),
        TreeNode::Device(key) => inventory
            .find_device(key)
            .map_or_default(|device| (device.id.clone(), table(&device.info.properties))),
        TreeNode::SubDevice(key, child_index) => match inventory.sub_devices.get(&key) {
            Some(Err(failure)) => (
                "sub-devices".into(),
                render_wrapped(
                    &failure.message,
                    width,
                    theme::get_outcome_style(failure.outcome),
                )
                .into(),
            ),
            sub_devices => {
                let sub_device = sub_devices.and_then(|sub_devices| {
                    sub_devices.as_ref().ok()?.device_infos.get(child_index)
                });
                (
                    format!("sub-device {child_index}"),
                    sub_device.map_or_default(|sub_device| table(&sub_device.properties)),
                )
            }
        },
    };
    draw_lines(screen, frame, area, &title, Vec::new(), content);
}

pub fn draw_side_by_side(
    screen: &DevicesScreen,
    frame: &mut Frame,
    area: Rect,
    devices: &[&Device],
    first_visible_index: usize,
) {
    let width = usize::from(area.width).saturating_sub(4);
    let visible_count = (width.saturating_sub(measure_label_width(width, 2)) / MIN_COLUMN_WIDTH)
        .max(1)
        .min(devices.len());
    let first_visible_index = first_visible_index.min(devices.len() - visible_count);
    let columns: Vec<&Properties> = devices
        [first_visible_index..first_visible_index + visible_count]
        .iter()
        .map(|device| &device.info.properties)
        .collect();
    let rows = table::build_rows(
        &columns,
        &screen.search_query,
        screen.shows_only_differences && visible_count > 1,
    );
    let difference_count = rows.iter().filter(|row| row.has_difference).count();
    let title = match devices {
        [only] => only.id.clone(),
        _ if visible_count < devices.len() => format!(
            "devices {} to {} of {}",
            first_visible_index + 1,
            first_visible_index + visible_count,
            devices.len()
        ),
        _ => "side by side".into(),
    };
    let title = if devices.len() > 1 {
        format!(
            "{title}, {}{}",
            text::format_count(difference_count, "difference"),
            if screen.shows_only_differences {
                ", equal rows hidden"
            } else {
                ""
            }
        )
    } else {
        title
    };
    let label_width = measure_label_width(width, visible_count);
    let cell_width = (width - label_width) / visible_count.max(1);
    let mut header_cells = vec![("", label_width)];
    let visible_devices = devices[first_visible_index..].iter().take(visible_count);
    header_cells.extend(visible_devices.map(|device| (device.id.as_str(), cell_width)));
    let header = match devices.len() {
        ..=1 => Vec::new(),
        _ => render_columns(&header_cells, &vec![ACCENT.bold(); header_cells.len()]),
    };
    draw_lines(
        screen,
        frame,
        area,
        &title,
        header,
        render_table(&rows, visible_count, width),
    );
}

fn add_search_title(screen: &DevicesScreen, block: Block<'static>) -> Block<'static> {
    let note = Line::from(render_span(
        format!(" /{} ", screen.search_query),
        WARNING.not_dim(),
    ))
    .right_aligned();
    if screen.search_query.is_empty() {
        block
    } else {
        block.title(note)
    }
}

fn measure_label_width(width: usize, column_count: usize) -> usize {
    (if column_count > 1 {
        width * 3 / 10
    } else {
        width / 2
    })
    .min(MAX_LABEL_WIDTH)
}

fn render_table(rows: &[PropertyRow], column_count: usize, width: usize) -> PropertyLines {
    let label = measure_label_width(width, column_count);
    let name_width = if column_count == 1 && width >= MIN_WIDTH_FOR_NAMES {
        (width - label - MIN_VALUE_WIDTH_BESIDE_NAMES).min(MAX_PROPERTY_NAME_WIDTH)
    } else {
        0
    };
    let cell_width = (width - label - name_width) / column_count.max(1);
    let is_too_wide = |row: &PropertyRow| {
        let mut words = row.cells[0].text.split(' ');
        column_count == 1 && words.any(|word| word.len() >= cell_width)
    };
    let mut lines = Vec::new();
    let mut property_names = Vec::new();
    for group in rows.chunk_by(|a, b| a.definition.group_name == b.definition.group_name) {
        lines.push(render_line(&group[0].definition.group_name, HEADING));
        property_names.push("");
        for property_rows in group.chunk_by(|a, b| std::ptr::eq(a.definition, b.definition)) {
            let name = property_rows[0].definition.name.as_str();
            let first_index = lines.len();
            if property_rows.iter().any(is_too_wide) {
                lines.extend(render_wide_property(property_rows, width - name_width));
            } else {
                lines.extend(
                    property_rows
                        .iter()
                        .flat_map(|row| render_row(row, label, cell_width)),
                );
            }
            if name_width > 0 {
                let first_line = &mut lines[first_index];
                let padding = " ".repeat((width - name_width).saturating_sub(first_line.width()));
                first_line.push_span(render_span(
                    padding + &text::elide_middle(name, name_width),
                    DIM,
                ));
            }
            property_names.resize(lines.len(), name);
        }
    }
    if lines.is_empty() {
        lines.push(render_line(table::NO_MATCH_MESSAGE, DIM));
    }
    PropertyLines {
        lines,
        property_names,
    }
}

fn get_cell_style(row: &PropertyRow, cell: &PropertyCell) -> Style {
    match cell {
        _ if !cell.is_valid => ERROR,
        _ if cell.text == ABSENT_PLACEHOLDER => DIM,
        _ if *cell != row.cells[0] => WARNING,
        _ => PLAIN,
    }
}

fn render_row(row: &PropertyRow, label_width: usize, cell_width: usize) -> Lines {
    let mut cells = vec![(row.label(), label_width.saturating_sub(2))];
    cells.extend(
        row.cells
            .iter()
            .map(|cell| (cell.text.as_str(), cell_width)),
    );
    let mut styles = vec![DIM];
    styles.extend(row.cells.iter().map(|cell| get_cell_style(row, cell)));
    let mut lines = render_columns(&cells, &styles);
    for (index, line) in lines.iter_mut().enumerate() {
        line.spans
            .insert(0, render_span(row.get_difference_marker(index), WARNING));
    }
    lines
}

/// Puts one device's values below their label, so that long identifiers stay whole.
fn render_wide_property(rows: &[PropertyRow], width: usize) -> Lines {
    let mut lines = vec![render_line(format!("  {}", rows[0].label()), DIM)];
    for row in rows {
        let cell = &row.cells[0];
        let parts = text::wrap_line(&cell.text, width.saturating_sub(WIDE_VALUE_INDENT.len()));
        let style = get_cell_style(row, cell);
        lines.extend(
            parts
                .iter()
                .map(|part| render_line([WIDE_VALUE_INDENT, part].concat(), style)),
        );
    }
    lines
}

/// Renders texts side by side, each wrapped to its own width.
fn render_columns(columns: &[(&str, usize)], styles: &[Style]) -> Lines {
    let render_line = |cells: Vec<String>| {
        cells
            .iter()
            .zip(styles)
            .map(|(cell, style)| render_span(cell, *style))
            .collect()
    };
    table::wrap_columns(columns, 1)
        .into_iter()
        .map(render_line)
        .collect()
}
