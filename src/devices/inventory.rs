//! The loader, the drivers and their devices, updated as each driver finishes loading.

use std::collections::HashMap;
use std::sync::Arc;

use super::job::{DescribeDriverJob, DriverReport};
use super::targets::TargetList;
use super::{
    Device, DeviceInfo, DeviceKey, DeviceSelector, Driver, DriverListing, DriverState,
    DriverStatus, IdCandidate, Properties, PropertyValue, SubDevices, assign_device_ids,
    work_group_multiple,
};
use crate::config::Settings;
use crate::opencl::{DeviceKind, LoadError, LoaderInfo};
use crate::outcome::{Failure, Outcome};
use crate::runtime::{Dispatcher, HostError, JobId, JobProgress, JobUpdate, RunMode};
use crate::target::Target;
use crate::text;

#[derive(Debug, thiserror::Error)]
#[error("no device matches `{selector}`; {choices_text}")]
pub struct UnmatchedSelectorError {
    selector: String,
    choices_text: String,
}

#[derive(Debug)]
pub enum InventoryEvent {
    Driver(JobId, JobUpdate<DriverReport>),
    CompilerQuery(JobId, JobUpdate<Properties>),
    Target(JobId, JobUpdate<DeviceInfo>),
}

pub struct Inventory {
    /// `None` until a worker has tried to load the loader.
    pub loader: Option<Result<LoaderInfo, LoadError>>,
    pub drivers: Vec<DriverState>,
    /// Sorted by kind with GPUs first, then by id, so that versions of one driver are adjacent.
    pub devices: Vec<Device>,
    /// Not among `devices`, since they cannot run kernels.
    pub targets: TargetList,
    /// The result of partitioning, for each device on which it was attempted.
    pub sub_devices: HashMap<DeviceKey, Result<SubDevices, Failure>>,
    /// The first host error that prevented a driver from loading. The device list is then
    /// incomplete.
    pub host_error: Option<HostError>,
    device_selectors: Vec<String>,
    /// Each job's index in `drivers`, or `None` if it describes only the loader.
    load_jobs: HashMap<JobId, Option<usize>>,
    query_jobs: HashMap<JobId, DeviceKey>,
    dispatcher: Dispatcher<InventoryEvent>,
}

impl Inventory {
    /// Queues the loading of every driver.
    pub fn new(
        drivers: Vec<Driver>,
        selectors: Vec<String>,
        dispatcher: Dispatcher<InventoryEvent>,
    ) -> Self {
        let mut inventory = Self {
            loader: None,
            drivers: Vec::new(),
            devices: Vec::new(),
            targets: TargetList::default(),
            sub_devices: HashMap::new(),
            host_error: None,
            device_selectors: selectors,
            load_jobs: HashMap::new(),
            query_jobs: HashMap::new(),
            dispatcher,
        };
        if drivers.iter().all(|driver| driver.library_path.is_err()) {
            inventory.submit_load_job(&Arc::new(Driver::without_library()), None);
        }
        for driver in drivers {
            inventory.push_driver(Arc::new(driver));
        }
        inventory
    }

    pub(super) fn push_driver(&mut self, driver: Arc<Driver>) {
        let (status, message) = match &driver.library_path {
            Ok(_) => (DriverStatus::Loading, String::new()),
            Err(error) => (DriverStatus::Failed, error.to_string()),
        };
        if status == DriverStatus::Loading {
            self.submit_load_job(&driver, Some(self.drivers.len()));
        }
        self.drivers.push(DriverState {
            driver,
            status,
            status_message: message,
            listing: DriverListing::default(),
            driver_output: String::new(),
            load_progress: None,
            is_removed: false,
        });
    }

    fn submit_load_job(&mut self, driver: &Arc<Driver>, driver_index: Option<usize>) {
        let describe_job = DescribeDriverJob {
            library_path: driver.library_path.clone().ok(),
        };
        let job = self.dispatcher.create_job(driver.clone(), describe_job);
        self.load_jobs.insert(
            self.dispatcher.submit_job(job, InventoryEvent::Driver),
            driver_index,
        );
    }

    /// Queues the loading of `required_targets`, and of the targets in `settings`.
    pub fn load_targets(&mut self, required_targets: &[Target], settings: &Settings) {
        self.targets = TargetList::new(
            required_targets,
            &settings.targets,
            &settings.compiler_paths,
            &self.dispatcher,
        );
    }

    /// Iterates over all that has a compiler: the devices, and then the targets.
    pub fn iter_build_devices(&self) -> impl Iterator<Item = &Device> + Clone {
        self.devices.iter().chain(&self.targets.devices)
    }

    /// Finds a device or a target.
    pub fn find_device(&self, device_key: DeviceKey) -> Option<&Device> {
        self.iter_build_devices()
            .find(|device| device.key == device_key)
    }

    /// The path of the library of a device's driver, or of a target's compiler.
    pub fn get_library_path(&self, device: &Device) -> String {
        self.drivers.get(device.key.driver_index).map_or_else(
            || device.driver.registration_source.clone(),
            DriverState::get_library_path,
        )
    }

