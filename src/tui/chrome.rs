//! The header and the footer that all screens share.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::app::App;
use super::keymap::{Action, KeyHint, Keymap};
use super::screen::Tab;
use super::sensors;
use super::theme::{ACCENT, BOLD, DIM, ERROR, PLAIN, WARNING};
use super::widgets::render_span;
use crate::app::AppState;
use crate::profile::watched_spec::WatchedSpec;

const MIN_READING_WIDTH: usize = 10;
/// In a narrower footer, the screen's own keys take precedence over the palette's.
const MIN_WIDTH_FOR_PALETTE_HINT: u16 = 100;
const COMMON_FOOTER_HINTS: &[KeyHint] = &[
    (Action::Palette, "commands", ""),
    (Action::Help, "help", ""),
    (Action::Quit, "quit", ""),
];

/// Clickable areas and their actions.
pub type ButtonAreas = Vec<(Rect, Action)>;
type BarItem = (Option<Action>, Vec<Span<'static>>);

/// The header's level of detail, in increasing width.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum HeaderDetail {
    KeysOnly,
    WithNames,
    WithTitle,
    WithSpacing,
}

fn measure_width(items: &[BarItem]) -> usize {
    items
        .iter()
        .flat_map(|(_, spans)| spans)
        .map(Span::width)
        .sum()
}

fn draw_items(frame: &mut Frame, mut area: Rect, items: Vec<BarItem>) -> ButtonAreas {
    let mut buttons = ButtonAreas::new();
    for (action, spans) in items {
        let line = Line::from(spans);
        let item_area = Rect {
            width: area.width.min(line.width() as u16),
            ..area
        };
        frame.render_widget(line, item_area);
        if let Some(action) = action {
            buttons.push((item_area, action));
        }
        area = Rect {
            x: item_area.right(),
            width: area.width - item_area.width,
            ..area
        };
    }
    buttons
}

fn render_tabs(app: &App, detail: HeaderDetail) -> Vec<BarItem> {
    let entry = |tab: Tab| {
        let name = tab.title();
        let action = tab.to_action();
        let key = app.keymap.get_primary_key(action);
        let title = match detail {
            _ if tab == app.active_tab => vec![render_span(format!(" [{key} {name}]"), BOLD)],
            HeaderDetail::WithSpacing => vec![
                render_span(format!("  {key}"), ACCENT),
                render_span(format!(" {name} "), DIM),
            ],
            HeaderDetail::KeysOnly => vec![render_span(format!(" {key}"), ACCENT)],
            _ => vec![
                render_span(format!(" {key}"), ACCENT),
                render_span(format!(" {name}"), DIM),
            ],
        };
        let badge = render_badge(tab, &app.app_state)
            .or_else(|| app.screens.get(tab).render_badge(&app.app_state));
        (Some(action), title.into_iter().chain(badge).collect())
    };
    let title = (detail >= HeaderDetail::WithTitle)
        .then(|| (None, vec![render_span(" clscope ", ACCENT.bold())]));
    title
        .into_iter()
        .chain(app.list_tabs().into_iter().map(entry))
        .collect()
}

/// When width is limited, screen names take priority over sensor readings, and those over the title
/// and spacing.
pub fn draw_header(frame: &mut Frame, area: Rect, app: &App) -> ButtonAreas {
    let get_available_width =
        |left: &[BarItem]| usize::from(area.width).checked_sub(measure_width(left));
    let readings: Vec<Line> = sensors::build_header_variants(&app.app_state)
        .into_iter()
        .map(Line::from)
        .collect();
    // Reserve the width of the shortest reading, so that the names do not move when it arrives.
    let min_reading_width = readings
        .last()
        .map_or(0, Line::width)
        .max(MIN_READING_WIDTH);
    let detail_levels = [
        (HeaderDetail::WithSpacing, min_reading_width + 12),
        (HeaderDetail::WithTitle, min_reading_width),
        (HeaderDetail::WithNames, 0),
    ];
    let render_if_fits = |(detail, reserved_width)| {
        Some(render_tabs(app, detail))
            .filter(|left| get_available_width(left) >= Some(reserved_width))
    };
    let left = detail_levels
        .into_iter()
        .find_map(render_if_fits)
        .unwrap_or_else(|| render_tabs(app, HeaderDetail::KeysOnly));
    let right = readings
        .into_iter()
        .find(|line| Some(line.width()) <= get_available_width(&left))
        .unwrap_or_default();
    let gap = render_span(
        " ".repeat(
            get_available_width(&left)
                .unwrap_or(0)
                .saturating_sub(right.width()),
        ),
        PLAIN,
    );
    draw_items(
        frame,
        area,
        [
            left,
            vec![(None, vec![gap]), (Some(Action::Sensors), right.spans)],
        ]
        .concat(),
    )
}

