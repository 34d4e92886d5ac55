//! Selects the versions of one driver from the inventory.

use super::version::SkipReason;
use super::{BisectError, Version};
use crate::devices::{Device, DeviceSelector, DriverState, Inventory};
use crate::installer::conda::Release;

/// Groups `devices` by driver family and device type.
pub fn list_series<'a>(devices: impl IntoIterator<Item = &'a Device>) -> Vec<Vec<&'a Device>> {
    let mut series: Vec<Vec<&Device>> = Vec::new();
    for device in devices {
        match series
            .iter_mut()
            .find(|members| members[0].has_same_family(device))
        {
            Some(members) if members.iter().any(|member| member.key == device.key) => {}
            Some(members) => members.push(device),
            None => series.push(vec![device]),
        }
    }
    series
}

fn format_ids(devices: &[&Device]) -> String {
    Vec::from_iter(devices.iter().map(|device| device.id.as_str())).join(", ")
}

fn select_devices<'a>(
    inventory: &'a Inventory,
    selectors: &[String],
) -> Result<Vec<&'a Device>, BisectError> {
    let mut devices = Vec::new();
    for selector in selectors {
        let mut matches = inventory.find_matching_devices(selector)?;
        // `intel` also matches the name of PoCL's device on an Intel CPU.
        let matches_id = |device: &&Device| device.id.contains(&selector.to_lowercase());
        if matches.iter().any(matches_id) {
            matches.retain(matches_id);
        }
        devices.extend(matches);
    }
    let mut series = list_series(devices.iter().copied());
    series.retain(|members| members.len() > 1);
    let has_two_devices_of_one_driver = |members: &[&Device]| {
        let is_sibling =
            |a: &Device, b: &Device| a.key.driver_index == b.key.driver_index && a.key != b.key;
        members
            .iter()
            .any(|a| members.iter().any(|b| is_sibling(a, b)))
    };
    match &series[..] {
        [] => Err(BisectError::TooFewVersions(format_ids(&devices))),
        [members] if !has_two_devices_of_one_driver(members) => Ok(members.clone()),
        _ => Err(BisectError::SeveralSeries(format_ids(&devices))),
    }
}

pub(super) fn create_unloaded_version(state: &DriverState, release: Option<Release>) -> Version {
    let id = (release.as_ref().map(Release::format_id)).or(state.driver.label.clone());
    let reason = SkipReason::LoadFailed(state.status_message.clone());
    Version::new_skipped(id.unwrap_or_default(), release, reason)
}

/// `releases` has an entry for each of the inventory's drivers. The result is sorted, and includes
/// the matching versions that do not load.
pub(super) fn select_versions(
    inventory: &Inventory,
    selectors: &[String],
    releases: &[Option<Release>],
) -> Result<Vec<Version>, BisectError> {
    let get_release = |driver_index: usize| releases.get(driver_index).cloned().flatten();
    let devices = select_devices(inventory, selectors)?;
    let loaded_versions = (devices.iter())
        .map(|device| Version::from_device(device, get_release(device.key.driver_index)));
    let unloaded_versions = (inventory.drivers.iter().enumerate())
        .filter(|(_, state)| !state.is_removed && state.status != crate::devices::DriverStatus::Ok)
        .map(|(driver_index, state)| create_unloaded_version(state, get_release(driver_index)))
        .filter(|version| {
            let is_match = |selector: &String| {
                DeviceSelector::new(selector, [""; 0]).matches_device(&version.id, "", None)
            };
            selectors.iter().any(is_match)
        });
    let mut versions = Vec::new();
    for version in loaded_versions.chain(unloaded_versions) {
        versions.insert(version.find_sorted_index(&versions), version);
    }
    Ok(versions)
}
