//! Reports the OpenCL symbols and symbol versions that a program needs and its loader lacks.

use std::collections::BTreeSet;

use crate::doctor::Severity::{Error, Warning};
use crate::doctor::fix::LOADER_PACKAGES;
use crate::doctor::loader::LoaderFile;
use crate::doctor::{DoctorContext, Finding, format_name_list, format_path, known_drivers};
use crate::os::LoadedObject;

pub(super) fn report_missing_symbols(
    context: &DoctorContext,
    name: &str,
    file: &LoaderFile,
    missing_imports: &[String],
    loaded_objects: &[LoadedObject],
    replacement: Option<&LoaderFile>,
) -> Finding {
    let message = format!(
        "{name} imports {}, which its loader lacks.",
        format_name_list(missing_imports)
    );
    let describe_import = |function: &String| {
        let importer = loaded_objects
            .iter()
            .find(|file| file.elf.imports.iter().any(|(name, _)| name == function));
        let kind = known_drivers::find_core_version(function)
            .map_or("an extension".into(), |version| format!("OpenCL {version}"));
        format!(
            "{function} ({kind}) is imported by {}",
            importer.map_or_default(|file| format_path(&file.location.path))
        )
    };
    let mut finding = Finding::new(Error, "program-symbol-missing", message);
    finding = finding
        .with_evidence([format!("loader: {}", file.describe_location())])
        .with_evidence(missing_imports.iter().map(describe_import));
    let extensions: Vec<&String> = missing_imports
        .iter()
        .filter(|function| known_drivers::find_core_version(function).is_none())
        .collect();
    if let Some(replacement) = replacement {
        finding = finding
            .with_comment(format!(
                "This loader ({}) exports all imported functions:",
                replacement.describe_origin()
            ))
            .with_command(replacement.format_preload_command());
    } else if extensions.len() < missing_imports.len() {
        finding = finding.with_command(context.format_install_command(
            "a newer loader, such as ocl-icd",
            &LOADER_PACKAGES,
            false,
        ));
    }
    if let Some(function) = extensions.first() {
        finding = finding.with_comment(
            "Loaders need not export extension functions. Query each one from the platform:",
        );
        finding = finding.with_comment(format!(
            "  clGetExtensionFunctionAddressForPlatform(platform, \"{function}\")"
        ));
        let core = ["EXT", "KHR"]
            .iter()
            .find_map(|suffix| function.strip_suffix(suffix));
        if let Some((core, version)) =
            core.and_then(|core| Some((core, known_drivers::find_core_version(core)?)))
        {
            finding =
                finding.with_comment(format!("or call {core}, which is in OpenCL {version}."));
        }
    }
    finding
}

/// `find_replacement` returns another loader for this program that satisfies its predicate.
pub(super) fn check_symbol_versions<'a>(
    context: &DoctorContext,
    name: &str,
    file: &LoaderFile,
    loaded_objects: &[LoadedObject],
    find_replacement: impl Fn(&dyn Fn(&LoaderFile) -> bool) -> Option<&'a LoaderFile>,
) -> Option<Finding> {
    let versions = loaded_objects
        .iter()
        .flat_map(|file| &file.elf.imports)
        .filter(|(name, _)| file.elf.exports.contains(name));
    let versions: BTreeSet<&String> = versions
        .filter_map(|(_, version)| version.as_ref())
        .collect();
    let missing_versions: Vec<&&String> = versions
        .iter()
        .filter(|version| !file.elf.export_versions.contains(**version))
        .collect();
    if missing_versions.is_empty() {
        return None;
    }
    let (severity, effect) = if file.elf.export_versions.is_empty() {
        (
            Warning,
            "the dynamic linker warns \"no version information available\"",
        )
    } else {
        (Error, "the program fails at dynamic linking")
    };
    let message = format!(
        "{name} needs symbol versions that its loader lacks: {}.",
        format_name_list(&missing_versions)
    );
    let finding = Finding::new(severity, "program-version-missing", message);
    let replacement = find_replacement(&|other| {
        versions
            .iter()
            .all(|version| other.elf.export_versions.contains(*version))
    });
    let format_install_command =
        || context.format_install_command("ocl-icd", &LOADER_PACKAGES, false);
    let finding = finding.with_evidence([
        format!("loader: {}", file.describe_location()),
        effect.into(),
    ]);
    Some(finding.with_command(
        replacement.map_or_else(format_install_command, LoaderFile::format_preload_command),
    ))
}