    /// Whether every driver and target has loaded or failed, so that the ids are final.
    pub fn is_complete(&self) -> bool {
        self.load_jobs.is_empty() && self.targets.pending_jobs.is_empty()
    }

    fn is_selected(&self, device: &Device) -> bool {
        let mut selectors = self.device_selectors.iter();
        self.device_selectors.is_empty()
            || selectors.any(|selector| self.matches_selector(selector, device))
    }

    /// Lists the devices that match `--device`, or all devices without that option.
    pub fn list_selected_devices(&self) -> Vec<&Device> {
        Vec::from_iter(
            self.devices
                .iter()
                .filter(|device| self.is_selected(device)),
        )
    }

    /// Lists the selected devices, and then the targets that `--target` names or that are selected.
    pub fn list_build_devices(&self) -> Vec<&Device> {
        self.iter_build_devices()
            .filter(|device| self.is_selected(device) || self.targets.is_required(device))
            .collect()
    }

    /// Lists the selected devices that run kernels. A simulator is included only if a selector
    /// matches it or there is no other device.
    pub fn list_execution_devices(&self) -> Vec<&Device> {
        let is_hardware = |device: &Device| device.info.capabilities.kind != DeviceKind::Simulator;
        let skip_simulators = self.device_selectors.is_empty()
            && (self.devices.iter().any(is_hardware) || !self.is_complete());
        self.list_selected_devices()
            .into_iter()
            .filter(|device| is_hardware(device) || !skip_simulators)
            .collect()
    }

    /// Lists the devices that run kernels, and then the selected targets.
    pub fn list_inspection_devices(&self) -> Vec<&Device> {
        let build_devices = self.list_build_devices().into_iter();
        let targets = build_devices.filter(|device| device.key.is_target());
        self.list_execution_devices()
            .into_iter()
            .chain(targets)
            .collect()
    }

    pub fn check_selectors(&self) -> Result<(), UnmatchedSelectorError> {
        for selector in &self.device_selectors {
            self.find_matching_build_devices(selector)?;
        }
        Ok(())
    }

    /// Returns the targets that match `selector`, or else the devices.
    pub fn find_matching_build_devices(
        &self,
        selector: &str,
    ) -> Result<Vec<&Device>, UnmatchedSelectorError> {
        let targets = self.targets.devices.iter();
        let matches =
            Vec::from_iter(targets.filter(|target| self.matches_selector(selector, target)));
        match matches.is_empty() {
            true => self.find_matching_devices(selector),
            false => Ok(matches),
        }
    }

    /// Returns the devices that match `selector`. No match is an error.
    pub fn find_matching_devices(
        &self,
        selector: &str,
    ) -> Result<Vec<&Device>, UnmatchedSelectorError> {
        let matches: Vec<&Device> = self
            .devices
            .iter()
            .filter(|device| self.matches_selector(selector, device))
            .collect();
        if matches.is_empty() {
            let ids: Vec<&str> = self
                .devices
                .iter()
                .map(|device| device.id.as_str())
                .collect();
            return Err(UnmatchedSelectorError {
                selector: selector.into(),
                choices_text: text::format_choices(selector, &ids),
            });
        }
        Ok(matches)
    }

    fn matches_selector(&self, selector: &str, device: &Device) -> bool {
        let ids = self.iter_build_devices().map(|device| &device.id);
        DeviceSelector::new(selector, ids).matches_device(
            &device.id,
            device.info.name(),
            device.driver.label.as_deref(),
        )
    }

    /// Lists the configured environment variables of all drivers. Their values may be secret.
    pub fn list_configured_variables(&self) -> impl Iterator<Item = (&String, &String)> {
        self.drivers
            .iter()
            .flat_map(|row| &row.driver.environment_variables)
    }

    pub fn is_busy(&self) -> bool {
        !self.is_complete() || !self.query_jobs.is_empty()
    }

    pub fn cancel_all_jobs(&self) {
        self.dispatcher
            .cancel_jobs(self.load_jobs.keys().chain(self.query_jobs.keys()).copied());
        self.dispatcher
            .cancel_jobs(self.targets.pending_jobs.keys().copied());
    }

    /// Returns whether a driver or a target has finished loading.
    pub fn apply_event(&mut self, event: InventoryEvent) -> bool {
        match event {
            InventoryEvent::Driver(id, update) => self.apply_load_update(id, update),
            InventoryEvent::Target(id, update) => {
                self.targets.apply_update(id, update, &self.dispatcher)
            }
            InventoryEvent::CompilerQuery(id, update) => {
                self.apply_query_update(id, update);
                false
            }
        }
    }

