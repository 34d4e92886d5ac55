//! The properties of one or more devices as aligned rows, for both front ends.

use indexmap::IndexSet;

use super::catalog::{PROPERTY_DEFINITIONS, PropertyDefinition};
use super::{Properties, PropertyValue};
use crate::text;

/// The placeholder for a property or list element that a device does not have.
pub const ABSENT_PLACEHOLDER: &str = "–";

pub const NO_MATCH_MESSAGE: &str = "No property matches the filter.";

pub struct PropertyRow {
    pub definition: &'static PropertyDefinition,
    /// False for the second and later elements of a list.
    pub is_first_element: bool,
    pub cells: Vec<PropertyCell>,
    pub has_difference: bool,
}

impl PropertyRow {
    /// The property's label on its first row, and otherwise an empty string.
    pub fn label(&self) -> &'static str {
        if self.is_first_element {
            &self.definition.label
        } else {
            ""
        }
    }

    /// Returns the two-column marker for one of the row's wrapped lines.
    pub fn get_difference_marker(&self, line_index: usize) -> &'static str {
        if self.has_difference && line_index == 0 {
            "≠ "
        } else {
            "  "
        }
    }
}

#[derive(Clone, PartialEq)]
pub struct PropertyCell {
    pub text: String,
    /// False for a failed query or an invalid value.
    pub is_valid: bool,
}

/// A list has one row for each element, so that equal elements of two devices are aligned.
pub fn build_rows(
    columns: &[&Properties],
    search_query: &str,
    shows_only_differences: bool,
) -> Vec<PropertyRow> {
    let search_query = search_query.to_lowercase();
    let mut all_rows = Vec::new();
    for definition in PROPERTY_DEFINITIONS.values() {
        let searchable_text = format!(
            "{} {} {}",
            definition.group_name, definition.label, definition.name
        );
        let matches_filter = |row: &PropertyRow| {
            let texts: Vec<&str> = row
                .cells
                .iter()
                .map(|cell| cell.text.as_str())
                .chain([searchable_text.as_str()])
                .collect();
            let text = texts.join(" ").to_lowercase();
            (row.has_difference || !shows_only_differences)
                && search_query
                    .split_whitespace()
                    .all(|word| text.contains(word))
        };
        let rows = build_cells(definition, columns)
            .into_iter()
            .map(|cells| PropertyRow {
                definition,
                is_first_element: false,
                has_difference: cells.iter().any(|cell| *cell != cells[0]),
                cells,
            });
        all_rows.extend(
            rows.filter(matches_filter)
                .enumerate()
                .map(|(index, row)| PropertyRow {
                    is_first_element: index == 0,
                    ..row
                }),
        );
    }
    all_rows
}

/// Wraps each text to its column's width minus `gap_width`, and pads it to that width. Returns the
/// cells of each line; there is at least one line.
pub fn wrap_columns(columns: &[(&str, usize)], gap_width: usize) -> Vec<Vec<String>> {
    let wrapped_columns: Vec<Vec<String>> = columns
        .iter()
        .map(|(content, width)| text::wrap_line(content, width.saturating_sub(gap_width)))
        .collect();
    let line_count = wrapped_columns
        .iter()
        .map(Vec::len)
        .max()
        .unwrap_or(0)
        .max(1);
    let build_line = |line_index: usize| {
        let cells = wrapped_columns
            .iter()
            .zip(columns)
            .map(|(lines, (_, width))| {
                text::pad_to_width(lines.get(line_index).map_or("", String::as_str), *width)
            });
        cells.collect()
    };
    (0..line_count).map(build_line).collect()
}

fn build_cells(definition: &PropertyDefinition, columns: &[&Properties]) -> Vec<Vec<PropertyCell>> {
    let properties: Vec<_> = columns
        .iter()
        .map(|properties| properties.0.get(&definition.name))
        .collect();
    let items: Vec<Vec<String>> = properties
        .iter()
        .map(|property| property.map_or_default(|property| property.format_items(definition)))
        .collect();
    let cell = |column: usize, text: Option<&String>| PropertyCell {
        text: text.map_or(ABSENT_PLACEHOLDER, String::as_str).into(),
        is_valid: properties[column].is_none_or(|property| property.is_valid()),
    };
    let is_list = |column: usize| {
        let value = properties[column].map(|property| &property.value);
        matches!(value, Some(PropertyValue::Names(names)) if !names.is_empty())
    };
    let elements: IndexSet<&String> = (0..columns.len())
        .filter(|&column| is_list(column))
        .flat_map(|column| &items[column])
        .collect();
    if elements.is_empty() {
        let row = (0..columns.len())
            .map(|column| cell(column, items[column].first()))
            .collect();
        return if properties.iter().any(Option::is_some) {
            vec![row]
        } else {
            Vec::new()
        };
    }
    let row = |(index, element): (usize, &String)| {
        // A non-list value, such as "none" or an error, goes in the first row.
        let text = |column: usize| {
            items[column].iter().find(|item| {
                if is_list(column) {
                    *item == element
                } else {
                    index == 0
                }
            })
        };
        (0..columns.len())
            .map(|column| cell(column, text(column)))
            .collect()
    };
    elements.into_iter().enumerate().map(row).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_rows(search_query: &str, shows_only_differences: bool) -> Vec<String> {
        let make_properties = |names: &[&str], units| {
            let extensions =
                PropertyValue::Names(names.iter().map(|name| name.to_string()).collect());
            let all_rows = [
                ("CL_DEVICE_EXTENSIONS", extensions),
                ("CL_DEVICE_MAX_COMPUTE_UNITS", PropertyValue::Number(units)),
            ];
            Properties(
                all_rows
                    .into_iter()
                    .map(|(name, value)| (name.into(), value.into()))
                    .collect(),
            )
        };
        let old = make_properties(&["cl_a", "cl_b"], 2);
        let new = make_properties(&["cl_c", "cl_a"], 2);
        let format_row = |row: PropertyRow| {
            format!(
                "{} {} {}",
                row.is_first_element, row.cells[0].text, row.cells[1].text
            )
        };
        build_rows(&[&old, &new], search_query, shows_only_differences)
            .into_iter()
            .map(format_row)
            .collect()
    }

    #[test]
    fn aligns_and_filters_list_elements() {
        assert_eq!(
            format_rows("", false),
            ["true 2 2", "true cl_a cl_a", "false cl_b –", "false – cl_c"]
        );
        assert_eq!(format_rows("", true), ["true cl_b –", "false – cl_c"]);
        assert_eq!(format_rows("EXT cl_c", false), ["true – cl_c"]);
        assert_eq!(format_rows("max_compute", false), ["true 2 2"]);
    }
}
