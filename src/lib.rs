//! A terminal monitor for OpenCL workstations.
//!
//! Vendor code never runs in the main process. `docs/architecture.md` describes the layers.

pub mod app;
pub mod assets;
pub mod autosave;
pub mod bench;
pub mod bisect;
pub mod build;
pub mod capture;
pub mod check;
pub mod cli;
pub mod compare;
pub mod config;
pub mod data_type;
pub mod devices;
pub mod doctor;
pub mod element;
pub mod format_version;
pub mod history;
pub mod inspect;
pub mod installer;
pub mod measure;
pub mod npy;
pub mod opencl;
pub mod os;
pub mod outcome;
pub mod output;
pub mod profile;
pub mod reduce;
pub mod runtime;
pub mod sensors;
pub mod stacks;
pub mod styled;
pub mod target;
#[cfg(test)]
mod testing;
pub mod text;
pub mod trace;
pub mod trace_event;
pub mod tui;
pub mod tune;
pub mod verify;
pub mod watch;
pub mod yaml;