    fn apply_load_update(&mut self, job_id: JobId, update: JobUpdate<DriverReport>) -> bool {
        let Some(&driver_index) = self.load_jobs.get(&job_id) else {
            return false;
        };
        if matches!(update, JobUpdate::Finished(_)) {
            self.load_jobs.remove(&job_id);
        }
        // Each worker reports the loader's path, and then its name unless the driver crashes first.
        let is_loader_named =
            matches!(&self.loader, Some(Ok(loader)) if !loader.properties.is_empty());
        match (update, driver_index) {
            (JobUpdate::Report(DriverReport::Loader(loader)), _) if !is_loader_named => {
                self.loader = Some(loader)
            }
            (JobUpdate::Report(DriverReport::Listing(listing)), Some(index)) => {
                self.drivers[index].listing = listing
            }
            (JobUpdate::StatusChanged(status), Some(index)) => {
                JobProgress::record_status(&mut self.drivers[index].load_progress, status)
            }
            (JobUpdate::Finished(job_result), Some(index)) => {
                self.host_error = self.host_error.take().or(job_result.host_error.clone());
                self.drivers[index].apply_job_result(job_result);
                self.add_devices(index);
                self.submit_compiler_queries(index);
                return true;
            }
            _ => {}
        }
        false
    }

    fn submit_compiler_queries(&mut self, driver_index: usize) {
        let needs_query = |device: &Device| match self.dispatcher.run_mode() {
            RunMode::Properties | RunMode::QuickProperties => !device
                .info
                .properties
                .0
                .contains_key(work_group_multiple::PROPERTY_NAME),
            mode => mode == RunMode::Watch,
        };
        let mut jobs = Vec::new();
        for device in self.list_selected_devices() {
            if device.key.driver_index == driver_index && needs_query(device) {
                let job = device.create_compiler_query(&self.dispatcher);
                jobs.push((
                    self.dispatcher
                        .submit_job(job, InventoryEvent::CompilerQuery),
                    device.key,
                ));
            }
        }
        self.query_jobs.extend(jobs);
    }

    fn apply_query_update(&mut self, job_id: JobId, update: JobUpdate<Properties>) {
        let Some(&device_key) = self.query_jobs.get(&job_id) else {
            return;
        };
        if matches!(update, JobUpdate::Finished(_)) {
            self.query_jobs.remove(&job_id);
        }
        let mut devices = self.devices.iter_mut();
        let Some(device) = devices.find(|device| device.key == device_key) else {
            return;
        };
        let properties = &mut device.info.properties.0;
        match update {
            JobUpdate::Report(results) => properties.extend(results.0),
            JobUpdate::Finished(job_result) => {
                if let Err(failure) = job_result.result
                    && failure.outcome != Outcome::Cancelled
                {
                    let value = PropertyValue::Failed(failure.message);
                    properties.insert(work_group_multiple::PROPERTY_NAME.into(), value.into());
                }
            }
            JobUpdate::StatusChanged(_) | JobUpdate::Progress(_) => {}
        }
    }

    fn add_devices(&mut self, driver_index: usize) {
        let new_driver = &self.drivers[driver_index];
        if new_driver.status != DriverStatus::Ok || new_driver.is_removed {
            return;
        }
        // If two `.icd` files name one library, the first owns the devices, regardless of load
        // order.
        let is_duplicate = |other: &DriverState| {
            other.listing.library_path == new_driver.listing.library_path
                && other.driver.environment_variables == new_driver.driver.environment_variables
        };
        let mut owners = self.devices.iter().map(|device| device.key.driver_index);
        if let Some(duplicate_index) = owners.find(|&owner| is_duplicate(&self.drivers[owner])) {
            let first_index = duplicate_index.min(driver_index);
            let second_index = duplicate_index.max(driver_index);
            self.drivers[second_index].status_message = format!(
                "registers the same library as {}",
                self.drivers[first_index].driver.registration_source
            );
            if first_index == duplicate_index {
                return;
            }
            self.devices
                .retain(|device| device.key.driver_index != duplicate_index);
        }
        let DriverState {
            driver, listing, ..
        } = &self.drivers[driver_index];
        let infos = listing
            .platforms
            .iter()
            .enumerate()
            .flat_map(|(platform_index, platform)| {
                platform
                    .devices
                    .iter()
                    .map(move |info| (platform_index, info))
            });
        self.devices
            .extend(infos.enumerate().map(|(index, (platform, info))| {
                let device_key = DeviceKey {
                    driver_index,
                    device_index: index,
                };
                Device {
                    key: device_key,
                    id: String::new(),
                    platform_index: platform,
                    driver: driver.clone(),
                    info: info.clone(),
                }
            }));
        self.assign_device_ids();
    }

    pub(super) fn assign_device_ids(&mut self) {
        self.devices.sort_by_key(|device| device.key);
        let candidates: Vec<IdCandidate> = self
            .devices
            .iter()
            .map(|device| IdCandidate {
                driver: &device.driver,
                library_path: &self.drivers[device.key.driver_index].listing.library_path,
                device_info: &device.info,
            })
            .collect();
        let ids = assign_device_ids(&candidates);
        for (device, id) in self.devices.iter_mut().zip(ids) {
            device.id = id;
        }
        self.devices.sort_by_cached_key(|device| {
            let kind = device.info.capabilities.kind;
            (
                kind == DeviceKind::Simulator,
                kind == DeviceKind::Cpu,
                device.id.clone(),
            )
        });
    }
}
