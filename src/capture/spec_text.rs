//! Writes a captured launch as YAML.

use std::path::PathBuf;

use super::arguments::{SpecArguments, SpecEntry};
use super::sources::SourceUnit;
use super::{CaptureWarning, LaunchOrigin};
use crate::build::BuildOptions;
use crate::profile::spec::SpecOrigin;
use crate::profile::spec::writer::{format_types, quote_name};
use crate::text;
use crate::trace::wire::{LaunchGeometry, NO_FINGERPRINT};

/// Longer options are written as a list, one on each line.
const MAX_OPTIONS_WIDTH: usize = 90;
/// About the largest error of a `float` that verification attributes to rounding.
const FIXED_POINT_TOLERANCE: f64 = 1e-4;
const COMMENT_WIDTH: usize = 98;

pub struct SpecContent<'a> {
    pub kernel_name: &'a str,
    /// The prefix of all file names.
    pub file_stem: &'a str,
    /// The command's arguments are omitted, because they may hold secrets.
    pub program_name: &'a str,
    pub origin: &'a LaunchOrigin,
    /// Of the kernel's build.
    pub program_fingerprint: u64,
    pub geometry: &'a LaunchGeometry,
    pub source_units: &'a [SourceUnit],
    /// `None` if the program was built in one step.
    pub link_flags: Option<&'a [String]>,
    pub arguments: &'a SpecArguments,
    pub warnings: &'a [CaptureWarning],
}

impl SpecContent<'_> {
    pub fn format_yaml(&self) -> String {
        let LaunchOrigin {
            device_id,
            launch_number,
            launch_count,
            ..
        } = self.origin;
        let mut yaml = format_comment(&format!(
            "Launch {launch_number} of {launch_count} in {}, captured on {device_id}.",
            self.program_name
        ));
        for warning in self.warnings {
            yaml += &format_comment(&warning.to_string());
        }
        yaml += &self.format_sources();
        yaml += &format!("kernel: {}\n", quote_name(self.kernel_name));
        yaml += &format!("global: {:?}\n", self.geometry.global_size);
        if !self.geometry.local_size.is_empty() {
            yaml += &format!("local: {:?}\n", self.geometry.local_size);
        }
        if self
            .geometry
            .global_offset
            .iter()
            .any(|offset| *offset != 0)
        {
            yaml += &format!("offset: {:?}\n", self.geometry.global_offset);
        }
        let SpecArguments {
            arguments, buffers, ..
        } = self.arguments;
        yaml += &format_types(&self.arguments.data_types);
        if !buffers.is_empty() {
            yaml += &self.format_entries("buffers", buffers);
        }
        yaml += &self.format_entries("args", arguments);
        let expected_files: String = buffers
            .iter()
            .chain(arguments)
            .filter_map(|entry| {
                let suffix = entry.expected_suffix.as_ref()?;
                let is_unchanged = entry.file_suffix.as_ref() == Some(suffix);
                let comment = if is_unchanged { " # unchanged" } else { "" };
                Some(format!(
                    "    {}: {}{suffix}{comment}\n",
                    quote_name(&entry.name),
                    self.file_stem
                ))
            })
            .collect();
        if !expected_files.is_empty() {
            yaml += &format!("expect:\n  files:\n{expected_files}");
        }
        if self.arguments.has_fixed_point_outputs {
            yaml += &format!("fixed_point_tolerance: {FIXED_POINT_TOLERANCE:e}\n");
        }
        let origin = SpecOrigin {
            program_fingerprint: Some(self.program_fingerprint)
                .filter(|hash| *hash != NO_FINGERPRINT),
            source_path: (self.source_units.first())
                .map(|unit| format!("{}{}", self.file_stem, unit.format_copy_suffix()).into()),
            global_size: self.geometry.global_size.clone(),
            local_size: self.geometry.local_size.clone(),
            device_id: Some(device_id.clone()),
            median_seconds: self.origin.median_seconds,
        };
        yaml + &origin.format_yaml()
    }

    fn format_sources(&self) -> String {
        let Some((main_unit, other_units)) = self.source_units.split_first() else {
            return String::new();
        };
        let mut yaml = format!("source: {}{}\n", self.file_stem, main_unit.file_suffix);
        let Some(link_flags) = self.link_flags else {
            yaml += &format_options("options", &main_unit.options);
            if !main_unit.include_directories.is_empty() {
                let quote_path = |path: &PathBuf| quote_name(&path.to_string_lossy());
                let paths = Vec::from_iter(main_unit.include_directories.iter().map(quote_path));
                yaml += &format!("include: [{}]\n", paths.join(", "));
            }
            return yaml;
        };
        let get_options = |unit: &SourceUnit| BuildOptions {
            include_directories: unit.include_directories.clone(),
            ..unit.options.clone()
        };
        yaml += &format_options("source_options", &get_options(main_unit));
        if !other_units.is_empty() {
            yaml += "link:\n";
        }
        for unit in other_units {
            let options = quote_name(&get_options(unit).to_string());
            yaml += &format!(
                "  - {{ source: {}{}, options: {options} }}\n",
                self.file_stem, unit.file_suffix
            );
        }
        if !link_flags.is_empty() || other_units.is_empty() {
            yaml += &format!("link_options: {}\n", quote_name(&link_flags.join(" ")));
        }
        yaml
    }

    fn format_entries(&self, key: &str, entries: &[SpecEntry]) -> String {
        let mut yaml = format!("{key}:{}\n", if entries.is_empty() { " []" } else { "" });
        for entry in entries {
            yaml += &format!(
                "  - {{ name: {}, {}",
                quote_name(&entry.name),
                entry.yaml_fields
            );
            if let Some(suffix) = &entry.file_suffix {
                yaml += &format!(", file: {}{suffix}", self.file_stem);
            }
            yaml += if entry.is_output {
                ", output: true }\n"
            } else {
                " }\n"
            };
        }
        yaml
    }
}

fn format_comment(comment: &str) -> String {
    // YAML also ends a line at the Unicode line and paragraph separators.
    let comment = text::escape_controls(comment).replace(['\u{2028}', '\u{2029}'], " ");
    let lines = text::wrap_line(&comment, COMMENT_WIDTH);
    lines.iter().map(|line| format!("# {line}\n")).collect()
}

fn format_options(key: &str, options: &BuildOptions) -> String {
    match options.to_string() {
        line if line.is_empty() => return String::new(),
        line if line.len() <= MAX_OPTIONS_WIDTH => {
            return format!("{key}: {}\n", quote_name(&line));
        }
        _ => {}
    }
    let defines = options.defines.iter().map(|define| BuildOptions {
        defines: vec![define.clone()],
        ..BuildOptions::default()
    });
    let remainder = BuildOptions {
        defines: Vec::new(),
        ..options.clone()
    };
    let lines = defines.chain([remainder]).map(|part| part.to_string());
    let items: String = lines
        .filter(|line| !line.is_empty())
        .map(|line| format!("  - {}\n", quote_name(&line)))
        .collect();
    format!("{key}:\n{items}")
}
