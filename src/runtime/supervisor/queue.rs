//! One driver's waiting jobs, and which of them may start.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::runtime::running::RunningJob;
use crate::runtime::{JobClass, JobId, ScheduledJob, WorkerEnvironment};

/// How many more of a driver's builds than there are cores may be in progress. Each hung one holds
/// its memory.
const MAX_EXTRA_BUILD_COUNT: usize = 4;
/// How many of a driver's latest saves start without waiting for a core. A header's save can
/// rebuild every file.
const MAX_INTERACTIVE_BUILD_COUNT: usize = 2;

pub struct QueuedJob {
    pub job: ScheduledJob,
    /// Whether it starts when no core is free, by preempting another job.
    pub is_interactive: bool,
}

pub struct JobQueue {
    pub environment: Arc<dyn WorkerEnvironment>,
    timed_jobs: VecDeque<ScheduledJob>,
    untimed_jobs: VecDeque<QueuedJob>,
}

impl JobQueue {
    pub fn new(environment: Arc<dyn WorkerEnvironment>) -> Self {
        Self {
            environment,
            timed_jobs: VecDeque::new(),
            untimed_jobs: VecDeque::new(),
        }
    }

    /// `running` are this driver's jobs.
    pub fn push(&mut self, job: ScheduledJob, running: &[&RunningJob]) {
        if job.is_awaited {
            self.untimed_jobs.push_front(QueuedJob {
                job,
                is_interactive: false,
            });
        } else if job.job_class.is_timed() {
            self.timed_jobs.push_back(job);
        } else if job.job_template.is_urgent {
            self.untimed_jobs.push_front(QueuedJob {
                job,
                is_interactive: true,
            });
            if let Some(older) = self.untimed_jobs.get_mut(MAX_INTERACTIVE_BUILD_COUNT) {
                older.is_interactive = false;
            }
        } else {
            // Each driver loads and begins its first build at once, so that one that hangs delays
            // no other's result.
            let mut others = self
                .untimed_jobs
                .iter()
                .map(|queued| &queued.job)
                .chain(running.iter().map(|running| &running.job));
            let is_interactive = match job.job_class {
                JobClass::Load => true,
                JobClass::CompilerQuery { .. } => others.next().is_none(),
                JobClass::Compile => !others.any(|other| other.job_class == JobClass::Compile),
                _ => false,
            };
            self.untimed_jobs.push_back(QueuedJob {
                job,
                is_interactive,
            });
        }
    }

    pub fn remove(&mut self, id: JobId) -> Option<ScheduledJob> {
        match self
            .untimed_jobs
            .iter()
            .position(|queued| queued.job.job_id == id)
        {
            Some(index) => self.untimed_jobs.remove(index).map(|queued| queued.job),
            None => self
                .timed_jobs
                .remove(self.timed_jobs.iter().position(|job| job.job_id == id)?),
        }
    }

    /// The next job that may start beside this driver's `running` ones.
    pub fn pop(
        &mut self,
        running: &[&RunningJob],
        has_capacity: bool,
        core_count: usize,
    ) -> Option<QueuedJob> {
        if self
            .untimed_jobs
            .front()
            .is_some_and(|queued| can_start_job(queued, running, has_capacity, core_count))
        {
            return self.untimed_jobs.pop_front();
        }
        // A device does one timed job at a time of each kind, so that a benchmark does not delay
        // the run of a saved spec.
        let get_slot = |job: &ScheduledJob| (job.kind_name, job.job_class);
        let is_slot_free = |job: &ScheduledJob| {
            running
                .iter()
                .all(|running| running.job.is_awaited || get_slot(&running.job) != get_slot(job))
        };
        let job = self
            .timed_jobs
            .remove(self.timed_jobs.iter().position(is_slot_free)?)?;
        Some(QueuedJob {
            job,
            is_interactive: false,
        })
    }
}

fn can_start_job(
    queued: &QueuedJob,
    running: &[&RunningJob],
    has_capacity: bool,
    core_count: usize,
) -> bool {
    // The thread that awaits a job limits how many it runs concurrently.
    if queued.job.is_awaited {
        return true;
    }
    let builds = || running.iter().filter(|running| !running.is_timed());
    let new_builds = || builds().filter(|running| !running.is_stalled());
    // A worker that is warming up, or finishing an abandoned build, will be ready sooner than a new
    // one.
    if new_builds()
        .any(|running| running.job.job_class == JobClass::CompilerQuery { is_warm_up: true })
    {
        return false;
    }
    if has_capacity && builds().count() < core_count + MAX_EXTRA_BUILD_COUNT {
        return true;
    }
    queued.is_interactive
        && !new_builds().any(|running| running.is_abandoned)
        && new_builds()
            .filter(|running| running.is_interactive)
            .count()
            < MAX_INTERACTIVE_BUILD_COUNT
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::supervisor::testing::{JobState, make_job, make_running_job};

    /// Returns the ids of the jobs that start on a machine with no free core.
    fn start_without_capacity(
        jobs: impl Iterator<Item = ScheduledJob>,
        mut running: Vec<RunningJob>,
    ) -> Vec<u64> {
        let mut queue = JobQueue::new(make_job(0).job_template.environment);
        jobs.for_each(|job| queue.push(job, &Vec::from_iter(&running)));
        let mut started = Vec::new();
        while let Some(QueuedJob {
            job,
            is_interactive,
        }) = queue.pop(&Vec::from_iter(&running), false, 2)
        {
            started.push(job.job_id.0);
            running.push(RunningJob::new(job, Default::default(), is_interactive));
        }
        started
    }

    #[test]
    fn only_first_queued_build_starts_without_free_core() {
        assert_eq!(
            start_without_capacity((1..=9).map(make_job), Vec::new()),
            [1]
        );
    }

    #[test]
    fn latest_urgent_jobs_start_despite_stalled_jobs() {
        let saves = (1..=9).map(|id| {
            let mut job = make_job(id);
            job.job_template.is_urgent = true;
            job
        });
        assert_eq!(
            start_without_capacity(saves, [JobState::Stalled; 9].map(make_running_job).into()),
            [9, 8]
        );
    }
}
