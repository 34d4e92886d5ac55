//! The terminal user interface. `event_loop` does its I/O, and `screen` lists its screens.

mod app;
mod bench;
mod bisect;
mod builds;
mod chrome;
mod code;
mod color_mapper;
mod compare;
mod devices;
mod doctor;
mod effect;
mod event_loop;
#[cfg(test)]
mod fake_runtime;
#[cfg(test)]
mod fixtures;
mod help;
mod keymap;
#[cfg(test)]
mod layout_tests;
mod notices;
mod palette;
mod profile;
mod reload;
mod screen;
mod sensors;
mod stacks;
mod styled;
mod terminal;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod theme;
mod trace;
mod widgets;

use crate::app::AppState;
use crate::bench::state::BenchSection;
pub use event_loop::{MessageChannel, run_event_loop};
pub use reload::SettingsReloader;
pub use screen::Tab;

/// Plans a benchmark command line such as "conv --batch 4", using the CLI's argument parser.
pub type BenchPlanner = fn(&str) -> anyhow::Result<Vec<BenchSection>>;

/// The initial screen and work of a command that opens the TUI.
pub struct StartupAction {
    pub tab: Tab,
    /// Called after every driver has loaded or failed. An error closes the TUI.
    pub on_devices_loaded: StartupCallback,
}

pub type StartupCallback = Box<dyn FnOnce(&mut AppState) -> anyhow::Result<()>>;
