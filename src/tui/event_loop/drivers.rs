//! Starts driver installations, and follows those of other processes.

use std::path::PathBuf;

use super::EventLoop;
use crate::installer::store;
use crate::installer::task::InstallerRequest;

impl EventLoop {
    /// A prompt expands no wildcards, so a directory stands for its `.deb` files.
    pub(super) fn install_drivers(&mut self, operands: Vec<PathBuf>) -> anyhow::Result<()> {
        let mut expanded_operands = Vec::new();
        for operand in operands {
            let entries = operand.read_dir().into_iter().flatten().flatten();
            let mut paths = Vec::from_iter(entries.map(|entry| entry.path()));
            paths.retain(|path| path.extension().is_some_and(|extension| extension == "deb"));
            paths.sort();
            if paths.is_empty() {
                paths.push(operand);
            }
            expanded_operands.extend(paths);
        }
        for request in InstallerRequest::parse_operands(&expanded_operands)? {
            self.app.app_state.installer_mut().submit_request(request);
        }
        Ok(())
    }

    pub(super) fn poll_installed_drivers(&mut self) {
        let drivers = &self.app.app_state.installer().installed_drivers;
        if !store::has_same_prefixes(drivers) {
            self.app
                .app_state
                .set_installed_drivers(store::list_installed_drivers());
        }
    }
}
