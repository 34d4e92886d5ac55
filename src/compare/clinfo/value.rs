//! Converts a value as clinfo prints it to the result of the equivalent live query.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use super::compile_regex;
use crate::assets::parse_csv_rows;
use crate::devices::catalog::{self, PropertyDefinition, PropertyKind};
use crate::opencl::format_error_code;

pub(super) const ALIASES_CSV: &str = include_str!("../../../assets/clinfo/aliases.csv");

/// Maps clinfo's lower-case description of a constant to its catalog label, where the two differ.
pub(super) static LABELS_BY_ALIAS: LazyLock<HashMap<String, String>> = LazyLock::new(|| {
    let mut labels = HashMap::new();
    for (aliases, label) in parse_csv_rows::<(String, String)>(ALIASES_CSV) {
        for alias in aliases.split(';') {
            labels.insert(alias.to_lowercase(), label.clone());
        }
    }
    labels
});

/// `None` for a value that cannot be parsed unambiguously.
pub(super) fn parse_value(definition: &PropertyDefinition, text: &str) -> Option<Value> {
    static QUERY_ERROR_PATTERN: LazyLock<Regex> =
        LazyLock::new(|| compile_regex(r"^<.*error (-?\d+)>"));
    let text = match text.trim() {
        "(n/a)" => "",
        text => text,
    };
    if text.starts_with('<') {
        return Some(json!({
            "error": format_error_code(QUERY_ERROR_PATTERN.captures(text)?[1].parse().ok()?),
        }));
    }
    Some(match definition.kind {
        PropertyKind::Text | PropertyKind::Uuid | PropertyKind::Luid => json!(text),
        PropertyKind::Words => text.replace(';', " ").split_whitespace().collect(),
        PropertyKind::Bool if text == "0" || text == "1" => json!(text == "1"),
        PropertyKind::Bool => json!(parse_boolean(text)?),
        PropertyKind::Number | PropertyKind::Hex | PropertyKind::Kernel => {
            json!(parse_quantity(definition, text)?)
        }
        PropertyKind::Sizes => json!(parse_sizes(definition, text)?),
        PropertyKind::Version => json!(definition.format_version(parse_leading_number(text)?)),
        PropertyKind::Versioned => json!(parse_versioned_names(definition, text)?),
        PropertyKind::Flags if let Some(bits) = parse_integer(text) => {
            json!(decode_flags(definition, bits))
        }
        PropertyKind::Flags | PropertyKind::List | PropertyKind::WideList => {
            json!(parse_constant_list(definition, text)?)
        }
        PropertyKind::Enum if let Some(code) = parse_integer(text) => {
            json!(resolve_constant(definition, &format!("{code:#x}"))?)
        }
        PropertyKind::Enum => json!(resolve_constant(definition, text)?),
        PropertyKind::Pci | PropertyKind::Topology => json!(parse_pci_address(text)?),
        PropertyKind::Families | PropertyKind::ImageFormats => return None,
    })
}

/// Parses a list such as "OpenCL C 0x400000 (1.0.0) OpenCL C 0x401000 (1.1.0)".
fn parse_versioned_names(definition: &PropertyDefinition, text: &str) -> Option<Vec<String>> {
    static VERSIONED_NAME_PATTERN: LazyLock<Regex> =
        LazyLock::new(|| compile_regex(r"\s*(.+?)[: ]0x([0-9a-fA-F]+)(?: \([\d.]+\))?"));
    let mut members = Vec::new();
    for captures in VERSIONED_NAME_PATTERN.captures_iter(text) {
        let packed = u64::from_str_radix(&captures[2], 16).ok()?;
        members.push(format!(
            "{} {}",
            &captures[1],
            definition.format_version(packed)
        ));
    }
    (members.is_empty() == text.is_empty()).then_some(members)
}

/// The names of the flags in `bits`, followed by any unknown bits in hexadecimal.
fn decode_flags(definition: &PropertyDefinition, bits: u64) -> Vec<String> {
    let mut names = Vec::new();
    let mut unknown_bits = bits;
    for flag in catalog::list_constants(&definition.unit_or_family) {
        if flag.numeric_value != 0 && bits & flag.numeric_value == flag.numeric_value {
            names.push(flag.name.clone());
            unknown_bits &= !flag.numeric_value;
        }
    }
    if unknown_bits != 0 {
        names.push(format!("{unknown_bits:#x}"));
    }
    names
}

