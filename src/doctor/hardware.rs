//! Checks for GPUs that OpenCL cannot use: no driver, a mismatched kernel module, or an
//! inaccessible device node.

use super::Severity::{Error, Note, Warning};
use super::device_nodes::{add_permission_fix, report_inaccessible_nodes};
use super::gpu_packages::{add_legacy_intel_fix, is_legacy_intel_gpu};
use super::known_drivers::{self, KNOWN_DRIVERS};
use super::platform_gpus;
use super::{DoctorContext, DriverLoadResult, Finding, format_output_tail, format_path};
use crate::devices::quote_for_shell;
use crate::opencl::DeviceKind;
use crate::os::system::{AMD_VENDOR_ID, INTEL_VENDOR_ID, NVIDIA_VENDOR_ID, PciDevice};
use crate::os::{LibrarySearchContext, SearchStep, gpu_kernel};

/// Clover supports few cards, and is always installed together with rusticl.
const CLOVER_LIBRARY: &str = "libMesaOpenCL";

pub(super) fn check_hardware(context: &DoctorContext) -> Vec<Finding> {
    let mut findings = Vec::from_iter(check_nvidia_version(context));
    if context.is_complete() {
        let mut nodes = context.system_reader.list_inaccessible_nodes();
        nodes.sort_by_key(|node| node.vendor_id);
        findings.extend(
            nodes
                .chunk_by(|a, b| a.vendor_id == b.vendor_id)
                .filter_map(|nodes| report_inaccessible_nodes(context, nodes)),
        );
        if context.input.has_system_drivers {
            findings.extend(
                [NVIDIA_VENDOR_ID, AMD_VENDOR_ID, INTEL_VENDOR_ID]
                    .into_iter()
                    .filter_map(|vendor_id| check_gpu_without_driver(context, vendor_id)),
            );
            findings.extend(platform_gpus::check_platform_gpu(context));
        }
    }
    findings
}

/// Excludes cards that are passed through to a virtual machine.
fn list_pci_gpus(context: &DoctorContext, vendor_id: u32) -> Vec<PciDevice> {
    let is_passthrough = |card: &PciDevice| {
        card.kernel_module
            .as_deref()
            .is_some_and(gpu_kernel::is_passthrough_module)
    };
    context
        .system_reader
        .list_pci_devices()
        .into_iter()
        .filter(|card| card.vendor_id == vendor_id && !is_passthrough(card))
        .collect()
}

pub(super) fn has_gpu(context: &DoctorContext, vendor_id: Option<u32>) -> bool {
    let mut gpus = context
        .iter_devices()
        .filter(|(_, info)| info.capabilities.kind == DeviceKind::Gpu);
    gpus.any(|(_, info)| {
        vendor_id
            .is_none_or(|id| info.properties.get_number("CL_DEVICE_VENDOR_ID") == Some(id.into()))
    })
}

/// Checks by vendor instead of by card, since a container sees every card on the PCI bus but can
/// access only some.
pub(super) fn has_unlisted_gpu(context: &DoctorContext, vendor_id: u32) -> bool {
    let is_present = !list_pci_gpus(context, vendor_id).is_empty()
        || (vendor_id == NVIDIA_VENDOR_ID
            && context.system_reader.read_nvidia_module_version().is_some());
    is_present && !has_gpu(context, Some(vendor_id))
}

fn describe_pci_gpu(card: &PciDevice) -> String {
    let module = card
        .kernel_module
        .as_ref()
        .map_or("no kernel module".into(), |module| {
            format!("the kernel module {module}")
        });
    format!(
        "{} is {:04x}:{:04x}, with {module}",
        card.address, card.vendor_id, card.device_id
    )
}

pub(super) fn describe_linux_version(context: &DoctorContext) -> Option<String> {
    Some(format!(
        "the kernel is Linux {}",
        context.system_reader.read_linux_version()?
    ))
}

fn check_gpu_without_driver(context: &DoctorContext, vendor_id: u32) -> Option<Finding> {
    let cards = list_pci_gpus(context, vendor_id);
    let is_for_vendor = |load_result: &DriverLoadResult| {
        known_drivers::find_known_driver(&load_result.library_path()).is_some_and(|known_driver| {
            known_driver.vendor_ids == [vendor_id] && known_driver.library_name != CLOVER_LIBRARY
        })
    };
    // A driver without devices, or an unregistered driver, has its own finding.
    if cards.is_empty()
        || has_gpu(context, Some(vendor_id))
        || context.load_results().any(is_for_vendor)
    {
        return None;
    }
    let name = known_drivers::get_vendor_name(vendor_id)?;
    let known_driver = KNOWN_DRIVERS
        .iter()
        .find(|known_driver| known_driver.vendor_ids.contains(&vendor_id))?;
    if super::drivers::find_installed_library(context, known_driver).is_some() {
        return None;
    }
    // A machine with a compute GPU usually also has a display GPU, which needs no OpenCL driver.
    let severity = if has_gpu(context, None) {
        Note
    } else {
        Warning
    };
    let finding = Finding::new(
        severity,
        "gpu-without-driver",
        format!("No OpenCL driver is installed for the {name} GPU."),
    );
    let finding = finding
        .with_evidence(cards.iter().map(describe_pci_gpu))
        .with_evidence(describe_linux_version(context));
    Some(context.add_gpu_driver_fix(finding, known_driver, &cards))
}

