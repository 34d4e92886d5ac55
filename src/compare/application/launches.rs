//! Finds the first sampled launch whose outputs differ from the baseline's on equal inputs.
//!
//! A launch that leaves the same bytes on both drivers needs nothing more. Any other is replayed
//! on the baseline with the inputs that it had, so earlier rounding differences do not accumulate.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use indexmap::IndexMap;

use super::launch_verdict::{LaunchVerdict, UncheckedReason};
use super::replay::LaunchReplayer;
use super::{ApplicationRunner, DeviceRecording, LaunchFinding};
use crate::capture::CaptureError;
use crate::capture::sample::SampledLaunch;
use crate::compare::error::CompareError;
use crate::os::program::Termination;
use crate::trace::wire::{CaptureRefusal, LaunchWindow, SeriesKey};

/// Replays may take this multiple of the first runs on both devices.
const REPLAY_TIME_FACTOR: f64 = 1.5;
const MIN_REPLAY_TIME: Duration = Duration::from_secs(1);
/// The first and last sample of each kernel, and those before a divergence, may take this long.
const MIN_ESSENTIAL_REPLAY_TIME: Duration = Duration::from_secs(60);
/// The program runs up to this many more times to sample the launches before a difference.
const MAX_REFINEMENT_COUNT: usize = 2;
const MAX_WINDOW_BYTES: u64 = 64 << 20;
const MIN_WINDOW_LAUNCH_COUNT: u64 = 4;
const MAX_WINDOW_LAUNCH_COUNT: u64 = 512;

/// The result of checking one device's launches against the baseline.
#[derive(Clone, Debug, Default)]
pub struct LaunchCheck {
    pub launch_count: u64,
    /// The launches that left the same bytes on both devices.
    pub identical_count: u64,
    /// The other launches that have a verdict.
    pub replayed_count: u64,
    /// Those among them that agree only within the tolerance.
    pub rounded_count: u64,
    pub first_divergence: Option<LaunchFinding>,
    /// Launch counts by kernel name and reason.
    pub(super) unchecked_counts: IndexMap<(String, UncheckedReason), u64>,
}

impl LaunchCheck {
    pub fn count_checked(&self) -> u64 {
        self.identical_count + self.replayed_count
    }

    /// Whether the program's results may differ between the devices although both are correct.
    pub(super) fn may_have_rounding(&self) -> bool {
        let mut reasons = self.unchecked_counts.keys().map(|(_, reason)| reason);
        self.first_divergence.is_none()
            && (self.rounded_count > 0 || reasons.any(UncheckedReason::has_no_unique_result))
    }
}

/// A kernel name, a launch number, and the number of earlier processes with both.
type LaunchKey = (String, u64, usize);

fn index_launches(launches: &[SampledLaunch]) -> IndexMap<LaunchKey, &SampledLaunch> {
    let mut counts = HashMap::new();
    let mut launches_by_key = IndexMap::new();
    for launch in launches {
        let launch_number = launch.candidate.launch.launch_number;
        let count = counts
            .entry((&launch.kernel_name, launch_number))
            .or_insert(0);
        launches_by_key.insert((launch.kernel_name.clone(), launch_number, *count), launch);
        *count += 1;
    }
    launches_by_key
}

struct LaunchChecker<'a, 'r> {
    runner: &'a ApplicationRunner<'r>,
    replayer: &'a mut LaunchReplayer<'r>,
    baseline: &'a DeviceRecording,
    candidate: &'a DeviceRecording,
    started_at: Instant,
    verdicts: HashMap<LaunchKey, LaunchVerdict>,
    first_divergence: Option<LaunchFinding>,
}

