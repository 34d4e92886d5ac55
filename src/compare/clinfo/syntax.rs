//! Separates a dump from the text around it, by the syntax of its lines.

use super::DumpToken;

/// Below this count, device properties in a second syntax are treated as prose.
const MIN_SECOND_DUMP_PROPERTIES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LineSyntax {
    /// `Label   value`, as clinfo prints it.
    Aligned,
    /// `Device label: value`.
    Labelled,
    /// `Name: value`, which only AMD's clinfo uses for a device and which any program may print.
    Unqualified,
    /// `CL_DEVICE_NAME: value`, in any order of properties.
    Constant,
}

/// The name and the syntax of a device's property.
fn get_device_property(token: &DumpToken) -> Option<(&str, LineSyntax)> {
    match token {
        DumpToken::Property(entry, _, syntax) if !entry.is_platform() => {
            Some((&entry.name, *syntax))
        }
        _ => None,
    }
}

/// Splits `tokens` into dumps, each with device properties of one syntax.
pub(super) fn split_dumps(tokens: Vec<DumpToken>) -> Vec<Vec<DumpToken>> {
    let mut sections = vec![Vec::new()];
    for token in tokens {
        match sections.last_mut() {
            Some(section) if !matches!(token, DumpToken::PlatformList(_)) => section.push(token),
            _ => sections.push(vec![token]),
        }
    }
    sections.into_iter().flat_map(split_section).collect()
}

fn split_section(mut tokens: Vec<DumpToken>) -> Vec<Vec<DumpToken>> {
    let is_device_name = |token: &DumpToken| {
        get_device_property(token).is_some_and(|(name, _)| name == "CL_DEVICE_NAME")
    };
    let is_unqualified = |token: &DumpToken| {
        get_device_property(token).is_some_and(|(_, syntax)| syntax == LineSyntax::Unqualified)
    };
    let count_properties = |tokens: &[DumpToken], predicate: &dyn Fn(LineSyntax) -> bool| {
        tokens
            .iter()
            .filter_map(get_device_property)
            .filter(|(_, syntax)| predicate(*syntax))
            .count()
    };
    let is_aligned = count_properties(&tokens, &|syntax| syntax == LineSyntax::Aligned)
        >= count_properties(&tokens, &|syntax| {
            matches!(syntax, LineSyntax::Labelled | LineSyntax::Constant)
        })
        .max(1);
    let has_other_syntax = |token: &DumpToken| {
        get_device_property(token)
            .is_some_and(|(_, syntax)| (syntax == LineSyntax::Aligned) != is_aligned)
    };
    if is_aligned
        || tokens.iter().any(|token| {
            is_device_name(token) && !is_unqualified(token) && !has_other_syntax(token)
        })
    {
        tokens.retain(|token| !is_unqualified(token));
    }
    let starts_with_other_syntax = tokens
        .iter()
        .find(|token| get_device_property(token).is_some())
        .is_some_and(has_other_syntax);
    let (secondary, primary): (Vec<DumpToken>, Vec<DumpToken>) =
        tokens.into_iter().partition(has_other_syntax);
    if secondary.len() < MIN_SECOND_DUMP_PROPERTIES || !secondary.iter().any(is_device_name) {
        vec![primary]
    } else if starts_with_other_syntax {
        vec![secondary, primary]
    } else {
        vec![primary, secondary]
    }
}
