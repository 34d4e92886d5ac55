//! Exports the rows of a search as JSON or CSV.

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::macros::TunableMacro;
use super::{LeaderboardRow, ParameterImportance, SearchSpace};
use crate::build::{BuildOptions, Diagnostic};
use crate::measure::statistics::serialize_timing;
use crate::profile::spec::TuningObjective;
use crate::verify::Verification;

const CSV_COLUMNS: [&str; 12] = [
    "outcome",
    "seconds",
    "samples",
    "rate",
    "unit",
    "finalist",
    "message",
    "verified",
    "max_error",
    "tied",
    "disturbance",
    "joules",
];

/// One device's search.
pub struct Leaderboard<'a> {
    pub device_id: &'a str,
    pub space: &'a SearchSpace,
    pub objective: TuningObjective,
    pub offered_macros: &'a [TunableMacro],
    /// The fastest first.
    pub rows: &'a [LeaderboardRow],
    pub winner: Option<&'a LeaderboardRow>,
    pub notes: &'a [String],
    pub importance: &'a [ParameterImportance],
}

/// Returns the options that a configuration adds to the spec's.
pub fn create_options(space: &SearchSpace, combination: &[usize]) -> BuildOptions {
    let configuration = space.create_configuration(combination);
    let mut defines = space.spec.list_defines(&configuration.combination);
    defines.extend(configuration.variation.defines);
    BuildOptions {
        defines,
        flags: configuration.variation.build_flags,
        ..BuildOptions::default()
    }
}

/// A configuration as options for the user's own build, quoted for a shell.
pub fn format_flags(space: &SearchSpace, combination: &[usize]) -> String {
    create_options(space, combination).to_string()
}

/// Every row in `results`, and only the winners in `best`.
pub fn serialize_json(leaderboards: &[Leaderboard]) -> Value {
    let results = leaderboards.iter().flat_map(|leaderboard| {
        (leaderboard.rows.iter()).map(|row| serialize_row(leaderboard, row))
    });
    let best = leaderboards
        .iter()
        .filter_map(|leaderboard| Some(serialize_row(leaderboard, leaderboard.winner?)));
    let macros = (leaderboards.iter().take(1))
        .flat_map(|leaderboard| leaderboard.offered_macros)
        .map(|offered| json!({ "name": offered.name, "value": offered.value }));
    let notes = leaderboards.iter().flat_map(|leaderboard| {
        leaderboard
            .notes
            .iter()
            .map(|note| json!({ "device": leaderboard.device_id, "message": note }))
    });
    let importance = leaderboards.iter().flat_map(|leaderboard| {
        let device = leaderboard.device_id;
        let entries = leaderboard.importance.iter();
        entries.map(move |entry| {
            json!({ "device": device, "parameter": entry.name, "share": entry.fraction })
        })
    });
    json!({
        "format": 1,
        "objective": leaderboards.first().map(|leaderboard| leaderboard.objective.name()),
        "results": results.collect::<Value>(),
        "best": best.collect::<Value>(),
        "notes": notes.collect::<Value>(),
        "importance": importance.collect::<Value>(),
        "macros": macros.collect::<Value>(),
    })
}

fn serialize_row(leaderboard: &Leaderboard, row: &LeaderboardRow) -> Value {
    let space = leaderboard.space;
    let mut object = json!({
        "device": leaderboard.device_id,
        "subject": space.spec.path.display().to_string(),
        "outcome": row.outcome(),
        "message": row.result.as_ref().err().map_or("", |failure| &failure.message),
        "parameters": space.parameter_space.combination_to_json(&row.combination),
        "flags": format_flags(space, &row.combination),
        "finalist": row.is_finalist,
        "tied": row.is_tied,
        "disturbance": row.disturbance,
        "diagnostics": row.diagnostics.iter().map(Diagnostic::to_json).collect::<Value>(),
    });
    if let Value::Object(object) = &mut object {
        object.extend(Verification::to_json(
            row.result.is_ok().then_some(&row.verification),
        ));
        object.extend(row.result.iter().flat_map(serialize_timing));
        if let (TuningObjective::Energy, Some(joules)) = (row.objective(), row.median_cost()) {
            object.insert("joules".into(), joules.into());
            object.insert("joule_samples".into(), row.sample_joules.clone().into());
        }
    }
    object
}

pub fn serialize_csv(leaderboards: &[Leaderboard]) -> std::io::Result<Vec<u8>> {
    let mut table = csv::Writer::from_writer(Vec::new());
    // A dimension can be missing on some devices.
    let names: IndexSet<&str> = (leaderboards.iter())
        .flat_map(|leaderboard| &leaderboard.space.parameter_space.parameters)
        .map(|parameter| parameter.name.as_str())
        .collect();
    let headings = ["device"].into_iter().chain(names.iter().copied());
    table.write_record(headings.chain(CSV_COLUMNS))?;
    for (leaderboard, row) in (leaderboards.iter())
        .flat_map(|leaderboard| leaderboard.rows.iter().map(move |row| (leaderboard, row)))
    {
        let object = serialize_row(leaderboard, row);
        let format_field = |key: &str| match &object[key] {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            Value::Array(samples) => samples.len().to_string(),
            other => other.to_string(),
        };
        let values = names.iter().map(|name| {
            let space = &leaderboard.space.parameter_space;
            let mut assignments = space.list_assignments(&row.combination);
            (assignments.find(|(other, _)| other == name)).map_or_default(|(_, value)| value.into())
        });
        let cells = [leaderboard.device_id.to_owned()]
            .into_iter()
            .chain(values)
            .chain(CSV_COLUMNS.map(format_field));
        table.write_record(cells.map(crate::text::escape_spreadsheet_cell))?;
    }
    table.into_inner().map_err(|error| error.into_error())
}
