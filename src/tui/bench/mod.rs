//! The Bench screen: a pane for each device, with aligned rows and one cursor.

mod conv;
mod pane;
mod rows;
#[cfg(test)]
mod tests;
mod transport;

use std::cell::RefCell;
use std::ops::Range;

use ratatui::Frame;
use ratatui::layout::{Rect, Size};

use super::effect::{Effect, PromptKind};
use super::keymap::{Action, KeyHint, Keymap};
use super::screen::Screen;
use super::theme::{BOLD, SELECTED};
use super::widgets::{Grid, GridCell, Placeholder, ScrollState};
use crate::app::AppState;
use crate::bench::report::{NoteOverflow, compute_min_pane_width};
use crate::bench::{self, BenchmarkKind};
use crate::devices::DeviceKey;
use rows::AlignedRows;

const MIN_PANE_WIDTH: usize = 38;
/// The columns of a pane's borders and padding.
const PANE_MARGIN_WIDTH: usize = 4;

#[derive(Default)]
pub struct BenchScreen {
    grid: Grid<DeviceKey>,
    /// An index into `row_ranges`. The row is selected in every pane.
    cursor_index: usize,
    scroll: ScrollState,
    /// The lines of each row in the last frame.
    row_ranges: RefCell<Vec<Range<usize>>>,
    /// The area of each pane in the last frame.
    pane_areas: RefCell<Vec<Rect>>,
    /// The last input at the options prompt.
    last_prompt_input: String,
}

const HINTS: &[KeyHint] = &[
    (
        Action::Open,
        "run all",
        "Run convolution and transport on every device",
    ),
    (
        Action::Run,
        "run one",
        "Run convolution and transport on the focused device",
    ),
    (Action::Conv, "conv", "Run convolution on every device"),
    (
        Action::Transport,
        "transport",
        "Run transport on every device",
    ),
    (
        Action::Peak,
        "peak",
        "Measure the peak rates of every device",
    ),
    (
        Action::Filter,
        "filter",
        "Run the image filter through copies, maps and SVM on every device",
    ),
    (Action::Kill, "cancel", "Cancel the focused device's run"),
    (Action::KillAll, "", "Cancel every run"),
    (
        Action::Variants,
        "variants",
        "Show all variants, or only the fastest",
    ),
    (
        Action::Options,
        "options",
        "Run a custom suite, layer or phantom, with command-line options",
    ),
    (
        Action::Zoom,
        "zoom",
        "Zoom the focused pane and show all details",
    ),
    (
        Action::Export,
        "export",
        "Export the focused device's transport results",
    ),
    (Action::Right, "", "Focus the next pane"),
    (Action::Down, "", "Select a row, and show all of its notes"),
];

fn list_device_keys(app_state: &AppState) -> Vec<DeviceKey> {
    app_state
        .inventory()
        .list_selected_devices()
        .iter()
        .map(|device| device.key)
        .collect()
}

/// Reruns sections that are already planned, so that results on other devices stay comparable, and
/// plans the others.
fn run_benchmarks(
    app_state: &mut AppState,
    kinds: &[BenchmarkKind],
    device: Option<DeviceKey>,
) -> Option<Effect> {
    let unplanned_names: Vec<BenchmarkKind> = kinds
        .iter()
        .copied()
        .filter(|&kind| !app_state.benches_mut().rerun_benchmark(kind, device))
        .collect();
    match unplanned_names[..] {
        [] => None,
        [kind] => Some(Effect::RunBenchmark(kind.name().into(), device)),
        _ => Some(Effect::RunBenchmark(String::new(), device)),
    }
}

impl BenchScreen {
    fn move_cursor(&mut self, action: Action) {
        let row_ranges = self.row_ranges.get_mut();
        let last_index = row_ranges.len().saturating_sub(1);
        let index = self.cursor_index.min(last_index);
        self.cursor_index = match action {
            Action::Click(position) => {
                let mut areas = self.pane_areas.get_mut().iter();
                let line_index = (areas.find(|area| area.contains(position)))
                    .and_then(|area| position.y.checked_sub(area.y + 1))
                    .map(|offset| self.scroll.offset() + usize::from(offset));
                let is_clicked =
                    |range: &Range<usize>| line_index.is_some_and(|line| range.contains(&line));
                row_ranges.iter().position(is_clicked).unwrap_or(index)
            }
            _ => self
                .scroll
                .compute_target_row(index, action)
                .min(last_index),
        };
    }

    /// Omits the notes that need a line of their own if the rows would otherwise not fit.
    fn align_rows(
        &self,
        cells: &[GridCell<DeviceKey>],
        height: u16,
        app_state: &AppState,
    ) -> AlignedRows {
        let state = app_state.benches();
        let to_target = |cell: &GridCell<DeviceKey>| {
            (
                cell.key,
                usize::from(cell.area.width).saturating_sub(PANE_MARGIN_WIDTH),
            )
        };
        let targets = Vec::from_iter(cells.iter().map(to_target));
        let align = |overflow| AlignedRows::new(state, &targets, overflow, self.cursor_index);
        if self.grid.is_zoomed {
            return align(NoteOverflow::Wrap);
        }
        let has_plots =
            (state.sections.iter()).any(|section| section.kind == BenchmarkKind::Transport);
        let plot_height = if has_plots {
            pane::TRANSPORT_PLOT_HEIGHT
        } else {
            0
        };
        let rows = align(NoteOverflow::Truncate);
        match rows.count_lines() > height.saturating_sub(plot_height).into() {
            true => align(NoteOverflow::Omit),
            false => rows,
        }
    }
}

