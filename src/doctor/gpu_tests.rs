//! Tests the fixes that depend on the distribution, and on the kind of GPU.

use super::Severity::{Note, Warning};
use super::fixture::{FakeSystem, assert_findings};
use crate::os::system::{AMD_VENDOR_ID, INTEL_VENDOR_ID, NVIDIA_VENDOR_ID};

const DEBIAN_12: &str = "ID=debian\nVERSION_ID=\"12\"\n";
const DEBIAN_13: &str = "ID=debian\nVERSION_ID=\"13\"\n";
const UBUNTU_26: &str = "ID=ubuntu\nID_LIKE=debian\nVERSION_ID=\"26.04\"\n";

fn create_system(
    os_release: &str,
    vendor_id: u32,
    device_id: &str,
    module_name: &str,
) -> FakeSystem {
    let system = FakeSystem::new();
    system.write_file("etc/os-release", os_release);
    system.write_file("proc/sys/kernel/osrelease", "6.1.0-28-amd64\n");
    system.add_pci_gpu("0000:00:02.0", vendor_id, module_name);
    system.write_file("sys/bus/pci/devices/0000:00:02.0/device", device_id);
    system
}

#[test]
fn suggests_only_packages_that_the_release_has() {
    for (os_release, vendor_id, device_id, expected_text, unexpected_text) in [
        (
            DEBIAN_12,
            AMD_VENDOR_ID,
            "0x744c",
            "apt install mesa-opencl-icd",
            "install rocm-opencl-icd",
        ),
        (
            DEBIAN_13,
            AMD_VENDOR_ID,
            "0x744c",
            "apt install rocm-opencl-icd",
            "mesa",
        ),
        (DEBIAN_12, NVIDIA_VENDOR_ID, "0x2330", "non-free", "ubuntu"),
        (
            UBUNTU_26,
            NVIDIA_VENDOR_ID,
            "0x2330",
            "ubuntu-drivers",
            "non-free",
        ),
        (
            DEBIAN_12,
            INTEL_VENDOR_ID,
            "0x5917",
            "apt install intel-opencl-icd",
            "legacy1",
        ),
        (
            UBUNTU_26,
            INTEL_VENDOR_ID,
            "0x5917",
            "intel-opencl-icd-legacy1",
            "apt install",
        ),
        (
            UBUNTU_26,
            INTEL_VENDOR_ID,
            "0x9a49",
            "apt install intel-opencl-icd",
            "legacy1",
        ),
    ] {
        let summary = create_system(os_release, vendor_id, device_id, "module").run_checks();
        assert!(!summary.1.contains(unexpected_text), "{}", summary.1);
        assert_findings(
            summary,
            &[(Warning, "gpu-without-driver")],
            &[expected_text, "Linux 6.1.0-28-amd64"],
        );
    }
}

#[test]
fn attributes_empty_intel_platform_to_legacy_gpu() {
    let mut system = create_system(UBUNTU_26, INTEL_VENDOR_ID, "0x3e92", "i915");
    system.write_file("dev/dri/card0", "");
    system.add_driver("intel", "libigdrcl.so", None);
    assert_findings(
        system.run_checks(),
        &[(Warning, "driver-without-devices")],
        &[
            "the GPU is Gen8 to Gen11",
            "intel-opencl-icd-legacy1",
            "Linux 6.1.0-28-amd64",
        ],
    );
    assert_eq!(
        system.build_context().run_checks().linux_version.unwrap(),
        "6.1.0-28-amd64"
    );
}

#[test]
fn explains_missing_gpu_under_wsl() {
    let mut system = FakeSystem::new();
    system.write_file("dev/dxg", "");
    system.add_driver("nvidia", "libnvidia-opencl.so.1", None);
    assert_findings(
        system.run_checks(),
        &[
            (Note, "driver-without-devices"),
            (Warning, "gpu-without-driver"),
        ],
        &[
            "supports no GPU that WSL 2 provides",
            "CUDA but no OpenCL",
            "apt install intel-opencl-icd",
        ],
    );
}

#[test]
fn names_the_driver_for_mali_and_adreno() {
    for (node_name, module_name, expected_texts) in [
        (
            "drm/renderD128",
            "panthor",
            ["Mali", "mesa-opencl-icd\nexport RUSTICL_ENABLE=panfrost"],
        ),
        (
            "drm/renderD128",
            "msm_dpu",
            ["Adreno", "RUSTICL_ENABLE=freedreno"],
        ),
        (
            "misc/mali0",
            "mali",
            ["Mali", "libmali.so from the board's vendor"],
        ),
        (
            "kgsl/kgsl-3d0",
            "kgsl-3d",
            ["Adreno", "libOpenCL_adreno.so from Qualcomm"],
        ),
    ] {
        let mut system = FakeSystem::new();
        let directory = format!("sys/class/{node_name}/device");
        system.write_file(&format!("{directory}/uevent"), "");
        crate::os::create_symlink(
            format!("../{module_name}"),
            system.resolve_path(&directory).join("driver"),
        )
        .unwrap();
        assert_findings(
            system.run_checks(),
            &[(Warning, "gpu-without-driver")],
            &expected_texts,
        );
        if module_name == "panthor" {
            system.add_driver("rusticl", "libRusticlOpenCL.so.1", None);
            assert_findings(
                system.run_checks(),
                &[(Note, "driver-without-devices")],
                &["RUSTICL_ENABLE=panfrost"],
            );
        }
    }
}