/// Returns the most likely reason why a driver loads but has no device.
pub(super) fn report_driver_without_devices(
    context: &DoctorContext,
    load_result: &DriverLoadResult,
) -> Finding {
    let known_driver = known_drivers::find_known_driver(&load_result.library_path());
    let name = known_driver.map_or("The driver", |known_driver| &known_driver.name);
    let vendors = known_driver.map_or(&[][..], |known_driver| &known_driver.vendor_ids);
    let unlisted_vendor = vendors
        .iter()
        .copied()
        .find(|vendor_id| has_unlisted_gpu(context, *vendor_id));
    let get_variable = |name: &str| {
        load_result
            .driver
            .environment_variables
            .get(name)
            .map(String::as_str)
            .or(context.system_reader.get_variable(name))
    };
    let make_finding = |severity, reason: &str| {
        let platform = load_result
            .listing
            .platforms
            .first()
            .map(|platform| platform.properties.get_text("CL_PLATFORM_NAME"));
        let platform_description = platform.map_or("no platform".into(), |name| {
            format!("the platform {name}, which is empty")
        });
        let finding = Finding::new(
            severity,
            "driver-without-devices",
            format!("{name} has no device: {reason}."),
        );
        let finding = finding
            .with_evidence([format!(
                "{} provides {platform_description}",
                load_result.describe_source()
            )])
            .with_evidence(format_output_tail(&load_result.driver_output));
        finding.with_evidence(
            unlisted_vendor
                .into_iter()
                .flat_map(|vendor_id| list_pci_gpus(context, vendor_id))
                .map(|card| describe_pci_gpu(&card))
                .chain(unlisted_vendor.and_then(|_| describe_linux_version(context))),
        )
    };
    let stem = known_driver.map_or("", |known_driver| &known_driver.library_name);
    if stem == "libRusticlOpenCL" && get_variable("RUSTICL_ENABLE").is_none() {
        let default_driver = platform_gpus::find_gallium_driver(context).unwrap_or("llvmpipe");
        let gallium_driver = unlisted_vendor.map_or(default_driver, |vendor_id| {
            if vendor_id == AMD_VENDOR_ID {
                "radeonsi"
            } else {
                "iris"
            }
        });
        return make_finding(Note, "RUSTICL_ENABLE is not set")
            .with_command(format!("export RUSTICL_ENABLE={gallium_driver}"));
    }
    let filters = [
        ("libRusticlOpenCL", "RUSTICL_ENABLE"),
        ("libnvidia-opencl", "CUDA_VISIBLE_DEVICES"),
        ("libamdocl64", "ROCR_VISIBLE_DEVICES"),
        ("libamdocl64", "GPU_DEVICE_ORDINAL"),
        ("libpocl", "POCL_DEVICES"),
    ];
    // If such a variable is set but empty, it hides every device.
    let get_raw_value = |name: &str| {
        load_result
            .driver
            .environment_variables
            .get(name)
            .or(context.system_reader.environment_variables.get(name))
    };
    let filter = filters
        .into_iter()
        .filter(|(library_stem, _)| *library_stem == stem)
        .find_map(|(_, name)| Some((name, get_raw_value(name)?)));
    if let Some((name, value)) = filter
        && (unlisted_vendor.is_some() || vendors.len() != 1)
    {
        return make_finding(
            Warning,
            &format!("{name}={} may hide all devices", quote_for_shell(value)),
        )
        .with_command(format!("unset {name}"));
    }
    let Some(vendor_id) = unlisted_vendor else {
        let vendor_names: Vec<&str> = vendors
            .iter()
            .filter_map(|vendor_id| known_drivers::get_vendor_name(*vendor_id))
            .collect();
        let has_card = vendors
            .iter()
            .any(|vendor_id| !list_pci_gpus(context, *vendor_id).is_empty());
        let reason = if vendor_names.is_empty() {
            "the driver found no supported hardware".into()
        } else if has_card {
            "another driver provides the GPU".into()
        } else if platform_gpus::is_wsl(context) {
            "it supports no GPU that WSL 2 provides".into()
        } else if stem == "libRusticlOpenCL"
            && platform_gpus::find_gallium_driver(context).is_some()
        {
            "this version of Mesa may not support the GPU".into()
        } else {
            format!("this machine has no {} GPU", vendor_names.join(" or "))
        };
        return make_finding(Note, &reason)
            .with_comment("No action is required. To stop programs from loading the driver:")
            .with_command(context.format_disable_command(load_result));
    };
    let expected_modules = gpu_kernel::list_kernel_modules(vendor_id);
    let cards = list_pci_gpus(context, vendor_id);
    let has_module = cards.is_empty()
        || cards.iter().any(|card| {
            card.kernel_module
                .as_deref()
                .is_some_and(|module| expected_modules.contains(&module))
        });
    let node = gpu_kernel::get_compute_node(vendor_id, stem == "libamdocl64");
    if !has_module {
        let finding = make_finding(
            Warning,
            &format!(
                "the kernel module {} is not bound to the GPU",
                expected_modules[0]
            ),
        );
        finding
            .with_comment("If modprobe fails, see dmesg. Secure Boot rejects unsigned modules.")
            .with_command(format!("sudo modprobe {}", expected_modules[0]))
    } else if vendor_id == NVIDIA_VENDOR_ID && check_nvidia_version(context).is_some() {
        make_finding(Warning, "the library and kernel module versions differ")
            .with_command("sudo reboot")
    } else if let Some(node) = context
        .system_reader
        .list_inaccessible_nodes()
        .into_iter()
        .find(|node| node.vendor_id == vendor_id)
    {
        add_permission_fix(
            make_finding(
                Warning,
                &format!("this user cannot open {}", node.path.display()),
            ),
            &[node],
        )
    } else if !context.system_reader.join_root(node).exists() {
        let finding = make_finding(Warning, &format!("{node} does not exist"));
        match vendor_id {
            NVIDIA_VENDOR_ID => finding
                .with_comment("A container requires --gpus. On the host, create the device node:")
                .with_command("sudo nvidia-modprobe -u -c 0"),
            _ => finding.with_comment(format!("A container requires --device {node}.")),
        }
    } else if stem == "libigdrcl"
        && cards.iter().all(is_legacy_intel_gpu)
        && !context.is_old_apt_release(24)
    {
        add_legacy_intel_fix(make_finding(Warning, "the GPU is Gen8 to Gen11"))
    } else {
        let finding = make_finding(
            if stem == CLOVER_LIBRARY {
                Note
            } else {
                Warning
            },
            "the installed driver version may not support the GPU",
        );
        finding
            .with_comment("Install a driver version that supports the GPU. For the kernel log:")
            .with_command(format!("sudo dmesg | grep -i {}", expected_modules[0]))
    }
}

