//! Checks for a loader that is missing, outdated or shadowed, or that ignores a variable.

use super::summary::find_newest_version;
use super::{LOADER_SONAME, LOADER_VARIABLES, LoaderFile, VENDORS_VARIABLE};
use crate::doctor::Severity::{Error, Note, Warning};
use crate::doctor::fix::LOADER_PACKAGES;
use crate::doctor::{DoctorContext, Finding, format_name_list, format_path};
use crate::text;

pub fn check_loader(context: &DoctorContext) -> Vec<Finding> {
    let format_install_command =
        || context.format_install_command("a loader, such as ocl-icd", &LOADER_PACKAGES, false);
    if let Some(Err(error)) = &context.input.loader {
        let finding = Finding::new(
            Error,
            "loader-missing",
            format!("Programs cannot load {LOADER_SONAME}."),
        );
        let finding = finding
            .with_evidence([error.to_string()])
            .with_evidence(context.loaders.iter().map(LoaderFile::describe_location));
        return vec![
            finding.with_command(
                context
                    .loaders
                    .get(1)
                    .map_or_else(format_install_command, LoaderFile::format_preload_command),
            ),
        ];
    }
    let Some((file, shadowed)) = context.loaders.split_first() else {
        return Vec::new();
    };
    let mut findings = Vec::new();
    let version = find_newest_version(context);
    let loader_evidence = format!("in use: {}", file.describe_location());
    let describe_shadowed = || {
        shadowed
            .iter()
            .map(|other| format!("shadowed: {}", other.describe_location()))
    };
    let missing_functions = file.list_missing_functions(version);
    if !missing_functions.is_empty() {
        let count = text::format_count(missing_functions.len(), "function");
        let (major, minor) = version;
        let message =
            format!("The loader lacks {count} of OpenCL {major}.{minor}, which a device supports.");
        let replacement = shadowed
            .iter()
            .find(|other| other.list_missing_functions(version).is_empty());
        let finding = Finding::new(Warning, "loader-lacks-entry-points", message);
        let finding = finding
            .with_evidence([
                loader_evidence.clone(),
                format!("missing: {}", format_name_list(&missing_functions)),
            ])
            .with_evidence(describe_shadowed());
        findings.push(finding.with_command(
            replacement.map_or_else(format_install_command, LoaderFile::format_preload_command),
        ));
    }
    if !context
        .loaders
        .iter()
        .any(|file| file.supports_variable(VENDORS_VARIABLE))
    {
        let message = format!(
            "The loader ignores {VENDORS_VARIABLE}, so clscope cannot isolate the drivers."
        );
        findings.push(
            Finding::new(Warning, "loader-cannot-isolate", message)
                .with_evidence([loader_evidence.clone()])
                .with_command(format_install_command()),
        );
    }
    if let Some(other) = shadowed.first() {
        let message = format!(
            "Programs load {}, which shadows {}.",
            format_path(&file.location.path),
            format_path(&other.location.path)
        );
        let finding = Finding::new(Note, "loader-shadows", message)
            .with_evidence([loader_evidence.clone()])
            .with_evidence(describe_shadowed());
        findings.push(
            finding
                .with_comment("To use the shadowed loader in this shell:")
                .with_command(other.format_preload_command()),
        );
    }
    for name in LOADER_VARIABLES
        .into_iter()
        .filter(|name| !file.supports_variable(name))
    {
        let Some(value) = context.system_reader.get_variable(name) else {
            continue;
        };
        let finding = Finding::new(
            Note,
            "loader-ignores-variable",
            format!("{name} is set, but the loader ignores it."),
        );
        let finding = finding.with_evidence([format!("{name}={value}"), loader_evidence.clone()]);
        findings.push(
            match shadowed.iter().find(|other| other.supports_variable(name)) {
                Some(other) => finding
                    .with_comment(format!("To use a loader that supports {name}:"))
                    .with_command(other.format_preload_command()),
                None => finding
                    .with_comment(format!(
                        "Unset {name}, unless a bundled loader requires it:"
                    ))
                    .with_command(format!("unset {name}")),
            },
        );
    }
    findings
}
