//! Maps the label at the start of a line to its properties.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use super::{LineSyntax, compile_regex};
use crate::assets::parse_csv_rows;
use crate::devices::catalog::{PROPERTY_DEFINITIONS, PropertyDefinition};

const MAX_LABEL_WORD_COUNT: usize = 9;

pub(super) const LABELS_CSV: &str = include_str!("../../../assets/clinfo/labels.csv");

#[derive(Deserialize)]
struct LabelRow {
    /// Separated by semicolons. Those with a colon are from AMD's clinfo.
    #[serde(rename = "labels")]
    label_list: String,
    property_names: String,
    flag_line_count: usize,
}

#[derive(Clone)]
pub(super) struct LabelDefinition {
    /// The properties whose values follow the label.
    pub property_definitions: Vec<&'static PropertyDefinition>,
    /// The number of "Yes" or "No" lines in a complete flag block, or zero for a one-line value.
    pub flag_line_count: usize,
}

/// Keyed by the lower-case label or `CL_*` name.
pub(super) static LABEL_DEFINITIONS: LazyLock<HashMap<String, LabelDefinition>> =
    LazyLock::new(|| {
        let mut definitions = HashMap::new();
        for property_definition in PROPERTY_DEFINITIONS.values() {
            let definition = LabelDefinition {
                property_definitions: vec![property_definition],
                flag_line_count: 0,
            };
            definitions.insert(property_definition.name.to_lowercase(), definition);
        }
        for row in parse_csv_rows::<LabelRow>(LABELS_CSV) {
            let names = row.property_names.split(' ');
            let definition = LabelDefinition {
                property_definitions: names
                    .filter_map(|name| PROPERTY_DEFINITIONS.get(name))
                    .collect(),
                flag_line_count: row.flag_line_count,
            };
            for label in row.label_list.split(';') {
                definitions.insert(label.to_lowercase(), definition.clone());
            }
        }
        definitions
    });

pub(super) struct LabelMatch<'a> {
    pub definition: &'static LabelDefinition,
    /// The remainder of the line.
    pub value_text: &'a str,
    pub syntax: LineSyntax,
}

/// Parses a line such as `CL_DEVICE_NAME: value` or `[info] CL_DEVICE_NAME = "value"`.
pub(super) fn parse_constant_line(line: &str) -> Option<(&'static PropertyDefinition, &str)> {
    static CONSTANT_LINE_PATTERN: LazyLock<Regex> =
        LazyLock::new(|| compile_regex(r"^(?:\[[^\]]*\] ?|[-*] )*(CL_[A-Z0-9_]+) ?[:=] ?(.*)$"));
    let (_, [name, text]) = CONSTANT_LINE_PATTERN.captures(line)?.extract();
    let unquoted = text
        .strip_prefix('"')
        .and_then(|text| text.strip_suffix('"'));
    Some((PROPERTY_DEFINITIONS.get(name)?, unquoted.unwrap_or(text)))
}

/// Matches the longest label that `line` starts with.
pub(super) fn match_label(line: &str) -> Option<LabelMatch<'_>> {
    if let Some((property_definition, text)) = parse_constant_line(line) {
        return Some(LabelMatch {
            definition: LABEL_DEFINITIONS.get(&property_definition.name.to_lowercase())?,
            value_text: text,
            syntax: LineSyntax::Constant,
        });
    }
    let word_ends: Vec<usize> = line
        .match_indices(' ')
        .map(|(offset, _)| offset)
        .chain([line.len()])
        .take(MAX_LABEL_WORD_COUNT)
        .collect();
    word_ends
        .into_iter()
        .rev()
        .find_map(|end| match_prefix(line, end))
}

/// Matches the first `prefix_length` bytes of `line` as a label.
fn match_prefix(line: &str, prefix_length: usize) -> Option<LabelMatch<'_>> {
    let prefix = line[..prefix_length].to_lowercase();
    let label = LABEL_DEFINITIONS
        .get(&prefix)
        .or_else(|| LABEL_DEFINITIONS.get(prefix.strip_suffix(':')?))?;
    let mut text = line[prefix_length..].trim_start();
    let syntax = if let Some(value) = text.strip_prefix(": ").or(text.strip_prefix("= ")) {
        text = value;
        LineSyntax::Labelled
    } else if !prefix.ends_with(':') {
        LineSyntax::Aligned
    } else if prefix.contains(' ') {
        LineSyntax::Labelled
    } else if line.starts_with(char::is_uppercase) {
        LineSyntax::Unqualified
    } else {
        return None;
    };
    Some(LabelMatch {
        definition: label,
        value_text: text,
        syntax,
    })
}
