//! Edits values in a user's YAML text, and preserves its comments and layout.
//!
//! The result is parsed again and compared with the intended document, so a layout that the editor
//! does not handle gives an error and never a wrong file.

mod splice;
#[cfg(test)]
mod tests;
mod tree;

use serde_yaml::Value;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum EditError {
    #[error("the YAML cannot be parsed for editing")]
    Unparsable,
    #[error(
        "`{0}` cannot be set without changing other values; \
         an anchor, an alias or a merge key may share it"
    )]
    SharedValue(String),
}

#[derive(Clone, Debug)]
pub enum EditOperation {
    SetScalar(String),
    SetList(Vec<String>),
    /// Makes a value the first of a list, or of a single value, and adds it if it is missing.
    MoveToFront(String),
    /// Appends a word that needs no quoting to a string, or to a list of strings.
    AppendToken(String),
}

#[derive(Clone, Debug)]
pub struct YamlEdit {
    /// Map keys and list indices. Missing keys are created.
    key_path: Vec<String>,
    operation: EditOperation,
    /// The key after which a missing key is inserted, instead of after the last.
    preceding_key: Option<&'static str>,
}

impl YamlEdit {
    pub fn new(path: &[&str], operation: EditOperation) -> Self {
        Self {
            key_path: path.iter().map(|component| (*component).into()).collect(),
            operation,
            preceding_key: None,
        }
    }

    pub fn with_preceding_key(self, key: &'static str) -> Self {
        Self {
            preceding_key: Some(key),
            ..self
        }
    }
}

pub fn apply_edits(text: &str, edits: &[YamlEdit]) -> Result<String, EditError> {
    let parse = |text: &str| super::parse::<Value>("", text).map_err(|_| EditError::Unparsable);
    let mut expected_document = parse(text)?;
    let mut text = text.to_owned();
    // An edit of an anchored value also changes its aliases, which a later edit may correct.
    let mut first_unconfirmed = None;
    for edit in edits {
        let to_error = || EditError::SharedValue(edit.key_path.join("."));
        let expected = find_value(&mut expected_document, &edit.key_path).ok_or_else(to_error)?;
        let items = compute_items(expected, &edit.operation);
        *expected = items.iter().map(String::as_str).collect();
        let mut document = parse(&text)?;
        let actual = find_value(&mut document, &edit.key_path).ok_or_else(to_error)?;
        if !are_equal_items(&list_items(actual), &items, &edit.operation) {
            text = splice::edit_text(&text, edit, &items).ok_or_else(to_error)?;
            document = parse(&text).map_err(|_| to_error())?;
        }
        if is_equivalent(&document, &expected_document) {
            first_unconfirmed = None;
        } else {
            first_unconfirmed.get_or_insert_with(to_error);
        }
    }
    first_unconfirmed.map_or(Ok(text), Err)
}

/// Creates missing keys, with null values.
fn find_value<'a>(document: &'a mut Value, path: &[String]) -> Option<&'a mut Value> {
    path.iter()
        .try_fold(document, |value, component| match value {
            Value::Sequence(items) => items.get_mut(component.parse::<usize>().ok()?),
            Value::Null | Value::Mapping(_) => Some(&mut value[component]),
            _ => None,
        })
}

/// Returns a string, a number or a boolean as text.
pub fn get_scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        Value::Bool(boolean) => Some(boolean.to_string()),
        _ => None,
    }
}

fn list_items(value: &Value) -> Vec<String> {
    match value {
        Value::Sequence(items) => items.iter().filter_map(get_scalar_text).collect(),
        value => Vec::from_iter(get_scalar_text(value)),
    }
}

/// Numbers are compared by value, so that `0x10` equals `16`.
fn is_same_item(a: &str, b: &str) -> bool {
    let normalize = |item: &str| {
        let number = serde_yaml::from_str(item).ok().filter(Value::is_number);
        number.unwrap_or_else(|| item.trim().into())
    };
    normalize(a) == normalize(b)
}

fn are_equal_items(actual: &[String], expected: &[String], operation: &EditOperation) -> bool {
    !matches!(operation, EditOperation::AppendToken(_))
        && actual.len() == expected.len()
        && actual.iter().zip(expected).all(|(a, b)| is_same_item(a, b))
}

fn compute_items(value: &Value, operation: &EditOperation) -> Vec<String> {
    let mut items = list_items(value);
    match operation {
        EditOperation::SetScalar(item) => items = vec![item.clone()],
        EditOperation::SetList(new_items) => items.clone_from(new_items),
        EditOperation::MoveToFront(item) => {
            if let Some(index) = items.iter().position(|other| is_same_item(other, item)) {
                items.remove(index);
            }
            items.insert(0, item.clone());
        }
        EditOperation::AppendToken(word) => items.push(word.clone()),
    }
    items
}

/// An edited value is a list of strings in `expected`, and matches the same words in any layout.
fn is_equivalent(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        _ if actual == expected => true,
        (Value::Mapping(actual), Value::Mapping(expected)) => {
            actual.len() == expected.len()
                && (actual.iter()).all(|(key, value)| {
                    (expected.get(key)).is_some_and(|other| is_equivalent(value, other))
                })
        }
        (_, Value::Sequence(items)) if items.iter().all(Value::is_string) => {
            let actual_text = list_items(actual).join(" ");
            let expected_text = list_items(expected).join(" ");
            let count_words = |text: &str| text.split_whitespace().count();
            count_words(&actual_text) == count_words(&expected_text)
                && (actual_text.split_whitespace())
                    .zip(expected_text.split_whitespace())
                    .all(|(a, b)| is_same_item(a, b))
        }
        (Value::Sequence(actual), Value::Sequence(expected)) => {
            actual.len() == expected.len()
                && (actual.iter().zip(expected)).all(|(a, b)| is_equivalent(a, b))
        }
        _ => false,
    }
}
