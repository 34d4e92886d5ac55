//! A flame graph with callers above their callees, and a cursor.

use ratatui::Frame;
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;
use ratatui::text::Line;

use super::{ScrollState, render_span, truncate_line};
use crate::stacks::flame::FlameBlock;
use crate::stacks::report::format_percentage;
use crate::stacks::{FunctionId, StackProfile};
use crate::text;
use crate::tui::keymap::Action;
use crate::tui::theme::{ACCENT, BOLD, DIM, MEMORY, PLAIN, SUCCESS, TYPE, WARNING};

/// Each library has one of these.
const LIBRARY_STYLES: [Style; 5] = [WARNING, ACCENT, SUCCESS, MEMORY, TYPE];

const MIN_LABEL_WIDTH: usize = 4;

type FlameRows<'a> = Vec<Vec<FlameBlock<'a>>>;

#[derive(Default)]
pub struct FlameGraph {
    /// `None` until the user moves the cursor. It then follows the most frequent calls.
    selected_path: Option<Vec<FunctionId>>,
    /// The block that fills the width.
    zoom_path: Vec<FunctionId>,
    scroll_state: ScrollState,
    area: std::cell::Cell<Rect>,
}

impl FlameGraph {
    /// Returns whether the graph was zoomed.
    pub fn reset_zoom(&mut self) -> bool {
        !std::mem::take(&mut self.zoom_path).is_empty()
    }

    /// A crash replaces a build's profile, and with it the meaning of stored paths.
    fn list_rows<'a>(&self, profile: &'a StackProfile) -> FlameRows<'a> {
        match profile.list_flame_rows(&self.zoom_path) {
            rows if rows.is_empty() => profile.list_flame_rows(&[]),
            rows => rows,
        }
    }

    fn find_selection<'a, 'b>(&self, rows: &'b FlameRows<'a>) -> Option<&'b FlameBlock<'a>> {
        if let Some(path) = &self.selected_path
            && let Some(row) = rows.get(path.len() - 1)
            && let Some(block) = row.iter().find(|block| block.call_path == path)
        {
            return Some(block);
        }
        // The deepest block that has at least half of the samples of the widest root.
        let mut block = find_widest_callee(rows, &[])?;
        let min_count = block.sample_count.div_ceil(2);
        while let Some(callee) = find_widest_callee(rows, block.call_path)
            && callee.sample_count >= min_count
        {
            block = callee;
        }
        Some(block)
    }

    pub fn handle_action(&mut self, action: Action, profile: &StackProfile) {
        let rows = self.list_rows(profile);
        let Some(selected) = self.find_selection(&rows) else {
            return;
        };
        let depth = selected.call_path.len() - 1;
        let row = &rows[depth];
        let target = match action {
            Action::Open | Action::Zoom => {
                if !(self.zoom_path == selected.call_path && self.reset_zoom()) {
                    self.zoom_path = selected.call_path.into();
                }
                Some(selected)
            }
            Action::Left => row
                .iter()
                .rfind(|block| block.sample_offset < selected.sample_offset),
            Action::Right => row
                .iter()
                .find(|block| block.sample_offset > selected.sample_offset),
            Action::Click(position) => self.find_block_at(&rows, position),
            _ => {
                let target_depth = self.scroll_state.compute_target_row(depth, action);
                let mut path = &selected.call_path[..=target_depth.min(depth)];
                while path.len() <= target_depth
                    && let Some(callee) = find_widest_callee(&rows, path)
                {
                    path = callee.call_path;
                }
                rows[path.len() - 1]
                    .iter()
                    .find(|block| block.call_path == path)
            }
        };
        if let Some(block) = target {
            self.selected_path = Some(block.call_path.into());
        }
    }

    fn find_block_at<'a, 'b>(
        &self,
        rows: &'b FlameRows<'a>,
        position: Position,
    ) -> Option<&'b FlameBlock<'a>> {
        let area = Some(self.area.get()).filter(|area| area.contains(position))?;
        let row = rows.get(self.scroll_state.offset() + usize::from(position.y - area.y))?;
        let column = usize::from(position.x - area.x);
        row.iter()
            .find(|block| compute_column_range(block, rows, area.width).contains(&column))
    }

    /// The selected function, with its fraction of all samples, its recursion and its library.
    pub fn render_selection(&self, profile: &StackProfile, width: usize) -> Line<'static> {
        let rows = self.list_rows(profile);
        let Some(block) = self.find_selection(&rows) else {
            return Line::default();
        };
        let id = block.call_path[block.call_path.len() - 1];
        let function = profile.get_function(id);
        let percentage = format_percentage(profile.compute_sample_fraction(block.sample_count));
        let recursion = (profile.recursion_depths.get(&id))
            .map_or_default(|depth| format!("  recursive, up to {depth} deep"));
        let library = function.library_name().filter(|_| function.is_named);
        let name_width = width.saturating_sub(percentage.len() + 1);
        let line = Line::from(vec![
            render_span(format!("{percentage} "), PLAIN),
            render_span(
                text::truncate_words(&profile.describe_function(id), name_width),
                BOLD,
            ),
            render_span(recursion, WARNING),
            render_span(format!("  {}", library.unwrap_or_default()), DIM),
        ]);
        truncate_line(line, width)
    }

    pub fn draw(&self, frame: &mut Frame, area: Rect, profile: &StackProfile) {
        self.area.set(area);
        let rows = self.list_rows(profile);
        let Some(selected) = self.find_selection(&rows) else {
            return;
        };
        // Shows a few of the selection's callees too.
        let depth = selected.call_path.len() - 1;
        self.scroll_state
            .scroll_to_row(depth + usize::from(area.height) / 3, area.height);
        self.scroll_state.scroll_to_row(depth, area.height);
        let libraries = profile.list_libraries();
        let render_row = |row: &Vec<FlameBlock>| {
            let mut line = Line::default();
            let mut column = 0;
            for block in row {
                let mut columns = compute_column_range(block, &rows, area.width);
                columns.start = columns.start.max(column);
                if block == selected {
                    columns.end = columns.end.max(columns.start + 1);
                }
                if columns.is_empty() {
                    continue;
                }
                let id = block.call_path[block.call_path.len() - 1];
                let function = profile.get_function(id);
                let library_index = libraries.iter().rposition(|library| {
                    (function.library.as_deref()).is_some_and(|own| std::ptr::eq(own, *library))
                });
                let style = library_index
                    .map_or(PLAIN, |index| LIBRARY_STYLES[index % LIBRARY_STYLES.len()]);
                let (marker, style) = match block == selected {
                    true => ("▶", BOLD),
                    false => ("", style),
                };
                // A blank column separates adjacent blocks.
                let width = (columns.len() - 1).max(1);
                let label = format_label(profile, id, width - marker.chars().count());
                line.push_span(render_span(" ".repeat(columns.start - column), PLAIN));
                line.push_span(render_span(format!("{marker}{label}"), style.reversed()));
                column = columns.start + width;
            }
            line
        };
        self.scroll_state
            .draw_window(frame, area, rows.len(), |window| {
                rows[window].iter().map(render_row).collect()
            });
    }
}

