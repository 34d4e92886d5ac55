//! One column's value in a row of a comparison.

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::ratio::TimingRatio;
use crate::history::{StoredResult, StoredSeverity};
use crate::outcome::Outcome;

#[derive(Clone, Debug, Default)]
pub struct ComparisonCell {
    /// `None` if unknown, and null if known to be absent.
    pub raw_value: Option<Value>,
    /// The formatted value. A list has one item for each member.
    pub list_items: Vec<String>,
    /// Whether the value differs from the first known value of its row.
    pub has_difference: bool,
    pub outcome: Option<Outcome>,
    /// Present in a findings row, if the column has that finding.
    pub finding_severity: Option<StoredSeverity>,
    /// The timed result, in a timing row.
    pub stored_result: Option<StoredResult>,
    /// The ratio to the baseline, in a timing row.
    pub timing_ratio: Option<TimingRatio>,
}

impl ComparisonCell {
    pub(super) fn new(value: Value, display_text: String) -> Self {
        Self {
            raw_value: Some(value),
            list_items: vec![display_text],
            ..Self::default()
        }
    }

    /// An empty `display_text` gives an unknown value.
    pub(super) fn from_text(display_text: &str) -> Self {
        if display_text.is_empty() {
            Self::default()
        } else {
            Self::new(json!(display_text), display_text.into())
        }
    }

    pub(super) fn from_outcome(outcome: Outcome, status_text: &str, message: &str) -> Self {
        let detail = message
            .lines()
            .next()
            .map_or_default(|line| format!(": {line}"));
        Self {
            outcome: Some(outcome),
            ..Self::new(
                json!(outcome),
                format!("{} {status_text}{detail}", outcome.symbol()),
            )
        }
    }

    pub(super) fn new_absent() -> Self {
        Self {
            raw_value: Some(Value::Null),
            ..Self::default()
        }
    }

    pub fn is_list(&self) -> bool {
        self.raw_value
            .as_ref()
            .and_then(Value::as_array)
            .and_then(|members| members.first())
            .is_some_and(Value::is_string)
    }

    /// The members of a list. `None` unless the value is an array or absent.
    pub(super) fn to_member_set(&self) -> Option<IndexSet<&String>> {
        match self.raw_value {
            _ if self.is_list() => Some(self.list_items.iter().collect()),
            Some(Value::Array(_) | Value::Null) => Some(IndexSet::new()),
            _ => None,
        }
    }

    pub fn format_value(&self) -> String {
        match &self.raw_value {
            None => "?".into(),
            Some(_) if self.list_items.is_empty() => {
                crate::devices::table::ABSENT_PLACEHOLDER.into()
            }
            Some(_) => self.list_items.join(", "),
        }
    }
}
