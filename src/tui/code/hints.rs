//! The key hints of the code view.

use crate::tui::keymap::{Action, KeyHint};

pub const LISTING_HINTS: &[KeyHint] = &[
    (Action::Back, "close", "Unzoom, or close"),
    (
        Action::Filter,
        "finding",
        "Move to the next evidence of a finding",
    ),
    (Action::Next, "kernel", "Show the next kernel"),
    (Action::Mark, "device", "Show the next device"),
    (
        Action::Differences,
        "diff",
        "Compare with the previous save, or the baseline",
    ),
    (Action::Versus, "versus", "Compare with another device"),
    (
        Action::Log,
        "loop",
        "Move to the hot loop, then to each other loop",
    ),
    (
        Action::Right,
        "pane",
        "Focus the source, the code or the summary",
    ),
    (
        Action::Open,
        "follow",
        "Move to the line's next code, or to a branch's target",
    ),
    (Action::Zoom, "zoom", "Zoom the focused pane"),
    (Action::Search, "search", "Select a kernel by name"),
    (Action::Edit, "edit", "Open $EDITOR at the cursor"),
    (Action::Binary, "", "Switch between SASS and PTX"),
    (Action::Copy, "", "Copy the kernel's code"),
];

pub const DIFF_HINTS: &[KeyHint] = &[
    (Action::Back, "back", "Leave the diff"),
    (
        Action::Open,
        "detail",
        "Show the code of changed lines, of no line, or of all",
    ),
    (Action::Next, "kernel", "Show the next kernel"),
    (
        Action::Mark,
        "next",
        "Show the next device, or the next verdict of a comparison",
    ),
    (
        Action::Differences,
        "code",
        "Show the second side's code beside its source",
    ),
    (Action::Versus, "versus", "Compare with another device"),
    (Action::Search, "search", "Select a kernel by name"),
    (Action::Log, "loop", "Scroll to the next line in a hot loop"),
    (Action::Copy, "", "Copy the diff"),
];
