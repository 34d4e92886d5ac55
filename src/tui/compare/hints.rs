//! The key hints of each view of the Compare screen.

use crate::tui::keymap::{Action, KeyHint};

pub const PICKER_HINTS: &[KeyHint] = &[
    (
        Action::Mark,
        "mark",
        "Mark a column; the first is the baseline",
    ),
    (
        Action::Open,
        "compare",
        "Compare the marked items, or this item with its default counterpart",
    ),
    (
        Action::Snapshot,
        "snapshot",
        "Write a snapshot of this machine",
    ),
    (
        Action::History,
        "history",
        "Show the saved runs and their charts",
    ),
    (
        Action::Program,
        "program",
        "Run a program on the marked devices, and compare the runs",
    ),
    (
        Action::Add,
        "add",
        "Add a snapshot, a clinfo dump or a directory of them",
    ),
    (Action::Search, "", "Search the list"),
    (
        Action::Back,
        "",
        "Clear the search, then the marks, then show the last comparison",
    ),
];

pub const HISTORY_HINTS: &[KeyHint] = &[
    (
        Action::Open,
        "compare",
        "Compare the marked runs, or this run with the current machine",
    ),
    (Action::Mark, "mark", "Mark a run"),
    (Action::Right, "chart", "Chart the run's next result"),
    (Action::Rename, "name", "Name this run"),
    (
        Action::Pin,
        "pin",
        "Pin this run as the baseline, or unpin it",
    ),
    (
        Action::Run,
        "repeat",
        "Repeat the run's benchmarks on the Bench screen, with the same sizes",
    ),
    (
        Action::Remove,
        "delete",
        "Delete this run, after confirmation",
    ),
    (
        Action::Search,
        "search",
        "Search ids, names, kinds and devices",
    ),
    (
        Action::Back,
        "back",
        "Clear the search, then the marks, then go back",
    ),
];

pub const RESULT_HINTS: &[KeyHint] = &[
    (
        Action::Back,
        "back",
        "Clear the search, then select other columns",
    ),
    (
        Action::Differences,
        "all rows",
        "Show every row, or only the differences",
    ),
    (
        Action::Inspect,
        "code",
        "Compare the machine code behind each slower or faster kernel",
    ),
    (Action::Search, "search", "Search names and values"),
    (Action::Export, "export", "Write Markdown, CSV or JSON"),
    (
        Action::Run,
        "rerun",
        "Rerun the comparison, with the currently watched files",
    ),
    (
        Action::Kill,
        "stop",
        "Stop timing, and keep the partial results",
    ),
    (
        Action::Add,
        "add",
        "Add a column: a device, a file or a run",
    ),
    (Action::Open, "", "Show the selected row's complete values"),
    (
        Action::Log,
        "",
        "Move the focus between the tables and the verdict",
    ),
    (Action::Zoom, "", "Zoom the focused pane"),
    (Action::Right, "", "Scroll to more columns"),
    (Action::Copy, "", "Copy the comparison as Markdown"),
    (
        Action::Conv,
        "",
        "Time convolution, on the Bench screen's suite",
    ),
    (Action::Transport, "", "Time the transport benchmark"),
    (Action::Peak, "", "Time the peak rates"),
    (Action::Filter, "", "Time the image filter"),
    (
        Action::Program,
        "",
        "Run a program on these devices, and compare the runs",
    ),
    (Action::History, "", "Show the history"),
];

pub const COMMAND_HINTS: &[KeyHint] = &[
    (
        Action::Back,
        "back",
        "Clear the search, then select other columns",
    ),
    (
        Action::Capture,
        "spec",
        "Write the launch that diverges or makes a NaN as a spec, and profile it",
    ),
    (
        Action::Differences,
        "all rows",
        "Show every row, or only the differences",
    ),
    (Action::Run, "rerun", "Rerun the comparison"),
    (
        Action::Kill,
        "stop",
        "Kill the program, and keep the partial results",
    ),
    (Action::Program, "program", "Compare another command"),
    (Action::Export, "export", "Write Markdown, CSV or JSON"),
    (Action::Search, "", "Search names and values"),
    (Action::Add, "", "Add a device"),
    (Action::Open, "", "Show the selected row's complete values"),
    (
        Action::Log,
        "",
        "Move the focus between the tables and the verdict",
    ),
    (Action::Zoom, "", "Zoom the focused pane"),
    (Action::Right, "", "Scroll to more columns"),
    (Action::Copy, "", "Copy the comparison as Markdown"),
];
