//! Runs jobs synchronously, for background tasks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use super::supervisor::SupervisorCommand;
use super::{EventSink, Job, JobId, JobKind, JobResult, JobUpdate, ScheduledJob};
use crate::os::Waker;
use crate::outcome::Failure;

const CANCELLATION_POLL_PERIOD: Duration = Duration::from_millis(10);

/// Returns whether the caller has cancelled the work.
pub type CancellationCheck<'a> = &'a (dyn Fn() -> bool + Sync);

/// A flag by which a feature's state cancels its background task.
#[derive(Clone, Debug, Default)]
pub struct CancellationToken(Arc<AtomicBool>);

impl CancellationToken {
    pub fn cancel(&self) {
        self.0.store(true, Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// A handle to the supervisor's thread.
#[derive(Clone)]
pub struct JobClient {
    command_sender: Sender<SupervisorCommand>,
    waker: Arc<Waker>,
    shutdown_token: CancellationToken,
}

impl JobClient {
    pub(super) fn new(command_sender: Sender<SupervisorCommand>, waker: Arc<Waker>) -> Self {
        Self {
            command_sender,
            waker,
            shutdown_token: CancellationToken::default(),
        }
    }

    pub(super) fn send_command(&self, command: SupervisorCommand) {
        if matches!(command, SupervisorCommand::Quit) {
            self.shutdown_token.cancel();
        }
        let _ = self.command_sender.send(command);
        self.waker.wake();
    }

    /// Whether the runtime is shutting down.
    pub fn is_shutting_down(&self) -> bool {
        self.shutdown_token.is_cancelled()
    }

    /// Starts `job` without queueing, and blocks until it ends or `is_cancelled`.
    pub fn run_job<K: JobKind>(
        &self,
        job: Job<K>,
        is_cancelled: CancellationCheck,
        mut on_report: impl FnMut(K::Report),
    ) -> JobResult {
        let (sender, updates) = mpsc::channel();
        let sink = EventSink::new(move |update| _ = sender.send(update));
        let id = JobId::generate();
        let mut job = ScheduledJob::new(id, job, sink);
        job.is_awaited = true;
        self.send_command(SupervisorCommand::Submit(job));
        while !is_cancelled() {
            match updates.recv_timeout(CANCELLATION_POLL_PERIOD) {
                Ok(JobUpdate::Finished(job_result)) => return job_result,
                Ok(JobUpdate::Report(report)) => on_report(report),
                Ok(JobUpdate::StatusChanged(_) | JobUpdate::Progress(_))
                | Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        self.send_command(SupervisorCommand::Abandon(id));
        JobResult::from_failure(Failure::cancelled())
    }
}
