//! The result of a capture as styled text, for both front ends.

use super::{CaptureWarning, CapturedSpec, KernelCapture};
use crate::outcome::Outcome;
use crate::styled::{StyledLine, StyledSpan, TextLayout, TextStyle};
use crate::text;
use crate::trace::shape_report::format_geometry;

pub fn format_notice(capture: &KernelCapture) -> String {
    match &capture.result {
        Ok(spec) => format!("Wrote {}.", spec.path.display()),
        Err(error) => format!("Cannot capture {}: {error}", capture.kernel_name),
    }
}

pub fn format_summary_line(capture: &KernelCapture) -> StyledLine {
    let (outcome, summary) = match &capture.result {
        Ok(spec) => (Outcome::Ok, spec.path.display().to_string()),
        Err(_) => (Outcome::Failed, "not captured".into()),
    };
    vec![
        StyledSpan::new(outcome.symbol(), TextStyle::from_outcome(outcome)),
        StyledSpan::new(format!(" {}: ", capture.kernel_name), TextStyle::Strong),
        StyledSpan::new(summary, TextStyle::Plain),
    ]
}

pub fn format_details(capture: &KernelCapture, layout: TextLayout) -> Vec<StyledLine> {
    let spec = match &capture.result {
        Ok(spec) => spec,
        Err(error) => return layout.wrap_text(&error.to_string(), TextStyle::Plain),
    };
    let mut lines = layout.wrap_text(&describe_launch(spec), TextStyle::Dim);
    // That one matters only once another device disagrees, and the spec has it as a comment.
    let is_shown = |warning: &&CaptureWarning| **warning != CaptureWarning::ApproximateFunctions;
    for warning in spec.warnings.iter().filter(is_shown) {
        lines.extend(layout.wrap_text(&warning.to_string(), TextStyle::Warning));
    }
    lines
}

fn describe_launch(spec: &CapturedSpec) -> String {
    let origin = &spec.origin;
    let time_fraction = origin
        .time_fraction
        .map_or_default(|fraction| format!("{:.1}% of kernel time; ", fraction * 100.0));
    format!(
        "{time_fraction}launch {} of {}; {}; {} of data",
        origin.launch_number,
        origin.launch_count,
        format_geometry(&spec.geometry),
        text::format_bytes(spec.data_bytes)
    )
}
