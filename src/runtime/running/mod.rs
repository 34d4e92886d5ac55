//! The clock, phase and limits of a running job.

mod clock;

use std::time::{Duration, Instant};

use super::lease::{HardwareLock, LeaseState};
use super::{FailureHint, JobResult, JobStatus, ScheduledJob, WorkerCrash};
use crate::os::{self, CpuDemand, ResourceUsage};
use crate::outcome::{Failure, Outcome, Phase};
use crate::text;
use clock::{JobClock, Stopwatch};

/// An abandoned build that ends within this time keeps its worker, which saves the next one a cold
/// start.
const GRACE_PERIOD: Duration = Duration::from_millis(500);
/// A job that has used this much elapsed time may be hung, so it no longer delays other builds or
/// timings.
const STALL_THRESHOLD: Duration = Duration::from_secs(3);
/// A job that has not needed a core for this long no longer counts against the cores.
const BLOCKED_THRESHOLD: Duration = Duration::from_millis(200);
/// A job that is running or runnable for less than this fraction of an interval did not need a
/// core.
const IDLE_CPU_FRACTION: f32 = 0.1;
/// CPU time has a resolution of 10 ms, which is too coarse for a shorter interval.
const MIN_RATE_INTERVAL: Duration = Duration::from_millis(50);

/// Why the supervisor has stopped a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suspension {
    /// Other jobs have the cores for this time slice.
    Preempted,
    /// Another job is being timed, or clscope itself is stopped.
    Paused,
}

pub struct RunningJob {
    pub job: ScheduledJob,
    pub worker_pid: u32,
    pub lease_state: LeaseState,
    /// Excludes other clscope processes. Present from when this process would grant the lease until
    /// its release.
    pub hardware_lock: Option<HardwareLock>,
    /// Its result has been sent, and further updates are discarded.
    pub is_abandoned: bool,
    /// It started without waiting for a core, as the user is waiting for it.
    pub is_interactive: bool,
    pub failure_hint: Option<FailureHint>,
    /// The barrier generation at which it is blocked.
    pub awaited_barrier_generation: Option<usize>,
    pub suspension: Option<Suspension>,
    /// Its position in the round-robin order: when it started, or last used up a time slice.
    pub queued_at: Instant,
    /// When its current time slice began.
    pub slice_started_at: Instant,
    /// The elapsed time at which an abandoned job is killed.
    grace_deadline: Duration,
    phase: Phase,
    /// Stopped while the job is suspended or waits for a lease.
    clock: JobClock,
    clock_updated_at: Duration,
    /// Time spent preempted since the last sample.
    preempted_time: Duration,
    /// How long it has not needed a core.
    blocked_time: Duration,
    cpu_time_baseline: Duration,
    resource_usage: ResourceUsage,
    peak_resident_bytes: u64,
}

impl RunningJob {
    pub fn new(job: ScheduledJob, resource_usage: ResourceUsage, is_interactive: bool) -> Self {
        let now = Instant::now();
        Self {
            job,
            worker_pid: 0,
            lease_state: LeaseState::None,
            hardware_lock: None,
            is_abandoned: false,
            is_interactive,
            failure_hint: None,
            awaited_barrier_generation: None,
            suspension: None,
            queued_at: now,
            slice_started_at: now,
            grace_deadline: GRACE_PERIOD,
            phase: Phase::Load,
            clock: JobClock::default(),
            clock_updated_at: os::read_monotonic_clock(),
            preempted_time: Duration::ZERO,
            blocked_time: Duration::ZERO,
            cpu_time_baseline: resource_usage.cpu_time,
            resource_usage,
            peak_resident_bytes: 0,
        }
    }

    /// Advances the clock to `timestamp`. Call it before changing the phase, the lease or the
    /// suspension.
    pub fn advance_clock(&mut self, timestamp: Duration) {
        let interval = timestamp.saturating_sub(self.clock_updated_at);
        self.clock_updated_at += interval;
        if self.suspension == Some(Suspension::Preempted) {
            self.preempted_time += interval;
        } else if !self.is_waiting() {
            self.clock.advance_time(interval, self.phase.is_build());
        }
    }

    /// CPU time counts from the latest sample before [`Phase::Compile`], which excludes loading and
    /// warm-up.
    pub fn enter_phase(&mut self, phase: Phase) {
        if phase == Phase::Compile {
            self.cpu_time_baseline = self.resource_usage.cpu_time;
        }
        // The phases of one build share one limit.
        if !matches!(
            phase,
            Phase::Query | Phase::GenerateCode | Phase::CreateKernels
        ) {
            self.restart_timeout();
        }
        self.phase = phase;
    }

    /// A timed job checks for cancellation, so its grace period starts now. A compiler does not.
    pub fn abandon_job(&mut self) {
        self.is_abandoned = true;
        self.job.job_template.barrier = None;
        self.grace_deadline = if self.phase.is_build() {
            GRACE_PERIOD
        } else {
            self.clock.job_stopwatch.elapsed() + GRACE_PERIOD
        };
    }

    /// Stops blocking the barrier's generations before `generation`.
    pub fn advance_barrier(&self, generation: usize) {
        if let Some(member) = &self.job.job_template.barrier {
            member.advance_to_generation(generation);
        }
    }

