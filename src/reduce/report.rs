//! Formats one file's builds as a Markdown bug report for a vendor.

use std::path::{Path, PathBuf};

use super::launch::format_launch_report;
use super::markdown::{BugReportWriter, format_code_block, format_inline_code, format_table_cell};
use super::state::ReductionState;
use crate::build::FlattenError;
use crate::build::result::BuildResult;
use crate::build::state::BuildState;
use crate::build::watched_file::{BuildColumn, WatchedFile};
use crate::devices::{Device, Inventory};
use crate::os::SystemIdentity;
use crate::outcome::Outcome;
use crate::profile::LaunchPlan;
use crate::text;

pub const SPIRV_PLACEHOLDER: &str = "// A SPIR-V module, to be attached.";

/// The finished build in one column.
#[derive(Clone, Copy)]
struct ColumnResult<'a> {
    build_state: &'a BuildState,
    watched_file: &'a WatchedFile,
    column: BuildColumn,
    device: &'a Device,
    result: &'a BuildResult,
}

#[derive(Debug, thiserror::Error)]
pub enum BugReportError {
    #[error("{} is not in the build list", .0.display())]
    UnknownFile(PathBuf),
    #[error("builds of {} are still running; wait for completion or kill them", .0.display())]
    BuildsRunning(PathBuf),
    #[error("{} has no finished build to report", .0.display())]
    NoBuild(PathBuf),
    #[error("{}: {error}", path.display())]
    Flatten { path: PathBuf, error: FlattenError },
}

/// Includes the reduced source if the current version of the file has been reduced. With
/// `plan`, the report is of that plan's launch if that has a diagnosis.
pub fn format_bug_report(
    path: &Path,
    plan: Option<&LaunchPlan>,
    builds: &BuildState,
    reductions: &ReductionState,
    inventory: &Inventory,
    identity: &SystemIdentity,
) -> Result<String, BugReportError> {
    if let Some(reduction) = &reductions.latest_reduction
        && let Some(diagnosis) = &reduction.progress.diagnosis
        && plan.is_some_and(|plan| reduction.plan.as_ref() == Some(plan))
        && !reduction.is_running()
    {
        return Ok(format_launch_report(
            path, reduction, diagnosis, inventory, identity,
        ));
    }
    let file = builds
        .files
        .get(path)
        .ok_or_else(|| BugReportError::UnknownFile(path.into()))?;
    let find_result = |column: BuildColumn| {
        Some(ColumnResult {
            build_state: builds,
            watched_file: file,
            column,
            device: inventory.find_device(column.device_key)?,
            result: file.builds.get(&column)?.current_result()?,
        })
    };
    let mut rows: Vec<ColumnResult> = builds
        .list_columns(inventory)
        .into_iter()
        .filter_map(find_result)
        .collect();
    if rows.len() < file.builds.len() {
        return Err(BugReportError::BuildsRunning(path.into()));
    }
    rows.sort_by_key(|row| {
        (
            !row.result.is_compiler_fault(),
            !row.result.outcome().is_failure(),
        )
    });
    let primary = *rows
        .first()
        .ok_or_else(|| BugReportError::NoBuild(path.into()))?;
    let reduction = reductions.latest_reduction.as_ref().filter(|reduction| {
        reduction.matches_file(file)
            && reduction.progress.failure_signature.is_some()
            && reduction.progress.diagnosis.is_none()
    });
    let source =
        match reduction {
            Some(reduction) => reduction.progress.source_text.to_string(),
            None if primary.result.source.text().is_none() => SPIRV_PLACEHOLDER.into(),
            None => primary.result.source.flatten_includes().map_err(|error| {
                BugReportError::Flatten {
                    path: path.into(),
                    error,
                }
            })?,
        };

    let mut writer = BugReportWriter::new(inventory, identity, &source);
    let name = writer.redact_text(&path.file_name().unwrap_or_default().to_string_lossy());
    writer.write_line(format!(
        "# {}: {} on {}\n",
        format_inline_code(&name),
        primary.result.format_headline(),
        format_inline_code(&primary.device.id)
    ));
    writer.write_system_section(&primary.result.source.options);
    writer.write_build_steps(primary.device);
    writer.write_outcome_table(&rows);
    let same_option_rows = rows
        .iter()
        .filter(|row| row.result.source.options == primary.result.source.options);
    let outcomes = Vec::from_iter(same_option_rows.map(|row| (row.device, row.result.outcome())));
    writer.write_version_range(primary.device, &outcomes);
    // If no build failed, the first device is still described.
    let failure_count = rows
        .iter()
        .filter(|row| row.result.outcome().is_failure())
        .count();
    for row in rows.iter().take(failure_count.max(1)) {
        writer.write_device_section(*row);
    }
    writer.write_line(match reduction {
        Some(reduction) => {
            let summary = format_inline_code(&writer.redact_text(&reduction.format_summary()));
            format!("\n## Reduced source\n\n{summary}\n")
        }
        None => "\n## Source\n\nHeaders and defines are inlined, so line numbers may differ from \
                 those in the log.\n"
            .into(),
    });
    writer.write_line(format_code_block(
        "c",
        &writer.scrubber.scrub_comments(&source),
    ));
    Ok(writer.markdown)
}

impl BugReportWriter<'_> {
    fn write_outcome_table(&mut self, rows: &[ColumnResult]) {
        self.write_line("\n## Outcome on each driver\n".into());
        self.write_line("| Device | Name | Driver | Outcome | Time |".into());
        self.write_line("| --- | --- | --- | --- | --- |".into());
        for ColumnResult {
            column,
            device,
            result,
            build_state: builds,
            ..
        } in rows
        {
            let title = self.redact_text(&builds.format_column_title(self.inventory, *column));
            let cells =
                [&title, device.info.name(), device.info.driver_version()].map(format_table_cell);
            self.write_line(format!(
                "| {} | {} | {} |",
                cells.join(" | "),
                result.format_headline(),
                text::format_seconds(result.build_seconds())
            ));
        }
    }

    fn write_build_steps(&mut self, device: &Device) {
        if device.key.is_target() {
            return self.write_line(format!(
                "- Steps: an offline build for {} with {}, and `-cl-kernel-arg-info`.",
                format_inline_code(device.info.name()),
                format_inline_code(device.info.platform_name())
            ));
        }
        self.write_line(format!(
            "- Steps: `clBuildProgram`, then `clGetProgramInfo` for the binary, then \
             `clCreateKernelsInProgram`. clscope {} adds `-cl-kernel-arg-info`, \
             and on NVIDIA `-cl-nv-verbose`.",
            env!("CARGO_PKG_VERSION")
        ));
    }

    fn write_device_section(&mut self, row: ColumnResult) {
        let ColumnResult {
            build_state: builds,
            watched_file: file,
            column,
            device,
            result,
        } = row;
        self.write_line(format!(
            "\n## {}\n",
            format_inline_code(
                &self.redact_text(&builds.format_column_title(self.inventory, column))
            )
        ));
        let outcome = if result.outcome() == Outcome::Ok {
            result.format_headline()
        } else {
            format!("{}: {}", result.outcome(), result.format_message())
        };
        self.write_item("Outcome", &self.redact_text(&outcome));
        let note = builds
            .explain_missing_feature(self.inventory, file, column)
            .or_else(|| result.describe_retry());
        self.write_item("Note", &self.redact_text(&note.unwrap_or_default()));
        self.write_driver_section(device);
        self.write_log("Build log", &result.compiler_output.log);
        self.write_log("Driver output", &result.job_result.captured_output);
        self.write_stacks(result.stack_profile.as_deref());
    }
}
