//! The key hints of each view of the Profile screen.

use crate::tui::keymap::{Action, KeyHint};

pub const EMPTY_HINTS: &[KeyHint] = &[
    (
        Action::Init,
        "example",
        "Write an example into the current directory, and run it",
    ),
    (Action::Add, "add", "Watch a spec"),
];

pub const RUN_HINTS: &[KeyHint] = &[
    (Action::Up, "step", "Step the selected parameter up or down"),
    (
        Action::Right,
        "parameter",
        "Select the next parameter or work-group size",
    ),
    (
        Action::Tune,
        "tune",
        "Search for the fastest configuration on every device",
    ),
    (
        Action::Differences,
        "versions",
        "List the versions with their times and diffs",
    ),
    (
        Action::Log,
        "source",
        "Move the focus between the result and the source",
    ),
    (
        Action::Inspect,
        "code",
        "Show the machine code beside the source",
    ),
    (Action::Next, "device", "Select the next device"),
    (
        Action::Filter,
        "finding",
        "Go to the next finding or diagnostic in the source",
    ),
    (
        Action::Check,
        "check",
        "Check for data races and invalid accesses on Oclgrind",
    ),
    (
        Action::Pin,
        "pin",
        "Pin or unpin this version as the timing baseline",
    ),
    (
        Action::Edit,
        "edit",
        "Open $EDITOR at the selected finding or the error",
    ),
    (Action::Zoom, "zoom", "Zoom the focused pane"),
    (
        Action::Scaling,
        "scaling",
        "Measure the speedup over the device's compute units",
    ),
    (
        Action::Reduce,
        "",
        "Reduce the device's failure to a valid test case",
    ),
    (
        Action::Report,
        "",
        "Find out whether the kernel or the driver has the bug",
    ),
    (Action::Open, "", "Allow this spec to run on GPUs"),
    (Action::Run, "", "Rerun the spec on every device"),
    (Action::Kill, "", "Kill the selected device's run"),
    (
        Action::Binary,
        "",
        "Also build and launch this spec on the Builds screen",
    ),
    (Action::Export, "", "Write the timelines for Perfetto"),
    (
        Action::Snapshot,
        "",
        "Write the device's outputs as .npy files",
    ),
    (Action::Add, "", "Add a spec to watch"),
    (Action::Mark, "", "Show the next spec"),
    (Action::PageDown, "", "Scroll the focused pane"),
];

pub const VERSION_HINTS: &[KeyHint] = &[
    (Action::Back, "back", "Return to the runs"),
    (
        Action::Report,
        "restore",
        "Restore the selected version to a new file",
    ),
    (Action::Pin, "pin", "Pin or unpin it as the timing baseline"),
    (
        Action::Versus,
        "vs latest",
        "Diff it against the latest version, or the previous one",
    ),
    (Action::PageDown, "scroll", "Scroll the diff"),
    (Action::Next, "device", "Show the times of the next device"),
    (Action::Open, "pager", "Open the unified diff in the pager"),
    (Action::Copy, "copy", "Copy the unified diff"),
    (Action::Down, "", "Select a version"),
];

pub const CHECK_HINTS: &[KeyHint] = &[
    (Action::Back, "back", "Return to the runs"),
    (Action::Edit, "edit", "Open $EDITOR at the first error"),
    (Action::Run, "run", "Rerun the check"),
    (Action::Kill, "stop", "Stop the check"),
    (Action::Down, "scroll", "Scroll the report"),
];

pub const REDUCTION_HINTS: &[KeyHint] = &[
    (
        Action::Report,
        "report",
        "Write a bug report with a C program",
    ),
    (
        Action::Reduce,
        "reduce",
        "Reduce the failure to a valid test case",
    ),
    (
        Action::Kill,
        "stop",
        "Stop, and keep the smallest test case so far",
    ),
    (
        Action::Back,
        "back",
        "Return to the runs; the reduction continues",
    ),
    (Action::Down, "", "Scroll the source"),
];

pub const SEARCH_HINTS: &[KeyHint] = &[
    (
        Action::Back,
        "back",
        "Return to the runs, while the search continues",
    ),
    (
        Action::Open,
        "profile",
        "Profile the selected configuration on this device",
    ),
    (
        Action::Right,
        "column",
        "Scroll to the next parameter, the heat map's x axis",
    ),
    (
        Action::Report,
        "write",
        "Write the selected configuration into the spec",
    ),
    (
        Action::Kill,
        "stop",
        "Stop this device's search, which can be resumed",
    ),
    (
        Action::Versus,
        "y axis",
        "Select the next parameter as the heat map's y axis",
    ),
    (Action::Next, "device", "Select the next device"),
    (
        Action::Inspect,
        "code",
        "Show the selected configuration's machine code",
    ),
    (
        Action::History,
        "header",
        "Export the selected configuration as a header",
    ),
    (
        Action::Options,
        "vary",
        "Search other macros, work-group sizes or fast math",
    ),
    (
        Action::Variants,
        "macros",
        "List the macros that a search can vary",
    ),
    (
        Action::Run,
        "run",
        "Restart or resume the search, with a time limit",
    ),
    (
        Action::Export,
        "export",
        "Write every result as CSV and JSON",
    ),
    (Action::Zoom, "zoom", "Zoom the focused pane"),
    (
        Action::Log,
        "pane",
        "Focus the leaderboard, the heat map or the summary",
    ),
    (
        Action::Replay,
        "",
        "Replay the search on a Kernel Tuner cache file",
    ),
    (
        Action::Objective,
        "",
        "Search again, for the least energy or the least time",
    ),
    (Action::KillAll, "", "Stop every search"),
    (Action::Down, "", "Select a row of the leaderboard"),
];
