//! Errors that are detected after parsing, and their locations in the YAML text.

use std::fmt;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};

/// An invalid value, identified by its key path.
#[derive(Clone, Debug)]
pub struct ValidationError {
    /// The map keys and list indices from the document's root to the value.
    key_path: Vec<String>,
    message: String,
}

impl ValidationError {
    /// The components of `key_path` are separated by slashes.
    pub fn new(key_path: &str, message: impl Into<String>) -> Self {
        Self {
            key_path: key_path.split('/').map(Into::into).collect(),
            message: message.into(),
        }
    }

    /// Finds the value's line and column in a document of `content`.
    pub fn locate_in_document(self, content: &str, document_index: usize) -> LocatedError {
        let location = serde_yaml::Deserializer::from_str(content)
            .nth(document_index)
            .and_then(|document| KeyPathLocator(&self.key_path).deserialize(document).err())
            .and_then(|error| error.location());
        LocatedError {
            error: self,
            location: location.map(|location| (location.line(), location.column())),
        }
    }

    /// Formats the error with its location in a document of `content`.
    pub fn format_with_location(&self, content: &str, document_index: usize) -> String {
        self.clone()
            .locate_in_document(content, document_index)
            .to_string()
    }
}

/// A validation error with its location, formatted like the parser's errors.
#[derive(Clone, Debug, thiserror::Error)]
pub struct LocatedError {
    error: ValidationError,
    /// The line and the column, from 1.
    pub(super) location: Option<(usize, usize)>,
}

impl fmt::Display for LocatedError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.error.key_path.join("."))?;
        if let Some((line, column)) = self.location {
            write!(f, " at line {line} column {column}")?;
        }
        write!(f, ": {}", self.error.message)
    }
}

pub fn ensure_valid(
    condition: bool,
    key_path: &str,
    message: impl Into<String>,
) -> Result<(), ValidationError> {
    if condition {
        Ok(())
    } else {
        Err(ValidationError::new(key_path, message))
    }
}

/// Follows a key path as far as it exists and fails there, since only errors carry a location.
struct KeyPathLocator<'a>(&'a [String]);

impl<'de> DeserializeSeed<'de> for KeyPathLocator<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for KeyPathLocator<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map or a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        if let Some((target_key, remaining_path)) = self.0.split_first() {
            while let Some(key) = map.next_key::<String>()? {
                if key == *target_key {
                    return map.next_value_seed(KeyPathLocator(remaining_path));
                }
                map.next_value::<IgnoredAny>()?;
            }
        }
        Err(de::Error::custom("end of key path"))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        if let Some((index, remaining_path)) = self.0.split_first()
            && let Ok(index) = index.parse::<usize>()
        {
            for _ in 0..index {
                list.next_element::<IgnoredAny>()?;
            }
            list.next_element_seed(KeyPathLocator(remaining_path))?;
        }
        Err(de::Error::custom("end of key path"))
    }
}
