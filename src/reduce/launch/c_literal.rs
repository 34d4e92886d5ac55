//! Formats text and data as C literals.

use std::fmt::Write;

use crate::data_type::DataType;
use crate::element::{ElementType, ScalarClass, ScalarType};

const LINE_WIDTH: usize = 96;

/// Any text stays data: a quote, a trigraph and a control character are escaped.
pub fn format_string(text: &str) -> String {
    let mut literal = String::from('"');
    let mut previous = 0;
    for byte in text.bytes() {
        let _ = match byte {
            b'\n' => write!(literal, "\\n"),
            b'"' | b'\\' => write!(literal, "\\{}", byte as char),
            b'?' if previous == b'?' => write!(literal, "\\?"),
            b' '..=b'~' => write!(literal, "{}", byte as char),
            _ => write!(literal, "\\{byte:03o}"),
        };
        previous = byte;
    }
    literal + "\""
}

/// Defines an array of scalars, or of bytes for a type that C lacks.
pub fn format_array(name: &str, data_type: &DataType, bytes: &[u8]) -> String {
    let is_half = |scalar: &ScalarType| scalar.is_float() && scalar.size_bytes == 2;
    let scalar = (data_type.as_element().map(|element| element.scalar_type))
        .filter(|scalar| !is_half(scalar))
        .unwrap_or(ElementType::BYTE.scalar_type);
    let values = bytes
        .chunks(scalar.size_bytes)
        .map(|value| format_scalar(scalar, value));
    let values = Vec::from_iter(values).join(", ");
    let body = match values.len() < LINE_WIDTH / 2 {
        true => values,
        false => format!("\n{}\n", wrap_values(&values)),
    };
    format!("static const cl_{scalar} {name}[] = {{{body}}};\n")
}

fn wrap_values(values: &str) -> String {
    let options = textwrap::Options::new(LINE_WIDTH)
        .initial_indent("    ")
        .subsequent_indent("    ")
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(values, options)
}

fn format_scalar(scalar: ScalarType, bytes: &[u8]) -> String {
    let text = scalar.format_value(bytes);
    match (scalar.scalar_class, scalar.size_bytes, text.as_str()) {
        (ScalarClass::Float, _, "NaN") => "NAN".into(),
        (ScalarClass::Float, _, "inf" | "-inf") => text.replace("inf", "INFINITY"),
        (ScalarClass::Float, 4, _) => text + "f",
        (ScalarClass::Unsigned, 8, _) => text + "u",
        (_, _, "-9223372036854775808") => "CL_LONG_MIN".into(),
        _ => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_leave_its_literal() {
        assert_eq!(format_string("\"\\\n??/é1"), r#""\"\\\n?\?/\303\2511""#);
    }

    #[test]
    fn extreme_values_have_literals() {
        let format = |type_name, bytes: &[u8]| {
            format_array("a", &ElementType::parse(type_name).unwrap().into(), bytes)
        };
        assert_eq!(
            format(
                "float",
                bytemuck::cast_slice(&[1e-40, f32::NAN, f32::NEG_INFINITY, 2.0])
            ),
            "static const cl_float a[] = {1e-40f, NAN, -INFINITY, 2.0f};\n"
        );
        assert_eq!(
            format("long", &i64::MIN.to_le_bytes()),
            "static const cl_long a[] = {CL_LONG_MIN};\n"
        );
        assert_eq!(
            format("half", &[0, 60]),
            "static const cl_uchar a[] = {0, 60};\n"
        );
    }
}
