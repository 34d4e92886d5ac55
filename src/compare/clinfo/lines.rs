//! Tokenizes the formats with one property per line. Pasted text may have lost its alignment and
//! its line breaks.

use std::sync::LazyLock;

use regex::Regex;

use super::labels::{LabelMatch, match_label, parse_constant_line};
use super::{DumpToken, LineSyntax, compile_regex, value};
use crate::devices::catalog::{PROPERTY_DEFINITIONS, PropertyDefinition, PropertyKind};

/// The minimum number of work-item dimensions of a device.
const MIN_DIMENSION_COUNT: usize = 3;

/// A property whose value may continue on the following lines.
struct PendingProperty {
    definition: &'static PropertyDefinition,
    value_text: String,
    /// The number of continuation lines that the value still needs.
    missing_line_count: usize,
    /// Whether the value is a block with one "Yes" or "No" line per flag.
    is_flag_block: bool,
    /// Whether only a following property proves that the value is complete.
    needs_terminator: bool,
    syntax: LineSyntax,
}

impl PendingProperty {
    fn new(definition: &'static PropertyDefinition, text: &str, syntax: LineSyntax) -> Self {
        Self {
            definition,
            value_text: text.into(),
            missing_line_count: 0,
            is_flag_block: false,
            needs_terminator: false,
            syntax,
        }
    }

    fn from_label(
        property_definition: &'static PropertyDefinition,
        label_match: &LabelMatch,
    ) -> Self {
        let LabelMatch {
            definition: label,
            value_text: text,
            syntax,
        } = *label_match;
        if label.flag_line_count > 0 && text != "(n/a)" && !text.starts_with('<') {
            return Self {
                missing_line_count: label.flag_line_count,
                is_flag_block: true,
                ..Self::new(property_definition, "", syntax)
            };
        }
        Self {
            needs_terminator: property_definition.kind == PropertyKind::Versioned
                && text.ends_with(')'),
            ..Self::new(property_definition, text, syntax)
        }
    }

    /// The constant and its state, from a line such as "Denormals Yes".
    fn parse_flag_line(&self, line: &str) -> Option<(String, bool)> {
        let (label, state) = line.rsplit_once(' ')?;
        let is_set = value::parse_boolean(state)?;
        let name = value::resolve_constant(self.definition, label.trim_end_matches([':', ' ']))?;
        Some((name, is_set))
    }

    /// Appends `line` if it continues the value, and returns whether it did.
    fn try_append_line(&mut self, line: &str) -> bool {
        static VERSION_SUFFIX_PATTERN: LazyLock<Regex> =
            LazyLock::new(|| compile_regex(r" 0x[0-9a-fA-F]+ \([\d.]+\)$"));
        let is_extension = |name: &str| name.starts_with("cl_") || name.starts_with("cles_");
        match self.definition.kind {
            PropertyKind::Sizes if let Some((index, size)) = parse_dimension(line) => {
                if index != self.value_text.split(' ').count() {
                    return false;
                }
                self.missing_line_count = self.missing_line_count.saturating_sub(1);
                self.value_text.extend([" ", size]);
            }
            // NVIDIA's device query repeats the property name for each flag.
            PropertyKind::Flags
                if let Some((property_definition, flag)) = parse_constant_line(line)
                    && property_definition.name == self.definition.name
                    && property_definition.name != "CL_DEVICE_TYPE" =>
            {
                self.value_text.extend(["|", flag])
            }
            _ if self.is_flag_block
                && let Some((flag, is_set)) = self.parse_flag_line(line) =>
            {
                self.missing_line_count = self.missing_line_count.saturating_sub(1);
                if is_set {
                    self.value_text.extend([&flag, "|"]);
                }
            }
            PropertyKind::Versioned
                if VERSION_SUFFIX_PATTERN.is_match(line) && match_label(line).is_none() =>
            {
                self.value_text.extend([" ", line])
            }
            // Mail clients wrap the extension list.
            PropertyKind::Words if line.split(' ').all(is_extension) => {
                self.value_text.extend([" ", line]);
                self.needs_terminator = true;
            }
            _ => return false,
        }
        true
    }

    /// `None` if the value is incomplete.
    fn into_token(self, is_terminated: bool) -> Option<DumpToken> {
        let is_complete = self.missing_line_count == 0 && (is_terminated || !self.needs_terminator);
        is_complete.then_some(DumpToken::Property(
            self.definition,
            self.value_text,
            self.syntax,
        ))
    }
}

/// The index and the value of a line such as "Max work items[0]: 1024".
fn parse_dimension(line: &str) -> Option<(usize, &str)> {
    static DIMENSION_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(r"^(?:Max work items|CL_DEVICE_MAX_WORK_ITEM_SIZES)\[(\d)\] ?[:=] ?(\d+)$")
    });
    let (_, [index, size]) = DIMENSION_PATTERN.captures(line)?.extract();
    Some((index.parse().ok()?, size))
}

