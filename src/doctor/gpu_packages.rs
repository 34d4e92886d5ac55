//! The fixes for GPUs whose driver is not simply the distribution's usual package.

use super::known_drivers::KnownDriver;
use super::{DoctorContext, Finding};
use crate::os::system::{AMD_VENDOR_ID, INTEL_VENDOR_ID, NVIDIA_VENDOR_ID, PciDevice};

/// Whether `card` is Intel's Gen8, Gen9 or Gen11: Broadwell to Jasper Lake.
pub(super) fn is_legacy_intel_gpu(card: &PciDevice) -> bool {
    const ID_PREFIXES: [u32; 13] = [
        0x16, 0x19, 0x1a, 0x31, 0x3e, 0x45, 0x4e, 0x59, 0x5a, 0x87, 0x8a, 0x98, 0x9b,
    ];
    const BROXTON_ID: u32 = 0x0a84;
    card.vendor_id == INTEL_VENDOR_ID
        && (ID_PREFIXES.contains(&(card.device_id >> 8)) || card.device_id == BROXTON_ID)
}

pub(super) fn add_legacy_intel_fix(finding: Finding) -> Finding {
    finding
        .with_comment("From version 24.35 on, Gen8 to Gen11 need Intel's legacy1 packages, such as")
        .with_comment(
            "intel-opencl-icd-legacy1 from https://github.com/intel/compute-runtime/releases",
        )
}

impl DoctorContext {
    /// Whether this is Debian 12, Ubuntu `max_ubuntu_year`, or an older release of either.
    pub(super) fn is_old_apt_release(&self, max_ubuntu_year: u32) -> bool {
        let distribution_ids = self.system_reader.read_distribution_ids();
        let max_version = match distribution_ids.first().map(String::as_str) {
            Some("debian") => 12,
            Some("ubuntu") => max_ubuntu_year,
            _ => return false,
        };
        self.system_reader
            .read_distribution_version()
            .is_some_and(|version| version <= max_version)
    }

    /// Appends the installation of `known_driver` for `cards` to the fix of `finding`.
    pub(super) fn add_gpu_driver_fix(
        &self,
        finding: Finding,
        known_driver: &KnownDriver,
        cards: &[PciDevice],
    ) -> Finding {
        let distribution_ids = self.system_reader.read_distribution_ids();
        let is_derived_from = |name: &str| distribution_ids.iter().any(|id| id == name);
        let install_command = self.format_driver_install_command(known_driver, false);
        match known_driver.vendor_ids[..] {
            [AMD_VENDOR_ID] if self.is_old_apt_release(22) => finding
                .with_comment("This release has no rocm-opencl-icd. Install rocm-opencl-runtime from")
                .with_comment("AMD's repository, https://repo.radeon.com, or else Mesa's driver:")
                .with_command("sudo apt install mesa-opencl-icd"),
            [NVIDIA_VENDOR_ID] if is_derived_from("debian") && !is_derived_from("ubuntu") => finding
                .with_comment("Enable the contrib, non-free and non-free-firmware components in apt's sources.")
                .with_command(install_command),
            // The older releases have a version that still supports these GPUs.
            [INTEL_VENDOR_ID] if cards.iter().all(is_legacy_intel_gpu) && !self.is_old_apt_release(24) => {
                add_legacy_intel_fix(finding)
            }
            _ => finding.with_command(install_command),
        }
    }
}
