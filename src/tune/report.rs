//! A leaderboard as styled lines, for both front ends.

use indexmap::IndexMap;

use super::macros::TunableMacro;
use super::{LeaderboardRow, SearchSpace, export};
use crate::profile::report::get_verification_style;
use crate::styled::{StyledLine, StyledSpan, TextLayout, TextStyle};

/// What qualifies the winner or why there is none, and the winner's verification.
pub fn format_conclusion(
    notes: &[String],
    winner: Option<&LeaderboardRow>,
    layout: TextLayout,
) -> Vec<StyledLine> {
    let mut lines = layout.wrap_text(&notes.join("\n"), TextStyle::Dim);
    if let Some(LeaderboardRow { verification, .. }) = winner {
        let status = format!("{} {verification}", verification.status_symbol());
        lines.extend(layout.wrap_text(&status, get_verification_style(verification)));
    }
    lines
}

/// Formats a configuration's options, and the work-group sizes that differ from the spec's.
pub fn format_configuration(space: &SearchSpace, combination: &[usize]) -> String {
    let mut parts = vec![export::format_flags(space, combination)];
    let local_sizes = space
        .create_configuration(combination)
        .variation
        .local_sizes;
    for (kernel_name, size) in local_sizes {
        let size = super::selection::format_local_size(&size);
        parts.push(format!("local size {size} for {kernel_name}"));
    }
    parts.retain(|part| !part.is_empty());
    if parts.is_empty() {
        return "the spec's own configuration".into();
    }
    parts.join(", ")
}

/// Such as "TILE=16 UNROLL=4".
pub fn format_macros(macros: &[TunableMacro]) -> String {
    let format_macro =
        |offered: &TunableMacro| Some(format!("{}={}", offered.name, offered.value?));
    Vec::from_iter(macros.iter().filter_map(format_macro)).join(" ")
}

pub fn get_row_style(row: &LeaderboardRow) -> TextStyle {
    match &row.result {
        Ok(_) if row.is_finalist => TextStyle::Strong,
        Ok(_) => TextStyle::Plain,
        Err(failure) => TextStyle::from_outcome(failure.outcome),
    }
}

/// Formats `row` with its parameters as `NAME=value`.
pub fn format_named_row(space: &SearchSpace, row: &LeaderboardRow) -> StyledLine {
    let separator = match row.result {
        _ if row.combination.is_empty() => "",
        Ok(_) => "  ",
        Err(_) => ": ",
    };
    let parameters = space.parameter_space.format_combination(&row.combination) + separator;
    vec![
        StyledSpan::new(row.format_headline() + "  ", get_row_style(row)),
        StyledSpan::new(parameters, get_row_style(row)),
        StyledSpan::new(row.format_annotation(), TextStyle::Dim),
    ]
}

/// The fastest `top_count` rows, then one example of each kind of failure and of each group of
/// outputs.
pub fn select_summary_rows(rows: &[LeaderboardRow], top_count: usize) -> Vec<&LeaderboardRow> {
    let mut examples = IndexMap::new();
    for row in rows.iter().filter(|row| row.result.is_err()) {
        let kind = (
            row.format_headline(),
            row.output_group_index,
            row.diagnostics.is_empty(),
        );
        examples.entry(kind).or_insert(row);
    }
    let timed_rows = rows.iter().filter(|row| row.result.is_ok());
    timed_rows
        .take(top_count)
        .chain(examples.into_values())
        .collect()
}