/// Returns a screen's status badge, which is visible from every screen.
fn render_badge(tab: Tab, app_state: &AppState) -> Option<Span<'static>> {
    let fault_count = match tab {
        Tab::Devices => app_state
            .inventory()
            .iter_drivers()
            .filter(|row| {
                row.status
                    .outcome()
                    .is_some_and(|outcome| outcome.is_failure())
            })
            .count(),
        Tab::Builds => app_state
            .builds()
            .files
            .values()
            .filter(|file| file.has_failure())
            .count(),
        Tab::Profile => {
            let is_faulty = |profile: &&WatchedSpec| {
                let has_failed_run =
                    profile
                        .device_runs
                        .keys()
                        .any(|key| match profile.get_measurement(*key) {
                            Some(Err(failure)) => failure.outcome.is_failure(),
                            _ => false,
                        });
                profile.current_version.is_err() || has_failed_run
            };
            app_state
                .profiles()
                .specs
                .values()
                .filter(is_faulty)
                .count()
        }
        Tab::Bench => {
            return app_state
                .benches()
                .compute_progress(None)
                .map(|fraction| render_span(format!("{:.0}%", fraction * 100.0), WARNING));
        }
        _ => 0,
    };
    (fault_count > 0).then(|| render_span(format!("✗{fault_count} "), ERROR))
}

fn render_key(key_name: &str, label: &str) -> Vec<Span<'static>> {
    vec![
        render_span(format!(" {key_name}"), ACCENT.bold()),
        render_span(format!(" {label} "), DIM),
    ]
}

/// Renders each hint that has a footer label and a key binding.
fn render_hints(hints: &[KeyHint], keymap: &Keymap) -> Vec<BarItem> {
    let visible_hints = hints.iter().filter(|(action, label, _)| {
        !label.is_empty() && !keymap.get_primary_key(*action).is_empty()
    });
    let entry = |(action, label, _): &KeyHint| {
        (
            Some(*action),
            render_key(keymap.get_primary_key(*action), label),
        )
    };
    visible_hints.map(entry).collect()
}

pub fn draw_footer(
    frame: &mut Frame,
    area: Rect,
    hints: &[KeyHint],
    keymap: &Keymap,
) -> ButtonAreas {
    let mut screen_items = render_hints(hints, keymap);
    let first_index = usize::from(area.width < MIN_WIDTH_FOR_PALETTE_HINT);
    let common = render_hints(&COMMON_FOOTER_HINTS[first_index..], keymap);
    // The common hints are always visible, so the screen's last hints are dropped first.
    while !screen_items.is_empty()
        && measure_width(&screen_items) + measure_width(&common) > area.width.into()
    {
        screen_items.pop();
    }
    draw_items(frame, area, [screen_items, common].concat())
}

/// The palette's keys are fixed, since all others type its query.
pub fn draw_palette_footer(frame: &mut Frame, area: Rect) {
    let keys = [("enter", "run"), ("↑ ↓", "select"), ("esc", "close")];
    let spans = keys
        .into_iter()
        .flat_map(|(key_name, label)| render_key(key_name, label));
    frame.render_widget(Line::from_iter(spans), area);
}
