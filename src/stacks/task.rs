//! Samples a process, or unwinds a crash dump, on a background thread.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::profile::{RECENT_SAMPLE_COUNT, SamplingRound};
use super::sampler::{StackSampler, find_api_frame, trim_worker_frames};
use super::symbols::Symbolizer;
use super::target::{AddressSpace, MemorySource};
use super::{ProcessActivity, SamplingScope, StackProfile, ThreadStack, ThreadState};
use crate::os::CrashDump;
use crate::os::introspection::{ProcessIdentity, StackCopy, read_thread_cpu_clock};
use crate::runtime::{BackgroundTask, CancellationToken, EventSink, JobClient};

const MIN_SAMPLING_PERIOD: Duration = Duration::from_millis(50);
const MAX_SAMPLING_PERIOD: Duration = Duration::from_secs(2);
/// The period is at least this many times the CPU time of a round.
const PERIOD_TO_COST_RATIO: u32 = 100;
/// While sampling has cost more than this fraction of a core, the period is multiplied.
const MAX_COST_FRACTION: f64 = 0.015;
const OVER_BUDGET_FACTOR: u32 = 4;
/// The first rounds are published at once, and later ones at this interval.
const PUBLISH_INTERVAL: Duration = Duration::from_millis(300);

/// Samples a process tree until it exits or the task is cancelled.
#[derive(Debug)]
pub struct SamplingTask {
    pub pid: u32,
    pub scope: SamplingScope,
    pub cancellation_token: CancellationToken,
    pub duration: Option<Duration>,
}

#[derive(Debug)]
pub struct ProfileUpdate {
    pub profile: Arc<StackProfile>,
    pub is_final: bool,
}

impl SamplingTask {
    /// Blocks, and passes each new version of the profile to `publish`.
    pub fn sample_until_cancelled(
        &self,
        is_closed: impl Fn() -> bool,
        mut publish: impl FnMut(ProfileUpdate),
    ) {
        let profile = match ProcessIdentity::from_pid(self.pid) {
            Ok(root) => self.sample_process(root, is_closed, &mut publish),
            Err(_) => StackProfile::default(),
        };
        publish(ProfileUpdate {
            profile: Arc::new(profile),
            is_final: true,
        });
    }

    fn sample_process(
        &self,
        root: ProcessIdentity,
        is_closed: impl Fn() -> bool,
        publish: &mut impl FnMut(ProfileUpdate),
    ) -> StackProfile {
        let mut sampler = StackSampler::new(root, self.scope);
        let started_at = Instant::now();
        let mut published_at = started_at;
        let mut next_round_at = started_at;
        let mut previous_cost = Duration::ZERO;
        while !self.cancellation_token.is_cancelled() && !is_closed() && root.is_alive() {
            // A starved or busy machine gets more time for the first sample.
            if let Some(duration) = self.duration
                && started_at.elapsed() >= duration
                && (sampler.profile.sample_count > 0
                    || started_at.elapsed() >= duration + MAX_SAMPLING_PERIOD)
            {
                break;
            }
            if let Some(delay) = next_round_at.checked_duration_since(Instant::now()) {
                std::thread::sleep(delay.min(2 * MIN_SAMPLING_PERIOD));
                continue;
            }
            let cost_before = read_thread_cpu_clock() + sampler.interrupt_duration;
            sampler.sample_threads();
            let is_early = (sampler.profile.sample_count as usize) < RECENT_SAMPLE_COUNT;
            if is_early || published_at.elapsed() >= PUBLISH_INTERVAL {
                published_at = Instant::now();
                publish(ProfileUpdate {
                    profile: Arc::new(sampler.profile.clone()),
                    is_final: false,
                });
            }
            let total_cost = read_thread_cpu_clock() + sampler.interrupt_duration;
            let cost = total_cost - cost_before;
            // One expensive round, which loads a library's tables, does not delay the next. Its
            // cost is recovered once there are enough samples to show.
            let usual_cost = cost.min(std::mem::replace(&mut previous_cost, cost));
            let mut period = (usual_cost * PERIOD_TO_COST_RATIO).max(MIN_SAMPLING_PERIOD);
            if !is_early && total_cost > started_at.elapsed().mul_f64(MAX_COST_FRACTION) {
                period *= OVER_BUDGET_FACTOR;
            }
            let period = period.min(MAX_SAMPLING_PERIOD);
            next_round_at = Instant::now() + period;
        }
        tracing::debug!(
            pid = root.pid,
            sample_count = sampler.profile.sample_count,
            cpu_seconds = (read_thread_cpu_clock() + sampler.interrupt_duration).as_secs_f64(),
            elapsed_seconds = started_at.elapsed().as_secs_f64(),
            "sampling finished"
        );
        sampler.profile
    }
}

impl BackgroundTask for SamplingTask {
    type Event = ProfileUpdate;

    /// A read from a process that is stuck in a kernel driver can block.
    const IS_JOINED_AT_EXIT: bool = false;

    fn run(self, job_client: &JobClient, event_sink: &EventSink<ProfileUpdate>) {
        self.sample_until_cancelled(
            || job_client.is_shutting_down(),
            |update| event_sink.send(update),
        );
    }
}

/// Unwinds the dump of a crashed worker.
pub struct BacktraceTask(pub Arc<CrashDump>);

impl BackgroundTask for BacktraceTask {
    type Event = ProfileUpdate;

    const IS_JOINED_AT_EXIT: bool = false;

    fn run(self, _: &JobClient, event_sink: &EventSink<ProfileUpdate>) {
        event_sink.send(ProfileUpdate {
            profile: Arc::new(unwind_crash_dump(self.0)),
            is_final: true,
        });
    }
}

/// Returns a profile whose one sample is the crashed thread. It reads the driver's libraries, so
/// call it on a background thread.
pub fn unwind_crash_dump(dump: Arc<CrashDump>) -> StackProfile {
    let copy = StackCopy {
        registers: dump.registers,
        ..StackCopy::default()
    };
    let memory_map = dump.read_memory_map();
    let mut symbolizer = Symbolizer::default();
    let mut frames =
        AddressSpace::new(MemorySource::Dump(dump, memory_map)).walk_stack(&copy, &mut symbolizer);
    let executable_path = std::env::current_exe().unwrap_or_default();
    trim_worker_frames(&mut frames, &executable_path, &symbolizer);
    let thread = ThreadStack {
        pid: 0,
        thread_id: 0,
        name: String::new(),
        state: ThreadState::Crashed,
        frames: frames.into(),
    };
    let mut profile = StackProfile::default();
    profile.add_round(SamplingRound {
        activity: ProcessActivity::Crashed,
        api_call: find_api_frame(&thread, &symbolizer).map(|(_, name)| name.into()),
    });
    profile.functions = symbolizer.functions;
    profile.add_sample(&thread.frames, None);
    profile.thread_stacks.push(thread);
    profile
}
