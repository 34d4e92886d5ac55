//! The errors of reading a YAML file, and the hints that are added to the parser's messages.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::{LocatedError, NestingError, ValidationError};
use crate::text;

#[derive(Clone, Debug, thiserror::Error)]
pub enum YamlError {
    #[error("{path}: {error}")]
    Read {
        path: PathBuf,
        error: Arc<io::Error>,
    },
    #[error("{file_name}: {error}")]
    Nesting {
        file_name: String,
        error: NestingError,
    },
    #[error("{file_name}: {error}")]
    Parse {
        file_name: String,
        error: ParseError,
    },
    #[error("{file_name}: {error}")]
    Validation {
        file_name: String,
        error: LocatedError,
    },
}

impl YamlError {
    pub(super) fn from_parser(file_name: &str, error: &serde_yaml::Error, content: &str) -> Self {
        Self::Parse {
            file_name: file_name.into(),
            error: ParseError::new(error, content),
        }
    }

    /// Converts an error in the document that results from expanding the merge keys of `content`.
    /// Its line number is not one of `content`, so its key path is located there instead. The
    /// parser exposes the key path only as a prefix of its message.
    pub(super) fn from_expanded_document(
        file_name: &str,
        error: &serde_yaml::Error,
        content: &str,
    ) -> Self {
        let message = error.to_string();
        let message = match message.rsplit_once(" at line ") {
            Some((without_location, _)) => append_suggestion(without_location),
            None => append_suggestion(&message),
        };
        if let Some((key_path, description)) = message.split_once(": ")
            && !key_path.contains(' ')
        {
            let key_path = key_path.replace(['.', '['], "/").replace(']', "");
            return Self::from_validation(
                file_name,
                ValidationError::new(&key_path, description),
                content,
            );
        }
        Self::Parse {
            file_name: file_name.into(),
            error: ParseError {
                message,
                line_number: None,
            },
        }
    }

    /// Locates `error` in the first document of `content`.
    pub fn from_validation(file_name: &str, error: ValidationError, content: &str) -> Self {
        Self::Validation {
            file_name: file_name.into(),
            error: error.locate_in_document(content, 0),
        }
    }

    /// The line of the error, from 1.
    pub fn line_number(&self) -> Option<u32> {
        let line = match self {
            Self::Read { .. } => None,
            Self::Nesting { error, .. } => Some(error.line),
            Self::Parse { error, .. } => error.line_number,
            Self::Validation { error, .. } => error.location.map(|(line, _)| line),
        };
        line?.try_into().ok()
    }
}

/// A parser error, with a spelling suggestion and a hint about copy-paste artifacts.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ParseError {
    message: String,
    line_number: Option<usize>,
}

impl ParseError {
    pub fn new(error: &serde_yaml::Error, content: &str) -> Self {
        let hint = describe_paste_artifact(content).unwrap_or_default();
        Self {
            message: append_suggestion(&error.to_string()) + &hint,
            line_number: error.location().map(|location| location.line()),
        }
    }
}

/// Formats a parser error as [`ParseError`] does.
pub fn format_parse_error(error: &serde_yaml::Error, content: &str) -> String {
    ParseError::new(error, content).message
}

/// Finds the first artifact of pasting from a web page or a chat. The parser does not name these.
fn describe_paste_artifact(content: &str) -> Option<String> {
    (1..).zip(content.lines()).find_map(|(line_number, line)| {
        let description = if line.trim_start_matches(' ').starts_with('\t') {
            "is indented with a tab"
        } else if line.contains('\u{a0}') {
            "has a no-break space"
        } else if line.starts_with("```") {
            "is a Markdown fence"
        } else {
            return None;
        };
        Some(format!(" (line {line_number} {description})"))
    })
}

/// serde's message lists an unknown key and then the valid keys, each in backticks.
fn append_suggestion(message: &str) -> String {
    if let Some((_, key_list)) = message.split_once("unknown ") {
        let keys: Vec<&str> = key_list.split('`').skip(1).step_by(2).collect();
        if let Some((unknown_key, valid_keys)) = keys.split_first()
            && let Some(suggestion) = text::find_closest_name(unknown_key, valid_keys)
        {
            return format!("{message}; did you mean `{suggestion}`?");
        }
    }
    message.into()
}
