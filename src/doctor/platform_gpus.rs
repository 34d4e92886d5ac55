//! Checks for GPUs that are not on the PCI bus: Mali, Adreno, and the host's GPU under WSL 2.

use super::Severity::Warning;
use super::known_drivers::{self, KNOWN_DRIVERS};
use super::{DoctorContext, Finding, hardware};
use crate::os::hardware::PciDevice;

const WSL_DEVICE_NODE: &str = "/dev/dxg";

/// Returns the Gallium driver with which rusticl supports the system's GPU, if it has one.
pub(super) fn find_gallium_driver(context: &DoctorContext) -> Option<&'static str> {
    match find_kernel_module(context)?.as_str() {
        "panfrost" | "panthor" => Some("panfrost"),
        "msm" | "msm_dpu" | "msm_mdp" | "adreno" => Some("freedreno"),
        _ => None,
    }
}

fn find_kernel_module(context: &DoctorContext) -> Option<String> {
    let gpus = PciDevice::list_platform_gpus(&context.system_reader.root_directory);
    gpus.first()?.read_driver_name()
}

/// WSL 2 shows any vendor's GPU as one virtual device.
pub(super) fn is_wsl(context: &DoctorContext) -> bool {
    context.system_reader.join_root(WSL_DEVICE_NODE).exists()
}

pub(super) fn check_platform_gpu(context: &DoctorContext) -> Option<Finding> {
    if hardware::has_gpu(context, None) {
        return None;
    }
    let create_finding = |gpu_description: &str, evidence: String| {
        let message = format!("No OpenCL driver provides {gpu_description}.");
        Finding::new(Warning, "gpu-without-driver", message)
            .with_evidence([evidence])
            .with_evidence(hardware::describe_linux_version(context))
    };
    let find_known_driver = |name: &str| {
        KNOWN_DRIVERS
            .iter()
            .find(|driver| driver.library_name == name)
    };
    if is_wsl(context) {
        return Some(
            create_finding(
                "the Windows host's GPU",
                format!("this is WSL 2, which has {WSL_DEVICE_NODE}"),
            )
            .with_comment(
                "NVIDIA's WSL driver has CUDA but no OpenCL: build PoCL with its CUDA device.",
            )
            .with_comment(
                "Do not install NVIDIA's Linux driver. For an AMD GPU, install ROCm for WSL.",
            )
            .with_comment("For an Intel GPU, update its Windows driver, and then:")
            .with_command(
                context.format_driver_install_command(find_known_driver("libigdrcl")?, false),
            ),
        );
    }
    let module_name = find_kernel_module(context)?;
    let evidence = format!("the kernel module {module_name} is bound to it");
    let Some(gallium_driver) = find_gallium_driver(context) else {
        let (gpu_description, library_stem, supplier) = match module_name.as_str() {
            "mali" => ("the Mali GPU", "libmali", "the board's vendor"),
            "kgsl-3d" => ("the Adreno GPU", "libOpenCL_adreno", "Qualcomm"),
            _ => return None,
        };
        let finding = create_finding(gpu_description, evidence);
        return Some(match context.linker.find_versions(library_stem, &[]).first() {
            Some(library) if !is_registered(context, library_stem) => {
                finding.with_command(context.format_register_command(&library.path, None))
            }
            _ => finding.with_comment(format!(
                "Install the {library_stem}.so from {supplier} that matches this kernel module, \
                 and register it in an .icd file."
            )),
        });
    };
    let rusticl = find_known_driver("libRusticlOpenCL")?;
    // An installed rusticl without devices has its own finding.
    if is_registered(context, &rusticl.library_name) {
        return None;
    }
    let gpu_description = if gallium_driver == "panfrost" {
        "the Mali GPU"
    } else {
        "the Adreno GPU"
    };
    Some(
        create_finding(gpu_description, evidence)
            .with_command(context.format_driver_install_command(rusticl, false))
            .with_command(format!("export RUSTICL_ENABLE={gallium_driver}")),
    )
}

fn is_registered(context: &DoctorContext, library_stem: &str) -> bool {
    context.load_results().any(|load_result| {
        known_drivers::get_library_stem(&load_result.library_path()) == library_stem
    })
}
