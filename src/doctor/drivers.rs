//! Checks for drivers that fail to load, have no device or are duplicated.

use std::path::{Path, PathBuf};

use super::Severity::{Error, Warning};
use super::known_drivers::{self, KNOWN_DRIVERS, KnownDriver};
use super::registration::{
    check_duplicate_gpus, check_hidden_drivers, check_unregistered_driver,
    find_in_system_directories,
};
use super::{
    DoctorContext, DriverLoadResult, Finding, format_name_list, format_output_tail, format_path,
    hardware, icd,
};
use crate::devices::{format_prepend_command, gcc_runtime};
use crate::os::{Architecture, LibrarySearchContext, ResolvedLibrary};
use crate::outcome::Outcome;

pub(super) fn check_drivers(context: &DoctorContext) -> Vec<Finding> {
    let mut findings = Vec::new();
    let has_loader = !matches!(context.input.loader, Some(Err(_)));
    for (index, load_result) in context.load_results().enumerate() {
        findings.extend(icd::check_icd_file(context, load_result));
        if !has_loader {
            continue;
        }
        match load_result.outcome {
            None | Some(Outcome::Cancelled) => {}
            Some(Outcome::Ok) => findings.extend(
                check_duplicate_icd(context, index, load_result)
                    .or_else(|| check_runtime_versions(context, load_result)),
            ),
            Some(Outcome::Unsupported) if !context.is_complete() => {}
            Some(Outcome::Unsupported) => findings.push(hardware::report_driver_without_devices(
                context,
                load_result,
            )),
            Some(Outcome::Failed) => findings.extend(report_load_failure(context, load_result)),
            Some(outcome) => findings.push(report_crash_or_hang(context, load_result, outcome)),
        }
    }
    if context.is_complete() && has_loader {
        findings.extend(check_duplicate_gpus(context));
        if context.input.has_system_drivers && context.changed_icd_files.is_empty() {
            let system_drivers = find_in_system_directories(context);
            findings.extend(check_hidden_drivers(context, &system_drivers));
            findings.extend(KNOWN_DRIVERS.iter().filter_map(|known_driver| {
                check_unregistered_driver(context, known_driver, &system_drivers)
            }));
        }
        if context.iter_devices().next().is_none() && context.changed_icd_files.is_empty() {
            let evidence = format!(
                "{} found",
                crate::text::format_count(context.load_results().count(), "driver")
            );
            let finding = Finding::new(
                Error,
                Finding::NO_DEVICE_CODE,
                "No OpenCL device was found.",
            )
            .with_evidence([evidence]);
            let pocl = known_drivers::find_known_driver("libpocl".as_ref())
                .map(|pocl| context.format_driver_install_command(pocl, false));
            findings.push(
                finding
                    .with_comment("Install PoCL, which runs on any CPU:")
                    .with_command(pocl.unwrap_or_default()),
            );
        }
    }
    findings
}

fn report_crash_or_hang(
    context: &DoctorContext,
    load_result: &DriverLoadResult,
    outcome: Outcome,
) -> Finding {
    let (code, verb) = if outcome == Outcome::Crashed {
        ("driver-crashes", "crashes")
    } else {
        ("driver-hangs", "hangs")
    };
    let scope_description = if load_result.is_registered {
        ", which can affect every OpenCL program"
    } else {
        ""
    };
    let finding = Finding::new(
        Error,
        code,
        format!(
            "The driver of {} {verb}{scope_description}.",
            load_result.describe_source()
        ),
    );
    let finding = finding
        .with_evidence([load_result.message.clone()])
        .with_evidence(format_output_tail(&load_result.driver_output));
    finding
        .with_comment("Disable the driver until an update is installed:")
        .with_command(context.format_disable_command(load_result))
}

