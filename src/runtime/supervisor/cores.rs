//! How many workers may be runnable, and which.

use std::time::{Duration, Instant};

use crate::runtime::running::RunningJob;

/// How long a job runs before it yields to a preempted job of the same priority.
const TIME_SLICE: Duration = Duration::from_millis(500);

/// In descending order of priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum JobPriority {
    Interactive,
    Normal,
    /// It may be hung.
    Stalled,
}

impl JobPriority {
    fn from_running_job(running: &RunningJob) -> Self {
        if running.is_stalled() && !running.is_abandoned {
            Self::Stalled
        } else if running.is_interactive || running.is_abandoned {
            // A save may be waiting for an abandoned job's warm worker.
            Self::Interactive
        } else {
            Self::Normal
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct CoreBudget {
    pub core_count: usize,
}

impl CoreBudget {
    /// The builds that keep starting when stalled or timed jobs have every core.
    fn reserved_core_count(self) -> usize {
        self.core_count.div_ceil(2)
    }

    /// Whether a queued build may start beside these jobs, which are those of all drivers.
    pub fn has_capacity<'a>(self, jobs: impl Iterator<Item = &'a RunningJob>) -> bool {
        let mut runnable_count = 0;
        let mut new_build_count = 0;
        for running in jobs.filter(|running| running.needs_core()) {
            runnable_count += 1;
            new_build_count += usize::from(!running.is_timed() && !running.is_stalled());
        }
        runnable_count < self.core_count || new_build_count < self.reserved_core_count()
    }

    /// Returns the indices of the jobs to suspend: those beyond the budget, by priority and then
    /// round-robin.
    pub fn select_preempted_jobs<'a>(
        self,
        jobs: impl Iterator<Item = (usize, &'a mut RunningJob)>,
        now: Instant,
    ) -> Vec<usize> {
        let mut order = Vec::new();
        for (index, running) in jobs.filter(|(_, running)| running.needs_core()) {
            if running.suspension.is_some() {
                running.slice_started_at = now;
            } else if now.duration_since(running.slice_started_at) >= TIME_SLICE {
                running.queued_at = now;
                running.slice_started_at = now;
            }
            let sort_key = (JobPriority::from_running_job(running), running.queued_at);
            order.push((sort_key, index));
        }
        order.sort();
        order
            .into_iter()
            .skip(self.core_count + self.reserved_core_count())
            .map(|(_, index)| index)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::running::Suspension;
    use crate::runtime::supervisor::testing::{JobState, make_running_job};

    const TWO_CORES: CoreBudget = CoreBudget { core_count: 2 };

    #[test]
    fn stalled_and_blocked_jobs_leave_capacity() {
        use JobState::{Blocked, New, Stalled};
        let has_capacity = |states: &[JobState]| {
            TWO_CORES.has_capacity(
                states
                    .iter()
                    .copied()
                    .map(make_running_job)
                    .collect::<Vec<_>>()
                    .iter(),
            )
        };
        assert!(
            has_capacity(&[New])
                && has_capacity(&[Stalled; 4])
                && has_capacity(&[New, Blocked, Blocked])
        );
        assert!(!has_capacity(&[New, New]) && !has_capacity(&[New, Stalled]));
    }

    #[test]
    fn stalled_jobs_share_remaining_cores_round_robin() {
        use JobState::{Blocked, Interactive, New, Stalled};
        let mut jobs = [Stalled, Stalled, Stalled, New, Interactive, Blocked].map(make_running_job);
        let started_at = Instant::now();
        let mut running_stalled = Vec::new();
        for slice in 0..4 {
            let preempted = TWO_CORES.select_preempted_jobs(
                jobs.iter_mut().enumerate(),
                started_at + slice * TIME_SLICE,
            );
            assert!(
                preempted.len() == 2 && preempted.iter().all(|index| *index < 3),
                "{preempted:?}"
            );
            for (index, running) in jobs.iter_mut().enumerate() {
                running.suspension = preempted.contains(&index).then_some(Suspension::Preempted);
            }
            running_stalled.extend((0..3).filter(|index| !preempted.contains(index)));
        }
        assert_eq!(running_stalled, [0, 1, 2, 0]);
    }
}
