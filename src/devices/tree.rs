//! The inventory as the rows of a tree: loader, driver file, platform, device, sub-device.

use super::{Device, DeviceKey, DriverState, Inventory};
use crate::os::paths::abbreviate_path;
use crate::outcome::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TreeNode {
    Loader,
    Driver(usize),
    Platform {
        driver_index: usize,
        platform_index: usize,
    },
    Device(DeviceKey),
    /// The parent device, and the index among its sub-devices.
    SubDevice(DeviceKey, usize),
}

pub struct TreeRow {
    pub node: TreeNode,
    /// The box-drawing characters that connect the row to its parent.
    pub branch_prefix: String,
    /// `None` during loading, and for rows that cannot fail.
    pub outcome: Option<Outcome>,
    pub title: String,
    pub detail_text: String,
}

/// The box-drawing prefixes of a row and of its children.
struct TreeIndent {
    row_prefix: String,
    child_prefix: String,
}

impl TreeIndent {
    fn new(parent_prefix: &str, index: usize, sibling_count: usize) -> Self {
        let (connector, continuation) = if index + 1 == sibling_count {
            ("└ ", "  ")
        } else {
            ("├ ", "│ ")
        };
        Self {
            row_prefix: format!("{parent_prefix}{connector}"),
            child_prefix: format!("{parent_prefix}{continuation}"),
        }
    }
}

impl Inventory {
    /// With `omits_directories`, a driver's title has only its file name.
    pub fn build_tree(&self, omits_directories: bool) -> Vec<TreeRow> {
        let mut rows = vec![self.build_loader_row()];
        let drivers = self.drivers.iter().enumerate();
        let drivers = Vec::from_iter(drivers.filter(|(_, driver)| !driver.is_removed));
        for (row_index, &(driver_index, driver)) in drivers.iter().enumerate() {
            let indent = TreeIndent::new("", row_index, drivers.len());
            rows.push(TreeRow {
                node: TreeNode::Driver(driver_index),
                branch_prefix: indent.row_prefix,
                outcome: driver.status.outcome(),
                title: format_driver_title(driver, omits_directories),
                detail_text: format_driver_detail(driver),
            });
            rows.extend(self.build_platform_rows(driver_index, &indent.child_prefix));
        }
        rows
    }

    fn build_loader_row(&self) -> TreeRow {
        let create_row = |outcome, title, detail| TreeRow {
            node: TreeNode::Loader,
            branch_prefix: String::new(),
            outcome,
            title,
            detail_text: detail,
        };
        match &self.loader {
            None => create_row(None, "loader".into(), String::new()),
            Some(Ok(loader)) => create_row(None, loader.format_name(), loader.library_name.clone()),
            Some(Err(error)) => {
                create_row(Some(Outcome::Failed), "no loader".into(), error.to_string())
            }
        }
    }

    fn build_platform_rows(&self, driver_index: usize, parent_prefix: &str) -> Vec<TreeRow> {
        let mut rows = Vec::new();
        let platforms = &self.drivers[driver_index].listing.platforms;
        for (platform_index, platform) in platforms.iter().enumerate() {
            let indent = TreeIndent::new(parent_prefix, platform_index, platforms.len());
            rows.push(TreeRow {
                node: TreeNode::Platform {
                    driver_index,
                    platform_index,
                },
                branch_prefix: indent.row_prefix,
                outcome: None,
                title: platform.properties.get_text("CL_PLATFORM_NAME").into(),
                detail_text: platform.properties.get_text("CL_PLATFORM_VERSION").into(),
            });
            let mut devices = self.list_selected_devices();
            devices.retain(|device| {
                device.key.driver_index == driver_index && device.platform_index == platform_index
            });
            rows.extend(self.build_device_rows(&devices, &indent.child_prefix));
        }
        rows
    }

    fn build_device_rows(&self, devices: &[&Device], parent_prefix: &str) -> Vec<TreeRow> {
        let mut rows = Vec::new();
        for (index, device) in devices.iter().enumerate() {
            let info = &device.info;
            let indent = TreeIndent::new(parent_prefix, index, devices.len());
            rows.push(TreeRow {
                node: TreeNode::Device(device.key),
                branch_prefix: indent.row_prefix,
                outcome: None,
                title: device.id.clone(),
                detail_text: format!(
                    "driver {}, {}, {}",
                    info.driver_version(),
                    info.name(),
                    info.format_summary()
                ),
            });
            rows.extend(self.build_sub_device_rows(device.key, &indent.child_prefix));
        }
        rows
    }

    fn build_sub_device_rows(&self, device_key: DeviceKey, parent_prefix: &str) -> Vec<TreeRow> {
        let sub_devices = match self.sub_devices.get(&device_key) {
            None => return Vec::new(),
            Some(Ok(sub_devices)) => sub_devices,
            Some(Err(failure)) => {
                return vec![TreeRow {
                    node: TreeNode::SubDevice(device_key, 0),
                    branch_prefix: TreeIndent::new(parent_prefix, 0, 1).row_prefix,
                    outcome: Some(failure.outcome),
                    title: "no sub-devices".into(),
                    detail_text: failure.message.clone(),
                }];
            }
        };
        let probe_name = sub_devices.probe_name;
        sub_devices
            .device_infos
            .iter()
            .enumerate()
            .map(|(index, info)| TreeRow {
                node: TreeNode::SubDevice(device_key, index),
                branch_prefix: TreeIndent::new(
                    parent_prefix,
                    index,
                    sub_devices.device_infos.len(),
                )
                .row_prefix,
                outcome: Some(Outcome::Ok),
                title: format!("sub-device {index}"),
                detail_text: format!(
                    "with {}, from the probe {probe_name}",
                    info.format_summary()
                ),
            })
            .collect()
    }
}

fn format_driver_title(driver_state: &DriverState, omits_directories: bool) -> String {
    let source = abbreviate_path(driver_state.driver.registration_source.as_ref());
    let name = if omits_directories {
        source.rsplit('/').next().unwrap_or_default()
    } else {
        &source
    };
    match &driver_state.driver.label {
        Some(label) => format!("{label}: {name}"),
        None => name.into(),
    }
}

fn format_driver_detail(driver_state: &DriverState) -> String {
    match (&driver_state.load_progress, driver_state.status.outcome()) {
        (Some(progress), _) => format!(
            "{}, {:.0} s",
            progress.status.phase,
            progress.status.elapsed.as_secs_f64()
        ),
        (_, Some(outcome @ (Outcome::Crashed | Outcome::TimedOut))) => {
            format!("{outcome}: {}", driver_state.status_message)
        }
        _ if driver_state.status_message.is_empty() => {
            abbreviate_path(driver_state.get_library_path().as_ref())
        }
        _ => driver_state.status_message.clone(),
    }
}
