//! One watched spec: its versions, and its latest run on each device.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::counters::CounterResult;
use super::report::{RunReport, ScalingPoint};
use super::run::RunResult;
use super::task_state::CommandState;
pub use super::version::{DiffLine, SpecVersion};
use super::{Configuration, Spec};
use crate::bench::peak::PeakRates;
use crate::build::Diagnostic;
use crate::devices::{Device, DeviceKey, Inventory};
use crate::measure::{Measurement, WorkUnit};
use crate::outcome::{Failure, Outcome};
use crate::runtime::{JobId, JobProgress};
use crate::yaml;

/// The reason for rejecting a result that passed in its worker.
#[derive(Clone, Debug)]
pub struct RunRejection {
    pub failure: Failure,
    pub error_map: Vec<String>,
    pub diagnostics: Vec<Diagnostic>,
}

impl From<Failure> for RunRejection {
    fn from(failure: Failure) -> Self {
        Self {
            failure,
            error_map: Vec::new(),
            diagnostics: Vec::new(),
        }
    }
}

#[derive(Debug, Default)]
pub struct DeviceRun {
    pub(super) job_id: Option<JobId>,
    pub progress: Option<JobProgress>,
    /// The progress message of the running job.
    pub progress_message: String,
    /// The result of the current version, once its job has reported.
    pub run_result: Option<RunResult>,
    /// Only on an NVIDIA GPU, some time after a run has passed.
    pub counters: Option<CounterResult>,
    /// From the comparison with other devices and configurations, for a spec without `expect`.
    pub rejection: Option<RunRejection>,
    /// The reason why a previous version is not used as the baseline.
    pub comparison_skip_reason: Option<String>,
    /// The version that the current one is timed against.
    pub baseline_version: Option<Arc<SpecVersion>>,
    /// Each version that passed on this device, with its time in seconds, oldest first.
    pub version_timings: Vec<(Arc<SpecVersion>, f64)>,
    /// The outcome of each previous version that did not pass, by version number.
    pub(super) version_failures: BTreeMap<usize, Outcome>,
    /// The result for each requested compute unit count, or `None` while it is pending.
    pub scaling_results: BTreeMap<usize, Option<Result<Measurement, Failure>>>,
}

impl DeviceRun {
    pub fn is_pending(&self) -> bool {
        self.job_id.is_some()
    }

    pub fn error_map(&self) -> &[String] {
        match (&self.rejection, &self.run_result) {
            (Some(rejection), _) => &rejection.error_map,
            (None, run_result) => run_result
                .as_ref()
                .map_or(&[], |run_result| &run_result.error_map),
        }
    }

    pub fn diagnostics(&self) -> impl Iterator<Item = &Diagnostic> {
        let compiler_diagnostics = self
            .run_result
            .iter()
            .flat_map(|run_result| &run_result.compiler_output.diagnostics);
        self.rejection
            .iter()
            .flat_map(|rejection| &rejection.diagnostics)
            .chain(compiler_diagnostics)
    }

    /// Returns the reason why the timing is not compared with a previous version's.
    pub fn comparison_skip_reason(&self) -> Option<&str> {
        self.comparison_skip_reason.as_deref().or(self
            .run_result
            .as_ref()?
            .comparison_skip_reason
            .as_deref())
    }

