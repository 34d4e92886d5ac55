//! Checks for GPUs that are registered twice, and for drivers that are hidden or unregistered.

use std::path::Path;

use super::Severity::{Note, Warning};
use super::drivers::find_installed_library;
use super::known_drivers::{self, KnownDriver};
use super::{DoctorContext, DriverLoadResult, Finding, format_name_list, format_path, hardware};
use crate::devices::{Driver, find_drivers};
use crate::opencl::DeviceKind;
use crate::os::paths::SYSTEM_VENDOR_DIRECTORIES;

/// One platform's device for a physical GPU.
struct GpuRegistration<'a> {
    load_result: &'a DriverLoadResult,
    device_id: &'a str,
    platform_name: &'a str,
}

pub(super) fn check_duplicate_gpus(context: &DoctorContext) -> Vec<Finding> {
    let mut gpus = indexmap::IndexMap::<String, Vec<GpuRegistration>>::new();
    // Drivers added with `--driver` exist for comparison, and no program loads them.
    for load_result in context
        .load_results()
        .filter(|load_result| load_result.is_registered || !context.input.has_system_drivers)
    {
        for (id, info) in load_result
            .iter_devices()
            .filter(|(_, info)| info.capabilities.kind == DeviceKind::Gpu)
        {
            gpus.entry(info.get_hardware_id())
                .or_default()
                .push(GpuRegistration {
                    load_result,
                    device_id: id,
                    platform_name: info.platform_name(),
                });
        }
    }
    let mut findings = Vec::new();
    for (hardware, registrations) in gpus {
        let first_driver = registrations[0].load_result;
        if registrations
            .iter()
            .all(|gpu| std::ptr::eq(gpu.load_result, first_driver))
        {
            continue;
        }
        let ids: Vec<&str> = registrations.iter().map(|gpu| gpu.device_id).collect();
        let message = format!(
            "One GPU ({hardware}) is listed by {} platforms: {}.",
            registrations.len(),
            format_name_list(&ids)
        );
        let evidence = registrations.iter().map(|gpu| {
            let source = gpu.load_result.describe_source();
            format!(
                "{} is on {}, from {source}",
                gpu.device_id, gpu.platform_name
            )
        });
        findings.push(
            Finding::new(Note, "gpu-listed-twice", message)
                .with_evidence(evidence)
                .with_comment(
                    "A program that uses every GPU would use this GPU twice. To select one driver:",
                )
                .with_command(first_driver.format_isolation_command()),
        );
    }
    findings
}

/// Returns the drivers that are registered when no loader variable is set.
pub(super) fn find_in_system_directories(context: &DoctorContext) -> Vec<Driver> {
    let find_in_directory = |directory| {
        find_drivers(&[], true, |name| {
            (name == "OPENCL_VENDOR_PATH")
                .then(|| context.system_reader.join_root(directory).into())
        })
    };
    SYSTEM_VENDOR_DIRECTORIES
        .into_iter()
        .flat_map(find_in_directory)
        .flatten()
        .collect()
}

pub(super) fn check_hidden_drivers(
    context: &DoctorContext,
    system_drivers: &[Driver],
) -> Option<Finding> {
    let (name, value) = ["OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH"]
        .into_iter()
        .find_map(|name| Some((name, context.system_reader.get_variable(name)?)))?;
    let is_hidden = |driver: &&Driver| {
        !context.load_results().any(|candidate| {
            candidate.is_registered && candidate.driver.library_path == driver.library_path
        })
    };
    let files: Vec<String> = system_drivers
        .iter()
        .filter(is_hidden)
        .map(|driver| format_path(&driver.registration_source))
        .collect();
    let severity = if context
        .load_results()
        .any(|candidate| candidate.is_registered && !candidate.device_ids.is_empty())
    {
        Note
    } else {
        Warning
    };
    let message = format!(
        "{name} hides {} from programs.",
        crate::text::format_count(files.len(), "system driver")
    );
    let finding = Finding::new(severity, "drivers-hidden", message)
        .with_evidence([format!("{name}={value}"), format_name_list(&files)]);
    (!files.is_empty()).then(|| finding.with_command(format!("unset {name}")))
}

pub(super) fn check_unregistered_driver(
    context: &DoctorContext,
    known_driver: &KnownDriver,
    system_drivers: &[Driver],
) -> Option<Finding> {
    let mut registered_libraries = context
        .load_results()
        .map(|load_result| &load_result.driver)
        .chain(system_drivers)
        .flat_map(|driver| &driver.library_path);
    // A GPU driver is useless without its hardware, and graphics packages install some as
    // dependencies.
    let is_useful = known_driver.vendor_ids.is_empty()
        || known_driver
            .vendor_ids
            .iter()
            .any(|vendor| hardware::has_unlisted_gpu(context, *vendor));
    if !is_useful
        || registered_libraries
            .any(|library| known_drivers::get_library_stem(library) == known_driver.library_name)
    {
        return None;
    }
    let library_file = find_installed_library(context, known_driver)?;
    let message = format!(
        "{} is installed, but no .icd file registers it.",
        known_driver.name
    );
    let finding = |severity| {
        Finding::new(severity, "driver-unregistered", &message)
            .with_evidence([format!("library: {}", format_path(&library_file.path))])
    };
    let directory = SYSTEM_VENDOR_DIRECTORIES[0];
    let mut files = context
        .system_reader
        .list_directory(directory)
        .into_iter()
        .map(|name| Path::new(directory).join(name));
    Some(
        match files
            .find(|file| {
                context
                    .system_reader
                    .read_text(file)
                    .contains(&known_driver.library_name)
            })
            .map(|file| context.system_reader.join_root(file))
        {
            Some(file) => finding(Note)
                .with_evidence([format!(
                    "{} refers to the library, but does not end in .icd",
                    format_path(&file)
                )])
                .with_command(context.format_rename_command(
                    &file,
                    &file.with_file_name(&known_driver.icd_file_name),
                )),
            None => finding(Warning)
                .with_command(context.format_register_command(&library_file.path, None)),
        },
    )
}
