//! The Linux kernel modules and device nodes of each GPU vendor.

use super::system::{AMD_VENDOR_ID, NVIDIA_VENDOR_ID};

/// Reports the version of the loaded NVIDIA kernel module.
pub const NVIDIA_VERSION_FILE: &str = "/proc/driver/nvidia/version";

/// Returns the kernel modules that support the GPUs of a PCI `vendor`, the preferred one first.
pub fn list_kernel_modules(vendor_id: u32) -> &'static [&'static str] {
    match vendor_id {
        NVIDIA_VENDOR_ID => &["nvidia"],
        AMD_VENDOR_ID => &["amdgpu", "radeon"],
        _ => &["i915", "xe"],
    }
}

/// Whether `module` reserves a card for a virtual machine.
pub fn is_passthrough_module(module: &str) -> bool {
    matches!(module, "vfio-pci" | "pci-stub")
}

/// Returns the device node that an OpenCL driver for `vendor` opens.
pub fn get_compute_node(vendor_id: u32, is_rocm: bool) -> &'static str {
    match vendor_id {
        NVIDIA_VENDOR_ID => "/dev/nvidia-uvm",
        _ if is_rocm => "/dev/kfd",
        _ => "/dev/dri",
    }
}
