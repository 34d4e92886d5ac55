//! Replaces the runtime in screen tests, which send each job's updates themselves.

use std::cell::RefCell;
use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use super::app::App;
use crate::app::AppEvent;
use crate::outcome::{Failure, Phase};
use crate::runtime::{
    EventSink, JobId, JobKind, JobResult, JobUpdate, RuntimeCommand, ScheduledJob, ScheduledTask,
};

thread_local! {
    static EVENT_CHANNEL: (Sender<AppEvent>, Receiver<AppEvent>) = mpsc::channel();
    static SUBMITTED_JOBS: RefCell<HashMap<JobId, ScheduledJob>> = RefCell::default();
}

/// The commands of one call to `AppState::take_commands`.
#[derive(Default)]
pub struct RuntimeCommands {
    pub submitted_job_ids: Vec<JobId>,
    pub cancelled_job_ids: Vec<JobId>,
    pub spawned_tasks: Vec<ScheduledTask>,
}

pub fn create_sink() -> EventSink<AppEvent> {
    let sender = EVENT_CHANNEL.with(|(sender, _)| sender.clone());
    EventSink::new(move |event| sender.send(event).unwrap())
}

/// Applies the events that have been sent to the sink.
pub fn apply_events(app: &mut App) {
    EVENT_CHANNEL.with(|(_, receiver)| {
        for event in receiver.try_iter() {
            app.app_state.apply_event(event);
        }
    });
}

pub fn take_commands(app: &mut App) -> RuntimeCommands {
    let mut batch = RuntimeCommands::default();
    for command in app.app_state.take_commands() {
        match command {
            RuntimeCommand::Submit(job) => {
                batch.submitted_job_ids.push(job.job_id);
                SUBMITTED_JOBS.with_borrow_mut(|jobs| jobs.insert(job.job_id, job));
            }
            RuntimeCommand::Cancel(job_id) | RuntimeCommand::Abandon(job_id) => {
                batch.cancelled_job_ids.push(job_id)
            }
            RuntimeCommand::Spawn(task) => batch.spawned_tasks.push(task),
        }
    }
    batch
}

/// Returns the job's parameters, and the cache key of its driver.
pub fn get_job_parameters<K: JobKind + Clone>(job_id: JobId) -> (K, String) {
    SUBMITTED_JOBS.with_borrow(|jobs| {
        let (job, _) = jobs[&job_id].downcast::<K>().unwrap();
        (job.work.clone(), job.environment.get_cache_key())
    })
}

pub fn send_update(app: &mut App, job_id: JobId, update: JobUpdate<Infallible>) {
    SUBMITTED_JOBS.with_borrow(|jobs| jobs[&job_id].send_test_update(update));
    apply_events(app);
}

pub fn send_report<K: JobKind>(app: &mut App, job_id: JobId, report: K::Report) {
    SUBMITTED_JOBS.with_borrow(|jobs| {
        let (_, reply_sink) = jobs[&job_id].downcast::<K>().unwrap();
        reply_sink.send(JobUpdate::Report(report))
    });
    apply_events(app);
}

pub fn finish_job<K: JobKind>(
    app: &mut App,
    job_id: JobId,
    reports: Vec<K::Report>,
    result: Result<(), Failure>,
) {
    for report in reports {
        send_report::<K>(app, job_id, report);
    }
    let job_result = JobResult {
        result,
        phase: Phase::Compile,
        build_time: Duration::from_millis(370),
        ..JobResult::from_failure(Failure::cancelled())
    };
    send_update(app, job_id, JobUpdate::Finished(job_result));
}
