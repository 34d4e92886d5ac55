//! The doctor's results as rows and text, for both front ends.

use super::applications::{ApplicationView, ListedPlatform};
use super::{Finding, Severity, format_name_list, format_path, loader, program};
use crate::text;

/// Rows of a label and a value, under a title.
#[derive(Clone, Debug, PartialEq)]
pub struct ReportSection {
    pub title: String,
    pub rows: Vec<(String, String)>,
    /// The command line prints a detail section only with `--verbose`.
    pub is_detail: bool,
}

impl ReportSection {
    pub(super) fn new(title: impl Into<String>, rows: Vec<(String, String)>) -> Self {
        Self {
            title: title.into(),
            rows,
            is_detail: false,
        }
    }

    /// Returns the width of the label column, including its gap.
    pub fn measure_label_width(&self) -> usize {
        let widths = self
            .rows
            .iter()
            .map(|(label, _)| text::measure_width(label));
        widths.max().unwrap_or(0) + 2
    }
}

/// The kind of a line below a finding's message, which determines its style.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DetailKind {
    Evidence,
    FixComment,
    FixCommand,
}

impl Finding {
    /// Returns a label such as "✗ error".
    pub fn format_label(&self) -> String {
        format!("{} {}", self.severity.symbol(), self.severity.name())
    }

    /// Lists the lines of the evidence, then those of the fix.
    pub fn list_details(&self) -> impl Iterator<Item = (DetailKind, &str)> {
        let evidence = self.evidence.iter().flat_map(|evidence| evidence.lines());
        let fix = self.fix.lines().map(|line| {
            let kind = if line.starts_with('#') {
                DetailKind::FixComment
            } else {
                DetailKind::FixCommand
            };
            (kind, line)
        });
        evidence.map(|line| (DetailKind::Evidence, line)).chain(fix)
    }
}

/// Returns a summary such as "1 error, 2 notes", which is empty if there are no `findings`.
pub fn format_severity_counts(findings: &[Finding]) -> String {
    let mut counts = Vec::new();
    for severity in [Severity::Error, Severity::Warning, Severity::Note] {
        let count = findings
            .iter()
            .filter(|finding| finding.severity == severity)
            .count();
        if count > 0 {
            counts.push(text::format_count(count, severity.name()));
        }
    }
    counts.join(", ")
}

impl loader::LoaderSummary {
    pub fn build_section(&self, title: &str) -> ReportSection {
        ReportSection::new(title, self.build_rows())
    }

    fn build_rows(&self) -> Vec<(String, String)> {
        let format_variables = |names: &[&'static str]| {
            let variables = names
                .iter()
                .map(|name| match self.variable_values.get(name) {
                    Some(value) => format!("{name}={value}"),
                    None => name.to_string(),
                });
            variables.collect::<Vec<_>>().join(" ")
        };
        let shadowed_paths: Vec<String> = self.shadowed_loaders.iter().map(format_path).collect();
        let rows = [
            (
                "Library",
                format!(
                    "{}, found by {}",
                    format_path(&self.library_path),
                    self.search_step
                ),
            ),
            ("Type", self.name.clone()),
            ("Shadows", shadowed_paths.join(", ")),
            ("Lacks", format_name_list(&self.missing_functions)),
            (
                "Reads",
                self.vendor_directory.iter().map(format_path).collect(),
            ),
            ("Supports", format_variables(&self.supported_variables)),
            ("Ignores", format_variables(&self.ignored_variables)),
        ];
        rows.into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(label, value)| (label.into(), value))
            .collect()
    }
}

impl program::ProgramSummary {
    pub fn build_section(&self) -> ReportSection {
        let mut rows = self
            .loader
            .as_ref()
            .map_or_default(loader::LoaderSummary::build_rows);
        if let Some(library) = &self.linking_file
            && *library != self.path
        {
            rows.push(("Linked by".into(), format_path(library)));
        }
        rows.push((
            "Imports".into(),
            text::format_count(self.imports.len(), "OpenCL function"),
        ));
        if !self.missing_imports.is_empty() {
            rows.push(("Missing".into(), self.missing_imports.join(", ")));
        }
        let title = format!(
            "Loader of {} ({})",
            format_path(&self.path),
            self.architecture
        );
        ReportSection::new(title, rows)
    }
}

impl ApplicationView {
    pub fn build_sections(&self) -> Vec<ReportSection> {
        let mut rows: Vec<_> = self
            .platforms
            .iter()
            .enumerate()
            .map(|(index, platform)| (index.to_string(), describe_platform(platform)))
            .collect();
        if rows.is_empty() {
            let reason = self
                .failure_message
                .as_deref()
                .unwrap_or("the loader lists no platform");
            rows.push(("None".into(), reason.into()));
        }
        let title = if self.uses_system_drivers {
            "Platforms, as programs list them"
        } else {
            "Platforms, with the specified drivers in one process"
        };
        let mut all_sections = vec![ReportSection::new(title, rows)];
        if !self.null_platform_results.is_empty() {
            all_sections.push(ReportSection {
                title: "Calls with a null platform".into(),
                rows: self.null_platform_results.clone().into_iter().collect(),
                is_detail: true,
            });
        }
        all_sections
    }
}

fn describe_platform(platform: &ListedPlatform) -> String {
    let devices = if platform.device_labels.is_empty() {
        "no devices".into()
    } else {
        platform.device_labels.join(", ")
    };
    match &platform.registration_source {
        Some(source) => format!("{}: {devices}, from {}", platform.name, format_path(source)),
        None => format!("{}: {devices}", platform.name),
    }
}
