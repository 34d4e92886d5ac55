//! The keys of the Trace screen.

use crate::tui::keymap::{Action, KeyHint};

pub const HINTS: &[KeyHint] = &[
    (
        Action::Send,
        "to Builds",
        "Build this source with its options on every driver",
    ),
    (
        Action::Capture,
        "capture",
        "Save a launch of the selected kernel as a spec",
    ),
    (
        Action::Kill,
        "stop",
        "Terminate the program with SIGTERM; press again for SIGKILL",
    ),
    (Action::Run, "rerun", "Rerun the program"),
    (
        Action::Rename,
        "replace",
        "Rerun the program with specs in place of its kernels",
    ),
    (Action::Right, "pane", "Focus the next pane"),
    (Action::Zoom, "zoom", "Zoom the focused pane"),
    (
        Action::Log,
        "log",
        "Show the selected build's raw log, or the focused output",
    ),
    (
        Action::Edit,
        "source",
        "Open $EDITOR on the selected build's source",
    ),
    (
        Action::Options,
        "sort",
        "Sort the kernels by time, launches, median or name",
    ),
    (Action::Search, "filter", "Filter the kernels by name"),
    (
        Action::Export,
        "export",
        "Write the results as JSON, and the timeline for Perfetto",
    ),
    (
        Action::Stacks,
        "stacks",
        "Show the flame graph of the selected slow build",
    ),
    (Action::Program, "program", "Trace a new command"),
    (
        Action::Copy,
        "",
        "Copy the path of the selected build's source",
    ),
    (
        Action::Init,
        "",
        "Profile the selected kernel's captured spec",
    ),
    (Action::Next, "", "Select the next failed build"),
    (
        Action::Down,
        "",
        "Select or scroll; in the timeline, zoom out",
    ),
    (
        Action::PageUp,
        "",
        "In the timeline, scroll to earlier times",
    ),
];
pub const EMPTY_HINTS: &[KeyHint] = &[(Action::Program, "program", "Trace a command")];
