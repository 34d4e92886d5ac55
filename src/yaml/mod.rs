//! Parses YAML files, with errors that name the file, the line and the valid keys.

pub mod edit;
mod error;
mod structure;
mod validation;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use bytesize::ByteSize;
use serde::de::{self, DeserializeOwned, Deserializer};

use crate::text;
pub use error::{ParseError, YamlError, format_parse_error};
pub use structure::{NestingError, check_nesting};
pub use validation::{LocatedError, ValidationError, ensure_valid};

pub const MAX_FILE_SIZE: ByteSize = ByteSize::mib(4);

/// Parses a user's file, with a nesting limit, duplicate-key detection and merge keys.
pub fn parse<T: DeserializeOwned>(file_name: &str, content: &str) -> Result<T, YamlError> {
    check_nesting(content).map_err(|error| YamlError::Nesting {
        file_name: file_name.into(),
        error,
    })?;
    let to_error = |error| YamlError::from_parser(file_name, &error, content);
    match structure::expand_merge_keys(content).map_err(to_error)? {
        None => serde_yaml::from_str(content).map_err(to_error),
        Some(expanded) => serde_yaml::from_str(&expanded)
            .map_err(|error| YamlError::from_expanded_document(file_name, &error, content)),
    }
}

/// Parses a file that is compiled into the binary, in one pass. Merge keys are not supported.
pub fn parse_embedded<T: DeserializeOwned>(file_name: &str, content: &str) -> Result<T, YamlError> {
    serde_yaml::from_str(content)
        .map_err(|error| YamlError::from_parser(file_name, &error, content))
}

pub fn read_text(path: &Path) -> Result<String, YamlError> {
    text::read_text(path, MAX_FILE_SIZE).map_err(|error| YamlError::Read {
        path: path.into(),
        error: Arc::new(error),
    })
}

pub fn read_file<T: DeserializeOwned>(path: &Path) -> Result<T, YamlError> {
    parse(&path.display().to_string(), &read_text(path)?)
}

/// Deserializes a scalar with `parse`. Only an error raised inside the visitor has a line number.
pub fn deserialize_scalar<'de, D: Deserializer<'de>, T, E: fmt::Display>(
    deserializer: D,
    parse: fn(&str) -> Result<T, E>,
) -> Result<T, D::Error> {
    struct ScalarVisitor<T, E>(fn(&str) -> Result<T, E>);

    impl<T, E: fmt::Display> de::Visitor<'_> for ScalarVisitor<T, E> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a single value")
        }

        fn visit_str<V: de::Error>(self, input: &str) -> Result<T, V> {
            self.0(input).map_err(V::custom)
        }
    }
    deserializer.deserialize_str(ScalarVisitor(parse))
}