/// Parses a line that starts the platform list or a device list, or that ends the dump.
fn parse_delimiter(line: &str) -> Option<DumpToken> {
    static COUNT_LINE_PATTERN: LazyLock<Regex> =
        LazyLock::new(|| compile_regex(r"(?i)^(?:number of |#)(platforms|devices):? (\d+)$"));
    static TRAILER_LINE_PATTERN: LazyLock<Regex> =
        LazyLock::new(|| compile_regex(r"(?i)^(null platform behavior|icd loader|cl_icdl_)"));
    let Some(captures) = COUNT_LINE_PATTERN.captures(line) else {
        return TRAILER_LINE_PATTERN
            .is_match(line)
            .then_some(DumpToken::End);
    };
    let count = captures[2].parse().ok();
    if captures[1].eq_ignore_ascii_case("platforms") {
        Some(DumpToken::PlatformList(count))
    } else {
        Some(DumpToken::DeviceList(count))
    }
}

/// Strips quoting, code markup and `--raw`'s device prefix, and collapses whitespace.
fn normalize_line(raw_line: &str) -> String {
    static LINE_PREFIX_PATTERN: LazyLock<Regex> =
        LazyLock::new(|| compile_regex(r"^[\s>`]*(\[code\])?\s*(\[[^\]\s]*/[^\]\s]*\])?"));
    let start = LINE_PREFIX_PATTERN
        .find(raw_line)
        .map_or(0, |prefix| prefix.end());
    let content = raw_line[start..]
        .trim_end()
        .trim_end_matches("[/code]")
        .trim_end_matches('`');
    Vec::from_iter(content.split_whitespace()).join(" ")
}

pub(super) fn tokenize_lines(content: &str) -> Vec<DumpToken> {
    let mut tokens = Vec::new();
    let mut pending: Option<PendingProperty> = None;
    for raw_line in content.split_inclusive(['\n', '\r']) {
        let line = normalize_line(raw_line);
        if line.is_empty() {
            continue;
        }
        // A last line without a terminator may be truncated anywhere.
        let is_truncated = !raw_line.ends_with(['\n', '\r']) || value::has_ellipsis(&line);
        if !is_truncated
            && pending
                .as_mut()
                .is_some_and(|pending| pending.try_append_line(&line))
        {
            continue;
        }
        let delimiter = parse_delimiter(&line);
        let label_match = match_label(&line);
        let dimension = parse_dimension(&line);
        let may_be_continuation = is_truncated && (line.starts_with("cl_") || line.len() < 3);
        if let Some(property) = pending.take()
            && !may_be_continuation
        {
            let is_terminated = delimiter.is_some() || label_match.is_some() || dimension.is_some();
            tokens.extend(property.into_token(is_terminated));
        }
        if let Some(delimiter) = delimiter {
            tokens.push(delimiter);
        } else if is_truncated {
            continue;
        } else if let Some((0, size)) = dimension
            && let Some(property_definition) =
                PROPERTY_DEFINITIONS.get("CL_DEVICE_MAX_WORK_ITEM_SIZES")
        {
            pending = Some(PendingProperty {
                missing_line_count: MIN_DIMENSION_COUNT - 1,
                ..PendingProperty::new(property_definition, size, LineSyntax::Labelled)
            });
        } else if let Some(matched) = label_match {
            let entries = &matched.definition.property_definitions;
            if let [property_definition] = entries[..] {
                pending = Some(PendingProperty::from_label(property_definition, &matched));
            } else {
                for (property_definition, text) in entries
                    .iter()
                    .zip(split_values(entries[0], matched.value_text))
                {
                    tokens.push(DumpToken::Property(
                        property_definition,
                        text,
                        matched.syntax,
                    ));
                }
            }
        }
    }
    tokens.extend(pending.and_then(|property| property.into_token(false)));
    tokens
}

/// Splits a value that holds several properties, such as "16 / 8" or "2048x2048x512 pixels".
fn split_values(first_definition: &PropertyDefinition, text: &str) -> Vec<String> {
    if first_definition.name != "CL_DEVICE_PCI_DOMAIN_ID_NV" {
        // The separators also split "(n/a)".
        let parts = text
            .split(['x', '/', ',', '.'])
            .take_while(|part| !part.starts_with("a)"));
        return parts.map(|part| part.trim().into()).collect();
    }
    let address = value::parse_pci_address(text).unwrap_or_default();
    let numbers: Vec<u64> = address
        .split([':', '.'])
        .filter_map(|part| u64::from_str_radix(part, 16).ok())
        .collect();
    let [domain, bus, device, function] = numbers[..] else {
        return Vec::new();
    };
    [domain, bus, device << 3 | function]
        .map(|number| number.to_string())
        .into()
}
