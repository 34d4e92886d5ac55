//! Stages a source in the worker's directory so that every driver can find its headers.
//!
//! Drivers parse quotes in options differently, and some do not support spaces. Include
//! directories are therefore passed as symbolic links with simple names, and defines that need
//! quoting as a preamble to the source.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::Source;
use super::options::{format_define_directive, needs_no_quoting};
use crate::opencl::{Capabilities, DeviceKind};
use crate::os;

const STAGING_DIRECTORY: &str = "clscope-stage";

/// The file name that Clang reports for a macro defined with `-D`.
pub const COMMAND_LINE_FILE_NAME: &str = "<command line>";

pub struct StagedSource {
    pub build_options: String,
    /// The text that is prepended to the source.
    pub preamble: String,
    /// The offset to subtract from the compiler's line numbers in the main file.
    pub line_offset: u32,
}

impl StagedSource {
    pub fn new(
        source: &Source,
        device: &Capabilities,
        has_argument_info: bool,
    ) -> io::Result<Self> {
        let mut args = Vec::new();
        if source.text().is_some() {
            stage_headers(source)?;
            args.extend(
                (0..source.include_directories.len())
                    .map(|index| format!("-I {}", format_link_name(index))),
            );
            let defines = source.options.defines.iter();
            args.extend(
                defines
                    .filter(|define| needs_no_quoting(define))
                    .map(|define| format!("-D {define}")),
            );
            if !source.headers.is_empty() {
                // Some caches are keyed by source and options only, and would miss a header change.
                let mut hasher = xxhash_rust::xxh3::Xxh3::new();
                for text in source.headers.values() {
                    hasher.update(text.as_bytes());
                }
                args.push(format!("-D CLSCOPE_HEADERS_{:x}", hasher.digest()));
            }
            if has_argument_info && device.opencl_version >= (1, 2) {
                args.push("-cl-kernel-arg-info".into());
            }
        }
        if device.has_extension("cl_nv_compiler_options") {
            args.push("-cl-nv-verbose".into());
        }
        args.retain(|arg| !source.options.has_flag(arg));
        args.extend(source.options.flags.iter().cloned());
        Ok(Self {
            build_options: args.join(" "),
            preamble: format_preamble(source),
            line_offset: compute_line_offset(source, device),
        })
    }
}

fn format_preamble(source: &Source) -> String {
    let defines = source
        .options
        .defines
        .iter()
        .filter(|define| !needs_no_quoting(define));
    let directives = String::from_iter(defines.map(|define| format_define_directive(define)));
    if directives.is_empty() || source.text().is_none() {
        return String::new();
    }
    format!("#line 1 \"{COMMAND_LINE_FILE_NAME}\"\n{directives}#line 1 \"<source>\"\n")
}

/// The offset to subtract from the line numbers that `device` gives for the main file.
fn compute_line_offset(source: &Source, device: &Capabilities) -> u32 {
    let ignores_line_directives =
        device.nvidia_compute_capability.is_some() || device.kind == DeviceKind::Simulator;
    if ignores_line_directives {
        format_preamble(source).lines().count() as u32
    } else {
        0
    }
}

fn format_link_name(index: usize) -> String {
    format!("{STAGING_DIRECTORY}/{index}")
}

fn stage_headers(source: &Source) -> io::Result<()> {
    if Path::new(STAGING_DIRECTORY).exists() {
        fs::remove_dir_all(STAGING_DIRECTORY)?;
    }
    fs::create_dir(STAGING_DIRECTORY)?;
    let get_staged_path = |path: &Path| {
        Path::new("tree").join(
            os::paths::normalize_path(path)
                .strip_prefix("/")
                .unwrap_or(path),
        )
    };
    for (index, directory) in source.include_directories.iter().enumerate() {
        if source.is_self_contained {
            fs::create_dir_all(Path::new(STAGING_DIRECTORY).join(get_staged_path(directory)))?;
            os::create_symlink(get_staged_path(directory), format_link_name(index))?;
        } else {
            os::create_symlink(directory, format_link_name(index))?;
        }
    }
    if !source.is_self_contained {
        return Ok(());
    }
    for (path, text) in &source.headers {
        let copy = Path::new(STAGING_DIRECTORY).join(get_staged_path(path));
        fs::create_dir_all(copy.parent().unwrap_or(&copy))?;
        fs::write(copy, text.as_bytes())?;
    }
    Ok(())
}

/// Maps a staged header path from a log to the original path.
pub fn resolve_staged_path(source: &Source, logged_path: &str) -> Option<PathBuf> {
    let (index, relative_path) = logged_path
        .split_once(STAGING_DIRECTORY)?
        .1
        .strip_prefix('/')?
        .split_once('/')?;
    Some(os::paths::normalize_path(
        &source
            .include_directories
            .get(index.parse::<usize>().ok()?)?
            .join(relative_path),
    ))
}

/// Replaces the staged links in a log with the original directories.
pub fn restore_original_paths(source: &Source, log: &str) -> String {
    source
        .include_directories
        .iter()
        .enumerate()
        .fold(log.to_owned(), |log, (index, directory)| {
            let display_path = Path::new(&source.format_display_path(directory)).join("");
            log.replace(
                &format!("{}/", format_link_name(index)),
                &display_path.to_string_lossy(),
            )
        })
}
