//! Determines a source's failure signature, and tests whether a candidate reproduces it.

use std::fmt;
use std::time::{Duration, Instant};

use crate::outcome::{Outcome, Phase};
use crate::runtime::CancellationCheck;

const TARGET_DEVICE_INDEX: usize = 0;
/// A source that builds this many times, or for this long, is assumed never to crash.
const MAX_DETECTION_ATTEMPTS: usize = 24;
const DETECTION_TIMEOUT: Duration = Duration::from_secs(20);
/// The minimum number of builds from which a crash's reproduction rate is estimated.
const MIN_RATE_SAMPLE_COUNT: usize = 4;
const MAX_ATTEMPTS_PER_CANDIDATE: usize = 12;
/// A reference device must build the original this many times, or for this long.
const REFERENCE_BUILD_COUNT: usize = 6;
const REFERENCE_BUILD_SECONDS: f64 = 2.0;

/// Builds on the target device, which has index 0, and on the other devices.
pub trait CandidateBuilder: Sync {
    fn device_count(&self) -> usize;
    /// Without `cpu_limit`, the user's limits apply.
    fn build_source(
        &self,
        device: usize,
        text: &str,
        cpu_limit: Option<Duration>,
        is_cancelled: CancellationCheck,
    ) -> BuildAttempt;
    /// Measures the CPU time to build a trivial kernel on the target device.
    fn measure_trivial_kernel_time(&self, is_cancelled: CancellationCheck) -> Duration;
    /// Builds on the target device in a new process. An intermittent crash depends on memory
    /// layout, so a process that has built a source once usually builds it again.
    fn build_in_new_process(
        &self,
        text: &str,
        cpu_limit: Option<Duration>,
        is_cancelled: CancellationCheck,
    ) -> BuildAttempt;
}

#[derive(Clone, Debug)]
pub struct BuildAttempt {
    pub outcome: Outcome,
    pub phase: Phase,
    pub signal_name: Option<String>,
    /// The first error, or else the failure's message.
    pub error_message: String,
    pub duration_seconds: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum FailureSignature {
    /// A timeout or memory exhaustion. The same defect can cause either.
    Hang(Phase),
    Crash(Phase, String),
    Error(String),
    WrongResult,
    /// A write to the guard region of a buffer.
    OutOfBoundsWrite,
}

impl FailureSignature {
    pub(super) fn from_attempt(attempt: &BuildAttempt) -> Option<Self> {
        match attempt.outcome {
            _ if !attempt.phase.is_build() => None,
            Outcome::TimedOut | Outcome::OutOfMemory => Some(Self::Hang(attempt.phase)),
            Outcome::Crashed => Some(Self::Crash(
                attempt.phase,
                attempt.signal_name.clone().unwrap_or_default(),
            )),
            Outcome::Failed => Some(Self::Error(attempt.error_message.clone())),
            _ => None,
        }
    }

    fn matches_attempt(&self, attempt: &BuildAttempt) -> bool {
        Self::from_attempt(attempt).as_ref() == Some(self)
    }
}

impl fmt::Display for FailureSignature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hang(phase) => write!(f, "hangs while {phase}"),
            Self::Crash(phase, signal) => write!(f, "crashes with {signal} while {phase}"),
            Self::Error(message) => write!(f, "fails with: {message}"),
            Self::WrongResult => f.write_str("gives a wrong result"),
            Self::OutOfBoundsWrite => f.write_str("writes outside a buffer"),
        }
    }
}

/// How often builds of the original source reproduced the failure.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReproductionRate {
    pub failure_count: usize,
    pub attempt_count: usize,
}

impl ReproductionRate {
    pub fn is_intermittent(self) -> bool {
        self.failure_count < self.attempt_count
    }

    /// Returns the number of attempts that reproduces the failure with 90% probability.
    pub(super) fn compute_required_attempts(self) -> usize {
        let miss_probability = 1.0 - self.failure_count as f64 / self.attempt_count as f64;
        (1..MAX_ATTEMPTS_PER_CANDIDATE)
            .find(|attempt_count| miss_probability.powi(*attempt_count as i32) <= 0.1)
            .unwrap_or(MAX_ATTEMPTS_PER_CANDIDATE)
    }
}

/// A candidate is interesting if it reproduces the failure and builds on the reference devices.
pub struct InterestingnessTest<'a> {
    candidate_builder: &'a dyn CandidateBuilder,
    pub failure_signature: FailureSignature,
    pub reproduction_rate: ReproductionRate,
    /// The other devices that reliably build the original, fastest first.
    pub reference_device_indices: Vec<usize>,
    /// The number of reference devices that build every candidate. The others build only the
    /// final result.
    screening_device_count: usize,
}

impl<'a> InterestingnessTest<'a> {
    /// Returns `None` if `text` builds. `cpu_limit` avoids waiting for the full timeout twice.
    pub fn from_original(
        compilers: &'a dyn CandidateBuilder,
        text: &str,
        cpu_limit: Duration,
        is_cancelled: CancellationCheck,
    ) -> Option<Self> {
        let build_on = |device| compilers.build_source(device, text, Some(cpu_limit), is_cancelled);
        std::thread::scope(|scope| {
            let reference_thread =
                scope.spawn(|| find_reference_devices(compilers.device_count(), &build_on));
            let (signature, reproduction_rate) =
                measure_failure(compilers, text, cpu_limit, is_cancelled)?;
            Some(Self {
                candidate_builder: compilers,
                failure_signature: signature,
                reproduction_rate,
                reference_device_indices: reference_thread.join().unwrap_or_default(),
                screening_device_count: 1,
            })
        })
    }

