//! The order of a driver's versions, and the drivers that are added or removed during a run.

use std::sync::Arc;

use super::{Device, Driver, DriverListing, DriverState, DriverStatus, Inventory};

/// The components of the first dotted number in `version`, such as `[3, 1]` for "3.1+debian".
pub fn parse_version_numbers(version: &str) -> Vec<u64> {
    let from_digit = version.trim_start_matches(|c: char| !c.is_ascii_digit());
    let mut runs = from_digit.split(|c: char| !c.is_ascii_digit() && c != '.');
    let components = runs.next().unwrap_or_default().split('.');
    components
        .map_while(|component| component.parse().ok())
        .collect()
}

impl Device {
    pub fn get_version_numbers(&self) -> Vec<u64> {
        parse_version_numbers(self.info.driver_version())
    }

    /// Whether `other` is a device of the same type under any version of the same driver.
    pub fn has_same_family(&self, other: &Self) -> bool {
        self.info.get_driver_family() == other.info.get_driver_family()
            && self.info.capabilities.kind == other.info.capabilities.kind
    }
}

impl Inventory {
    /// Omits the drivers that were uninstalled during this run.
    pub fn iter_drivers(&self) -> impl Iterator<Item = &DriverState> {
        self.drivers.iter().filter(|state| !state.is_removed)
    }

    /// Queues the loading of each of `drivers` whose `.icd` file is not registered yet.
    pub fn add_drivers(&mut self, drivers: &[Driver]) {
        for driver in drivers {
            let is_registered = self
                .iter_drivers()
                .any(|state| state.driver.registration_source == driver.registration_source);
            if !is_registered {
                self.push_driver(Arc::new(driver.clone()));
            }
        }
    }

    /// Removes the devices of the matching drivers, and returns whether any driver matched. The
    /// entries remain in `drivers`, so that every `DeviceKey` keeps its meaning.
    pub fn remove_drivers(&mut self, is_match: &dyn Fn(&Driver) -> bool) -> bool {
        let mut has_match = false;
        for state in self
            .drivers
            .iter_mut()
            .filter(|state| is_match(&state.driver))
        {
            state.is_removed = true;
            state.status = DriverStatus::Cancelled;
            state.status_message = "removed".into();
            state.listing = DriverListing::default();
            has_match = true;
        }
        self.devices.retain(|device| !is_match(&device.driver));
        self.assign_device_ids();
        has_match
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn orders_versions_numerically() {
        let versions = [
            "Oclgrind 3.1+debian",
            "3.10",
            "10.0-pre.2",
            "2022.14.10.0.20_160000",
        ];
        let numbers = versions.map(parse_version_numbers);
        assert!(numbers.is_sorted());
        assert_eq!(numbers[2], [10, 0]);
        assert_eq!(numbers[3], [2022, 14, 10, 0, 20]);
    }
}
