//! Tokenizes `clinfo --json`. It has duplicate keys, is sometimes invalid and is often truncated,
//! so it is scanned for keys instead of being parsed as JSON.

use std::sync::LazyLock;

use regex::Regex;

use super::{DumpToken, LineSyntax, compile_regex};
use crate::devices::catalog::{PROPERTY_DEFINITIONS, PropertyDefinition, PropertyKind};

pub(super) fn tokenize_json(content: &str) -> Vec<DumpToken> {
    static KEY_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(r#""(CL_\w+|platforms|devices|online|offline|icd_loader)"\s*:"#)
    });
    let keys: Vec<_> = KEY_PATTERN
        .captures_iter(content)
        .filter_map(|key| Some((key.get(0)?, key.get(1)?.as_str())))
        .collect();
    // Without an `icd_loader` key, only the brackets distinguish a complete dump from a truncated
    // one.
    let is_balanced = content.matches(['{', '[']).count() == content.matches(['}', ']']).count();
    let mut tokens = Vec::new();
    let mut is_offline = false;
    for (index, &(key, name)) in keys.iter().enumerate() {
        let next_offset = keys.get(index + 1).map(|(next_key, _)| next_key.start());
        let is_last = next_offset.is_none();
        let text = &content[key.end()..next_offset.unwrap_or(content.len())];
        is_offline = name == "offline" || (is_offline && name.starts_with("CL_"));
        match name {
            "platforms" => {
                let is_empty = text.trim_start_matches(['[', ' ', '\n']).starts_with(']');
                tokens.push(DumpToken::PlatformList(is_empty.then_some(0)));
            }
            "online" => tokens.push(DumpToken::DeviceList(None)),
            _ if is_offline || (is_last && !is_balanced) => {}
            _ => {
                if let Some(definition) = PROPERTY_DEFINITIONS.get(name)
                    && let Some(raw_value) = convert_to_raw_format(definition, text.trim())
                {
                    tokens.push(DumpToken::Property(
                        definition,
                        raw_value,
                        LineSyntax::Aligned,
                    ));
                }
            }
        }
        if name == "icd_loader" || (is_last && is_balanced) {
            tokens.push(DumpToken::End);
        }
    }
    tokens
}

/// Converts a value to the format of `--raw`. `text` extends to the next key.
fn convert_to_raw_format(definition: &PropertyDefinition, text: &str) -> Option<String> {
    static RAW_FIELD_PATTERN: LazyLock<Regex> =
        LazyLock::new(|| compile_regex(r#"(?:"([^"]+)"\s*:\s*)?\{\s*" ?raw ?"\s*:\s*(\d+)"#));
    if super::value::has_ellipsis(text) {
        return None;
    }
    if text.starts_with('"') {
        let quoted = &text[..=text.rfind('"')?];
        return serde_json::from_str(quoted)
            .ok()
            .or_else(|| Some(quoted.get(1..quoted.len() - 1)?.into()));
    }
    let mut raw_fields = RAW_FIELD_PATTERN
        .captures_iter(text)
        .filter_map(|captures| Some((captures.get(1), captures[2].parse::<u64>().ok()?)));
    match definition.kind {
        PropertyKind::Versioned => raw_fields
            .map(|(name, version)| Some(format!("{}:{version:#x} ", name?.as_str())))
            .collect(),
        PropertyKind::Version if text.starts_with('{') => raw_fields
            .next()
            .map(|(_, version)| format!("{version:#x}")),
        // Uses the flag names, like the other formats. clinfo names only some of the raw bits.
        _ => {
            let value = match text.split_once('[') {
                Some((_, list)) if text.starts_with(['[', '{']) => list.split(']').next(),
                _ => text.split([',', '}']).next(),
            };
            Some(value?.replace('"', ""))
        }
    }
}
