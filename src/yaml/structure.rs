//! Checks and features that the typed parser lacks: a nesting limit, duplicate keys and merge keys.

use serde_yaml::Value;

/// The parser's own limit, which it applies only after scanning, in time quadratic in the depth.
const MAX_NESTING_DEPTH: usize = 128;

#[derive(Clone, Debug, thiserror::Error)]
#[error("bracket depth exceeds {MAX_NESTING_DEPTH} at line {line}")]
pub struct NestingError {
    pub(super) line: usize,
}

/// Brackets in comments and strings count too, which is harmless at this limit.
pub fn check_nesting(content: &str) -> Result<(), NestingError> {
    let mut depth = 0_usize;
    for (line, text) in (1..).zip(content.lines()) {
        for byte in text.bytes() {
            match byte {
                b'[' | b'{' if depth == MAX_NESTING_DEPTH => return Err(NestingError { line }),
                b'[' | b'{' => depth += 1,
                b']' | b'}' => depth = depth.saturating_sub(1),
                _ => {}
            }
        }
    }
    Ok(())
}

/// The document with its `<<` keys applied, or `None` if it has none. Fails on a duplicate key.
pub fn expand_merge_keys(content: &str) -> Result<Option<String>, serde_yaml::Error> {
    let mut document: Value = serde_yaml::from_str(content)?;
    let mut has_merged = false;
    // A merged mapping can have a merge key of its own.
    while content.contains("<<") {
        let previous = document.clone();
        document.apply_merge()?;
        if document == previous {
            break;
        }
        has_merged = true;
    }
    has_merged
        .then(|| serde_yaml::to_string(&document))
        .transpose()
}