fn report_load_failure(context: &DoctorContext, load_result: &DriverLoadResult) -> Option<Finding> {
    let name = load_result.describe_source();
    let library = load_result.library_path();
    let reason = load_result.message.clone();
    let known_driver = known_drivers::find_known_driver(&library);
    let add_disable_fix = |finding: Finding| match known_driver {
        Some(known_driver) if load_result.is_registered => finding
            .with_comment("If the driver is no longer needed:")
            .with_command(context.format_disable_command(load_result))
            .with_comment(format!(
                "Otherwise: {}",
                context
                    .format_driver_install_command(known_driver, true)
                    .trim_start_matches("# ")
            )),
        _ => finding
            .with_comment("Reinstall the driver, or disable it:")
            .with_command(context.format_disable_command(load_result)),
    };
    if load_result.driver.library_path.is_err() {
        let finding = Finding::new(
            Error,
            "icd-unreadable",
            format!("Cannot read a library path from {name}."),
        )
        .with_evidence([reason]);
        let is_unreadable = |file: &&Path| file.is_file() && std::fs::File::open(file).is_err();
        return Some(finding.with_command(
            load_result.icd_path().filter(is_unreadable).map_or_else(
                || context.format_disable_command(load_result),
                |file| context.format_chmod_command(file),
            ),
        ));
    }
    let files = context
        .linker
        .find_all_architectures(&library, &LibrarySearchContext::for_current_executable());
    let host_architecture = Architecture::from_current_executable();
    let get_foreign_architecture = |library_file: &ResolvedLibrary| {
        Architecture::from_file(&library_file.canonical_path)
            .filter(|architecture| *architecture != host_architecture)
    };
    let Some(first) = files.first() else {
        let finding = Finding::new(
            Error,
            "driver-library-missing",
            format!(
                "{name} refers to {}, which does not exist.",
                format_path(&library)
            ),
        );
        let is_unused = |library_file: &&ResolvedLibrary| {
            context
                .load_results()
                .all(|other| Path::new(&other.listing.library_path) != library_file.canonical_path)
        };
        let versions = find_library_versions(
            context,
            known_drivers::get_library_stem(&library),
            known_driver,
            library.parent(),
        );
        let finding = finding.with_evidence([reason]).with_evidence(
            versions
                .iter()
                .map(|library_file| format!("other version: {}", format_path(&library_file.path))),
        );
        return Some(
            match versions.iter().find(is_unused).zip(load_result.icd_path()) {
                Some((library_file, file)) => {
                    finding.with_command(context.format_write_icd_command(file, &library_file.path))
                }
                None => add_disable_fix(finding),
            },
        );
    };
    if let Some(architecture) = get_foreign_architecture(first)
        && files
            .iter()
            .all(|library_file| get_foreign_architecture(library_file).is_some())
    {
        // Vendors register a 32-bit driver beside the 64-bit one, for 32-bit programs.
        let family = |library: &Path| {
            known_drivers::get_library_stem(library)
                .trim_end_matches(char::is_numeric)
                .to_owned()
        };
        let is_sibling = |other: &DriverLoadResult| {
            !other.listing.library_path.is_empty()
                && family(&other.library_path()) == family(&library)
        };
        let message = format!(
            "{name} refers to a library for {architecture}, but this machine is \
             {host_architecture}."
        );
        let finding = Finding::new(Error, "driver-wrong-architecture", message);
        return (!context.load_results().any(is_sibling))
            .then(|| add_disable_fix(finding.with_evidence([format_path(&first.path), reason])));
    }
    let finding = Finding::new(
        Error,
        "driver-does-not-load",
        format!("The driver of {name} does not load: {reason}."),
    );
    let finding = finding
        .with_evidence([format!("library: {}", format_path(&first.path))])
        .with_evidence(format_output_tail(&load_result.driver_output));
    // The dynamic linker's message starts with the library that is missing or too old.
    let dependency = reason
        .split_once(": cannot open shared object")
        .map(|(dependency, _)| Path::new(dependency));
    let dependency_directory = dependency.and_then(|dependency| {
        first
            .canonical_path
            .ancestors()
            .skip(1)
            .take(3)
            .find(|directory| directory.join(dependency).is_file())
    });
    Some(match (dependency, dependency_directory) {
        (_, Some(directory)) => {
            finding.with_command(format_prepend_command("LD_LIBRARY_PATH", directory))
        }
        (Some(dependency), None) => add_disable_fix(finding.with_comment(format!(
            "The driver requires {}, which is in no search path.",
            dependency.display()
        ))),
        _ => add_disable_fix(finding),
    })
}

pub(super) fn find_installed_library(
    context: &DoctorContext,
    known_driver: &KnownDriver,
) -> Option<ResolvedLibrary> {
    find_library_versions(
        context,
        &known_driver.library_name,
        Some(known_driver),
        None,
    )
    .into_iter()
    .next()
}

fn find_library_versions(
    context: &DoctorContext,
    library_stem: &str,
    known_driver: Option<&KnownDriver>,
    directory: Option<&Path>,
) -> Vec<ResolvedLibrary> {
    let default_directories = known_driver
        .into_iter()
        .flat_map(|known_driver| &known_driver.search_directories)
        .map(|directory| context.system_reader.join_root(directory));
    context.linker.find_versions(
        library_stem,
        &default_directories
            .chain(directory.map(PathBuf::from))
            .collect::<Vec<_>>(),
    )
}

/// Only files in one directory count as duplicates, so `--driver` may repeat a system driver.
fn check_duplicate_icd(
    context: &DoctorContext,
    driver_index: usize,
    load_result: &DriverLoadResult,
) -> Option<Finding> {
    let file = load_result.icd_path()?;
    let first = context.load_results().take(driver_index).find(|other| {
        let is_in_same_directory = other
            .icd_path()
            .is_some_and(|other_file| other_file != file && other_file.parent() == file.parent());
        is_in_same_directory && other.listing.library_path == load_result.listing.library_path
    })?;
    let message = format!(
        "{} and {} refer to the same library.",
        first.describe_source(),
        load_result.describe_source()
    );
    let evidence = [
        format!(
            "both load {}",
            format_path(&load_result.listing.library_path)
        ),
        "ocl-icd then lists the driver's platform twice".into(),
    ];
    Some(
        Finding::new(Warning, "icd-duplicate", message)
            .with_evidence(evidence)
            .with_command(context.format_disable_command(load_result)),
    )
}

fn check_runtime_versions(
    context: &DoctorContext,
    load_result: &DriverLoadResult,
) -> Option<Finding> {
    if !load_result.is_registered {
        return None;
    }
    let outdated = gcc_runtime::find_outdated_runtimes(&context.linker, [&load_result.driver], &[]);
    let message = format!(
        "C++ programs cannot use {}, which needs a newer {}.",
        load_result.format_name(),
        outdated.first()?.soname
    );
    let evidence = outdated.iter().flat_map(|library| {
        [
            format!(
                "programs load {} first, which lacks {}",
                format_path(&library.program_copy.path),
                format_name_list(&library.missing_versions)
            ),
            format!(
                "the driver's copy is {}",
                format_path(&library.driver_copy.canonical_path)
            ),
        ]
    });
    let finding = Finding::new(Warning, "driver-needs-runtime", message).with_evidence(evidence);
    Some(
        finding
            .with_comment("To use the driver's copy:")
            .with_command(load_result.format_isolation_command()),
    )
}