/// Ignores `libcuda`, whose version may differ with a forward-compatibility package.
fn check_nvidia_version(context: &DoctorContext) -> Option<Finding> {
    let module = context.system_reader.read_nvidia_module_version()?;
    let registered_libraries = context
        .load_results()
        .map(DriverLoadResult::library_path)
        .filter(|library| known_drivers::get_library_stem(library) == "libnvidia-opencl");
    let mut libraries =
        registered_libraries.chain(["libnvidia-opencl.so.1".into(), "libnvidia-ml.so.1".into()]);
    let (library_file, version) = libraries.find_map(|name| {
        let library_file = context
            .linker
            .find_library(&name, &LibrarySearchContext::for_current_executable())
            .into_iter()
            .next()?;
        let version = library_file
            .canonical_path
            .file_name()?
            .to_str()?
            .split_once(".so.")?
            .1
            .to_owned();
        (version.contains('.') && version != module).then_some((library_file, version))
    })?;
    let message =
        format!("NVIDIA's kernel module is version {module}, but its library is {version}.");
    let evidence = [
        format!("{} reports {module}", gpu_kernel::NVIDIA_VERSION_FILE),
        format!(
            "programs load {}, found by {}",
            format_path(&library_file.canonical_path),
            library_file.search_step
        ),
    ];
    let finding = Finding::new(Error, "nvidia-version-mismatch", message).with_evidence(evidence);
    Some(match library_file.search_step {
        SearchStep::LibraryPathVariable => finding
            .with_comment(format!(
                "Remove {} from LD_LIBRARY_PATH, or:",
                format_path(library_file.path.parent()?)
            ))
            .with_command("unset LD_LIBRARY_PATH"),
        _ => finding
            .with_comment("After an update, the old kernel module stays loaded until a reboot.")
            .with_command("sudo reboot"),
    })
}
