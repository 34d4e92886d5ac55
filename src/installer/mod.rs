//! Installs, lists and removes driver versions in the user's data directory. See `docs/drivers.md`.
//!
//! micromamba and `dpkg-deb` do the work in a staging directory, which one rename then publishes.

pub mod conda;
mod deb;
mod error;
pub mod json;
pub mod report;
pub mod state;
pub mod store;
pub mod task;
mod tool;

pub use error::InstallError;
