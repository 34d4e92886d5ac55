//! Simulates one step under one detector, on a growing number of work-groups while the time budget
//! allows.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytesize::ByteSize;

use super::subset::LaunchSubset;
use super::{EnvironmentVariables, SimulatorChecker, WorkGroupCoverage};
use crate::build::Diagnostic;
use crate::outcome::{Failure, Outcome};
use crate::profile::plan::{ArgumentValue, FillPattern};
use crate::profile::run::simulator_log::{self, LOG_PATH_VARIABLE, MAX_LOG_BYTES, SimulatorError};
use crate::profile::{LaunchPlan, ProfileMode, ProfileRequest};
use crate::text;

const INITIAL_WORK_ITEM_COUNT: usize = 128;
/// The last work-group is often nearly idle, so an estimate from few groups can be far too low.
const MAX_GROWTH_FACTOR: f64 = 64.0;
const MAX_REPORT_COUNT: usize = 2000;
const TUNABLES_VARIABLE: &str = "GLIBC_TUNABLES";

/// Invalid accesses and divergent barriers are reported under each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detector {
    InvalidAccesses,
    DataRaces,
    UninitializedValues,
}

pub struct DetectorPass<'a> {
    pub checker: &'a SimulatorChecker<'a>,
    /// With one step.
    pub plan: &'a LaunchPlan,
    pub detector: Detector,
    pub log_directory: &'a Path,
}

#[derive(Default)]
pub struct PassResult {
    /// The kernel's errors.
    pub simulator_errors: Vec<SimulatorError>,
    pub coverage: WorkGroupCoverage,
    /// Why nothing could be simulated.
    pub failure: Option<Failure>,
    pub build_errors: Vec<Diagnostic>,
}

impl DetectorPass<'_> {
    pub fn run_pass(&self) -> PassResult {
        let program = &self.plan.program;
        let budget = self.checker.time_budget;
        let mut used_time = Duration::ZERO;
        let group_size = LaunchSubset::new(program, 1).group_size();
        let mut subset = LaunchSubset::new(program, (INITIAL_WORK_ITEM_COUNT / group_size).max(2));
        let (mut result, mut seconds) = self.simulate_subset(&subset, &mut used_time);
        while result.failure.is_none() && result.simulator_errors.is_empty() && used_time < budget {
            let growth = (budget.as_secs_f64() / seconds).min(MAX_GROWTH_FACTOR);
            let larger_subset =
                LaunchSubset::new(program, (subset.group_count() as f64 * growth) as usize);
            if larger_subset.group_count() <= subset.group_count() {
                break;
            }
            let (next, next_seconds) = self.simulate_subset(&larger_subset, &mut used_time);
            let is_timed_out = next
                .failure
                .as_ref()
                .is_some_and(|failure| failure.outcome == Outcome::TimedOut);
            if is_timed_out && next.simulator_errors.is_empty() {
                break;
            }
            subset = larger_subset;
            result = next;
            seconds = next_seconds;
        }
        result
    }

    /// Also returns the seconds of the launch. What it adds to `used_time` excludes waiting for a
    /// core, so that a busy machine checks as many work-groups as an idle one.
    fn simulate_subset(
        &self,
        subset: &LaunchSubset,
        used_time: &mut Duration,
    ) -> (PassResult, f64) {
        let log_path = self.log_directory.join(format!("{:?}.log", self.detector));
        let _ = std::fs::remove_file(&log_path);
        let mut environment = list_device_limits();
        // The log survives a worker that crashes or times out.
        environment.push((LOG_PATH_VARIABLE, log_path.display().to_string()));
        environment.push(("OCLGRIND_MAX_ERRORS", MAX_REPORT_COUNT.to_string()));
        environment.push((TUNABLES_VARIABLE, format_huge_page_tunables()));
        let mut program = subset.restrict_program(&self.plan.program);
        match self.detector {
            Detector::InvalidAccesses => {}
            Detector::DataRaces => environment.push(("OCLGRIND_DATA_RACES", "1".into())),
            Detector::UninitializedValues => {
                environment.push(("OCLGRIND_UNINITIALIZED", "1".into()));
                // The optimizer may replace an uninitialized value with any other.
                Arc::make_mut(&mut program.source)
                    .options
                    .flags
                    .push("-cl-opt-disable".into());
                for arg in &mut program.args {
                    if let ArgumentValue::MemoryObject(memory) = &mut arg.value
                        && memory.fill_pattern == FillPattern::Poison
                    {
                        memory.fill_pattern = FillPattern::Uninitialized;
                    }
                }
            }
        }
        let request = ProfileRequest::new(
            LaunchPlan {
                program,
                ..self.plan.clone()
            },
            ProfileMode::Verify,
        );
        let started_at = Instant::now();
        let run_result =
            (self.checker.run_simulation)(request, environment, self.checker.timeout());
        *used_time += started_at.elapsed().min(run_result.cpu_time);

        let log = text::read_text(&log_path, ByteSize(MAX_LOG_BYTES)).unwrap_or_default();
        let report = simulator_log::parse_log(&log, &self.plan.program.source, &|id| {
            subset.map_work_item(id)
        });
        let coverage = WorkGroupCoverage {
            simulated_group_count: subset.group_count(),
            total_group_count: subset.total_group_count(),
            is_truncated: false,
        };
        let result = PassResult {
            simulator_errors: report.errors,
            coverage,
            failure: run_result.failure,
            build_errors: run_result.compiler_output.diagnostics,
        };
        (result, run_result.first_run_seconds)
    }
}

/// Oclgrind's shadow memory is many times the size of the buffers, and page faults on it dominate a
/// short check. Settings in the user's environment come last, and so take precedence.
fn format_huge_page_tunables() -> String {
    let mut tunables = vec!["glibc.malloc.hugetlb=1".to_owned()];
    tunables.extend(std::env::var(TUNABLES_VARIABLE));
    tunables.join(":")
}

/// Oclgrind's default device is smaller than real ones, and a check is not about limits. Settings
/// that the user has in the environment must not disable detection either.
pub fn list_device_limits() -> EnvironmentVariables {
    let limits = [
        ("OCLGRIND_GLOBAL_MEM_SIZE", i32::MAX),
        ("OCLGRIND_CONSTANT_MEM_SIZE", i32::MAX),
        ("OCLGRIND_LOCAL_MEM_SIZE", 4 << 20),
        ("OCLGRIND_MAX_WGSIZE", 8192),
        ("OCLGRIND_QUICK", 0),
        ("OCLGRIND_INTERACTIVE", 0),
        ("OCLGRIND_DATA_RACES", 0),
        ("OCLGRIND_UNINITIALIZED", 0),
    ];
    limits.map(|(name, value)| (name, value.to_string())).into()
}
