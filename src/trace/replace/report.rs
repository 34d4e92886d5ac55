//! The results of replacements as styled lines, for both front ends.

use super::Replacement;
use super::results::{BaselineSource, ReplacementResult, list_results};
use crate::opencl::format_error_code;
use crate::styled::{StyledLine, StyledSpan, TextLayout, TextStyle};
use crate::text;
use crate::trace::Recording;
use crate::trace::wire::{ProgramSelector, ReplaceOutcome};

const DETAIL_INDENT: &str = "  ";

pub fn format_replacements(
    recording: &Recording,
    device_ids: &[String],
    layout: TextLayout,
) -> Vec<StyledLine> {
    let mut lines = Vec::new();
    for result in list_results(recording, device_ids) {
        let Replacement {
            spec_path: path,
            request,
            ..
        } = result.replacement;
        let total_count = result
            .replaced_count
            .saturating_add(result.count_unreplaced_launches());
        let (symbol, style) = match (result.replaced_count, total_count) {
            (0, 0) if recording.program_exit.is_none() => ("·", TextStyle::Dim),
            (0, _) => ("✗", TextStyle::Error),
            _ => ("→", TextStyle::Success),
        };
        let status = match total_count {
            0 => "no launch of the spec's kernel was recorded".into(),
            _ => format!(
                "{} of {total_count} launches replaced",
                result.replaced_count
            ),
        };
        let device = match result.device_id {
            Some(device_id) if device_ids.len() > 1 => format!(" on {device_id}"),
            _ => String::new(),
        };
        let subject = format!("{} from {}{device}", request.kernel_name, path.display());
        lines.extend(layout.wrap_text(&format!("{symbol} {subject}: {status}"), style));
        if let Some(times) = format_times(&result) {
            lines.extend(format_detail(&times, TextStyle::Strong, layout));
        }
        for (outcome, count) in &result.unreplaced_counts {
            let (_, message) = describe_outcome(outcome, result.replacement);
            let line = format!("{count} ran the original: {message}");
            lines.extend(format_detail(&line, TextStyle::Warning, layout));
        }
    }
    lines
}

fn format_detail(content: &str, style: TextStyle, layout: TextLayout) -> Vec<StyledLine> {
    let width = layout.column_count.saturating_sub(DETAIL_INDENT.len());
    let mut lines = TextLayout {
        column_count: width,
        ..layout
    }
    .wrap_text(content, style);
    for line in &mut lines {
        line.insert(0, StyledSpan::new(DETAIL_INDENT, style));
    }
    lines
}

fn format_sizes(sizes: &[u64]) -> String {
    match sizes {
        [] => "none".into(),
        _ => Vec::from_iter(sizes.iter().map(u64::to_string)).join("x"),
    }
}

fn format_times(result: &ReplacementResult) -> Option<String> {
    let after = result.replacement_timing.as_ref()?;
    let subject = format!(
        "median at global size {}",
        format_sizes(&after.group.geometry.global_size)
    );
    let after_text = text::format_seconds(after.median_seconds);
    let Some((before_seconds, source)) = result.baseline_timing else {
        return Some(format!(
            "{subject}: {after_text}; no baseline time (--baseline runs the original first)"
        ));
    };
    let before_text = text::format_seconds(before_seconds);
    // The clocks, the caches and the load differ during a capture, so a ratio would mislead.
    if source == BaselineSource::Capture {
        return Some(format!(
            "{subject}: {before_text} at capture, {after_text} now \
             (--baseline times both under equal conditions)"
        ));
    }
    let change = match before_seconds / after.median_seconds {
        _ if after.typical_range_seconds.contains(&before_seconds) => {
            "within the launch time variation".into()
        }
        ratio if ratio >= 1.0 => format!("{ratio:.2}× faster"),
        ratio => format!("{:.2}× slower", 1.0 / ratio),
    };
    Some(format!(
        "{subject}: {before_text} in the previous run, {after_text} now, {change}"
    ))
}

/// Returns the reason's code for JSON, and its message.
pub(super) fn describe_outcome(
    outcome: &ReplaceOutcome,
    Replacement { request, .. }: &Replacement,
) -> (&'static str, String) {
    match outcome {
        ReplaceOutcome::Replaced { .. } => ("replaced", String::new()),
        ReplaceOutcome::OtherProgram => {
            let message = match request.selector {
                ProgramSelector::Fingerprint { .. } => {
                    "the program's source or build options differ from the capture"
                }
                ProgramSelector::Defines { .. } => {
                    "the build's -D options differ from the spec's, or another build matched first"
                }
            };
            ("other-program", message.into())
        }
        ReplaceOutcome::NoSource => (
            "no-source",
            "the kernel was loaded from a binary; clear or disable the program's kernel cache"
                .into(),
        ),
        ReplaceOutcome::GlobalVariables => (
            "global-variables",
            "the OpenCL program has global variables, which a replacement would not share".into(),
        ),
        ReplaceOutcome::BuildFailed { code, message } => (
            "build-failed",
            format!(
                "the spec's build failed with {}: {message}",
                format_error_code(*code)
            ),
        ),
        ReplaceOutcome::ArgumentCount {
            original_count,
            replacement_count,
        } => (
            "signature",
            format!(
                "the kernel has {original_count} arguments, but the spec's kernel has \
                 {replacement_count}"
            ),
        ),
        ReplaceOutcome::ArgumentType {
            argument_index,
            original,
            replacement,
        } => (
            "signature",
            format!("argument {argument_index} is `{original}`, and `{replacement}` in the spec"),
        ),
        ReplaceOutcome::ArgumentRejected {
            argument_index,
            code,
        } => (
            "signature",
            format!(
                "the spec's kernel rejected argument {argument_index} with {}",
                format_error_code(*code)
            ),
        ),
        ReplaceOutcome::UntrackedArguments => (
            "untracked-arguments",
            "the kernel has state from clSetKernelExecInfo or from an extension function".into(),
        ),
        ReplaceOutcome::OtherGlobalSize => (
            "global-size",
            format!(
                "the spec's global size {} applies only to launches of global size {}",
                format_sizes(&request.geometry.global_size),
                format_sizes(&request.original_geometry.global_size)
            ),
        ),
        ReplaceOutcome::OtherLocalSize => (
            "local-size",
            format!(
                "the launch's local size differs from the captured size ({})",
                format_sizes(&request.original_geometry.local_size)
            ),
        ),
        ReplaceOutcome::IndivisibleGlobalSize => (
            "local-size",
            format!(
                "the spec's local size {} does not divide the launch's global size",
                format_sizes(&request.geometry.local_size)
            ),
        ),
        ReplaceOutcome::LaunchRejected { code } => (
            "launch-rejected",
            format!("the spec's launch failed with {}", format_error_code(*code)),
        ),
    }
}
