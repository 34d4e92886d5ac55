//! Single-value attribute files.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Reading, SensorError};

pub fn read_attribute(path: &Path) -> Reading<String> {
    let error = match std::fs::read_to_string(path) {
        Ok(content) => return Ok(content.trim().into()),
        Err(error) => error,
    };
    let file_name = path.file_name().unwrap_or_default().display().to_string();
    Err(match error.kind() {
        ErrorKind::NotFound => SensorError::NoSensor,
        ErrorKind::PermissionDenied => SensorError::PermissionDenied { file_name },
        _ => SensorError::Io {
            file_name,
            message: error.to_string(),
        },
    })
}

/// Returns `scale` times the first integer that can be read from `file_names` in `directory`.
pub fn read_number(directory: &Path, file_names: &[&str], scale: f64) -> Reading<f64> {
    let mut last_error = SensorError::NoSensor;
    for &file_name in file_names {
        match read_attribute(&directory.join(file_name)) {
            Ok(content) => match content.parse::<i64>() {
                Ok(number) => return Ok(number as f64 * scale),
                Err(_) => {
                    last_error = SensorError::InvalidInteger {
                        file_name: file_name.into(),
                        content,
                    };
                }
            },
            Err(SensorError::NoSensor) => {}
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}

/// The sorted entries of `directory` whose names start with `prefix`.
pub fn list_entries(directory: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths
}

/// Converts a monotonic counter into its rate per second.
#[derive(Default)]
pub struct RateCounter {
    previous_sample: Option<(f64, Duration)>,
}

impl RateCounter {
    pub fn update_rate(&mut self, total: Reading<f64>, now: Duration) -> Reading<f64> {
        let total = total?;
        match self.previous_sample.replace((total, now)) {
            // A total that decreased has wrapped around.
            Some((previous_total, read_at)) if total >= previous_total && now > read_at => {
                Ok((total - previous_total) / (now - read_at).as_secs_f64())
            }
            _ => Err(SensorError::Pending),
        }
    }
}
