//! The verification status of a run that passed.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// The largest absolute error that passed. All zero and empty when the outputs are equal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MaxError {
    #[serde(rename = "absolute")]
    pub absolute_error: f64,
    #[serde(rename = "expected")]
    pub expected_value: f64,
    #[serde(rename = "index")]
    pub scalar_index: usize,
    /// Such as "y[12]".
    #[serde(rename = "label")]
    pub value_label: String,
}

impl fmt::Display for MaxError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.absolute_error == 0.0 {
            return f.write_str("max error 0");
        }
        write!(
            f,
            "max error {:.1e} at {} (expected {:.3e})",
            self.absolute_error, self.value_label, self.expected_value
        )
    }
}

/// Why a kernel that passed may still be wrong.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum UnverifiedReason {
    #[default]
    #[error("the spec has no `expect`")]
    #[serde(rename = "NoExpect")]
    NoExpectation,
    #[error("every input buffer is zero; set an input's `fill`, such as `fill: random`")]
    ZeroInputs,
    #[error("a no-op kernel would pass; change the inputs or the outputs' `fill`")]
    NoOpPasses,
    #[error(
        "a copy of `{input_name}` would pass: the expected output is within the tolerance of that \
         input; change the inputs"
    )]
    CopyPasses {
        #[serde(rename = "input")]
        input_name: String,
    },
    #[error("every expected value is NaN")]
    AllNan,
    #[error("`expect` is the tested kernel with the same parameters")]
    SameKernel,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verification {
    /// `None` if nothing was expected.
    pub max_error: Option<MaxError>,
    /// `None` if the check could have failed.
    pub unverified_reason: Option<UnverifiedReason>,
}

impl Default for Verification {
    fn default() -> Self {
        Self {
            max_error: None,
            unverified_reason: Some(UnverifiedReason::NoExpectation),
        }
    }
}

impl Verification {
    pub fn is_verified(&self) -> bool {
        self.unverified_reason.is_none()
    }

    /// Only a verified result gets a tick.
    pub fn status_symbol(&self) -> &'static str {
        if self.is_verified() { "✓" } else { "○" }
    }

    /// The JSON keys of a result. `verification` is `None` for one that did not pass.
    pub fn to_json(verification: Option<&Self>) -> Map<String, Value> {
        let reason = verification.and_then(|verification| verification.unverified_reason.as_ref());
        let max_error = verification.and_then(|verification| verification.max_error.as_ref());
        Map::from_iter([
            (
                "verified".into(),
                json!(verification.is_some_and(Self::is_verified)),
            ),
            (
                "unverified_reason".into(),
                json!(reason.map(ToString::to_string)),
            ),
            (
                "max_error".into(),
                json!(max_error.map(|error| error.absolute_error)),
            ),
        ])
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.unverified_reason, &self.max_error) {
            (Some(reason), _) => write!(f, "unverified: {reason}"),
            (None, Some(error)) => write!(f, "verified, {error}"),
            (None, None) => f.write_str("verified"),
        }
    }
}