pub fn check_launches<'r>(
    runner: &ApplicationRunner<'r>,
    replayer: &mut LaunchReplayer<'r>,
    baseline: &DeviceRecording,
    candidate: &DeviceRecording,
) -> Result<LaunchCheck, CompareError> {
    let mut checker = LaunchChecker {
        runner,
        replayer,
        baseline,
        candidate,
        started_at: Instant::now(),
        verdicts: HashMap::new(),
        first_divergence: None,
    };
    let mut window =
        checker.check_sample(&baseline.sampled_launches, &candidate.sampled_launches, 0);
    for _ in 0..MAX_REFINEMENT_COUNT {
        let Some(bounds) = window else { break };
        runner.report_status(format!(
            "sampling launches {} to {}",
            bounds.start_index, bounds.end_index
        ));
        let resample = |device| Ok(runner.rerun_program(device, baseline, window)?.1);
        match resample(baseline).and_then(|first| Ok((first, resample(candidate)?))) {
            Ok((first, second)) => {
                checker.started_at = Instant::now();
                let next = checker.check_sample(&first, &second, bounds.start_index);
                window = next.filter(|next| next.stride < bounds.stride);
            }
            Err(CompareError::Cancelled) => break,
            Err(error) => return Err(error),
        }
    }
    checker.find_fatal_launch();
    Ok(checker.count_verdicts())
}

impl LaunchChecker<'_, '_> {
    /// `start_index` is where the samples' window starts. Returns the window of unsampled launches
    /// in which the first difference may have arisen.
    fn check_sample(
        &mut self,
        baseline_launches: &[SampledLaunch],
        candidate_launches: &[SampledLaunch],
        start_index: u64,
    ) -> Option<LaunchWindow> {
        let counterparts = index_launches(baseline_launches);
        let launches = index_launches(candidate_launches);
        let mut pending_positions = Vec::new();
        let mut first_difference = None;
        for (position, (key, launch)) in launches.iter().enumerate() {
            let counterpart = counterparts.get(key);
            if counterpart.is_some_and(|other| launch.has_same_final_data(other)) {
                self.verdicts.insert(key.clone(), LaunchVerdict::Identical);
            } else if launch.candidate.result.is_some() {
                pending_positions.push(position);
                first_difference = first_difference.or(counterpart.and(Some(position)));
            }
        }
        let divergence = self.replay_launches(&launches, &pending_positions);
        let (_, suspect) = launches.get_index(divergence.or(first_difference)?)?;
        let earlier_launches = &candidate_launches[..divergence.or(first_difference)?];
        // The suspect's buffers were correct at the previous sample of its kernel.
        let previous = (earlier_launches.iter())
            .rfind(|launch| launch.kernel_name == suspect.kernel_name)
            .map(|launch| launch.candidate.launch.launch_index + 1);
        let start_index = previous.unwrap_or(start_index);
        let end_index = suspect.candidate.launch.launch_index + 1;
        let sampled_count = (earlier_launches.iter())
            .filter(|launch| launch.candidate.launch.launch_index >= start_index)
            .count();
        let length = end_index.checked_sub(start_index)?;
        let regions = suspect.candidate.launch.regions.iter();
        let size_bytes: u64 = regions.map(|region| region.size_bytes).sum();
        let launch_count = (MAX_WINDOW_BYTES / size_bytes.max(1))
            .clamp(MIN_WINDOW_LAUNCH_COUNT, MAX_WINDOW_LAUNCH_COUNT);
        (length > sampled_count as u64 + 1).then(|| LaunchWindow {
            start_index,
            end_index,
            stride: length.div_ceil(launch_count),
        })
    }

