//! The key hints of the Builds screen.

use crate::tui::keymap::{Action, KeyHint};

pub const HINTS: &[KeyHint] = &[
    (Action::Kill, "kill", "Kill the focused build"),
    (Action::KillAll, "", "Kill every build of this file"),
    (Action::Run, "rebuild", "Rebuild this file"),
    (
        Action::Filter,
        "failures",
        "Show only the files that failed, or all files",
    ),
    (
        Action::Matrix,
        "matrix",
        "Zoom the matrix of files and devices",
    ),
    (
        Action::Edit,
        "edit",
        "Open $EDITOR at the selected diagnostic",
    ),
    (
        Action::Inspect,
        "code",
        "Show the machine code beside the source",
    ),
    (
        Action::Log,
        "log",
        "Show the raw log and the driver's output",
    ),
    (
        Action::Stacks,
        "stacks",
        "Show the flame graph of a slow or crashed build",
    ),
    (Action::Zoom, "zoom", "Zoom the focused pane"),
    (
        Action::Reduce,
        "reduce",
        "Minimize the source that fails on the focused device",
    ),
    (Action::Report, "report", "Write a bug report in Markdown"),
    (Action::Next, "next error", "Select the next diagnostic"),
    (Action::Options, "options", "Edit the build options"),
    (
        Action::Versus,
        "versus",
        "Compare sets of build options side by side",
    ),
    (
        Action::Init,
        "profile",
        "Create a spec for this kernel if needed, and profile it",
    ),
    (
        Action::Binary,
        "binary",
        "Show the binary, if it is text such as PTX",
    ),
    (Action::Add, "add", "Add a file or directory to watch"),
    (Action::Search, "filter", "Filter the files by name"),
    (Action::Right, "", "Focus the next device"),
    (
        Action::Down,
        "",
        "Select the next file, or scroll a zoomed pane",
    ),
];

pub const EMPTY_HINTS: &[KeyHint] = &[
    (Action::Add, "add", "Watch a file or a directory"),
    (
        Action::Init,
        "example",
        "Write an example kernel into the current directory, and watch it",
    ),
    (Action::Options, "options", "Edit the build options"),
];
