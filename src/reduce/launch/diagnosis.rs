//! The answer to "is the defect in the kernel or in the driver?", with its evidence.

use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};

use super::Reproducer;
use crate::build::Diagnostic;
use crate::check::CheckReport;
use crate::outcome::Outcome;
use crate::reduce::FailureSignature;
use crate::styled::{StyledLine, StyledSpan, TextLayout, TextStyle};
use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FaultClassification {
    Driver,
    Kernel,
    Undecided,
    NoFailure,
}

impl fmt::Display for FaultClassification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Driver => "Driver bug",
            Self::Kernel => "Kernel bug",
            Self::Undecided => "Undecided",
            Self::NoFailure => "No failure",
        })
    }
}

/// The result of one experiment.
#[derive(Clone, Debug, Serialize)]
pub struct EvidenceRow {
    /// `check`, or a device with its additional options.
    #[serde(rename = "subject")]
    pub run_label: String,
    pub outcome: Outcome,
    pub message: String,
}

#[derive(Clone, Debug)]
pub struct Diagnosis {
    pub verdict: FaultClassification,
    /// A clause that justifies the verdict.
    pub reason: String,
    /// The target device that fails, or else the first.
    pub device_id: String,
    pub failure_signature: Option<FailureSignature>,
    pub evidence_rows: Vec<EvidenceRow>,
    /// The errors that `check` found.
    pub diagnostics: Vec<Diagnostic>,
    pub reproducer: Option<Reproducer>,
}

pub fn describe_check_report(report: &CheckReport) -> String {
    let summary = match &report.failure {
        Some(failure) => failure.to_string(),
        None => report.format_summary(),
    };
    let parts: Vec<String> = std::iter::once(summary)
        .chain(report.list_notes())
        .collect();
    parts.join("; ")
}

impl Diagnosis {
    pub fn has_failure(&self) -> bool {
        self.failure_signature.is_some() || self.verdict == FaultClassification::Kernel
    }

    pub fn format_conclusion(&self) -> String {
        format!("{}: {}.", self.verdict, self.reason)
    }

    /// The conclusion, and then a row for each experiment.
    pub fn format_lines(&self, layout: TextLayout) -> Vec<StyledLine> {
        let style = match self.verdict {
            FaultClassification::Driver | FaultClassification::Kernel => TextStyle::Strong,
            FaultClassification::Undecided => TextStyle::Warning,
            FaultClassification::NoFailure => TextStyle::Success,
        };
        let mut lines = layout.wrap_text(&self.format_conclusion(), style);
        let subject_widths = self
            .evidence_rows
            .iter()
            .map(|row| text::measure_width(&row.run_label));
        let subject_width = subject_widths.max().unwrap_or(0);
        let message_layout = TextLayout {
            column_count: layout.column_count.saturating_sub(subject_width + 6),
            ..layout
        };
        for row in &self.evidence_rows {
            let symbol = format!("  {} ", row.outcome.symbol());
            let mut line = vec![
                StyledSpan::new(symbol, TextStyle::from_outcome(row.outcome)),
                StyledSpan::new(
                    text::pad_to_width(&row.run_label, subject_width + 2),
                    TextStyle::Accent,
                ),
            ];
            line.extend(message_layout.truncate_line(&row.message, TextStyle::Plain));
            lines.push(line);
        }
        lines
    }

    pub fn to_json(&self) -> Value {
        json!({
            "verdict": self.verdict,
            "reason": self.reason,
            "device": self.device_id,
            "symptom": self.failure_signature.as_ref().map(ToString::to_string),
            "evidence": self.evidence_rows,
            "diagnostics": Value::from_iter(self.diagnostics.iter().map(Diagnostic::to_json)),
            "reproducer": self.reproducer.as_ref().map(Reproducer::to_json),
        })
    }
}