    /// Reference devices build first, since a compile error is much faster than a timeout.
    pub fn is_interesting(
        &self,
        text: &str,
        cpu_limit: Duration,
        is_cancelled: CancellationCheck,
    ) -> bool {
        let cpu_limit = Some(cpu_limit);
        let attempt_count = self.reproduction_rate.compute_required_attempts();
        self.reference_device_indices
            .iter()
            .take(self.screening_device_count)
            .all(|device| self.builds_on_reference(*device, text, cpu_limit, is_cancelled))
            && self.reproduces_failure(text, attempt_count, cpu_limit, is_cancelled)
    }

    /// Builds the result with the user's limits and no concurrent builds. A reference device that
    /// rejects it then builds every later candidate.
    pub fn confirm_result(&mut self, text: &str, is_cancelled: CancellationCheck) -> bool {
        if let Some(index) = self
            .reference_device_indices
            .iter()
            .position(|device| !self.builds_on_reference(*device, text, None, is_cancelled))
        {
            if index >= self.screening_device_count {
                self.reference_device_indices
                    .swap(index, self.screening_device_count);
                self.screening_device_count += 1;
            }
            return false;
        }
        let attempt_count = if matches!(self.failure_signature, FailureSignature::Crash(..)) {
            2 * self.reproduction_rate.compute_required_attempts() + 1
        } else {
            1
        };
        self.reproduces_failure(text, attempt_count, None, is_cancelled)
    }

    /// Retries after a crash, since a reference device may have an unrelated intermittent one.
    fn builds_on_reference(
        &self,
        device: usize,
        text: &str,
        cpu_limit: Option<Duration>,
        is_cancelled: CancellationCheck,
    ) -> bool {
        for _ in 0..MAX_ATTEMPTS_PER_CANDIDATE {
            let attempt =
                self.candidate_builder
                    .build_source(device, text, cpu_limit, is_cancelled);
            if attempt.outcome != Outcome::Crashed {
                return attempt.outcome == Outcome::Ok;
            }
        }
        false
    }

    /// Retries only after a successful build, since a compile error is deterministic.
    fn reproduces_failure(
        &self,
        text: &str,
        attempt_count: usize,
        cpu_limit: Option<Duration>,
        is_cancelled: CancellationCheck,
    ) -> bool {
        for _ in 0..attempt_count {
            let attempt = if self.reproduction_rate.is_intermittent() {
                self.candidate_builder
                    .build_in_new_process(text, cpu_limit, is_cancelled)
            } else {
                self.candidate_builder.build_source(
                    TARGET_DEVICE_INDEX,
                    text,
                    cpu_limit,
                    is_cancelled,
                )
            };
            if attempt.outcome != Outcome::Ok {
                return self.failure_signature.matches_attempt(&attempt);
            }
        }
        false
    }
}

/// Builds `text` on the target device until it fails, and then estimates the reproduction rate.
fn measure_failure(
    compilers: &dyn CandidateBuilder,
    text: &str,
    cpu_limit: Duration,
    is_cancelled: CancellationCheck,
) -> Option<(FailureSignature, ReproductionRate)> {
    let build_in_new_process =
        || compilers.build_in_new_process(text, Some(cpu_limit), is_cancelled);
    let started_at = Instant::now();
    let mut attempt_count = 0;
    let signature = loop {
        if attempt_count == MAX_DETECTION_ATTEMPTS
            || is_cancelled()
            || started_at.elapsed() >= DETECTION_TIMEOUT
        {
            return None;
        }
        attempt_count += 1;
        let attempt = if attempt_count == 1 {
            compilers.build_source(TARGET_DEVICE_INDEX, text, Some(cpu_limit), is_cancelled)
        } else {
            build_in_new_process()
        };
        if let Some(signature) = FailureSignature::from_attempt(&attempt) {
            break signature;
        }
    };
    let mut rate = ReproductionRate {
        failure_count: 1,
        attempt_count,
    };
    // Only crashes are intermittent.
    if matches!(signature, FailureSignature::Crash(..)) {
        for _ in 0..(2 * attempt_count).max(MIN_RATE_SAMPLE_COUNT - 1) {
            rate.attempt_count += 1;
            rate.failure_count += usize::from(signature.matches_attempt(&build_in_new_process()));
        }
    }
    Some((signature, rate))
}

/// Lists the other devices on which every build succeeds, by increasing mean build time.
fn find_reference_devices(
    device_count: usize,
    build_on: &(dyn Fn(usize) -> BuildAttempt + Sync),
) -> Vec<usize> {
    let measure_device = |device| {
        let mut build_count = 0;
        let mut total_seconds = 0.0;
        while build_count < REFERENCE_BUILD_COUNT && total_seconds < REFERENCE_BUILD_SECONDS {
            let attempt = build_on(device);
            if attempt.outcome != Outcome::Ok {
                return None;
            }
            build_count += 1;
            total_seconds += attempt.duration_seconds;
        }
        Some((total_seconds / build_count as f64, device))
    };
    let mut timings: Vec<(f64, usize)> = std::thread::scope(|scope| {
        let threads: Vec<_> = (1..device_count)
            .map(|device| scope.spawn(move || measure_device(device)))
            .collect();
        threads
            .into_iter()
            .filter_map(|thread| thread.join().ok()?)
            .collect()
    });
    timings.sort_by(|a, b| a.0.total_cmp(&b.0));
    timings.into_iter().map(|(_, device)| device).collect()
}
