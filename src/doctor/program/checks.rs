//! Checks a program's libraries, its loader, and the drivers that this loader reads.

use std::collections::BTreeSet;
use std::path::Path;

use super::symbols::{check_symbol_versions, report_missing_symbols};
use super::{ProgramSummary, find_program_loaders, read_program};
use crate::devices::quote_for_shell;
use crate::doctor::Severity::{Error, Note, Warning};
use crate::doctor::fix::LOADER_PACKAGES;
use crate::doctor::loader::{self, LoaderFile};
use crate::doctor::{DoctorContext, DriverLoadResult, Finding, format_path};
use crate::os::{self, LoadedObject};

pub fn check_program(
    context: &DoctorContext,
    program_path: &Path,
    findings: &mut Vec<Finding>,
) -> ProgramSummary {
    let (found, elf) = match read_program(&context.system_reader, program_path) {
        Ok(program) => program,
        Err(error) => {
            let finding = Finding::new(
                Error,
                "program-unreadable",
                format!("Cannot read the program {}.", format_path(program_path)),
            );
            findings.push(
                finding
                    .with_evidence([error.to_string()])
                    .with_command(format!("file {}", quote_for_shell(program_path))),
            );
            return ProgramSummary {
                path: program_path.display().to_string(),
                ..ProgramSummary::default()
            };
        }
    };
    let path = found.path.clone();
    let architecture = elf.architecture.to_string();
    let (loaded, missing_libraries) = context.linker.load_dependencies(found, elf);
    let (dependent, files) = find_program_loaders(&context.linker, &loaded);
    let imports: BTreeSet<&String> = loaded
        .iter()
        .flat_map(|file| &file.elf.imports)
        .map(|(name, _)| name)
        .collect();
    // A plug-in may rely on its host to link the loader.
    let host_loader = match dependent {
        Some(_) => None,
        None => files.first().map(|file| &file.elf),
    };
    let is_exported = |name: &String| {
        loaded
            .iter()
            .map(|file| &file.elf)
            .chain(host_loader)
            .any(|elf| elf.exports.contains(name))
    };
    let missing: Vec<String> = imports
        .iter()
        .filter(|name| !is_exported(name))
        .map(|name| (*name).clone())
        .collect();

    let name = format_path(&path);
    findings.extend(missing_libraries.iter().map(|(library, dependent)| {
        report_missing_library(context, &name, library, dependent, &loaded[0])
    }));
    if dependent.is_none() {
        findings.push(report_unlinked_program(&name, &loaded[0]));
    }
    if let Some(file) = files.first() {
        let find_replacement = |is_suitable: &dyn Fn(&LoaderFile) -> bool| {
            let mut others = files[1..].iter().chain(&context.loaders);
            others.find(|other| {
                other.elf.architecture == loaded[0].elf.architecture && is_suitable(other)
            })
        };
        let exports_all_imports = |other: &LoaderFile| {
            imports.iter().all(|name| {
                other.elf.exports.contains(*name)
                    || (!missing.contains(name) && !file.elf.exports.contains(*name))
            })
        };
        if !missing.is_empty() {
            findings.push(report_missing_symbols(
                context,
                &name,
                file,
                &missing,
                &loaded,
                find_replacement(&exports_all_imports),
            ));
        }
        findings.extend(check_symbol_versions(
            context,
            &name,
            file,
            &loaded,
            find_replacement,
        ));
        if dependent.is_some()
            && context.loaders.first().is_none_or(|default_loader| {
                default_loader.location.canonical_path != file.location.canonical_path
            })
        {
            findings.extend(check_non_default_loader(context, &name, file));
        }
    }
    ProgramSummary {
        path: path.display().to_string(),
        architecture,
        linking_file: dependent.map(|file| file.location.path.display().to_string()),
        loader: loader::LoaderSummary::new(context, &files),
        imports: imports.into_iter().cloned().collect(),
        missing_imports: missing,
    }
}

fn report_unlinked_program(program_name: &str, program: &LoadedObject) -> Finding {
    let (message, evidence) = if program.elf.exports.contains("clGetPlatformIDs") {
        (
            format!("{program_name} links the OpenCL functions statically."),
            "the program exports clGetPlatformIDs",
        )
    } else {
        (
            format!("{program_name} is not linked to a loader."),
            "a dlopen call would find the loader that is listed for this program",
        )
    };
    let path = quote_for_shell(&program.location.path);
    Finding::new(Note, "program-not-linked", message)
        .with_evidence([evidence.into()])
        .with_comment("To see which loader the program opens:")
        .with_command(format!("LD_DEBUG=libs {path} 2>&1 | grep 'init.*OpenCL'"))
}

fn report_missing_library(
    context: &DoctorContext,
    program_name: &str,
    library: &str,
    dependent_path: &Path,
    program: &LoadedObject,
) -> Finding {
    let finding = Finding::new(
        Error,
        "program-library-missing",
        format!("{program_name} requires {library}, which the dynamic linker cannot find."),
    );
    let foreign_libraries = context
        .linker
        .find_all_architectures(library.as_ref(), &program.search_context)
        .into_iter()
        .filter_map(|found| {
            Some(format!(
                "{} is for {}",
                format_path(&found.path),
                os::Architecture::from_file(&found.canonical_path)?
            ))
        });
    let finding = finding
        .with_evidence([format!(
            "required by {}, and in no search path",
            format_path(dependent_path)
        )])
        .with_evidence(foreign_libraries);
    let architecture = &program.elf.architecture;
    if library.starts_with("libOpenCL")
        && *architecture == os::Architecture::from_current_executable()
    {
        finding.with_command(context.format_install_command(
            "a loader, such as ocl-icd",
            &LOADER_PACKAGES,
            false,
        ))
    } else {
        finding.with_comment(format!(
            "Install {library} for {architecture}, or add its directory to LD_LIBRARY_PATH."
        ))
    }
}

/// Checks a program whose loader is not the default one.
fn check_non_default_loader(
    context: &DoctorContext,
    program_name: &str,
    loader_file: &LoaderFile,
) -> Vec<Finding> {
    let default_loader = context
        .loaders
        .first()
        .filter(|default_loader| default_loader.elf.architecture == loader_file.elf.architecture);
    let evidence = format!("loader: {}", loader_file.describe_location());
    let mut findings = Vec::new();
    if let Some(default_loader) = default_loader {
        let finding = Finding::new(
            Note,
            "program-own-loader",
            format!("{program_name} does not use the default loader."),
        );
        let finding = finding.with_evidence([
            evidence.clone(),
            format!("default loader: {}", default_loader.describe_location()),
        ]);
        findings.push(
            finding
                .with_comment("To use the default loader:")
                .with_command(default_loader.format_preload_command()),
        );
    }
    let registered = context
        .load_results()
        .filter(|load_result| load_result.is_registered);
    for load_result in registered
        .clone()
        .filter(|load_result| !load_result.device_ids.is_empty())
    {
        let is_read = |duplicate: &DriverLoadResult| {
            duplicate.listing.library_path == load_result.listing.library_path
                && loader_file.find_skip_reason(context, duplicate).is_none()
        };
        if let Some((reason, fix)) = loader_file.find_skip_reason(context, load_result)
            && !registered.clone().any(is_read)
        {
            let message = format!(
                "{program_name} cannot use {}: {reason}.",
                load_result.format_name()
            );
            let finding = Finding::new(Warning, "program-misses-driver", message)
                .with_evidence([evidence.clone()]);
            findings.push(
                finding
                    .with_evidence([format!("driver: {}", load_result.describe_source())])
                    .with_command(fix),
            );
        }
    }
    findings
}
