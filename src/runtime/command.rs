//! Jobs and background tasks with their types erased, each with the route back to its submitter.

use std::any::Any;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use super::{Job, JobClass, JobClient, JobId, JobKind, JobUpdate, WorkerReuse, protocol};
use crate::outcome::Failure;

pub enum RuntimeCommand {
    Submit(ScheduledJob),
    /// Kills the job's worker.
    Cancel(JobId),
    /// Cancels an obsolete job, but keeps its warm worker if the job ends within a grace period.
    Abandon(JobId),
    Spawn(ScheduledTask),
}

/// Delivers events of one type, from any thread.
pub struct EventSink<E>(Arc<dyn Fn(E) + Send + Sync>);

impl<E: 'static> EventSink<E> {
    pub fn new(deliver: impl Fn(E) + Send + Sync + 'static) -> Self {
        Self(Arc::new(deliver))
    }

    pub fn send(&self, event: E) {
        (self.0)(event);
    }

    /// Returns a sink that converts each event with `wrap` and sends it to this one.
    pub fn map_events<F: 'static>(
        &self,
        wrap: impl Fn(F) -> E + Send + Sync + 'static,
    ) -> EventSink<F> {
        let sink = self.clone();
        EventSink::new(move |event| sink.send(wrap(event)))
    }
}

impl<E> Clone for EventSink<E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// A job as the supervisor holds it.
pub struct ScheduledJob {
    pub job_id: JobId,
    pub(super) job_template: Job<()>,
    pub(super) kind_name: &'static str,
    pub(super) job_class: JobClass,
    pub(super) worker_reuse: WorkerReuse,
    /// Whether a thread is blocked on it. That thread decides how many such jobs run at once.
    pub(super) is_awaited: bool,
    submission: Box<dyn ErasedSubmission>,
}

type UpdateSink<K> = EventSink<JobUpdate<<K as JobKind>::Report>>;

struct Submission<K: JobKind> {
    work: K,
    update_sink: UpdateSink<K>,
}

type FailureInspector<'a> = &'a mut dyn FnMut(&mut Failure);

trait ErasedSubmission: Any + Send {
    fn encode_work(&self) -> io::Result<Vec<u8>>;
    fn send_report(&self, encoded: &[u8], inspect_failure: FailureInspector) -> io::Result<()>;
    fn send_update(&self, update: JobUpdate<Infallible>);
}

impl<K: JobKind> ErasedSubmission for Submission<K> {
    fn encode_work(&self) -> io::Result<Vec<u8>> {
        protocol::serialize_message(&self.work)
    }

    fn send_report(&self, encoded: &[u8], inspect_failure: FailureInspector) -> io::Result<()> {
        let mut report = protocol::deserialize_message(encoded)?;
        if let Some(failure) = K::failure_mut(&mut report) {
            inspect_failure(failure);
        }
        self.update_sink.send(JobUpdate::Report(report));
        Ok(())
    }

    fn send_update(&self, update: JobUpdate<Infallible>) {
        self.update_sink.send(match update {
            JobUpdate::StatusChanged(status) => JobUpdate::StatusChanged(status),
            JobUpdate::Progress(progress) => JobUpdate::Progress(progress),
            JobUpdate::Finished(job_result) => JobUpdate::Finished(job_result),
        });
    }
}

impl ScheduledJob {
    pub(super) fn new<K: JobKind>(job_id: JobId, job: Job<K>, sink: UpdateSink<K>) -> Self {
        Self {
            job_id,
            job_template: job.with_work(()),
            kind_name: K::NAME,
            job_class: job.work.job_class(),
            worker_reuse: job.work.worker_reuse(),
            is_awaited: false,
            submission: Box::new(Submission {
                work: job.work,
                update_sink: sink,
            }),
        }
    }

    pub(super) fn encode_work(&self) -> io::Result<Vec<u8>> {
        self.submission.encode_work()
    }

    /// Decodes a report, lets `inspect_failure` replace a failure in it, and sends it to the
    /// submitter.
    pub(super) fn send_report(
        &self,
        encoded: &[u8],
        inspect_failure: FailureInspector,
    ) -> io::Result<()> {
        self.submission.send_report(encoded, inspect_failure)
    }

    pub(super) fn send_update(&self, update: JobUpdate<Infallible>) {
        self.submission.send_update(update);
    }

    /// Returns the job and its submitter's sink, if its kind is `K`.
    #[cfg(test)]
    pub fn downcast<K: JobKind>(&self) -> Option<(Job<&K>, &UpdateSink<K>)> {
        let submission: &Submission<K> = (&*self.submission as &dyn Any).downcast_ref()?;
        Some((
            self.job_template.with_work(&submission.work),
            &submission.update_sink,
        ))
    }

    #[cfg(test)]
    pub fn send_test_update(&self, update: JobUpdate<Infallible>) {
        self.send_update(update);
    }
}

/// Blocking work on a thread of the main process.
pub trait BackgroundTask: Send + 'static {
    type Event: 'static;

    /// If true, `run` must return once [`JobClient::is_closed`].
    const IS_JOINED_AT_EXIT: bool = true;

    fn run(self, client: &JobClient, sink: &EventSink<Self::Event>);
}

pub struct ScheduledTask(Box<dyn ErasedTask>);

struct TaskWithSink<T: BackgroundTask> {
    task: T,
    event_sink: EventSink<T::Event>,
}

trait ErasedTask: Any + Send {
    fn is_joined_at_exit(&self) -> bool;
    fn run(self: Box<Self>, client: &JobClient);
}

impl<T: BackgroundTask> ErasedTask for TaskWithSink<T> {
    fn is_joined_at_exit(&self) -> bool {
        T::IS_JOINED_AT_EXIT
    }

    fn run(self: Box<Self>, client: &JobClient) {
        let name = std::any::type_name::<T>();
        tracing::debug!(name, "task started");
        self.task.run(client, &self.event_sink);
        tracing::debug!(name, "task finished");
    }
}

impl ScheduledTask {
    pub(super) fn new<T: BackgroundTask>(task: T, sink: EventSink<T::Event>) -> Self {
        Self(Box::new(TaskWithSink {
            task,
            event_sink: sink,
        }))
    }

    pub(super) fn is_joined_at_exit(&self) -> bool {
        self.0.is_joined_at_exit()
    }

    pub(super) fn run(self, client: &JobClient) {
        self.0.run(client);
    }

    /// Returns the task and its submitter's sink, if its type is `T`.
    #[cfg(test)]
    pub fn downcast<T: BackgroundTask>(&self) -> Option<(&T, &EventSink<T::Event>)> {
        let scheduled: &TaskWithSink<T> = (&*self.0 as &dyn Any).downcast_ref()?;
        Some((&scheduled.task, &scheduled.event_sink))
    }
}
