//! The rows of an unfinished search, one JSON object a line, from which it resumes.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::{LeaderboardRow, SearchSpace};
use crate::os;
use crate::profile::spec::ParameterSpace;

/// Increment it when a stored row changes its meaning.
const JOURNAL_FORMAT: u32 = 1;

#[derive(Default)]
pub struct SearchJournal {
    path: Option<PathBuf>,
    file: Option<File>,
}

impl SearchJournal {
    /// Any change to the spec, its sources, its data, clscope or the `conditions` of the runs
    /// selects another journal, since the old rows would not be comparable.
    pub fn new(space: &SearchSpace, conditions: &Value) -> Self {
        let get_path = || {
            let name = format!("searches/{:016x}.jsonl", compute_key(space, conditions)?);
            Some(os::paths::get_cache_directory()?.join(name))
        };
        Self {
            path: get_path(),
            file: None,
        }
    }

    /// A truncated or corrupt line is skipped, and its configuration is evaluated again.
    pub(super) fn read_rows(&mut self, space: &ParameterSpace) -> Vec<LeaderboardRow> {
        let Some(path) = &self.path else {
            return Vec::new();
        };
        let content = fs::read(path).unwrap_or_default();
        self.file = fs::create_dir_all(path.with_file_name(""))
            .and_then(|()| File::options().create(true).append(true).open(path))
            .ok();
        let is_valid = |row: &LeaderboardRow| {
            row.combination.len() == space.parameters.len()
                && row
                    .combination
                    .iter()
                    .zip(&space.parameters)
                    .all(|(index, parameter)| *index < parameter.values.len())
        };
        let rows = content
            .split(|byte| *byte == b'\n')
            .filter_map(|line| serde_json::from_slice(line).ok())
            .filter(is_valid);
        rows.map(|row| (row.combination.clone(), row))
            .collect::<indexmap::IndexMap<_, _>>()
            .into_values()
            .collect()
    }

    /// Each row starts its own line, so that a truncated row does not corrupt the next.
    pub(super) fn append_row(&mut self, row: &LeaderboardRow) {
        if let (Some(file), Ok(json)) = (&mut self.file, serde_json::to_string(row)) {
            let _ = file.write_all(format!("\n{json}").as_bytes());
        }
    }

    pub fn remove_file(&self) {
        if let Some(path) = &self.path {
            let _ = fs::remove_file(path);
        }
    }
}

/// Hashes the JSON form of every input, which unlike `Debug` output is complete and does not depend
/// on the compiler. Returns `None` if the inputs are not all known.
fn compute_key(space: &SearchSpace, conditions: &Value) -> Option<u64> {
    let spec = &space.spec;
    // The compiler then reads headers from the user's directories.
    if !spec.source().is_self_contained {
        return None;
    }
    let parameters = space.parameter_space.parameters.iter();
    let key = json!({
        "format": JOURNAL_FORMAT,
        "version": env!("CARGO_PKG_VERSION"),
        "conditions": conditions,
        "spec": spec.yaml_text,
        "parameters": Vec::from_iter(parameters.map(|entry| (&entry.name, &entry.values))),
        // It has the sources, the options, and each data file's path and modification time.
        "plan": serde_json::to_value(spec.find_valid_plan().ok()?).ok()?,
    });
    Some(xxhash_rust::xxh3::xxh3_64(key.to_string().as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tune::space::SearchDimension;

    #[test]
    fn key_depends_on_the_conditions_and_the_dimensions_only() {
        let spec = std::sync::Arc::new(crate::testing::parse_spec("").unwrap());
        let compute = |conditions: &str, value: &str| {
            let mut space = SearchSpace::new(spec.clone());
            space.add_dimension("TILE", vec![value.into()], SearchDimension::Macro);
            compute_key(&space, &conditions.into()).unwrap()
        };
        assert_eq!(compute("a", "1"), compute("a", "1"));
        assert_ne!(compute("a", "1"), compute("b", "1"));
        assert_ne!(compute("a", "1"), compute("a", "2"));
    }
}
