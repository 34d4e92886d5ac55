//! Runs the search over the recorded times of a Kernel Tuner cache file, with no device.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};

use super::search::importance::{ParameterImportance, estimate_importance, format_importance};
use super::search::{SearchDomain, SearchStrategy};
use crate::profile::spec::TuningParameter;
use crate::text;

pub const DEFAULT_EVALUATION_COUNT: usize = 100;
const MAX_FILE_SIZE: ByteSize = ByteSize::gib(1);
/// Kernel Tuner 0.4 recorded a failure as this time.
const FAILURE_MILLISECONDS: f64 = 1e20;

#[derive(Debug, thiserror::Error)]
#[error("{}: {kind}", path.display())]
pub struct ReplayError {
    path: PathBuf,
    kind: ReplayErrorKind,
}

#[derive(Debug, thiserror::Error)]
enum ReplayErrorKind {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the decompressed size exceeds the limit of {MAX_FILE_SIZE}")]
    TooLarge,
    #[error("not a Kernel Tuner cache file: {0}")]
    Syntax(#[from] serde_json::Error),
    #[error("parameter `{0}` of `tune_params_keys` is missing from `tune_params`")]
    MissingParameter(String),
    #[error("cache key `{0}` is not one value from `tune_params` for each parameter")]
    InvalidKey(String),
    #[error("the cache has no configuration with a positive `time`")]
    NoTimes,
}

#[derive(Deserialize)]
struct CacheFile {
    tune_params_keys: Vec<String>,
    tune_params: IndexMap<String, Vec<Value>>,
    cache: IndexMap<String, CacheEntry>,
}

#[derive(Deserialize)]
struct CacheEntry {
    /// In milliseconds, or the name of a failure.
    #[serde(default)]
    time: Value,
}

pub struct RecordedSpace {
    parameters: Vec<TuningParameter>,
    /// `None` for a configuration that failed. An absent one is invalid.
    seconds_by_combination: IndexMap<Vec<usize>, Option<f64>>,
    optimum_seconds: f64,
}

pub struct ReplayReport {
    evaluation_count: usize,
    total_count: usize,
    seed: u64,
    /// The seconds, and each parameter's name and value.
    best_result: Option<(f64, Vec<(String, String)>)>,
    optimum_seconds: f64,
    max_selection_time: Duration,
    importance: Vec<ParameterImportance>,
}

impl RecordedSpace {
    pub fn read_file(path: &Path) -> Result<Self, ReplayError> {
        let read_space = || {
            let mut bytes = text::read_bytes(path, MAX_FILE_SIZE)?;
            if (path.extension()).is_some_and(|extension| extension.eq_ignore_ascii_case("gz")) {
                let compressed = std::mem::take(&mut bytes);
                let decoder = flate2::read::MultiGzDecoder::new(&compressed[..]);
                let size = decoder.take(MAX_FILE_SIZE.0 + 1).read_to_end(&mut bytes)?;
                if size as u64 > MAX_FILE_SIZE.0 {
                    return Err(ReplayErrorKind::TooLarge);
                }
            }
            Self::parse_json(&text::decode_bytes(&bytes))
        };
        read_space().map_err(|kind| ReplayError {
            path: path.into(),
            kind,
        })
    }

    fn parse_json(json_text: &str) -> Result<Self, ReplayErrorKind> {
        // An interrupted run leaves the file open after its last entry.
        let file: CacheFile = match json_text.trim_end().strip_suffix(',') {
            Some(entries) => serde_json::from_str(&format!("{entries}}}}}"))?,
            None => serde_json::from_str(json_text)?,
        };
        let mut parameters = Vec::new();
        let mut index_maps = Vec::new();
        for name in file.tune_params_keys {
            let Some(values) = file.tune_params.get(&name) else {
                return Err(ReplayErrorKind::MissingParameter(name));
            };
            let values = Vec::from_iter(values.iter().map(format_python_value));
            let normalized_values = values.iter().map(|value| normalize_value(value));
            index_maps.push(IndexMap::<_, usize>::from_iter(normalized_values.zip(0..)));
            parameters.push(TuningParameter { name, values });
        }
        let mut seconds_by_combination = IndexMap::new();
        for (key, entry) in file.cache {
            let combination: Option<Vec<usize>> = (key.split(',').zip(&index_maps))
                .map(|(value, indices)| indices.get(&normalize_value(value)).copied())
                .collect();
            let is_complete = key.split(',').count() == parameters.len();
            let Some(combination) = combination.filter(|_| is_complete) else {
                return Err(ReplayErrorKind::InvalidKey(key));
            };
            let milliseconds = entry.time.as_f64();
            let is_valid = |time: &f64| *time > 0.0 && *time < FAILURE_MILLISECONDS;
            let seconds = milliseconds.filter(is_valid).map(|time| time / 1e3);
            seconds_by_combination.insert(combination, seconds);
        }
        let times = seconds_by_combination.values().flatten().copied();
        Ok(Self {
            optimum_seconds: times.reduce(f64::min).ok_or(ReplayErrorKind::NoTimes)?,
            parameters,
            seconds_by_combination,
        })
    }

