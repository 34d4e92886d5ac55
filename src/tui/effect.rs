//! Side effects that a screen requests in response to input. Screens do no I/O themselves.

use std::path::PathBuf;
use std::sync::Arc;

use super::screen::Tab;
use super::widgets::Pager;
use crate::build::Source;
use crate::devices::DeviceKey;
use crate::reduce::spec::SpecReductionRequest;

pub enum Effect {
    /// Opens a prompt with a label and an initial value. The active screen receives the input.
    OpenPrompt(PromptKind, String, String),
    OpenPager(Box<Pager>),
    OpenStacks(super::stacks::StackSource),
    OpenCode(crate::inspect::selection::CodeSelection),
    ShowNotice(String),
    ActivateTab(Tab),
    /// Copies text to the clipboard.
    CopyText(String),
    CopyScreen,
    /// Opens the user's editor at a line.
    OpenEditor(PathBuf, u32),
    /// Starts watching a file or a directory.
    WatchPath(PathBuf),
    /// Writes a spec for a kernel file, and watches it.
    WriteSpec(PathBuf),
    /// Writes the outputs of a spec (first path) on a device to a directory (second path).
    SaveOutputs(PathBuf, DeviceKey, PathBuf),
    /// Writes the named example, and watches it.
    WriteExample(String),
    /// Writes the active screen's exports, subject to the overwrite checks.
    WriteFiles(Vec<(PathBuf, Vec<u8>)>),
    /// Reduces a source on a device, and writes the result to the path.
    StartReduction(Arc<Source>, DeviceKey, PathBuf),
    /// Captures a launch of the traced program's named kernel to a directory.
    StartCapture(String, PathBuf),
    /// Writes the launch that the Compare screen shows to a directory, and watches its spec.
    SaveComparedLaunch(PathBuf),
    /// Reduces a spec's failure, and writes the source to the path.
    StartSpecReduction(Box<SpecReductionRequest>, PathBuf),
    /// Writes a bug report for a watched file (first path) to an output file (second path).
    WriteBugReport(PathBuf, PathBuf),
    /// Runs a benchmark command line such as "conv --batch 4", on one device or on all.
    RunBenchmark(String, Option<DeviceKey>),
    /// The operands of `drivers install`. A directory stands for its `.deb` files.
    InstallDrivers(Vec<PathBuf>),
    /// Runs on a background thread. Its result is displayed as a notice.
    SpawnTask(Box<dyn FnOnce() -> anyhow::Result<String> + Send>),
    Suspend,
    Quit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PromptKind {
    /// Delivers its input at each keystroke, and an empty string when dismissed.
    Search,
    AddFile,
    Attach,
    BuildOptions,
    OptionSets,
    ReductionPath,
    ReportPath,
    ExampleName,
    SearchBudget,
    ReplayPath,
    Vary,
    Header,
    ConfirmWriteRow,
    ExportPath,
    BenchCommand,
    AddColumn,
    SnapshotPath,
    RunName,
    ConfirmDeleteRun,
    Bisect,
    InstallDriver,
    ConfirmRemoveDriver,
    AllowCommands,
    SaveOutputs,
    RestorePath,
    Program,
    Replace,
    Capture,
}