    /// Whether it is blocked at a barrier that no member blocks any longer.
    pub fn can_pass_barrier(&self) -> bool {
        let member = self.job.job_template.barrier.as_ref();
        self.awaited_barrier_generation
            .is_some_and(|generation| member.is_none_or(|member| member.is_released(generation)))
    }

    pub fn restart_timeout(&mut self) {
        self.clock.timeout_stopwatch = Stopwatch::default();
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// Whether it waits for a lease, a barrier, or another job's timing to end.
    pub fn is_waiting(&self) -> bool {
        self.suspension == Some(Suspension::Paused)
            || matches!(self.lease_state, LeaseState::Requested(_))
            || self.awaited_barrier_generation.is_some()
    }

    /// Whether it competes for the cores. A lease's holder does not: it has exclusive use of the
    /// host, or runs on a GPU.
    pub fn needs_core(&self) -> bool {
        self.lease_state == LeaseState::None
            && self.awaited_barrier_generation.is_none()
            && self.blocked_time < BLOCKED_THRESHOLD
    }

    pub fn is_stalled(&self) -> bool {
        self.clock.job_stopwatch.elapsed() >= STALL_THRESHOLD
    }

    pub fn is_timed(&self) -> bool {
        self.job.job_class.is_timed()
    }

    pub fn resident_bytes(&self) -> u64 {
        self.resource_usage.resident_bytes
    }

    pub fn get_status(&self) -> JobStatus {
        let limit = if matches!(self.phase, Phase::Load | Phase::Query) {
            self.job.job_template.limits.load_timeout
        } else {
            self.job.job_template.limits.step_timeout
        };
        JobStatus {
            phase: self.phase,
            elapsed: self.clock.timeout_stopwatch.elapsed(),
            timeout: limit,
            is_waiting: self.is_waiting(),
            usage_sample: None,
            core_wait_fraction: 0.0,
            worker_pid: self.worker_pid,
        }
    }

    pub fn record_sample(&mut self, (usage, demand): (ResourceUsage, CpuDemand)) -> JobStatus {
        let cpu_time = usage
            .cpu_time
            .saturating_sub(std::mem::replace(&mut self.resource_usage, usage).cpu_time);
        self.peak_resident_bytes = self.peak_resident_bytes.max(usage.resident_bytes);
        let scheduled_time = self.clock.apply_sample(demand);
        if demand.is_runnable
            || demand.min_elapsed + demand.wait_time > scheduled_time.mul_f32(IDLE_CPU_FRACTION)
        {
            self.blocked_time = Duration::ZERO;
        } else {
            self.blocked_time += scheduled_time;
        }
        let preempted_time = std::mem::take(&mut self.preempted_time);
        if self.is_waiting() {
            return self.get_status();
        }
        let interval = (scheduled_time + preempted_time).max(MIN_RATE_INTERVAL);
        let wait_time = scheduled_time - demand.subtract_wait(scheduled_time) + preempted_time;
        JobStatus {
            usage_sample: Some((cpu_time.div_duration_f32(interval), usage.resident_bytes)),
            core_wait_fraction: wait_time.div_duration_f32(interval),
            ..self.get_status()
        }
    }

    /// Returns a failure if a limit is exceeded. Call it after [`Self::record_sample`], when wait
    /// time has been subtracted from the clock.
    pub fn check_limits(&self) -> Option<Failure> {
        let JobStatus {
            phase,
            elapsed,
            timeout: limit,
            ..
        } = self.get_status();
        let limits = &self.job.job_template.limits;
        let make_timeout_failure = |limit: Duration, suffix| {
            Failure::new(
                Outcome::TimedOut,
                format!(
                    "still {phase} after {}{suffix}",
                    text::format_seconds(limit.as_secs_f64())
                ),
            )
        };
        if self.is_abandoned && self.clock.job_stopwatch.elapsed() > self.grace_deadline {
            Some(Failure::cancelled())
        } else if self.resident_bytes() > limits.memory_limit_bytes {
            Some(Failure::new(
                Outcome::OutOfMemory,
                format!(
                    "exceeded the memory limit of {} while {phase}",
                    text::format_bytes(limits.memory_limit_bytes)
                ),
            ))
        } else if elapsed > limit {
            Some(make_timeout_failure(limit, ""))
        } else {
            limits
                .cpu_time_limit
                .filter(|limit| phase.is_build() && self.cpu_time() > *limit)
                .map(|limit| make_timeout_failure(limit, " of CPU time"))
        }
    }

    pub fn make_crash_failure(&self, crash: &WorkerCrash) -> Failure {
        let name = crash
            .library_name
            .as_deref()
            .and_then(|path| path.rsplit('/').next());
        let location = name.map_or_default(|name| format!(" in {name}"));
        Failure::new(
            Outcome::Crashed,
            format!("{}{location} while {}", crash.signal_name, self.phase),
        )
    }

    pub fn make_result(
        &self,
        result: Result<(), Failure>,
        output: String,
        crash: Option<WorkerCrash>,
    ) -> JobResult {
        JobResult {
            result,
            phase: self.phase,
            build_time: self.clock.build_stopwatch.elapsed(),
            cpu_time: self.cpu_time(),
            peak_resident_bytes: self.peak_resident_bytes,
            captured_output: output,
            crash,
            host_error: None,
        }
    }

    fn cpu_time(&self) -> Duration {
        self.resource_usage
            .cpu_time
            .saturating_sub(self.cpu_time_baseline)
    }
}
