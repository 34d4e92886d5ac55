//! Tests each system fault against a fake root directory.

use std::fs;

use super::Severity::{Error, Note, Warning};
use super::applications::DriverSetResult;
use super::fixture::{FakeSystem, FindingSummary, assert_findings};
use super::multi_driver::{DriverObservation, DriverSet, ObservedPlatform};
use super::*;
use crate::opencl::DeviceKind::{Cpu, Gpu};
use crate::os::system::{AMD_VENDOR_ID, INTEL_VENDOR_ID, NVIDIA_VENDOR_ID};
use crate::outcome::Failure;

const NVIDIA_OPEN_MODULE_VERSION: &str = "NVRM version: NVIDIA UNIX Open Kernel Module \
    for x86_64  570.86.10  \
                           Release Build\nGCC 12.2.0\n";

#[test]
fn working_gpu_in_container_with_extra_cards_has_no_findings() {
    let mut system = FakeSystem::new();
    system.add_pci_gpu("0000:01:00.0", NVIDIA_VENDOR_ID, "nvidia");
    system.add_pci_gpu("0000:02:00.0", NVIDIA_VENDOR_ID, "nvidia");
    system.add_pci_gpu("0000:03:00.0", AMD_VENDOR_ID, "vfio-pci");
    system.add_pci_gpu("0000:04:00.0", 0x1a03, "ast");
    system.write_file("proc/driver/nvidia/version", NVIDIA_OPEN_MODULE_VERSION);
    system.write_file("dev/nvidia0", "");
    system.add_library(
        "usr/lib/libnvidia-opencl.so.570.86.10",
        "libnvidia-opencl.so.1",
    );
    system.add_library("usr/lib/libRusticlOpenCL.so.1.0", "libRusticlOpenCL.so.1");
    system.add_driver(
        "nvidia",
        "libnvidia-opencl.so.1",
        Some((Gpu, NVIDIA_VENDOR_ID)),
    );
    assert_findings(system.run_checks(), &[], &[]);
}

#[test]
fn reports_nvidia_module_version_mismatch() {
    let proprietary_module =
        "NVRM version: NVIDIA UNIX x86_64 Kernel Module  570.86.10  Thu Jan 16 21:01:14 UTC 2025\n";
    for version in [NVIDIA_OPEN_MODULE_VERSION, proprietary_module] {
        let mut system = FakeSystem::new();
        system.add_pci_gpu("0000:01:00.0", NVIDIA_VENDOR_ID, "nvidia");
        system.write_file("proc/driver/nvidia/version", version);
        system.add_library(
            "usr/lib/libnvidia-opencl.so.580.178.04",
            "libnvidia-opencl.so.1",
        );
        system.add_driver("nvidia", "libnvidia-opencl.so.1", None);
        let expected_codes = [
            (Warning, "driver-without-devices"),
            (Error, "nvidia-version-mismatch"),
        ];
        assert_findings(
            system.run_checks(),
            &expected_codes,
            &[
                "module is version 570.86.10, but its library is 580.178.04",
                "sudo reboot",
            ],
        );
    }
}

#[test]
fn reports_gpu_without_driver_and_unregistered_driver() {
    let mut system = FakeSystem::new();
    system.add_pci_gpu("0000:00:02.0", INTEL_VENDOR_ID, "i915");
    let expected_substrings = [
        "0000:00:02.0 is 8086:2330, with the kernel module i915",
        "sudo apt install intel-opencl-icd",
    ];
    assert_findings(
        system.run_checks(),
        &[(Warning, "gpu-without-driver")],
        &expected_substrings,
    );

    system.add_library("usr/lib/intel-opencl/libigdrcl.so.1", "libigdrcl.so");
    let fix = "printf '%s\\n' /usr/lib/intel-opencl/libigdrcl.so \
               | sudo tee /etc/OpenCL/vendors/intel.icd";
    assert_findings(
        system.run_checks(),
        &[(Warning, "driver-unregistered")],
        &[fix],
    );
    system.write_file(
        "etc/OpenCL/vendors/intel.icd.bak",
        "/usr/lib/intel-opencl/libigdrcl.so\n",
    );
    assert_findings(
        system.run_checks(),
        &[(Note, "driver-unregistered")],
        &["mv -i /etc/OpenCL/vendors/intel.icd.bak"],
    );

    fs::remove_dir_all(system.resolve_path("usr/lib/intel-opencl")).unwrap();
    system.add_driver(
        "nvidia",
        "libnvidia-opencl.so.1",
        Some((Gpu, NVIDIA_VENDOR_ID)),
    );
    assert_findings(system.run_checks(), &[(Note, "gpu-without-driver")], &[]);
}