    pub fn replay_search(&self, max_evaluation_count: usize, seed: u64) -> ReplayReport {
        let domain = SearchDomain::Listed(self.seconds_by_combination.keys().cloned().collect());
        let mut strategy = SearchStrategy::with_domain(&self.parameters, domain, seed);
        let mut evaluation_count = 0;
        let mut max_selection_time = Duration::ZERO;
        let mut results = Vec::new();
        while evaluation_count < max_evaluation_count {
            let started_at = Instant::now();
            let Some(combination) = strategy.select_next_combination() else {
                break;
            };
            max_selection_time = max_selection_time.max(started_at.elapsed());
            evaluation_count += 1;
            if let Some((key, seconds)) = self.seconds_by_combination.get_key_value(&combination) {
                strategy.record_result(key, *seconds);
                results.extend(seconds.map(|seconds| (&key[..], seconds)));
            }
        }
        let list_assignments = |combination: &[usize]| {
            let entries = self.parameters.iter().zip(combination);
            entries
                .map(|(parameter, index)| {
                    (parameter.name.clone(), parameter.values[*index].clone())
                })
                .collect()
        };
        let best_result = results.iter().min_by(|a, b| a.1.total_cmp(&b.1));
        ReplayReport {
            evaluation_count,
            total_count: self.seconds_by_combination.len(),
            seed,
            best_result: best_result.map(|(key, seconds)| (*seconds, list_assignments(key))),
            optimum_seconds: self.optimum_seconds,
            max_selection_time,
            importance: estimate_importance(&self.parameters, &results),
        }
    }
}

/// Formats a value as it appears in a cache key.
fn format_python_value(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        Value::Null => "None".into(),
        other => other.to_string(),
    }
}

/// Python and serde_json spell some floats differently, such as 1e-05.
fn normalize_value(value: &str) -> String {
    (value.parse::<f64>()).map_or_else(|_| value.into(), |number| number.to_string())
}

impl ReplayReport {
    pub fn has_result(&self) -> bool {
        self.best_result.is_some()
    }

    pub fn format_lines(&self) -> Vec<String> {
        let mut lines = vec![format!(
            "{} of {} configurations evaluated, with seed {}",
            self.evaluation_count, self.total_count, self.seed
        )];
        let Some((seconds, assignments)) = &self.best_result else {
            lines.push("every evaluated configuration failed".into());
            return lines;
        };
        lines.push(format!(
            "best {}, optimum {}: {:.1}% of the optimum's speed",
            text::format_seconds(*seconds),
            text::format_seconds(self.optimum_seconds),
            100.0 * self.optimum_seconds / seconds
        ));
        let values = assignments
            .iter()
            .map(|(name, value)| format!("{name}={value}"));
        lines.push(Vec::from_iter(values).join(" "));
        lines.extend(format_importance(&self.importance));
        lines
    }

    pub fn to_json(&self) -> Value {
        let (best_seconds, assignments) = self.best_result.clone().unzip();
        json!({
            "evaluations": self.evaluation_count,
            "configurations": self.total_count,
            "seed": self.seed,
            "best_seconds": best_seconds,
            "optimum_seconds": self.optimum_seconds,
            "parameters": assignments.map(Value::from_iter),
            "max_selection_seconds": self.max_selection_time.as_secs_f64(),
            "importance": Value::from_iter(self.importance.iter().map(|entry| {
                json!({ "parameter": entry.name, "share": entry.fraction })
            })),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const OPEN_CACHE: &str = r#"{"tune_params_keys": ["a", "b"],
        "tune_params": {"b": [true, false], "a": [1e-05, 2, "x"]}, "cache": {
        "1e-05,True": {"time": 2.0}, "2,False": {"time": "RuntimeFailedConfig"},
        "2,True": {"time": 1e20}, "x,False": {"time": 0.5},"#;

    #[test]
    fn replays_an_unclosed_cache_with_failures() {
        let space = RecordedSpace::parse_json(OPEN_CACHE).unwrap();
        let report = space.replay_search(100, 1).to_json();
        assert_eq!(report["evaluations"], 4);
        assert_eq!(report["best_seconds"], 0.0005);
        assert_eq!(report["parameters"], json!({ "a": "x", "b": "False" }));
        for key in ["x", "3,False", "x,False,1"] {
            let error = RecordedSpace::parse_json(&OPEN_CACHE.replace("x,False", key)).err();
            assert!(
                matches!(error, Some(ReplayErrorKind::InvalidKey(_))),
                "{key}"
            );
        }
    }

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]
        #[test]
        fn edited_cache_is_rejected_or_replayed(
            index in 0..OPEN_CACHE.len(),
            insertion in "[0-9,\"\\[\\]e.x-]{0,2}",
        ) {
            let mut text = OPEN_CACHE.to_owned();
            text.replace_range(index..=index, &insertion);
            if let Ok(space) = RecordedSpace::parse_json(&text) {
                let best_result = space.replay_search(9, 0).best_result;
                prop_assert_eq!(best_result.unwrap().0, space.optimum_seconds);
            }
        }
    }
}
