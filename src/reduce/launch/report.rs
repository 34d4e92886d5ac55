//! Formats a spec's diagnosis as a Markdown bug report for a vendor.

use std::path::Path;

use super::{Diagnosis, FaultClassification, Reproducer};
use crate::build::Diagnostic;
use crate::devices::Inventory;
use crate::os::SystemIdentity;
use crate::reduce::FailureSignature;
use crate::reduce::markdown::{
    BugReportWriter, format_code_block, format_inline_code, format_table_cell,
};
use crate::reduce::state::Reduction;

pub fn format_launch_report(
    path: &Path,
    reduction: &Reduction,
    diagnosis: &Diagnosis,
    inventory: &Inventory,
    identity: &SystemIdentity,
) -> String {
    let source = &*reduction.progress.source_text;
    let mut writer = BugReportWriter::new(inventory, identity, source);
    let name = writer.redact_text(&path.file_name().unwrap_or_default().to_string_lossy());
    let headline = match &diagnosis.failure_signature {
        Some(FailureSignature::Error(message)) => format_inline_code(&writer.redact_text(message)),
        Some(signature) => signature.to_string(),
        None => diagnosis.verdict.to_string().to_lowercase(),
    };
    let [name, device_id] = [&name, &diagnosis.device_id].map(|text| format_inline_code(text));
    writer.write_line(format!("# {name} on {device_id}: {headline}\n"));
    let reproducer = diagnosis.reproducer.as_ref();
    writer.write_item(
        "Conclusion",
        &writer.redact_text(&diagnosis.format_conclusion()),
    );
    let program_source =
        reproducer.map_or(&reduction.source, |reproducer| &reproducer.program.source);
    writer.write_system_section(&program_source.options);
    if let Some(device) = inventory
        .devices
        .iter()
        .find(|device| device.id == diagnosis.device_id)
    {
        writer.write_item("Name", device.info.name());
        writer.write_item("Driver", device.info.driver_version());
        writer.write_driver_section(device);
        let outcomes = inventory.devices.iter().filter_map(|other| {
            let mut rows = diagnosis.evidence_rows.iter();
            Some((other, rows.find(|row| row.run_label == other.id)?.outcome))
        });
        let outcomes = Vec::from_iter(outcomes);
        writer.write_version_range(device, &outcomes);
    }
    write_evidence(&mut writer, diagnosis);
    if let Some(reproducer) = reproducer {
        write_failure(&mut writer, reproducer);
    }

    let published_source = writer.scrubber.scrub_comments(source);
    if reduction.progress.failure_signature.is_some() {
        let summary = format_inline_code(&writer.redact_text(&reduction.format_summary()));
        writer.write_line(format!("\n## Reduced source\n\n{summary}\n"));
    } else {
        writer.write_line("\n## Source\n\nHeaders and defines are inlined.\n".into());
    }
    writer.write_line(format_code_block("c", &published_source));
    if let Some(reproducer) =
        reproducer.filter(|_| diagnosis.verdict != FaultClassification::Kernel)
    {
        let device = inventory
            .devices
            .iter()
            .find(|device| device.id == diagnosis.device_id);
        let device_name = device.map_or("", |device| device.info.name());
        writer.write_line("\n## Reproducer\n".into());
        writer.write_line(match reproducer.generate_c_program(&published_source, device_name) {
            Ok(program) => format!(
                "Save this as `reproducer.c`, and run `cc reproducer.c -lOpenCL && ./a.out [NAME]`. \
                 It uses the first device whose name or platform contains `NAME`. The exit status is \
                 0 for a correct result, 1 for a wrong one, and 2 for an OpenCL error.\n\n{}",
                format_code_block("c", &program)
            ),
            Err(error) => format!("There is no C program: {}.", format_inline_code(&error.to_string())),
        });
    }
    writer.markdown
}

fn write_evidence(writer: &mut BugReportWriter, diagnosis: &Diagnosis) {
    writer.write_line(
        "\n## Evidence\n\nThese are runs of the original spec. `check` simulates it on Oclgrind, \
         which detects data races, invalid accesses, divergent barriers and uninitialized values.\n"
            .into(),
    );
    writer.write_line("| Run | Outcome | Details |\n| --- | --- | --- |".into());
    for row in &diagnosis.evidence_rows {
        let [subject, message] =
            [&row.run_label, &row.message].map(|cell| format_table_cell(&writer.redact_text(cell)));
        writer.write_line(format!("| {subject} | {} | {message} |", row.outcome));
    }
    let format_error = |error: &Diagnostic| {
        let location = error.location.as_ref();
        let prefix =
            location.map_or_default(|location| format!("{}:{}: ", location.file, location.line));
        prefix + &error.message
    };
    let errors = Vec::from_iter(diagnosis.diagnostics.iter().map(format_error));
    writer.write_log("Errors that `check` found", &errors.join("\n"));
}

fn write_failure(writer: &mut BugReportWriter, reproducer: &Reproducer) {
    writer.write_line("\n## Failure\n".into());
    writer.write_item("Launch", &reproducer.describe_launch());
    writer.write_item("Result", &writer.redact_text(&reproducer.failure_message));
    writer.write_item(
        "Check",
        reproducer.check_summary.as_deref().unwrap_or_default(),
    );
    writer.write_item(
        "Expected values from",
        reproducer
            .reference_device_id
            .as_deref()
            .unwrap_or_default(),
    );
    if !reproducer.mismatched_values.is_empty() {
        writer.write_line("\n| Value | Expected | Actual |\n| --- | --- | --- |".into());
    }
    for value in &reproducer.mismatched_values {
        let name = format_table_cell(&value.name);
        writer.write_line(format!(
            "| {name} | {} | {} |",
            value.expected, value.actual
        ));
    }
    writer.write_log("Driver output", &reproducer.driver_output);
    writer.write_stacks(reproducer.stack_profile.as_deref());
}
