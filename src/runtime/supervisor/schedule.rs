//! Decides which jobs start, which get their hardware, and which are suspended meanwhile.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::queue::{JobQueue, QueuedJob};
use super::{PooledWorker, Supervisor};
use crate::runtime::connection::WorkerConnection;
use crate::runtime::launch::LaunchOptions;
use crate::runtime::lease::{self, HardwareLock, LeaseState};
use crate::runtime::running::{RunningJob, Suspension};
use crate::runtime::{
    HostError, JobResult, JobUpdate, RuntimeEvent, ScheduledJob, WorkerEnvironment,
};

/// A wait for another clscope process is reported after this long. Its timings take about a second
/// each.
const LOCK_NOTICE_DELAY: Duration = Duration::from_secs(3);

impl Supervisor {
    pub(super) fn enqueue_job(&mut self, job: ScheduledJob) {
        tracing::debug!(job = job.job_id.0, kind = job.kind_name, "job queued");
        let running = list_driver_jobs(&self.workers, &job.job_template.environment);
        match self
            .job_queues
            .iter_mut()
            .find(|queue| Arc::ptr_eq(&queue.environment, &job.job_template.environment))
        {
            Some(queue) => queue.push(job, &running),
            None => self
                .job_queues
                .push_mut(JobQueue::new(job.job_template.environment.clone()))
                .push(job, &running),
        }
    }

    pub(super) fn schedule_jobs(&mut self) {
        self.workers
            .iter_mut()
            .for_each(PooledWorker::resume_from_barrier);
        if !self.iter_running_jobs().any(|running| {
            running.lease_state == LeaseState::Held && running.job.job_template.gpu_id.is_none()
        }) {
            self.start_jobs();
        }
        let lease_holders = self.lock_hardware();
        let is_host_leased = lease_holders
            .iter()
            .filter_map(|&index| self.workers[index].job())
            .any(|job| job.job_template.gpu_id.is_none());
        let jobs = self
            .workers
            .iter_mut()
            .enumerate()
            .filter_map(|(index, worker)| Some((index, worker.running_job.as_mut()?)));
        let preempted = self.core_budget.select_preempted_jobs(jobs, Instant::now());
        // The others stop before the timing starts.
        for (index, worker) in self.workers.iter_mut().enumerate() {
            let suspension = match worker.lease_state() {
                LeaseState::None if is_host_leased => Some(Suspension::Paused),
                LeaseState::None if preempted.contains(&index) => Some(Suspension::Preempted),
                // After Ctrl-Z, another process may have taken the hardware.
                LeaseState::Held if !lease_holders.contains(&index) => Some(Suspension::Paused),
                _ => None,
            };
            worker.set_suspension(suspension);
        }
        for index in lease_holders {
            if self.workers[index].lease_state() != LeaseState::Held {
                self.workers[index].grant_lease();
            }
        }
    }

    fn iter_running_jobs(&self) -> impl Iterator<Item = &RunningJob> {
        self.workers
            .iter()
            .filter_map(|worker| worker.running_job.as_ref())
    }

