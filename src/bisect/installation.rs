//! Adds the versions that the installer lists and installs to a bisection.

use super::state::{BisectController, BisectStage};
use super::version::SkipReason;
use super::{Bisection, Version};
use crate::devices::Device;
use crate::installer::InstallError;
use crate::installer::conda::{Release, ReleaseQuery};
use crate::installer::report::list_driver_states;
use crate::installer::state::InstallerState;
use crate::installer::task::{InstallerOutput, InstallerRequest};
use crate::opencl::DeviceKind;

impl BisectController<'_> {
    pub(super) fn record_releases(&mut self) {
        let Some(bisection) = &mut self.state.bisection else {
            return;
        };
        let family = bisection.find_release_family();
        match self.installer.get_releases() {
            Some(Ok(releases)) => {
                bisection.releases = releases
                    .iter()
                    .filter(|release| Some(release.family) == family)
                    .cloned()
                    .collect();
            }
            Some(Err(error)) => {
                bisection.note = Some(format!("cannot list the versions in between: {error}"))
            }
            None => {}
        }
    }

    pub(super) fn record_installation(&mut self, release: Release) -> BisectStage {
        let request = InstallerRequest::InstallRelease(release.to_query());
        let mut completed_requests = self.installer.completed_requests.iter().rev();
        let completed = completed_requests.find(|completed| completed.request == request);
        let Some(bisection) = &mut self.state.bisection else {
            return BisectStage::Idle;
        };
        let create_skipped =
            |reason| Version::new_skipped(release.format_id(), Some(release.clone()), reason);
        let version = match completed.map(|completed| &completed.result) {
            Some(Ok(InstallerOutput::Installed(installation))) => {
                let installed = &installation.driver;
                if installation.is_new {
                    bisection.installed_ids.push(installed.manifest.id.clone());
                }
                let is_in_series = |device: &&Device| {
                    let mut members = bisection
                        .versions
                        .iter()
                        .flat_map(|version| &version.device);
                    installed.contains_driver(&device.driver)
                        && members.any(|member| member.has_same_family(device))
                };
                match self.inventory.devices.iter().find(is_in_series) {
                    Some(device) => Version::from_device(device, Some(release.clone())),
                    None => {
                        let mut states = list_driver_states(installed, self.inventory);
                        let message = states
                            .next()
                            .map_or_default(|state| state.status_message.clone());
                        create_skipped(SkipReason::LoadFailed(message))
                    }
                }
            }
            // The user has cancelled the installation on the Devices screen.
            None | Some(Ok(_) | Err(InstallError::Cancelled)) => return BisectStage::Idle,
            Some(Err(error)) => create_skipped(SkipReason::InstallFailed(error.to_string())),
        };
        bisection
            .versions
            .insert(version.find_sorted_index(&bisection.versions), version);
        // A new device can add a suffix to the ids of others.
        for version in &mut bisection.versions {
            if let Some(device) = (version.device.as_ref().ok())
                .and_then(|device| self.inventory.find_device(device.key))
            {
                version.id.clone_from(&device.id);
            }
        }
        self.start_next_step()
    }
}

pub(super) fn start_installation(installer: &mut InstallerState, release: Release) -> BisectStage {
    installer.submit_request(InstallerRequest::InstallRelease(release.to_query()));
    BisectStage::Installing(release)
}

impl Bisection {
    /// The driver's family, if conda-forge has versions of it.
    pub fn find_release_family(&self) -> Option<&'static str> {
        self.versions
            .iter()
            .find_map(|version| match (&version.release, &version.device) {
                (Some(release), _) => Some(release.family),
                (None, Ok(device)) if device.info.capabilities.kind == DeviceKind::Cpu => {
                    Some(ReleaseQuery::parse(&device.info.get_driver_family())?.family)
                }
                _ => None,
            })
    }
}