#[test]
fn attributes_empty_platform_to_inaccessible_device_node() {
    let mut system = FakeSystem::new();
    system.add_pci_gpu("0000:01:00.0", AMD_VENDOR_ID, "amdgpu");
    system.add_driver("amd", "libamdocl64.so", None);
    assert_findings(
        system.run_checks(),
        &[(Warning, "driver-without-devices")],
        &["/dev/kfd does not exist"],
    );

    system.write_file("dev/kfd", "closed");
    system.write_file("dev/dri/renderD128", "closed");
    system.write_file("dev/dri/renderD129", "");
    system.write_file("sys/class/drm/renderD128/device/vendor", "0x1002\n");
    let group = std::process::Command::new("id")
        .arg("-g")
        .output()
        .unwrap()
        .stdout;
    system.write_file(
        "etc/group",
        format!(
            "video:x:7777:\nrender:x:{}:\n",
            String::from_utf8(group).unwrap().trim()
        ),
    );
    assert!(
        std::process::Command::new("chmod")
            .arg("660")
            .arg(system.resolve_path("dev/dri/renderD128"))
            .status()
            .unwrap()
            .success()
    );
    let expected_substrings = [
        "cannot open /dev/dri/renderD128, /dev/kfd.",
        "mode 660 and group render",
        "sudo usermod -aG render",
    ];
    assert_findings(
        system.run_checks(),
        &[
            (Warning, "driver-without-devices"),
            (Error, "device-node-closed"),
        ],
        &expected_substrings,
    );
}

#[test]
fn reports_reason_for_empty_platform() {
    let mut system = FakeSystem::new();
    system.add_driver("nvidia", "libnvidia-opencl.so.1", None);
    assert_findings(
        system.run_checks(),
        &[(Note, "driver-without-devices")],
        &["this machine has no NVIDIA GPU"],
    );
    system.add_pci_gpu("0000:01:00.0", NVIDIA_VENDOR_ID, "nouveau");
    assert_findings(
        system.run_checks(),
        &[(Warning, "driver-without-devices")],
        &["module nouveau", "sudo modprobe nvidia"],
    );
    system
        .environment_variables
        .push(("CUDA_VISIBLE_DEVICES", String::new()));
    assert_findings(
        system.run_checks(),
        &[(Warning, "driver-without-devices")],
        &["unset CUDA_VISIBLE_DEVICES"],
    );
}

#[test]
fn reports_gpu_listed_by_two_platforms() {
    let mut system = FakeSystem::new();
    system.add_driver("amd", "libamdocl64.so", Some((Gpu, AMD_VENDOR_ID)));
    system.add_driver(
        "rusticl",
        "libRusticlOpenCL.so.1",
        Some((Gpu, AMD_VENDOR_ID)),
    );
    assert_findings(
        system.run_checks(),
        &[(Note, "gpu-listed-twice")],
        &["amd-1.0/gpu, rusticl-1.0/gpu", "--device amd-1.0/gpu"],
    );
}

#[test]
fn reports_stale_icd_file_until_it_is_fixed() {
    let mut system = FakeSystem::new();
    system.add_driver("old", "libvendor.so.1.0", None);
    let stale = system.load_results.last_mut().unwrap();
    stale.outcome = Some(Outcome::Failed);
    stale.listing = DriverListing::default();
    system.add_library("usr/lib/libvendor.so.2.0", "libvendor.so.2");
    let fix = "/usr/lib/libvendor.so.2 | sudo tee /etc/OpenCL/vendors/old.icd";
    assert_findings(
        system.run_checks(),
        &[(Error, "driver-library-missing")],
        &[fix],
    );
    system.write_file("etc/OpenCL/vendors/old.icd", "libvendor.so.2\n");
    assert_findings(
        system.run_checks(),
        &[(Note, "drivers-changed")],
        &["old.icd"],
    );
}

