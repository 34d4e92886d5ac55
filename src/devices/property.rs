//! A decoded property, and its text and JSON representations.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::catalog::{self, PROPERTY_DEFINITIONS, PropertyDefinition, PropertyKind};
use crate::text;

/// The middle of a longer array is elided on screen. JSON contains every element.
const MAX_VISIBLE_ELEMENT_COUNT: usize = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PropertyValue {
    Bool(bool),
    Number(u64),
    Numbers(Vec<u64>),
    Text(String),
    Names(Vec<String>),
    /// The query's error message.
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Property {
    pub value: PropertyValue,
    /// Why the value is invalid, if it is.
    #[serde(rename = "doubt")]
    pub validation_error: Option<String>,
}

impl From<PropertyValue> for Property {
    fn from(value: PropertyValue) -> Self {
        Self {
            value,
            validation_error: None,
        }
    }
}

impl Property {
    pub fn is_valid(&self) -> bool {
        self.validation_error.is_none() && !matches!(self.value, PropertyValue::Failed(_))
    }

    /// Formats the value with its unit, as one item for each list element.
    pub fn format_items(&self, definition: &PropertyDefinition) -> Vec<String> {
        let get_label = |name: &String| {
            catalog::list_constants(&definition.unit_or_family)
                .find(|constant| constant.name == *name)
                .map_or(name, |constant| &constant.label)
                .clone()
        };
        let mut texts = match &self.value {
            PropertyValue::Bool(value) => vec![if *value { "yes" } else { "no" }.into()],
            PropertyValue::Number(number) if definition.kind == PropertyKind::Hex => {
                vec![format!("{number:#x}")]
            }
            PropertyValue::Number(number) if definition.unit_or_family == "bytes" => {
                vec![text::format_bytes(*number)]
            }
            PropertyValue::Number(number) => vec![
                format!("{number} {}", definition.unit_or_family)
                    .trim_end()
                    .into(),
            ],
            PropertyValue::Numbers(numbers) => {
                let separator = if definition.name == "CL_DEVICE_MAX_WORK_ITEM_SIZES" {
                    " × "
                } else {
                    ", "
                };
                let mut numbers: Vec<String> = numbers.iter().map(u64::to_string).collect();
                if numbers.len() > MAX_VISIBLE_ELEMENT_COUNT {
                    numbers.splice(3..numbers.len() - 1, ["…".into()]);
                }
                vec![
                    format!("{} {}", numbers.join(separator), definition.unit_or_family)
                        .trim_end()
                        .into(),
                ]
            }
            PropertyValue::Text(text) => vec![get_label(text)],
            PropertyValue::Names(names) => names.iter().map(get_label).collect(),
            PropertyValue::Failed(reason) => vec![format!("query failed: {reason}")],
        };
        texts.retain(|item| !item.is_empty());
        if texts.is_empty() {
            texts.push("none".into());
        }
        if let (Some(validation_error), Some(last)) = (&self.validation_error, texts.last_mut()) {
            *last = format!("{last} (invalid: {validation_error})");
        }
        texts
    }

    fn to_json(&self) -> serde_json::Value {
        match &self.value {
            PropertyValue::Bool(value) => json!(value),
            PropertyValue::Number(value) => json!(value),
            PropertyValue::Numbers(value) => json!(value),
            PropertyValue::Text(value) => json!(value),
            PropertyValue::Names(value) => json!(value),
            PropertyValue::Failed(reason) => json!({ "error": reason }),
        }
    }
}

/// Properties by `CL_*` name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Properties(pub IndexMap<String, Property>);

impl Properties {
    /// Iterates over the properties that are present, in catalog order.
    pub fn iter_entries(&self) -> impl Iterator<Item = (&'static PropertyDefinition, &Property)> {
        PROPERTY_DEFINITIONS
            .values()
            .filter_map(|definition| Some((definition, self.0.get(&definition.name)?)))
    }

    fn get_value(&self, name: &str) -> Option<&PropertyValue> {
        self.0.get(name).map(|property| &property.value)
    }

    /// A text property, or "" if the query failed.
    pub fn get_text(&self, name: &str) -> &str {
        if let Some(PropertyValue::Text(text)) = self.get_value(name) {
            text
        } else {
            ""
        }
    }

    pub fn get_number(&self, name: &str) -> Option<u64> {
        if let Some(PropertyValue::Number(number)) = self.get_value(name) {
            Some(*number)
        } else {
            None
        }
    }

    /// Whether a property is true, positive, or a non-empty list.
    pub fn is_set(&self, name: &str) -> bool {
        self.get_value(name) == Some(&PropertyValue::Bool(true))
            || self.get_number(name) > Some(0)
            || !self.get_name_list(name).is_empty()
    }

    pub fn get_name_list(&self, name: &str) -> &[String] {
        if let Some(PropertyValue::Names(names)) = self.get_value(name) {
            names
        } else {
            &[]
        }
    }

    pub fn to_json(&self) -> serde_json::Value {
        self.iter_entries()
            .map(|(definition, property)| (definition.name.clone(), property.to_json()))
            .collect()
    }

    /// Maps the name of each invalid property to its validation error.
    pub fn validation_errors_to_json(&self) -> serde_json::Value {
        self.iter_entries()
            .filter_map(|(definition, property)| {
                Some((definition.name.clone(), property.validation_error.clone()?))
            })
            .collect()
    }
}