    /// Returns the indices of the workers that hold or may now get their lease, and have excluded
    /// other processes.
    fn lock_hardware(&mut self) -> Vec<usize> {
        let lease_requests: Vec<lease::LeaseRequest> = (self.workers.iter())
            .map(|worker| {
                (
                    worker.lease_state(),
                    worker
                        .job()
                        .and_then(|job| job.job_template.gpu_id.as_ref()),
                )
            })
            .collect();
        let has_new_builds = self.iter_running_jobs().any(|running| {
            // A job that waits for a lease does not age, and must not delay the requests ahead of
            // it.
            !running.is_timed() && !running.is_stalled() && running.lease_state == LeaseState::None
        });
        let granted = lease::select_grants(&lease_requests, has_new_builds);
        let mut lease_holders = Vec::new();
        self.is_waiting_for_lock = false;
        for (index, worker) in self.workers.iter_mut().enumerate() {
            let Some(running) = &mut worker.running_job else {
                continue;
            };
            if running.lease_state != LeaseState::Held && !granted.contains(&index) {
                running.hardware_lock = None;
                continue;
            }
            let lock = running.hardware_lock.take();
            let lock = lock.map_or_else(
                || HardwareLock::open(running.job.job_template.gpu_id.as_ref()),
                Ok,
            );
            let (is_acquired, mut lock) =
                match lock.and_then(|mut lock| Ok((lock.try_acquire()?, lock))) {
                    Ok(result) => result,
                    Err(error) => {
                        if !std::mem::replace(&mut self.has_reported_lock_error, true) {
                            self.event_sink.send(RuntimeEvent::Notice(format!(
                                "timings may overlap those of other clscope processes: \
                             cannot acquire the lock file ({error}); \
                             set CLSCOPE_LOCK_DIR to a writable directory"
                            )));
                        }
                        (true, HardwareLock::new_disabled())
                    }
                };
            if is_acquired {
                lease_holders.push(index);
            } else {
                self.is_waiting_for_lock = true;
                if lock.should_report_wait(LOCK_NOTICE_DELAY) {
                    let hardware = if running.job.job_template.gpu_id.is_some() {
                        "GPU"
                    } else {
                        "CPU"
                    };
                    self.event_sink.send(RuntimeEvent::Notice(format!(
                        "waiting for another clscope process to release the {hardware}"
                    )));
                }
            }
            running.hardware_lock = Some(lock);
        }
        lease_holders
    }

    fn start_jobs(&mut self) {
        // Some environments are created for a single job.
        self.job_queues
            .retain(|queue| Arc::strong_count(&queue.environment) > 1);
        while let Some(queued) = self.pop_job() {
            self.start_job(queued);
        }
    }

    /// Round-robin between drivers: a queue that has started a job moves to the back.
    fn pop_job(&mut self) -> Option<QueuedJob> {
        let has_capacity = self.core_budget.has_capacity(self.iter_running_jobs());
        let (index, queued) =
            self.job_queues
                .iter_mut()
                .enumerate()
                .find_map(|(index, queue)| {
                    let running = list_driver_jobs(&self.workers, &queue.environment);
                    Some((
                        index,
                        queue.pop(&running, has_capacity, self.core_budget.core_count)?,
                    ))
                })?;
        self.job_queues[index..].rotate_left(1);
        Some(queued)
    }

    fn start_job(
        &mut self,
        QueuedJob {
            job,
            is_interactive,
        }: QueuedJob,
    ) {
        let idle = self.workers.iter_mut().filter(|worker| {
            !worker.is_retired() && worker.connection.can_run_job(&job.job_template)
        });
        // Prefer the most recently used worker: its caches are warm, and the others can time out.
        if let Some(worker) = idle
            .filter(|worker| worker.running_job.is_none())
            .min_by_key(|worker| worker.idle_time())
        {
            return worker.start_job(job, is_interactive);
        }
        let options = LaunchOptions {
            scratch_directory: self.scratch_directory.path(),
            loader_path: self.loader_path.as_deref(),
        };
        match WorkerConnection::start(&job.job_template, &options) {
            Ok(connection) => self
                .workers
                .push_mut(PooledWorker::new(connection, self.event_sink.clone()))
                .start_job(job, is_interactive),
            Err(error) => {
                let error = HostError::from_launch_error(self.scratch_directory.path(), &error);
                let job_result = JobResult {
                    host_error: Some(error.clone()),
                    ..JobResult::from_failure(error.to_failure())
                };
                self.event_sink.send(RuntimeEvent::HostError(error));
                job.send_update(JobUpdate::Finished(job_result));
            }
        }
    }
}

fn list_driver_jobs<'a>(
    workers: &'a [PooledWorker],
    environment: &Arc<dyn WorkerEnvironment>,
) -> Vec<&'a RunningJob> {
    workers
        .iter()
        .filter(|worker| worker.connection.has_environment(environment))
        .filter_map(|worker| worker.running_job.as_ref())
        .collect()
}