#[test]
fn reports_variable_that_hides_system_drivers() {
    let mut system = FakeSystem::new();
    system.load_results.clear();
    system.write_file("elsewhere/readme", "");
    system.environment_variables.push((
        "OCL_ICD_VENDORS",
        system.resolve_path("elsewhere").display().to_string(),
    ));
    assert_findings(
        system.run_checks(),
        &[(Warning, "drivers-hidden"), (Error, "no-device")],
        &["pocl.icd", "unset OCL_ICD_VENDORS"],
    );
}

/// Diagnoses four drivers that programs load in `order`. Loading `libb.so` before `libd.so` calls
/// `inject_fault`.
fn diagnose_conflicts(order: &str, inject_fault: fn(&mut DriverSetResult)) -> FindingSummary {
    let mut system = FakeSystem::new();
    system.load_results.clear();
    for name in "abcd".chars() {
        system.add_driver(&name.to_string(), &format!("lib{name}.so"), Some((Cpu, 0)));
    }
    let run_driver_set = |driver_set: DriverSet, _| {
        let order: String = match driver_set {
            DriverSet::Registered { .. } => order.into(),
            DriverSet::Explicit(libraries) => libraries
                .iter()
                .map(|library| &library.to_str().unwrap()[3..4])
                .collect(),
        };
        let platforms = order.bytes().map(|name| {
            ObservedPlatform::from(
                &system.load_results[usize::from(name - b'a')]
                    .listing
                    .platforms[0],
            )
        });
        let mut set_result = DriverSetResult {
            result: Ok(()),
            driver_output: String::new(),
            observations: vec![DriverObservation::Platforms(platforms.collect())],
        };
        if order
            .find('b')
            .zip(order.find('d'))
            .is_some_and(|(b, d)| b < d)
        {
            inject_fault(&mut set_result);
        }
        set_result
    };
    let context = system.build_context();
    let (_, findings, failures) = context.build_application_view(&run_driver_set);
    system.summarize_findings(
        [
            findings,
            context.find_conflicts(&run_driver_set, &failures, true),
        ]
        .concat(),
    )
}

#[test]
fn finds_conflicting_pair_in_any_load_order() {
    let crash: fn(&mut DriverSetResult) = |set_result| {
        set_result.result = Err(Failure::new(Outcome::Crashed, "SIGSEGV"));
        set_result.observations.clear();
    };
    let drop_platform: fn(&mut DriverSetResult) = |set_result| {
        let DriverObservation::Platforms(platforms) = &mut set_result.observations[0] else {
            panic!()
        };
        platforms.retain(|platform| platform.name != "d");
        set_result
            .observations
            .push(DriverObservation::DlopenFailed(
                "libd.so".into(),
                "GLIBCXX_3.4.32 not found".into(),
            ));
    };
    let pair = "d-1.0/cpu cannot share a process with b-1.0/cpu:";
    assert_findings(
        diagnose_conflicts("cbad", crash),
        &[(Error, "drivers-clash")],
        &[pair, "platform enumeration crashes"],
    );
    assert_findings(
        diagnose_conflicts("abcd", drop_platform),
        &[(Error, "drivers-clash")],
        &[pair, "silently skips d-1.0/cpu", "GLIBCXX_3.4.32"],
    );
    assert_findings(
        diagnose_conflicts("dcba", drop_platform),
        &[(Warning, "drivers-clash")],
        &[pair, "only the order"],
    );
    assert_findings(
        diagnose_conflicts("abc", |_| {}),
        &[(Error, "driver-lost")],
        &["Programs cannot use d-1.0/cpu"],
    );
    assert_findings(diagnose_conflicts("abcd", |_| {}), &[], &[]);
}

#[test]
fn fix_comments_out_control_characters() {
    let finding = Finding::new(Note, "", "")
        .with_comment("a\ntouch x")
        .with_command("mv 'a\nb' c")
        .with_command("true");
    assert_eq!(finding.fix, "# a\\ntouch x\n# mv 'a\\nb' c\ntrue");
}