    /// Returns the speedup of `measurement` over one compute unit, or NaN if that has no timing.
    pub fn compute_speedup(&self, measurement: &Measurement) -> f64 {
        match self.scaling_results.get(&1) {
            Some(Some(Ok(single_unit))) => {
                single_unit.median_seconds() / measurement.median_seconds()
            }
            _ => f64::NAN,
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum SpecError {
    #[error("the spec has not been read yet")]
    NotRead,
    #[error("the spec's commands are running")]
    RunningCommands,
    #[error(transparent)]
    Invalid(#[from] yaml::YamlError),
}

impl SpecError {
    pub fn line_number(&self) -> Option<u32> {
        match self {
            Self::NotRead | Self::RunningCommands => None,
            Self::Invalid(error) => error.line_number(),
        }
    }
}

#[derive(Debug)]
pub struct WatchedSpec {
    pub path: PathBuf,
    /// The current version, or the error that prevents running the spec.
    pub current_version: Result<Arc<SpecVersion>, SpecError>,
    /// Oldest first. The last is the current one, if there is one.
    pub versions: Vec<Arc<SpecVersion>>,
    pub pinned_baseline: Option<Arc<SpecVersion>>,
    /// The latest spec, if it could be parsed. Its first configuration may still be invalid.
    pub spec: Option<Arc<Spec>>,
    /// A wrong buffer size can crash a GPU's driver and the desktop, so the TUI needs confirmation.
    pub may_use_gpus: bool,
    /// Set if the current version is a leaderboard's row, which runs only on that row's device.
    pub only_device_key: Option<DeviceKey>,
    pub command_state: CommandState,
    pub device_runs: BTreeMap<DeviceKey, DeviceRun>,
    /// Incremented whenever a run starts or the version changes.
    pub generation: u64,
}

impl WatchedSpec {
    pub(super) fn new(path: &Path) -> Self {
        Self {
            path: path.into(),
            current_version: Err(SpecError::NotRead),
            versions: Vec::new(),
            pinned_baseline: None,
            spec: None,
            may_use_gpus: false,
            only_device_key: None,
            command_state: CommandState::default(),
            device_runs: BTreeMap::new(),
            generation: 0,
        }
    }

    pub fn is_current(&self, version: &Arc<SpecVersion>) -> bool {
        self.current_version
            .as_ref()
            .is_ok_and(|current| Arc::ptr_eq(current, version))
    }

    /// Returns the latest spec, or the error from reading it.
    pub fn get_spec(&self) -> Result<Arc<Spec>, SpecError> {
        self.spec.clone().ok_or_else(|| {
            self.current_version
                .clone()
                .err()
                .unwrap_or(SpecError::NotRead)
        })
    }

    pub fn create_next_version(
        &self,
        spec: Arc<Spec>,
        configuration: Configuration,
    ) -> Result<Arc<SpecVersion>, SpecError> {
        let previous = self.versions.last();
        let mut version = SpecVersion {
            version_number: previous.map_or(1, |previous| previous.version_number + 1),
            plan: spec.create_plan(&configuration)?,
            spec,
            configuration,
            change_summary: "first version".into(),
        };
        if let Some(previous) = previous {
            version.change_summary = version.summarize_changes(previous);
        }
        Ok(Arc::new(version))
    }

    /// Makes `version` the current one, and discards the runs except for their times and outcomes.
    pub(super) fn replace_version(&mut self, version: Result<Arc<SpecVersion>, SpecError>) {
        let oldest_number = self
            .versions
            .first()
            .map_or(0, |oldest| oldest.version_number);
        for key in Vec::from_iter(self.device_runs.keys().copied()) {
            let failure = self.get_measurement(key).and_then(Result::err);
            let run = self.device_runs.entry(key).or_default();
            if let (Some(failure), Ok(current)) = (failure, &self.current_version) {
                (run.version_failures).insert(current.version_number, failure.outcome);
            }
            *run = DeviceRun {
                version_timings: std::mem::take(&mut run.version_timings),
                version_failures: run.version_failures.split_off(&oldest_number),
                ..DeviceRun::default()
            };
        }
        self.versions.extend(version.clone());
        self.current_version = version;
        self.generation += 1;
    }

    /// Rejects the current version's run on `device`. It is then not used as a baseline there.
    pub fn reject_run(&mut self, device: DeviceKey, rejection: RunRejection) {
        let run = self.device_runs.entry(device).or_default();
        run.rejection = Some(rejection);
        if let Ok(current) = &self.current_version {
            run.version_timings
                .retain(|(version, _)| !Arc::ptr_eq(version, current));
        }
    }

    /// The latest timelines in the Trace Event format, for Perfetto.
    pub fn export_timeline(&self, inventory: &Inventory) -> String {
        let get_timeline = |device: &Device| {
            Some(
                &self
                    .device_runs
                    .get(&device.key)?
                    .run_result
                    .as_ref()?
                    .timeline[..],
            )
        };
        let timelines = inventory
            .devices
            .iter()
            .filter_map(|device| Some((device.id.as_str(), get_timeline(device)?)));
        super::trace::format_trace_events(timelines).to_string()
    }

    pub fn get_measurement(&self, device: DeviceKey) -> Option<Result<&Measurement, Failure>> {
        let run = self.device_runs.get(&device)?;
        let result = run.run_result.as_ref()?.get_measurement();
        Some(
            run.rejection
                .as_ref()
                .map_or(result, |rejection| Err(rejection.failure.clone())),
        )
    }

    /// The median time of `version` on `device` in seconds, or its outcome if it did not pass.
    /// `None` if no run of it has ended there.
    pub fn find_version_result(
        &self,
        version: &Arc<SpecVersion>,
        device: DeviceKey,
    ) -> Option<Result<f64, Outcome>> {
        if self.is_current(version) {
            let result = self
                .get_measurement(device)?
                .map(Measurement::median_seconds);
            return Some(result.map_err(|failure| failure.outcome));
        }
        let run = self.device_runs.get(&device)?;
        let timing = (run.version_timings.iter()).find(|(other, _)| Arc::ptr_eq(other, version));
        let failure = run.version_failures.get(&version.version_number);
        failure
            .copied()
            .map(Err)
            .or(timing.map(|(_, seconds)| Ok(*seconds)))
    }

    /// Returns `None` if `device` has no run.
    pub fn create_report(
        &self,
        device: DeviceKey,
        peaks: Option<PeakRates>,
        is_comparing_outputs: bool,
    ) -> Option<RunReport<'_>> {
        let run = self.device_runs.get(&device)?;
        let result = self.get_measurement(device);
        let mut rates = Vec::new();
        let mut change = None;
        if let (Ok(version), Some(Ok(measurement))) = (&self.current_version, &result) {
            rates = format_rates(version, measurement.median_seconds(), peaks);
            change = self.format_timing_change(run);
        }
        let scaling = run
            .scaling_results
            .iter()
            .map(|(&compute_units, result)| ScalingPoint {
                compute_unit_count: compute_units,
                result: result.as_ref(),
            });
        Some(RunReport {
            measurement_result: result,
            run_result: run.run_result.as_ref(),
            is_comparing_outputs,
            timing_change: change,
            comparison_skip_reason: run.comparison_skip_reason(),
            formatted_rates: rates,
            counters: run.counters.as_ref(),
            error_map: run.error_map(),
            diagnostics: run.diagnostics().collect(),
            scaling_points: scaling.collect(),
        })
    }

    /// Such as "1.20× faster than pinned #3".
    fn format_timing_change(&self, run: &DeviceRun) -> Option<String> {
        let change = run.run_result.as_ref()?.timing_change?;
        let baseline = run.baseline_version.as_ref()?;
        let is_pinned = self
            .pinned_baseline
            .as_ref()
            .is_some_and(|pinned| Arc::ptr_eq(pinned, baseline));
        let prefix = if is_pinned && baseline.version_number > 0 {
            "pinned "
        } else {
            ""
        };
        Some(format!("{change} {prefix}{}", baseline.format_label()))
    }
}

/// Returns the configuration that the user selected, if `spec` still has its values.
pub(super) fn find_preserved_configuration(
    profile: &WatchedSpec,
    spec: &Spec,
) -> Option<Configuration> {
    let previous = profile.versions.last()?;
    if previous.configuration == previous.spec.first_configuration() {
        return None;
    }
    let values: HashMap<&str, &str> = previous
        .spec
        .parameter_space
        .list_assignments(&previous.configuration.combination)
        .collect();
    let combination = (spec.parameter_space.parameters.iter())
        .map(|parameter| {
            let previous_value = values.get(parameter.name.as_str())?;
            parameter
                .values
                .iter()
                .position(|value| value == previous_value)
        })
        .collect::<Option<_>>()?;
    let local = if spec.is_local_size_adjustable() {
        previous.configuration.local_size.clone()
    } else {
        None
    };
    let configuration = Configuration {
        combination,
        local_size: local,
        ..Configuration::default()
    };
    spec.create_plan(&configuration)
        .is_ok()
        .then_some(configuration)
}

/// Returns each formatted rate, with its fraction of the device's peak.
fn format_rates(
    version: &SpecVersion,
    seconds: f64,
    peaks: Option<PeakRates>,
) -> Vec<(String, Option<f64>)> {
    let mut rates = Vec::new();
    if let Some(flop_count) = version.plan.flop_count {
        let rate = flop_count / seconds;
        let peak_fraction = peaks.map(|peaks| rate / peaks.flop_per_second);
        rates.push((WorkUnit::Flop.format_rate(rate), peak_fraction));
    }
    if let Some(byte_count) = version.plan.byte_count {
        let rate = byte_count / seconds;
        let peak_fraction = peaks.map(|peaks| rate / peaks.bytes_per_second);
        rates.push((WorkUnit::Byte.format_rate(rate), peak_fraction));
    }
    rates
}
