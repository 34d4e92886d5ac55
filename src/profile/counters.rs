//! Requests a GPU's counters once the timings of a version have ended, and formats them. They are
//! read in a separate job, so that NVML can neither delay a timing nor lose it.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::job::ProfileJob;
use super::run::{LaunchCounters, RunResult};
use super::state::{ProfileEvent, Profiles};
use super::{ProfileMode, ProfileRequest};
use crate::devices::{Controller, DeviceKey, Inventory};
use crate::measure::WorkUnit;
use crate::outcome::{Failure, Outcome};
use crate::runtime::{JobId, JobUpdate};
use crate::sensors::counters::{DRAM_METRIC_INDEX, UTILIZATION_METRICS};
use crate::sensors::nvml::NvmlRequest;
use crate::sensors::state::SensorState;
use crate::styled::{StyledLine, StyledSpan, TextLayout, TextStyle, format_gauge};
use crate::text;

pub type CounterResult = Result<LaunchCounters, Failure>;

pub(super) struct CounterJob {
    pub job_id: JobId,
    pub spec_path: PathBuf,
    pub device_key: DeviceKey,
}

impl Controller<'_, Profiles> {
    /// Submits a job for each passed run on an NVIDIA GPU that has no counters, unless a timing is
    /// pending: the window's lease would delay it.
    pub fn request_due_counters(&mut self) {
        let state = &mut *self.state;
        if !state.should_read_counters || state.is_timing() || !state.counter_jobs.is_empty() {
            return;
        }
        for (path, profile) in &state.specs {
            for (key, run) in &profile.device_runs {
                if run.counters.is_none()
                    && matches!(profile.get_measurement(*key), Some(Ok(_)))
                    && let Ok(version) = &profile.current_version
                    && let Some(device) = self.inventory.find_device(*key)
                    && let Some(nvml_device) = NvmlRequest::from_device(&device.info)
                {
                    let mut request =
                        ProfileRequest::new(version.plan.clone(), ProfileMode::Counters);
                    request.nvml_device = Some(nvml_device);
                    let job = ProfileJob::create_job(&state.dispatcher, device, request);
                    state.counter_jobs.push(CounterJob {
                        job_id: state.dispatcher.submit_job(job, ProfileEvent::Counters),
                        spec_path: path.clone(),
                        device_key: *key,
                    });
                }
            }
        }
    }
}

impl Profiles {
    /// Frees the devices for a timing. The counters that are still needed are requested again.
    pub(super) fn abandon_counter_jobs(&mut self) {
        for job in self.counter_jobs.drain(..) {
            self.dispatcher.abandon_job(job.job_id);
        }
    }

    pub(super) fn apply_counter_update(
        &mut self,
        job_id: JobId,
        update: JobUpdate<Box<RunResult>>,
        inventory: &Inventory,
        sensors: &SensorState,
    ) -> Option<()> {
        let index = (self.counter_jobs.iter()).position(|job| job.job_id == job_id)?;
        let job = &self.counter_jobs[index];
        let profile = self.specs.get_mut(&job.spec_path)?;
        let counters = &mut profile.device_runs.get_mut(&job.device_key)?.counters;
        match update {
            JobUpdate::Report(run_result) => {
                let external_load = sensors.find_external_load(inventory, job.device_key);
                let failure = run_result.failure.or_else(|| {
                    external_load
                        .map(|description| Failure::new(Outcome::Inconclusive, description))
                });
                *counters = failure.map(Err).or(run_result.counters.map(Ok));
            }
            JobUpdate::Finished(job_result) => {
                let failure = job_result.result.err();
                counters.get_or_insert_with(|| Err(failure.unwrap_or_else(Failure::cancelled)));
                let job = self.counter_jobs.swap_remove(index);
                self.changed_paths.insert(job.spec_path);
            }
            JobUpdate::StatusChanged(_) | JobUpdate::Progress(_) => {}
        }
        None
    }
}

impl LaunchCounters {
    pub fn dram_bytes_per_second(&self) -> Option<f64> {
        Some(
            self.utilizations.as_ref().ok()?[DRAM_METRIC_INDEX]?
                * self.peak_dram_bytes_per_second?,
        )
    }

    /// Why the utilizations or the energy are missing.
    fn list_errors(&self) -> Vec<String> {
        let errors = [self.utilizations.as_ref().err(), self.joules.as_ref().err()];
        errors
            .into_iter()
            .flatten()
            .map(ToString::to_string)
            .collect()
    }
}

pub fn format_counters(result: &CounterResult, layout: TextLayout) -> Vec<StyledLine> {
    const LABEL_WIDTH: usize = 13;
    const VALUE_WIDTH: usize = 16;
    let counters = match result {
        Ok(counters) => counters,
        Err(failure) => {
            let style = match failure.outcome {
                Outcome::Unsupported | Outcome::Cancelled => TextStyle::Dim,
                _ => TextStyle::Warning,
            };
            return layout.wrap_text(&format!("no counters: {failure}"), style);
        }
    };
    let format_label =
        |label| StyledSpan::new(text::fit_to_width(label, LABEL_WIDTH), TextStyle::Dim);
    let gauge_width = super::report::get_graph_width(layout, LABEL_WIDTH + VALUE_WIDTH);
    let mut lines = Vec::new();
    let fractions = counters.utilizations.iter().flatten();
    for (index, (metric, fraction)) in UTILIZATION_METRICS.iter().zip(fractions).enumerate() {
        let Some(fraction) = fraction else { continue };
        let line = lines.push_mut(vec![format_label(metric.label)]);
        // A bar is rounded up, which would draw one for a pipe that is all but unused.
        let fraction = (fraction * 100.0).round() / 100.0;
        line.extend(format_gauge(fraction, gauge_width, TextStyle::Accent));
        let mut value = format!("{:>4.0}%", fraction * 100.0);
        if index == DRAM_METRIC_INDEX
            && let Some(rate) = counters.dram_bytes_per_second()
        {
            value += &format!(" {}", WorkUnit::Byte.format_rate(rate));
        }
        line.push(StyledSpan::new(value, TextStyle::Plain));
    }
    if let (Ok(joules), Some(watts)) = (&counters.joules, counters.watts) {
        lines.push(vec![
            format_label("energy"),
            StyledSpan::new(text::format_joules(*joules), TextStyle::Strong),
            StyledSpan::new(format!(" per launch, {watts:.0} W"), TextStyle::Dim),
        ]);
    }
    lines.extend(layout.wrap_text(&counters.list_errors().join("\n"), TextStyle::Dim));
    lines
}

/// Every key is present, and null where the value is unknown.
pub fn serialize_counters(result: &CounterResult) -> Value {
    let counters = result.as_ref().ok();
    let mut object = json!({});
    for (index, metric) in UTILIZATION_METRICS.iter().enumerate() {
        let fraction = counters.and_then(|counters| counters.utilizations.as_ref().ok()?[index]);
        object[metric.json_key] = fraction.into();
    }
    let dram_rate = counters.and_then(LaunchCounters::dram_bytes_per_second);
    object["dram_gb_per_second"] = dram_rate.map(|rate| rate / 1e9).into();
    object["joules"] = counters
        .and_then(|counters| counters.joules.clone().ok())
        .into();
    object["watts"] = counters.and_then(|counters| counters.watts).into();
    let reason = match result {
        Ok(counters) => counters.list_errors().join("; "),
        Err(failure) => failure.message.clone(),
    };
    object["reason"] = (!reason.is_empty()).then_some(reason).into();
    object
}