fn draw_instructions(frame: &mut Frame, area: Rect, app_state: &AppState, keymap: &Keymap) {
    let devices = app_state.inventory().list_execution_devices();
    let device_ids = Vec::from_iter(devices.iter().map(|device| device.id.as_str()));
    let description = format!("They run on {}.", device_ids.join(", "));
    let [conv_command, transport_command] = [
        ("conv", bench::conv::list_suites().join(" | ")),
        ("transport", bench::transport::list_suites().join(" | ")),
    ]
    .map(|(name, suites)| format!("clscope bench {name} --suite {suites}"));
    let get_key = |action| keymap.get_primary_key(action);
    Placeholder::new("Verified benchmarks, side by side", &description)
        .with_key(
            get_key(Action::Open),
            "Run convolution and photon transport, about 10 s per device",
        )
        .with_key(get_key(Action::Peak), "Measure the peak rates")
        .with_key(
            get_key(Action::Filter),
            "Time an image filter through copies, maps and SVM",
        )
        .with_key(
            get_key(Action::Options),
            "Run with the options of these commands",
        )
        .with_command(&conv_command)
        .with_command("clscope bench conv --layer channels=64,size=56,filters=64,kernel=3")
        .with_command(&transport_command)
        .with_command("clscope bench transport --phantom FILE.yaml --tracker woodcock")
        .draw(frame, area);
}

impl Screen for BenchScreen {
    fn get_hints(&self, _: &AppState) -> &'static [KeyHint] {
        HINTS
    }

    fn handle_action(&mut self, action: Action, app_state: &mut AppState) -> Option<Effect> {
        let focused = self.grid.get_focused_key(&list_device_keys(app_state))?;
        match action {
            Action::Open => {
                return run_benchmarks(app_state, &BenchmarkKind::list_defaults(), None);
            }
            Action::Run => {
                return run_benchmarks(app_state, &BenchmarkKind::list_defaults(), Some(focused));
            }
            Action::Conv => return run_benchmarks(app_state, &[BenchmarkKind::Conv], None),
            Action::Transport => {
                return run_benchmarks(app_state, &[BenchmarkKind::Transport], None);
            }
            Action::Peak => return run_benchmarks(app_state, &[BenchmarkKind::Peak], None),
            Action::Filter => return run_benchmarks(app_state, &[BenchmarkKind::Filter], None),
            Action::Variants => app_state.benches_mut().shows_variants ^= true,
            Action::Kill => app_state.benches_mut().cancel_benchmarks(Some(focused)),
            Action::KillAll => app_state.benches_mut().cancel_benchmarks(None),
            Action::Options => {
                let line = if self.last_prompt_input.is_empty() {
                    "conv --suite "
                } else {
                    &self.last_prompt_input
                };
                return Some(Effect::OpenPrompt(
                    PromptKind::BenchCommand,
                    "clscope bench".into(),
                    line.into(),
                ));
            }
            Action::Export => return Some(transport::export_runs(app_state, focused)),
            _ => {
                self.grid
                    .handle_action(action, &list_device_keys(app_state));
                self.move_cursor(action);
            }
        }
        None
    }

    fn handle_prompt_input(
        &mut self,
        _: PromptKind,
        line: &str,
        _: &mut AppState,
    ) -> Option<Effect> {
        self.last_prompt_input = line.into();
        Some(Effect::RunBenchmark(line.into(), None))
    }

    fn draw(&self, frame: &mut Frame, area: Rect, app_state: &AppState, keymap: &Keymap) {
        let device_keys = list_device_keys(app_state);
        if device_keys.is_empty() {
            return super::devices::draw_no_device(frame, area, app_state);
        }
        if app_state.benches().sections.is_empty() {
            return draw_instructions(frame, area, app_state, keymap);
        }
        let max_height = device_keys
            .iter()
            .map(|key| pane::compute_height(app_state, *key))
            .max()
            .unwrap_or(0);
        let state = app_state.benches();
        let min_width = (state.sections.iter())
            .map(|section| {
                compute_min_pane_width(section, state.shows_variants) + PANE_MARGIN_WIDTH
            })
            .fold(MIN_PANE_WIDTH, usize::max);
        let min_size = Size::new(min_width.min(area.width.into()).max(1) as u16, max_height);
        let cells = self.grid.layout_page(&device_keys, area, min_size);
        let heights = cells.iter().map(|cell| cell.area.height.saturating_sub(2));
        let height = heights.min().unwrap_or(0);
        let mut rows = self.align_rows(&cells, height, app_state);
        let cursor_range = rows
            .row_ranges
            .get(self.cursor_index)
            .or(rows.row_ranges.last());
        if let Some(range) = cursor_range {
            // The first row scrolls its heading into view too.
            let first_line = if self.cursor_index == 0 {
                0
            } else {
                range.start
            };
            for line_index in [first_line, range.end.saturating_sub(1), range.start] {
                self.scroll.scroll_to_row(line_index, height);
            }
            for (cell, lines) in cells.iter().zip(&mut rows.panes) {
                if let Some(label) = lines
                    .get_mut(range.start)
                    .and_then(|line| line.spans.first_mut())
                {
                    label.style = if cell.is_focused {
                        SELECTED
                    } else {
                        BOLD.underlined()
                    };
                }
            }
        }
        for (cell, lines) in cells.iter().zip(rows.panes) {
            pane::draw_device_pane(frame, cell, lines, &self.scroll, app_state, keymap);
        }
        self.row_ranges.replace(rows.row_ranges);
        self.pane_areas
            .replace(cells.iter().map(|cell| cell.area).collect());
    }
}
