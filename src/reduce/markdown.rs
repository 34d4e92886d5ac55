//! The parts that every bug report has: escaping, the removal of private data, and the description
//! of the system and of a driver.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::build::{BuildOptions, Scrubber, is_secret_variable};
use crate::devices::{Device, Inventory};
use crate::os::SystemIdentity;
use crate::stacks::StackProfile;
use crate::text;

/// Forums limit the length of a post, and the first errors are the most relevant.
const MAX_LOG_LINE_COUNT: usize = 60;

pub struct BugReportWriter<'a> {
    pub inventory: &'a Inventory,
    system_identity: &'a SystemIdentity,
    pub scrubber: Scrubber,
    pub markdown: String,
}

impl<'a> BugReportWriter<'a> {
    /// `source` is the text that the report publishes.
    pub fn new(
        inventory: &'a Inventory,
        system_identity: &'a SystemIdentity,
        source: &str,
    ) -> Self {
        Self {
            inventory,
            system_identity,
            scrubber: Scrubber::new(system_identity)
                .with_variables(inventory.list_configured_variables())
                .with_published_source(source),
            markdown: String::new(),
        }
    }

    pub fn write_line(&mut self, content: String) {
        let _ = writeln!(self.markdown, "{content}");
    }

    /// Removes private data from text that may derive from the user's files and directories.
    pub fn redact_text(&self, text: &str) -> String {
        self.scrubber.scrub_text(text)
    }

    pub fn write_item(&mut self, label: &str, value: &str) {
        if !value.is_empty() {
            self.write_line(format!("- {label}: {}", format_inline_code(value)));
        }
    }

    pub fn write_log(&mut self, label: &str, content: &str) {
        if !content.is_empty() {
            let block = format_code_block("text", &self.redact_text(&truncate_log(content)));
            self.write_line(format!("\n{label}:\n\n{block}"));
        }
    }

    pub fn write_stacks(&mut self, profile: Option<&StackProfile>) {
        if let Some(profile) = profile {
            let stacks = self.redact_text(&crate::stacks::report::format_profile(profile));
            self.write_line(format!(
                "\nStacks:\n\n{}",
                format_code_block("text", &stacks)
            ));
        }
    }

    pub fn write_system_section(&mut self, options: &BuildOptions) {
        self.write_item("System", &self.system_identity.description);
        if let Some(Ok(loader)) = &self.inventory.loader {
            let library_name = self.redact_text(&loader.library_name);
            self.write_item(
                "Loader",
                &format!("{}, {library_name}", loader.format_name()),
            );
        }
        let options = self.redact_text(&options.to_string());
        self.write_item(
            "Build options",
            if options.is_empty() { "none" } else { &options },
        );
    }

    pub fn write_driver_section(&mut self, device: &Device) {
        self.write_item(
            "Platform",
            device.info.properties.get_text("CL_PLATFORM_VERSION"),
        );
        self.write_item(
            "Device",
            device.info.properties.get_text("CL_DEVICE_VERSION"),
        );
        self.write_item(
            "Library",
            &self.redact_text(&self.inventory.get_library_path(device)),
        );

        let mut variables: BTreeMap<&String, &String> = self
            .system_identity
            .environment_variables
            .iter()
            .map(|(name, value)| (name, value))
            .collect();
        variables.extend(&device.driver.environment_variables);
        variables.retain(|name, _| device.info.is_configured_by(name) && !is_secret_variable(name));
        let assignments: Vec<String> = variables
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        self.write_item("Environment", &self.redact_text(&assignments.join(" ")));
    }
}

pub fn format_table_cell(content: &str) -> String {
    format_inline_code(content).replace('|', "\\|")
}

/// Retains the first [`MAX_LOG_LINES`] lines, and after them only errors.
fn truncate_log(log: &str) -> String {
    let later_errors = log
        .lines()
        .skip(MAX_LOG_LINE_COUNT)
        .filter(|line| line.contains("error"))
        .take(MAX_LOG_LINE_COUNT);
    let truncation_marker = log
        .lines()
        .nth(MAX_LOG_LINE_COUNT)
        .map(|_| "[remaining log filtered to errors]");
    log.lines()
        .take(MAX_LOG_LINE_COUNT)
        .chain(truncation_marker)
        .chain(later_errors)
        .collect::<Vec<_>>()
        .join("\n")
}

/// Returns a run of at least `min_length` backticks that is longer than any in `content`.
fn create_backtick_run(content: &str, min_length: usize) -> String {
    let max_run_length = content.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(min_length.max(max_run_length + 1))
}

pub fn format_inline_code(content: &str) -> String {
    let delimiter = create_backtick_run(content, 1);
    let padding = if content.contains('`') { " " } else { "" };
    let escaped = text::escape_controls(content);
    format!("{delimiter}{padding}{escaped}{padding}{delimiter}")
}

pub fn format_code_block(language: &str, content: &str) -> String {
    let fence = create_backtick_run(content, 3);
    let lines: Vec<_> = content.lines().map(text::escape_controls).collect();
    format!("{fence}{language}\n{}\n{fence}", lines.join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_backticks_and_control_characters() {
        assert_eq!(format_inline_code("`a` <b>\n"), "`` `a` <b>\\n ``");
        assert_eq!(
            format_code_block("c", "```\n# \x1b"),
            "````c\n```\n# \\u{1b}\n````"
        );
    }
}
