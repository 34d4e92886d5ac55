//! The supervisor thread. It owns every worker, and blocks until a worker message, a command or a
//! timer is ready.

mod attribution;
mod cores;
mod queue;
mod schedule;
#[cfg(test)]
mod testing;
mod worker;

use std::io;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use super::connection::WorkerConnection;
use super::running::Suspension;
use super::{
    EventSink, HostError, JobId, JobResult, JobUpdate, RuntimeEvent, RuntimeSettings, ScheduledJob,
};
use crate::os::{self, HostMonitor, ScratchDirectory, Waker};
use crate::outcome::{Failure, Outcome};
use cores::CoreBudget;
use queue::JobQueue;
use worker::PooledWorker;

const SAMPLE_PERIOD: Duration = Duration::from_millis(100);
/// How often a lock that another clscope process holds is tried again.
const LOCK_POLL_PERIOD: Duration = Duration::from_millis(5);
/// How long quitting waits for killed workers, so that none writes to a directory that is being
/// removed.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(300);
/// A smaller worker is not considered the cause of low system memory.
const LARGE_WORKER_BYTES: u64 = 512 << 20;
const MAX_SYSTEM_MEMORY_FRACTION: f64 = 15.0 / 16.0;
const MEMORY_RELEASE_DELAY: Duration = Duration::from_secs(2);

pub enum SupervisorCommand {
    Submit(ScheduledJob),
    Cancel(JobId),
    Abandon(JobId),
    /// The sender is dropped when the process resumes.
    SuspendProcess(Sender<()>),
    Quit,
}

pub struct Supervisor {
    event_sink: EventSink<RuntimeEvent>,
    idle_timeout: Duration,
    core_budget: CoreBudget,
    job_queues: Vec<JobQueue>,
    workers: Vec<PooledWorker>,
    /// Killed and not yet reaped, with the time of the kill.
    killed_workers: Vec<(WorkerConnection, Instant)>,
    sampled_at: Instant,
    is_waiting_for_lock: bool,
    has_reported_lock_error: bool,
    scratch_directory: ScratchDirectory,
    loader_path: LazyLock<Option<PathBuf>>,
}

impl Supervisor {
    pub fn new(settings: RuntimeSettings, sink: EventSink<RuntimeEvent>) -> io::Result<Self> {
        Ok(Self {
            event_sink: sink,
            idle_timeout: settings.idle_timeout,
            loader_path: LazyLock::new(settings.find_loader),
            core_budget: CoreBudget {
                core_count: os::get_core_count(),
            },
            job_queues: Vec::new(),
            workers: Vec::new(),
            killed_workers: Vec::new(),
            sampled_at: Instant::now(),
            is_waiting_for_lock: false,
            has_reported_lock_error: false,
            scratch_directory: ScratchDirectory::new()?,
        })
    }

    pub fn run(mut self, command_receiver: &Receiver<SupervisorCommand>, waker: &Waker) {
        loop {
            waker.reset();
            for control in command_receiver.try_iter() {
                match control {
                    SupervisorCommand::Submit(job) => self.enqueue_job(job),
                    SupervisorCommand::Cancel(id) => {
                        self.cancel_job(id, |worker| worker.kill(Failure::cancelled()))
                    }
                    SupervisorCommand::Abandon(id) => {
                        self.cancel_job(id, PooledWorker::abandon_job)
                    }
                    SupervisorCommand::SuspendProcess(_resume_sender) => self.stop_process(),
                    SupervisorCommand::Quit => return self.shut_down(),
                }
            }
            self.workers.iter_mut().for_each(PooledWorker::poll_worker);
            if self.sampled_at.elapsed() >= SAMPLE_PERIOD {
                self.sampled_at = Instant::now();
                self.workers.iter_mut().for_each(PooledWorker::sample_usage);
                self.enforce_system_memory_limit();
            }
            self.reap_workers();
            self.schedule_jobs();
            self.wait_for_events(waker);
        }
    }

    fn cancel_job(&mut self, id: JobId, cancel_running: fn(&mut PooledWorker)) {
        if let Some(worker) = self
            .workers
            .iter_mut()
            .find(|worker| worker.job().is_some_and(|job| job.job_id == id))
        {
            cancel_running(worker);
        } else if let Some(job) = self
            .job_queues
            .iter_mut()
            .find_map(|queue| queue.remove(id))
        {
            job.send_update(JobUpdate::Finished(JobResult::from_failure(
                Failure::cancelled(),
            )));
        }
    }

