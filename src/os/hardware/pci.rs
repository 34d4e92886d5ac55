//! A GPU's directory in sysfs, its kernel driver and its runtime power state. Reading these never
//! resumes the device.

use std::path::{Path, PathBuf};

use super::sysfs::{list_entries, read_attribute, read_number};
use crate::os::system::{AMD_VENDOR_ID, INTEL_VENDOR_ID, NVIDIA_VENDOR_ID};

/// The GPU of a system on a chip has the same attributes, on the platform bus.
pub struct PciDevice {
    pub(super) root_directory: PathBuf,
    pub(super) directory: PathBuf,
}

impl PciDevice {
    pub fn new(root: &Path, address: &str) -> Self {
        Self {
            root_directory: root.into(),
            directory: root.join("sys/bus/pci/devices").join(address),
        }
    }

    /// The name of the kernel driver that is bound to the device.
    pub fn read_driver_name(&self) -> Option<String> {
        let target = self.directory.join("driver").read_link().ok()?;
        Some(target.file_name()?.to_str()?.into())
    }

    /// Whether the device is suspended or suspending.
    pub fn is_suspended(&self) -> bool {
        read_attribute(&self.directory.join("power/runtime_status"))
            .is_ok_and(|status| status.starts_with("suspend"))
    }

    /// Whether the device has been suspended at any time since boot.
    pub fn has_been_suspended(&self) -> bool {
        read_number(&self.directory, &["power/runtime_suspended_time"], 1.0)
            .is_ok_and(|milliseconds| milliseconds > 0.0)
    }
}

/// The kernel drivers of GPUs that are not on the PCI bus. Display controllers have DRM nodes too.
const PLATFORM_GPU_DRIVERS: &str =
    "mali panfrost panthor msm msm_dpu msm_mdp adreno kgsl-3d v3d etnaviv powervr asahi";

impl PciDevice {
    fn read_hex_attribute(&self, name: &str) -> Option<u32> {
        let content = read_attribute(&self.directory.join(name)).ok()?;
        u32::from_str_radix(content.strip_prefix("0x")?, 16).ok()
    }

    /// Lists the GPUs that have a device node, on any bus.
    fn list_gpus(root: &Path) -> Vec<Self> {
        let node_classes = [("drm", "renderD"), ("misc", "mali"), ("kgsl", "kgsl-3d")];
        let nodes = node_classes
            .into_iter()
            .flat_map(|(class, prefix)| list_entries(&root.join("sys/class").join(class), prefix));
        let create_device = |node: PathBuf| Self {
            root_directory: root.into(),
            directory: node.join("device"),
        };
        nodes.map(create_device).collect()
    }

    /// Lists the GPUs of a system on a chip, such as Mali and Adreno.
    pub fn list_platform_gpus(root: &Path) -> Vec<Self> {
        let mut gpus = Self::list_gpus(root);
        gpus.retain(|gpu| {
            gpu.read_driver_name()
                .is_some_and(|name| PLATFORM_GPU_DRIVERS.split(' ').any(|known| known == name))
        });
        gpus
    }

    /// Finds the GPU of an OpenCL device without a PCI address, if only one has `vendor_id`.
    pub fn find_by_vendor(root: &Path, vendor_id: u32) -> Option<Self> {
        let mut gpus = Self::list_gpus(root);
        gpus.retain(|gpu| gpu.read_hex_attribute("vendor") == Some(vendor_id));
        if ![AMD_VENDOR_ID, INTEL_VENDOR_ID, NVIDIA_VENDOR_ID].contains(&vendor_id)
            && gpus.is_empty()
        {
            gpus = Self::list_platform_gpus(root);
        }
        gpus.pop().filter(|_| gpus.is_empty())
    }

    /// Lists the addresses that are `address` in any PCI domain, and have a device of `vendor_id`.
    pub fn list_addresses_in_any_domain(root: &Path, address: &str, vendor_id: u32) -> Vec<String> {
        let strip_domain = |address: &str| Some(address.split_once(':')?.1.to_owned());
        let directories = list_entries(&root.join("sys/bus/pci/devices"), "");
        let addresses = directories
            .iter()
            .filter_map(|directory| directory.file_name()?.to_str());
        addresses
            .filter(|candidate| {
                strip_domain(candidate) == strip_domain(address)
                    && Self::new(root, candidate).read_hex_attribute("vendor") == Some(vendor_id)
            })
            .map(Into::into)
            .collect()
    }
}
