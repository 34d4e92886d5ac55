//! The JSON form of diagnostics.

use serde_json::{Value, json};

use super::Diagnostic;

impl Diagnostic {
    pub fn to_json(&self) -> Value {
        let location = self.location.as_ref();
        json!({
            "severity": self.severity,
            "file": location.map(|location| &location.file),
            "line": location.map(|location| location.line),
            "column": location.and_then(|location| location.column),
            "message": self.message,
            "notes": self.notes.iter().map(Self::to_json).collect::<Vec<_>>(),
        })
    }
}