    fn stop_process(&mut self) {
        for worker in &mut self.workers {
            worker.set_suspension(Some(Suspension::Paused));
            // Other clscope processes must not wait until this one is resumed.
            if let Some(running) = &mut worker.running_job {
                running.hardware_lock = None;
            }
        }
        os::suspend_process();
    }

    /// Several compilers, each within its own limit, can together exhaust system memory.
    fn enforce_system_memory_limit(&mut self) {
        let largest = self
            .workers
            .iter_mut()
            .max_by_key(|worker| worker.resident_bytes());
        let Some(largest) = largest.filter(|worker| worker.resident_bytes() > LARGE_WORKER_BYTES)
        else {
            return;
        };
        // The previously killed worker's memory may not have been freed yet.
        if self
            .killed_workers
            .iter()
            .any(|(_, killed_at)| killed_at.elapsed() < MEMORY_RELEASE_DELAY)
        {
            return;
        }
        let Some(memory) = HostMonitor::new().and_then(|mut host| host.read_memory()) else {
            return;
        };
        if memory.used_fraction() <= MAX_SYSTEM_MEMORY_FRACTION {
            return;
        }
        let resident_bytes = largest.resident_bytes();
        if resident_bytes > memory.total_bytes / 4 {
            let size = crate::text::format_bytes(resident_bytes);
            largest.kill(Failure::new(
                Outcome::OutOfMemory,
                format!("killed at {size} RSS: system memory is low"),
            ));
        } else {
            // Other processes hold most of the memory, so this is no evidence against the driver.
            largest.kill_for_host_error(HostError::LowMemory { resident_bytes });
        }
    }

    /// Kills workers that are retired or exceed `idle_timeout`, and reaps those that have exited.
    fn reap_workers(&mut self) {
        let idle_timeout = self.idle_timeout;
        let should_terminate = |worker: &mut PooledWorker| {
            worker.is_retired() || worker.idle_time() >= Some(idle_timeout)
        };
        for worker in self.workers.extract_if(.., should_terminate) {
            self.killed_workers
                .push((worker.kill_and_take_connection(), Instant::now()));
        }
        self.killed_workers
            .retain_mut(|(connection, _)| connection.child_process.try_reap().is_none());
    }

    fn wait_for_events(&self, waker: &Waker) {
        let connections = self.workers.iter().map(|worker| &worker.connection);
        let exit_sources = self
            .killed_workers
            .iter()
            .filter_map(|(connection, _)| connection.child_process.exit_descriptor());
        let readable: Vec<_> = connections
            .clone()
            .flat_map(WorkerConnection::iter_read_sources)
            .chain(exit_sources)
            .chain([os::to_poll_source(waker)])
            .collect();
        let writable: Vec<_> = connections
            .filter_map(WorkerConnection::get_write_source)
            .collect();
        let get_poll_timeout = |worker: &PooledWorker| match worker.idle_time() {
            _ if worker.is_retired() => Duration::ZERO,
            _ if self.is_waiting_for_lock => LOCK_POLL_PERIOD,
            Some(idle) => self.idle_timeout.saturating_sub(idle),
            None => SAMPLE_PERIOD.saturating_sub(self.sampled_at.elapsed()),
        };
        os::poll_descriptors(
            &readable,
            &writable,
            self.workers
                .iter()
                .map(get_poll_timeout)
                .min()
                .unwrap_or(self.idle_timeout),
        );
    }

    fn shut_down(mut self) {
        // An idle worker writes nothing, so it is killed and not waited for.
        self.workers.retain(|worker| worker.running_job.is_some());
        let mut connections: Vec<WorkerConnection> = self
            .workers
            .drain(..)
            .map(PooledWorker::kill_and_take_connection)
            .collect();
        connections.extend(
            self.killed_workers
                .drain(..)
                .map(|(connection, _)| connection),
        );
        let started_at = Instant::now();
        while !connections.is_empty() && started_at.elapsed() < SHUTDOWN_TIMEOUT {
            let exit_sources: Vec<_> = connections
                .iter()
                .filter_map(|connection| connection.child_process.exit_descriptor())
                .collect();
            os::poll_descriptors(&exit_sources, &[], Duration::from_millis(10));
            connections.retain_mut(|connection| connection.child_process.try_reap().is_none());
        }
    }
}