fn find_widest_callee<'a, 'b>(
    rows: &'b FlameRows<'a>,
    path: &[FunctionId],
) -> Option<&'b FlameBlock<'a>> {
    let callees = rows.get(path.len())?.iter();
    callees
        .filter(|block| block.call_path.starts_with(path))
        .max_by_key(|block| block.sample_count)
}

fn compute_column_range(
    block: &FlameBlock,
    rows: &FlameRows,
    width: u16,
) -> std::ops::Range<usize> {
    let total_count: u32 = rows[0].iter().map(|root| root.sample_count).sum();
    let convert = |count: u32| count as usize * usize::from(width) / total_count as usize;
    convert(block.sample_offset)..convert(block.sample_offset + block.sample_count)
}

/// Drops leading namespaces until the name fits in `width`.
fn format_label(profile: &StackProfile, function_id: FunctionId, width: usize) -> String {
    if width < MIN_LABEL_WIDTH {
        return " ".repeat(width);
    }
    let suffix =
        (profile.recursion_depths.get(&function_id)).map_or_default(|depth| format!(" ×{depth}"));
    let label = format!("{}{suffix}", profile.get_function(function_id).name);
    let mut label = label.as_str();
    while text::measure_width(label) > width
        && let Some((_, unqualified)) = label.split_once("::")
    {
        label = unqualified;
    }
    text::pad_to_width(&text::elide_middle(label, width), width)
}
