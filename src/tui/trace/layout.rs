//! Assigns an area to each pane of the Trace screen.

use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};

use super::{TracePane, TraceScreen, TraceView, timeline};

const MIN_TWO_COLUMN_WIDTH: u16 = 140;
const BORDER_HEIGHT: u16 = 2;

/// The preferred height of each pane, including its border.
struct PaneHeights {
    builds_height: u16,
    failures_height: u16,
    kernels_height: u16,
    timeline_height: u16,
}

impl TraceScreen {
    pub(super) fn layout_panes(&self, area: Rect, view: &TraceView) -> Vec<(TracePane, Rect)> {
        if self.is_zoomed {
            return vec![(self.focused_pane, area)];
        }
        let add_border =
            |line_count: usize| line_count.min(usize::from(area.height)) as u16 + BORDER_HEIGHT;
        let has_two_columns = area.width >= MIN_TWO_COLUMN_WIDTH;
        let kernels_width = if has_two_columns {
            area.width / 2
        } else {
            area.width
        };
        let heights = PaneHeights {
            builds_height: add_border(self.build_pane.compute_height(view, area.width)),
            failures_height: match view.recording.list_failed_calls().len() {
                0 => 0,
                failure_count => add_border(failure_count).min(3.max(area.height / 5)),
            },
            kernels_height: add_border(self.kernel_pane.compute_height(view, kernels_width)),
            timeline_height: add_border(timeline::compute_height(view.recording)),
        };
        if has_two_columns {
            layout_two_columns(area, &heights)
        } else {
            layout_one_column(
                area,
                &heights,
                self.focused_pane != TracePane::Kernels
                    && self.build_pane.has_priority(view.recording),
            )
        }
    }
}

fn layout_two_columns(area: Rect, heights: &PaneHeights) -> Vec<(TracePane, Rect)> {
    let timeline_height = heights.timeline_height.min(area.height / 3);
    let [top, timeline] = Layout::vertical([Fill(1), Length(timeline_height)]).areas(area);
    let [left, right] = Layout::horizontal([Fill(1), Fill(1)]).areas(top);
    let [builds, failures] =
        Layout::vertical([Fill(1), Length(heights.failures_height)]).areas(left);
    let kernels_height = heights.kernels_height.min(top.height * 2 / 3);
    let [kernels, output] = Layout::vertical([Length(kernels_height), Fill(1)]).areas(right);
    vec![
        (TracePane::Builds, builds),
        (TracePane::Failures, failures),
        (TracePane::Kernels, kernels),
        (TracePane::Output, output),
        (TracePane::Timeline, timeline),
    ]
}

/// The timeline and the output share the height that the other panes leave.
fn layout_one_column(
    area: Rect,
    heights: &PaneHeights,
    has_build_priority: bool,
) -> Vec<(TracePane, Rect)> {
    let available_height = area
        .height
        .saturating_sub(heights.failures_height + 4.max(area.height / 4));
    let max_reserved_height = if has_build_priority {
        4
    } else {
        available_height * 2 / 3
    };
    let reserved_for_kernels = heights.kernels_height.min(max_reserved_height);
    let builds_height = heights
        .builds_height
        .min(available_height.saturating_sub(reserved_for_kernels));
    let [builds, failures, kernels, bottom] = Layout::vertical([
        Length(builds_height),
        Length(heights.failures_height),
        Length(heights.kernels_height.min(available_height - builds_height)),
        Fill(1),
    ])
    .areas(area);
    let bottom_layout = if bottom.height >= 12 {
        Layout::vertical([
            Length(heights.timeline_height.min(bottom.height / 2)),
            Fill(1),
        ])
    } else {
        Layout::horizontal([Fill(1), Fill(1)])
    };
    let [timeline, output] = bottom_layout.areas(bottom);
    vec![
        (TracePane::Builds, builds),
        (TracePane::Failures, failures),
        (TracePane::Kernels, kernels),
        (TracePane::Timeline, timeline),
        (TracePane::Output, output),
    ]
}
