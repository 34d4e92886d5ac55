//! A driver-independent identifier of a physical GPU.

use super::DeviceInfo;
use crate::runtime::GpuId;

/// Parses an address such as "0000:1b:00.0".
fn parse_pci_address(address: &str) -> Option<GpuId> {
    let (_domain, bus_address) = address.split_once(':')?;
    let (bus, device) = bus_address.split_once('.')?.0.split_once(':')?;
    let bus = u8::from_str_radix(bus, 16).ok()?;
    let device = u8::from_str_radix(device, 16).ok()?;
    // Some drivers report an unknown address as zeros.
    ((bus, device) != (0, 0)).then_some(GpuId::Pci {
        bus_number: bus,
        device_number: device,
    })
}

impl DeviceInfo {
    /// `None` for a device that runs on the host's cores.
    pub fn gpu_id(&self) -> Option<GpuId> {
        if self.capabilities.kind.runs_on_host() {
            return None;
        }
        let mut properties = ["CL_DEVICE_PCI_BUS_INFO_KHR", "CL_DEVICE_TOPOLOGY_AMD"].into_iter();
        Some(
            properties
                .find_map(|name| parse_pci_address(self.properties.get_text(name)))
                .unwrap_or(GpuId::Unknown),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::devices::PropertyValue;
    use crate::opencl::DeviceKind::Gpu;

    fn make_gpu_id(property: &str, value: &str) -> GpuId {
        let mut info = crate::testing::make_device_info("platform", "1.0", Gpu, value);
        info.properties
            .0
            .insert(property.into(), PropertyValue::Text(value.into()).into());
        info.gpu_id().unwrap()
    }

    #[test]
    fn gpus_differ_only_when_both_drivers_report_different_addresses() {
        let gpu = make_gpu_id("CL_DEVICE_PCI_BUS_INFO_KHR", "0002:1b:00.0");
        assert!(gpu.may_equal(&make_gpu_id("CL_DEVICE_TOPOLOGY_AMD", "0000:1b:00.0")));
        assert!(gpu.may_equal(&make_gpu_id("CL_DEVICE_TOPOLOGY_AMD", "0000:00:00.0")));
        assert!(gpu.may_equal(&make_gpu_id(
            "CL_DEVICE_UUID_KHR",
            "00010203-0405-0607-0809-0a0b0c0d0e0f"
        )));
        assert!(!gpu.may_equal(&make_gpu_id("CL_DEVICE_TOPOLOGY_AMD", "0000:1c:00.0")));
    }
}
