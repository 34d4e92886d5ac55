//! Formats types and values as the YAML of a spec.

use std::fmt::Write;

use indexmap::IndexMap;

use crate::data_type::{DataType, StructField, StructType};
use crate::element::ScalarType;

/// A value with more bytes is written in hexadecimal.
const MAX_FORMATTED_BYTES: usize = 1024;
const YAML_KEYWORDS: [&str; 3] = ["null", "true", "false"];

/// Returns a YAML scalar that is read as `text`, also inside brackets.
pub fn quote_name(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !YAML_KEYWORDS.contains(&text.to_lowercase().as_str());
    if is_plain {
        return text.into();
    }
    let mut quoted = String::new();
    for character in text.chars() {
        let _ = match character {
            '"' | '\\' => write!(quoted, "\\{character}"),
            _ if character == ' '
                || character.is_ascii_graphic()
                || character.is_alphanumeric() =>
            {
                write!(quoted, "{character}")
            }
            _ => write!(quoted, "\\U{:08x}", u32::from(character)),
        };
    }
    format!("\"{quoted}\"")
}

/// Returns the `types` block for the structs among `types` and within them, or an empty string.
pub fn format_types<'a>(types: impl IntoIterator<Item = &'a DataType>) -> String {
    fn collect_structs<'a>(
        data_type: &'a DataType,
        structs: &mut IndexMap<&'a str, &'a StructType>,
    ) {
        if let Some(layout) = data_type.as_struct() {
            for field in &layout.fields {
                collect_structs(&field.data_type, structs);
            }
            structs.insert(&layout.name, layout);
        }
    }
    let mut structs = IndexMap::new();
    for data_type in types {
        collect_structs(data_type, &mut structs);
    }
    let mut text = String::from(if structs.is_empty() { "" } else { "types:\n" });
    for layout in structs.values() {
        let (name, size) = (quote_name(&layout.name), layout.size_bytes);
        let _ = writeln!(text, "  {name}:\n    size: {size}\n    fields:");
        for field in &layout.fields {
            let (name, offset) = (quote_name(&field.name), field.offset_bytes);
            let type_name = quote_name(&field.data_type.to_string());
            let count = match field.element_count {
                1 => String::new(),
                count => format!(", count: {count}"),
            };
            let _ = writeln!(
                text,
                "      - {{ name: {name}, type: {type_name}{count}, offset: {offset} }}"
            );
        }
    }
    text
}

/// Returns the keys of an argument that is passed by value. Only padding is not preserved.
pub fn format_value(data_type: &DataType, bytes: &[u8]) -> String {
    let is_typed = *data_type != DataType::Bytes && bytes.len() == data_type.size_bytes();
    let type_name = if is_typed {
        quote_name(&data_type.to_string())
    } else {
        "bytes".into()
    };
    if is_typed
        && bytes.len() <= MAX_FORMATTED_BYTES
        && let Some(value) = format_node(data_type, bytes)
    {
        return format!("type: {type_name}, value: {value}");
    }
    format!("type: {type_name}, hex: \"{}\"", hex::encode(bytes))
}

/// `None` if a number has no literal.
fn format_node(data_type: &DataType, bytes: &[u8]) -> Option<String> {
    if let Some(layout) = data_type.as_struct() {
        let fields = layout.fields.iter().map(|field| format_field(field, bytes));
        return Some(format!(
            "{{ {} }}",
            fields.collect::<Option<Vec<_>>>()?.join(", ")
        ));
    }
    let element = data_type.to_element_or_byte();
    let lanes = bytes
        .chunks(element.scalar_type.size_bytes)
        .take(element.vector_width);
    format_list(lanes.map(|lane| format_number(element.scalar_type, lane)))
}

fn format_field(field: &StructField, struct_bytes: &[u8]) -> Option<String> {
    let bytes = &struct_bytes[field.offset_bytes..field.end_offset()];
    let elements = bytes.chunks(field.data_type.size_bytes());
    let value = format_list(elements.map(|element| format_node(&field.data_type, element)))?;
    Some(format!("{}: {value}", quote_name(&field.name)))
}

/// A single item has no brackets.
fn format_list(items: impl Iterator<Item = Option<String>>) -> Option<String> {
    let mut items = items.collect::<Option<Vec<_>>>()?;
    match items.len() {
        1 => items.pop(),
        _ => Some(format!("[{}]", items.join(", "))),
    }
}

fn format_number(scalar: ScalarType, bytes: &[u8]) -> Option<String> {
    let text = scalar.format_value(bytes);
    if !scalar.is_float() {
        return Some(text);
    }
    // An expression loses the sign of zero, and a `float` is rounded twice on its way back.
    let value = text.parse::<f64>().ok().filter(|value| value.is_finite())?;
    let mut encoded = Vec::new();
    scalar.push_float(value + 0.0, &mut encoded);
    (encoded == bytes).then_some(text)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::profile::plan::{ArgumentValue, PlanArgument};

    fn parse_argument(yaml: &str) -> PlanArgument {
        let spec = crate::testing::parse_spec(yaml).unwrap();
        let plan = spec.create_plan(&spec.first_configuration()).unwrap();
        plan.program.args[0].clone()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, ..crate::testing::make_proptest_config() })]

        #[test]
        fn names_types_and_values_round_trip(
            name in "(null|[a1 :,\"\\\\\n\u{85}\u{2028}é#{])+",
            bytes in prop::collection::vec(prop_oneof![Just(0_u8), Just(0x80), any::<u8>()], 54),
        ) {
            let types = "types:\n  I: { packed: true, fields: [{ name: h, type: half }, \
                { name: v, type: float2, count: 2 }, { name: u, type: bytes }] }\n  \
                O: { packed: true, fields: [{ name: i, type: I, count: 2 }, \
                { name: d, type: double }, { name: \"null\", type: long }] }";
            let digits = hex::encode(&bytes);
            let args = format!("args: [{{ name: a, type: O, hex: '{digits}' }}]");
            let original = parse_argument(&format!("{types}\n{args}"));
            let ArgumentValue::Scalar(data_type, _) = &original.value else { panic!() };
            let (types, value) = (format_types([data_type]), format_value(data_type, &bytes));
            let args = format!("args: [{{ name: {}, {value} }}]", quote_name(&name));
            let copy = parse_argument(&format!("{types}{args}"));
            prop_assert_eq!((copy.name, copy.value), (name, original.value));
        }
    }
}