    /// Returns the position of the first divergence among `launches`.
    fn replay_launches(
        &mut self,
        launches: &IndexMap<LaunchKey, &SampledLaunch>,
        positions: &[usize],
    ) -> Option<usize> {
        // Every kernel is replayed once before any is replayed often.
        let list_first_of_each = |positions: &mut dyn Iterator<Item = &usize>| {
            let mut seen_kernels = HashSet::new();
            Vec::from_iter(positions.copied().filter(|position| {
                let launch = launches[*position];
                seen_kernels.insert((&launch.kernel_name, launch.candidate.launch.fingerprint))
            }))
        };
        let mut order = indexmap::IndexSet::<usize>::new();
        order.extend(list_first_of_each(&mut positions.iter()));
        order.extend(list_first_of_each(&mut positions.iter().rev()));
        let essential_count = order.len();
        order.extend(positions);

        let run_seconds =
            self.baseline.first_run.wall_seconds + self.candidate.first_run.wall_seconds;
        let budget = Duration::from_secs_f64(REPLAY_TIME_FACTOR * run_seconds).max(MIN_REPLAY_TIME);
        let mut first_position = None;
        for (rank, position) in order.into_iter().enumerate() {
            let (key, launch) = launches.get_index(position)?;
            let is_essential = rank < essential_count || first_position.is_some();
            let limit = match is_essential {
                true => budget.max(MIN_ESSENTIAL_REPLAY_TIME),
                false => budget,
            };
            let verdict = if first_position.is_some_and(|first| position > first) {
                LaunchVerdict::Unchecked(UncheckedReason::AfterDivergence)
            } else if self.started_at.elapsed() > limit || (self.runner.is_cancelled)() {
                LaunchVerdict::Unchecked(UncheckedReason::TimeLimit)
            } else {
                let status = format!("replaying launch {} of {}", key.1, key.0);
                self.runner.report_status(status);
                self.replayer
                    .classify_launch(launch, self.baseline, self.candidate)
            };
            if let LaunchVerdict::Diverges(finding) = &verdict {
                first_position = Some(position);
                self.first_divergence = Some(LaunchFinding::clone(finding));
            }
            self.verdicts.insert(key.clone(), verdict);
        }
        first_position
    }

    /// A crash or a hang in a sampled launch is a divergence too, if the baseline had none.
    fn find_fatal_launch(&mut self) {
        let is_fatal = |device: &DeviceRecording| {
            device.first_run.is_timed_out
                || Termination::from_shell_status(device.first_run.exit_status)
                    == Termination::Crash
        };
        if self.first_divergence.is_none()
            && is_fatal(self.candidate)
            && !is_fatal(self.baseline)
            && let Some(launch) = self.candidate.sampled_launches.last()
            && launch.candidate.result.is_none()
        {
            let typed = self.replayer.type_resolver.resolve_types(launch);
            self.first_divergence = Some(LaunchFinding {
                saved_launch: typed.and_then(|typed| typed.detach_data()).ok(),
                ..LaunchFinding::new(launch, "the program ended during this launch".into())
            });
        }
    }

    fn count_verdicts(self) -> LaunchCheck {
        let mut check = LaunchCheck {
            first_divergence: self.first_divergence,
            ..LaunchCheck::default()
        };
        let mut verdicts = Vec::from_iter(self.verdicts);
        verdicts.sort_by(|a, b| a.0.cmp(&b.0));
        let mut sampled_counts = HashMap::<String, u64>::new();
        for ((kernel_name, ..), verdict) in verdicts {
            *sampled_counts.entry(kernel_name.clone()).or_default() += 1;
            match verdict {
                LaunchVerdict::Identical => check.identical_count += 1,
                LaunchVerdict::Agrees { has_rounding } => {
                    check.replayed_count += 1;
                    check.rounded_count += u64::from(has_rounding);
                }
                LaunchVerdict::Diverges(_) => check.replayed_count += 1,
                LaunchVerdict::Unchecked(reason) => {
                    *check
                        .unchecked_counts
                        .entry((kernel_name, reason))
                        .or_default() += 1
                }
            }
        }
        let recording = &self.candidate.recording;
        let refusals: HashMap<&String, &CaptureRefusal> = (recording.captures.skip_reasons.iter())
            .filter_map(
                |(index, refusal)| match recording.series.get_index(*index)? {
                    (SeriesKey::Kernel { name, .. }, _) => Some((name, refusal)),
                    _ => None,
                },
            )
            .collect();
        for (name, &(launch_count, _)) in &self.candidate.first_run.kernel_totals {
            let sampled_count = sampled_counts.get(name).copied().unwrap_or(0);
            check.launch_count += launch_count.max(sampled_count);
            let reason = refusals
                .get(name)
                .map_or(UncheckedReason::NotSampled, |refusal| {
                    UncheckedReason::from(CaptureError::Skipped(CaptureRefusal::clone(refusal)))
                });
            if launch_count > sampled_count {
                let count = check.unchecked_counts.entry((name.clone(), reason));
                *count.or_default() += launch_count - sampled_count;
            }
        }
        check
    }
}