fn parse_constant_list(definition: &PropertyDefinition, text: &str) -> Option<Vec<String>> {
    let is_placeholder = |name: &str| ["", "none", "cl_none"].contains(&&*name.to_lowercase());
    let is_space_separated = text.split_whitespace().all(|name| name.starts_with("CL_"));
    text.split(|c| c == ',' || c == '|' || (is_space_separated && c == ' '))
        .map(str::trim)
        .filter(|name| !is_placeholder(name))
        .map(|name| resolve_constant(definition, name))
        .collect()
}

/// Whether `text` contains a marker of omitted content.
pub(super) fn has_ellipsis(text: &str) -> bool {
    ["...", "…", "[snip]", "<snip>"]
        .iter()
        .any(|mark| text.contains(mark))
}

pub(super) fn parse_boolean(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "yes" | "cl_true" | "true" | "little-endian" | "little" => Some(true),
        "no" | "cl_false" | "false" | "big-endian" | "big" => Some(false),
        _ => None,
    }
}

/// Parses the number before any unit. AMD writes hexadecimal as "1002h".
fn parse_leading_number(text: &str) -> Option<u64> {
    let token = text.split_whitespace().next()?;
    match token.strip_prefix("0x").or(token.strip_suffix('h')) {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => token.trim_end_matches(char::is_alphabetic).parse().ok(),
    }
}

/// Parses all of `text`, in decimal or with `0x`.
fn parse_integer(text: &str) -> Option<u64> {
    text.strip_prefix("0x").map_or_else(
        || text.parse().ok(),
        |hex| u64::from_str_radix(hex, 16).ok(),
    )
}

/// A number in the specification's unit. Device queries mean powers of 1024 by KB, MB and GB.
fn parse_quantity(definition: &PropertyDefinition, text: &str) -> Option<u64> {
    static QUANTITY_PATTERN: LazyLock<Regex> =
        LazyLock::new(|| compile_regex(r"(?i)^\d+ ?\(?([kmg])(i?b|bytes?|hz)?\b"));
    static GROUPED_DIGITS_PATTERN: LazyLock<Regex> =
        LazyLock::new(|| compile_regex(r"^\d{1,3} \d{3}\b"));
    if GROUPED_DIGITS_PATTERN.is_match(text) {
        return None;
    }
    let Some(quantity) = QUANTITY_PATTERN.captures(text) else {
        return parse_leading_number(text);
    };
    let scale = match (
        definition.unit_or_family.to_lowercase().as_str(),
        quantity[1].to_lowercase().as_str(),
    ) {
        ("bytes", "k") => 1 << 10,
        ("bytes", "m") => 1 << 20,
        ("bytes", "g") => 1 << 30,
        ("mhz", "m") => 1,
        ("mhz", "g") => 1000,
        _ => return None,
    };
    parse_leading_number(text)?.checked_mul(scale)
}

/// Such as "1024x1024x64", "1024 / 1024 / 64" or "[1024, 1024, 64]".
fn parse_sizes(definition: &PropertyDefinition, text: &str) -> Option<Vec<u64>> {
    let parts = text
        .split(['x', ',', '/', '[', ']', '(', ')', '{', '}'])
        .flat_map(str::split_whitespace);
    // A leading zero is a group of digits, as in "1,024".
    let parse_part = |part: &str| {
        if part.len() > 1 && part.starts_with('0') {
            None
        } else {
            parse_leading_number(part)
        }
    };
    let sizes: Vec<u64> = parts.map(parse_part).collect::<Option<_>>()?;
    (definition.name != "CL_DEVICE_MAX_WORK_ITEM_SIZES" || sizes.len() >= 3).then_some(sizes)
}

/// The `CL_*` name of one of a property's constants, from that name, its label or its code.
pub(super) fn resolve_constant(definition: &PropertyDefinition, token: &str) -> Option<String> {
    let code = token
        .split_once("0x")
        .and_then(|(_, hex)| u64::from_str_radix(hex.trim_end_matches(')'), 16).ok());
    let label = LABELS_BY_ALIAS.get(&token.to_lowercase());
    let matched = catalog::list_constants(&definition.unit_or_family).find(|constant| {
        [&constant.name, &constant.label]
            .iter()
            .any(|name| name.eq_ignore_ascii_case(token))
            || label == Some(&constant.label)
            || code == Some(constant.numeric_value)
    });
    matched
        .map(|constant| constant.name.clone())
        .or(code.map(|code| format!("{code:#x}")))
}

/// Parses "PCI-E, 0000:1b:00.0". Older versions of clinfo omit the domain.
pub(super) fn parse_pci_address(text: &str) -> Option<String> {
    let address = text.strip_prefix("PCI-E,")?.trim();
    if address.matches(':').count() == 1 {
        Some(format!("0000:{address}"))
    } else {
        Some(address.into())
    }
}
