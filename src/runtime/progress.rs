//! A running job's latest status and its recent samples.

use std::collections::VecDeque;

use super::JobStatus;

/// Enough for the widest sparkline.
const MAX_SAMPLE_COUNT: usize = 300;
/// [`JobProgress::classify_activity`] uses this many samples: two seconds.
const RECENT_SAMPLE_COUNT: usize = 20;
const SAMPLES_PER_SECOND: u64 = 10;
const MIN_GROWTH_BYTES_PER_SECOND: u64 = 20 << 20;
/// A healthy compiler exceeds this growth per second of CPU time for a second or two, and an
/// unbounded macro expansion for as long as it runs.
const MIN_RUNAWAY_GROWTH_BYTES: u64 = 50 << 20;
const RUNAWAY_CPU_SECONDS: usize = 4;
/// A job that uses less CPU than this, and is seldom runnable, is blocked.
const MAX_BLOCKED_CORE_USAGE: f32 = 0.02;
/// A job that waits for a core for more than this fraction of the time is starved.
const STARVED_WAIT_FRACTION: f32 = 0.6;

#[derive(Clone, Debug)]
pub struct JobProgress {
    pub status: JobStatus,
    /// Cores in use and resident bytes, sampled at 10 Hz.
    pub usage_samples: VecDeque<(f32, u64)>,
    /// [`JobStatus::core_wait_fraction`] of the recent samples.
    core_wait_fractions: VecDeque<f32>,
}

/// A job's recent resource usage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobActivity {
    Busy,
    /// It is not runnable, so it waits for a lock, a device or a file.
    Blocked,
    /// It is runnable, and other processes have the cores.
    Starved {
        wait_percent: u8,
    },
    MemoryGrowing {
        bytes_per_second: u64,
    },
}

impl JobProgress {
    pub fn record_status(progress: &mut Option<Self>, status: JobStatus) {
        let progress = progress.get_or_insert_with(|| Self {
            status,
            usage_samples: VecDeque::new(),
            core_wait_fractions: VecDeque::new(),
        });
        progress.status = status;
        if let Some(sample) = status.usage_sample {
            progress.usage_samples.push_back(sample);
            progress.usage_samples.retain_back(MAX_SAMPLE_COUNT);
            progress
                .core_wait_fractions
                .push_back(status.core_wait_fraction);
            progress
                .core_wait_fractions
                .retain_back(RECENT_SAMPLE_COUNT);
        }
    }

    /// Whether resident memory has grown fast in each of the last few seconds of CPU time.
    pub fn has_runaway_growth(&self) -> bool {
        let mut checkpoints: Vec<u64> = Vec::new();
        let mut cpu_seconds = 0.0;
        for &(cores, bytes) in self.usage_samples.iter().rev() {
            if cpu_seconds >= checkpoints.len() as f32 {
                checkpoints.push(bytes);
            }
            cpu_seconds += cores.min(1.0) / SAMPLES_PER_SECOND as f32;
        }
        checkpoints
            .get(..=RUNAWAY_CPU_SECONDS)
            .is_some_and(|checkpoints| {
                (checkpoints.windows(2)).all(|pair| pair[0] >= pair[1] + MIN_RUNAWAY_GROWTH_BYTES)
            })
    }

    /// `None` until there are enough samples.
    pub fn classify_activity(&self) -> Option<JobActivity> {
        let first_index = self.usage_samples.len().checked_sub(RECENT_SAMPLE_COUNT)?;
        let recent_cores = self
            .usage_samples
            .range(first_index..)
            .map(|(cores, _)| cores);
        let cores = recent_cores.sum::<f32>() / RECENT_SAMPLE_COUNT as f32;
        let (_, first_bytes) = self.usage_samples[first_index];
        let (_, last_bytes) = *self.usage_samples.back()?;
        let growth_bytes_per_second = last_bytes.saturating_sub(first_bytes) * SAMPLES_PER_SECOND
            / (RECENT_SAMPLE_COUNT as u64 - 1);
        let wait_fraction =
            self.core_wait_fractions.iter().sum::<f32>() / RECENT_SAMPLE_COUNT as f32;
        Some(if growth_bytes_per_second >= MIN_GROWTH_BYTES_PER_SECOND {
            JobActivity::MemoryGrowing {
                bytes_per_second: growth_bytes_per_second,
            }
        } else if wait_fraction > STARVED_WAIT_FRACTION {
            JobActivity::Starved {
                wait_percent: (wait_fraction * 100.0).round() as u8,
            }
        } else if cores < MAX_BLOCKED_CORE_USAGE && wait_fraction < 1.0 - STARVED_WAIT_FRACTION {
            JobActivity::Blocked
        } else {
            JobActivity::Busy
        })
    }
}

impl std::fmt::Display for JobActivity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Busy => f.write_str("busy on the CPU"),
            Self::Blocked => f.write_str("blocked, using no CPU"),
            Self::Starved { wait_percent } => {
                write!(f, "waiting for a core {wait_percent}% of the time")
            }
            Self::MemoryGrowing { bytes_per_second } => {
                write!(
                    f,
                    "RSS growing at {}/s",
                    crate::text::format_bytes(*bytes_per_second)
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classify_activity(sample_count: u64, cores: f32, step_bytes: u64) -> Option<JobActivity> {
        let mut progress = None;
        for index in 0..sample_count {
            JobProgress::record_status(
                &mut progress,
                JobStatus {
                    usage_sample: Some((cores, index * step_bytes)),
                    ..crate::testing::make_job_status(0.0)
                },
            );
        }
        progress?.classify_activity()
    }

    #[test]
    fn classifies_runnable_job_without_core_as_starved() {
        let mut progress = None;
        for _ in 0..RECENT_SAMPLE_COUNT {
            let status = JobStatus {
                usage_sample: Some((0.01, 0)),
                core_wait_fraction: 0.99,
                ..crate::testing::make_job_status(0.0)
            };
            JobProgress::record_status(&mut progress, status);
        }
        assert_eq!(
            progress.unwrap().classify_activity(),
            Some(JobActivity::Starved { wait_percent: 99 })
        );
    }

    #[test]
    fn only_fast_and_sustained_growth_is_runaway() {
        // Each segment is a sample count and the growth in MiB at each sample.
        let is_runaway = |cores: f32, segments: &[(usize, u64)]| {
            let mut progress = None;
            let mut bytes = 0;
            for &(sample_count, step) in segments {
                for _ in 0..sample_count {
                    bytes += step << 20;
                    let status = JobStatus {
                        usage_sample: Some((cores, bytes)),
                        ..crate::testing::make_job_status(0.0)
                    };
                    JobProgress::record_status(&mut progress, status);
                }
            }
            progress.unwrap().has_runaway_growth()
        };
        assert!(is_runaway(1.0, &[(50, 10)]));
        assert!(is_runaway(0.2, &[(250, 2)]));
        assert!(!is_runaway(1.0, &[(100, 4)]));
        assert!(!is_runaway(1.0, &[(50, 0), (20, 30)]));
    }

    #[test]
    fn classifies_busy_blocked_and_growing_jobs() {
        assert_eq!(classify_activity(5, 0.0, 0), None);
        assert_eq!(classify_activity(30, 0.3, 1000), Some(JobActivity::Busy));
        assert_eq!(classify_activity(30, 0.0, 0), Some(JobActivity::Blocked));
        assert_eq!(
            classify_activity(30, 1.0, 10 << 20),
            Some(JobActivity::MemoryGrowing {
                bytes_per_second: 100 << 20
            })
        );
    }
}
