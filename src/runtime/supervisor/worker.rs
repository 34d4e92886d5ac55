//! One pooled worker and its running job.

use std::convert::Infallible;
use std::io;
use std::time::{Duration, Instant};

use super::attribution;
use crate::os;
use crate::outcome::{Failure, Outcome, Phase};
use crate::runtime::connection::WorkerConnection;
use crate::runtime::lease::LeaseState;
use crate::runtime::protocol::{WorkerMessage, WorkerRequest};
use crate::runtime::running::{RunningJob, Suspension};
use crate::runtime::{
    EventSink, HostError, JobClass, JobResult, JobUpdate, RuntimeEvent, ScheduledJob, WorkerCrash,
    WorkerReuse,
};

pub struct PooledWorker {
    pub connection: WorkerConnection,
    pub running_job: Option<RunningJob>,
    event_sink: EventSink<RuntimeEvent>,
    idle_since: Instant,
    is_retired: bool,
}

impl PooledWorker {
    pub fn new(connection: WorkerConnection, event_sink: EventSink<RuntimeEvent>) -> Self {
        Self {
            connection,
            running_job: None,
            event_sink,
            idle_since: Instant::now(),
            is_retired: false,
        }
    }

    pub fn job(&self) -> Option<&ScheduledJob> {
        self.running_job.as_ref().map(|running| &running.job)
    }

    pub fn lease_state(&self) -> LeaseState {
        self.running_job
            .as_ref()
            .map_or(LeaseState::None, |running| running.lease_state)
    }

    pub fn idle_time(&self) -> Option<Duration> {
        self.running_job
            .is_none()
            .then(|| self.idle_since.elapsed())
    }

    /// Whether it takes no more jobs.
    pub fn is_retired(&self) -> bool {
        self.is_retired
    }

    pub fn resident_bytes(&self) -> u64 {
        self.running_job
            .as_ref()
            .map_or(0, RunningJob::resident_bytes)
    }

    pub fn start_job(&mut self, job: ScheduledJob, is_interactive: bool) {
        tracing::info!(job = job.job_id.0, kind = job.kind_name, "job started");
        let request = job.encode_work().map(|work| WorkerRequest::Run {
            kind_name: job.kind_name.into(),
            encoded_work: work,
            memory_limit_bytes: job.job_template.limits.memory_limit_bytes,
        });
        self.connection.take_output();
        let process = &mut self.connection.child_process;
        let running = RunningJob::new(job, process.sample_usage().0, is_interactive);
        self.running_job.insert(running).worker_pid = process.id();
        self.send_status();
        match request {
            Ok(request) => self.send_request(&request),
            Err(error) => self.kill(error.into()),
        }
    }

    pub fn grant_lease(&mut self) {
        tracing::debug!(job = self.job().map(|job| job.job_id.0), "lease granted");
        self.advance_clock(os::read_monotonic_clock());
        self.update_job(|running| running.lease_state = LeaseState::Held);
        self.send_request(&WorkerRequest::Resume);
    }

    /// Resumes a job whose barrier has been released.
    pub fn resume_from_barrier(&mut self) {
        if self
            .running_job
            .as_ref()
            .is_some_and(RunningJob::can_pass_barrier)
        {
            self.advance_clock(os::read_monotonic_clock());
            self.update_job(|running| running.awaited_barrier_generation = None);
            self.send_request(&WorkerRequest::Resume);
        }
    }

    pub fn set_suspension(&mut self, suspension: Option<Suspension>) {
        let Some(running) = &self.running_job else {
            return;
        };
        if running.suspension == suspension {
            return;
        }
        if running.suspension.is_some() != suspension.is_some() {
            self.connection
                .child_process
                .set_suspended(suspension.is_some());
        }
        self.advance_clock(os::read_monotonic_clock());
        self.update_job(|running| running.suspension = suspension);
    }

    /// Handles the worker's pending messages, and its exit.
    pub fn poll_worker(&mut self) {
        // Reap first, so that every message sent before the exit is read below.
        let exit_status = self.connection.child_process.try_reap();
        if let Err(error) = self.handle_messages() {
            self.kill(Failure::new(
                Outcome::Crashed,
                format!("corrupt message from the worker: {error}"),
            ));
        }
        if let Some(status) = exit_status {
            self.is_retired = true;
            self.advance_clock(os::read_monotonic_clock());
            let Some(running) = &self.running_job else {
                return;
            };
            let needs_dump = running.job.is_awaited || running.job.job_class == JobClass::Compile;
            let crash = self.connection.read_crash_details(status, needs_dump);
            let failure = running.make_crash_failure(&crash);
            let host_error = attribution::explain_exit(&self.connection, running, status);
            self.finish_job(Err(failure), Some(crash), host_error);
        }
    }

    pub fn sample_usage(&mut self) {
        let Some(running) = &mut self.running_job else {
            return;
        };
        running.advance_clock(os::read_monotonic_clock());
        let status = running.record_sample(self.connection.child_process.sample_usage());
        if running.check_limits().is_none() {
            return self.send_update(JobUpdate::StatusChanged(status));
        }
        // This thread may itself have waited for a core since it last read the worker's messages.
        self.poll_worker();
        if let Some(failure) = self.running_job.as_ref().and_then(RunningJob::check_limits) {
            self.kill(failure);
        }
    }

    pub fn abandon_job(&mut self) {
        let Some(running) = &mut self.running_job else {
            return;
        };
        running.advance_clock(os::read_monotonic_clock());
        let job_result = running.make_result(Err(Failure::cancelled()), String::new(), None);
        if !running.is_abandoned {
            running.job.send_update(JobUpdate::Finished(job_result));
        }
        running.abandon_job();
        self.send_request(&WorkerRequest::Cancel);
        self.sample_usage();
    }

    pub fn kill(&mut self, failure: Failure) {
        self.terminate_process(failure, None);
    }

    pub fn kill_for_host_error(&mut self, error: HostError) {
        self.terminate_process(error.to_failure(), Some(error));
    }

    fn terminate_process(&mut self, failure: Failure, host_error: Option<HostError>) {
        self.is_retired = true;
        self.advance_clock(os::read_monotonic_clock());
        self.update_usage();
        self.finish_job(Err(failure), None, host_error);
        self.connection.child_process.kill();
    }

    pub fn kill_and_take_connection(self) -> WorkerConnection {
        self.connection.child_process.kill();
        self.connection
    }

    fn handle_messages(&mut self) -> io::Result<()> {
        for (sent_at, message) in self.connection.exchange_messages()? {
            self.advance_clock(sent_at);
            self.handle_message(message)?;
        }
        Ok(())
    }

    fn handle_message(&mut self, message: WorkerMessage) -> io::Result<()> {
        let Some(running) = &mut self.running_job else {
            return Ok(());
        };
        match message {
            // Launches restart the time limit hundreds of times a second, so no status is sent.
            WorkerMessage::Phase(Phase::Run) if running.phase() == Phase::Run => {
                running.restart_timeout()
            }
            WorkerMessage::Phase(phase) => {
                tracing::debug!(job = running.job.job_id.0, ?phase, "phase entered");
                if phase == Phase::Compile {
                    self.update_usage();
                }
                self.update_job(|running| running.enter_phase(phase));
            }
            WorkerMessage::Progress(progress) => {
                self.update_job(RunningJob::restart_timeout);
                self.send_update(JobUpdate::Progress(progress));
            }
            WorkerMessage::Report(encoded) => self.forward_report(&encoded)?,
            WorkerMessage::Hint(hint) => running.failure_hint = Some(hint),
            WorkerMessage::AcquireLease => self
                .update_job(|running| running.lease_state = LeaseState::Requested(Instant::now())),
            WorkerMessage::ReleaseLease => {
                tracing::debug!(job = running.job.job_id.0, "lease released");
                running.hardware_lock = None;
                self.update_job(|running| running.lease_state = LeaseState::None);
            }
            WorkerMessage::SkipToBarrier { generation } => {
                running.advance_barrier(generation);
                running.restart_timeout();
            }
            WorkerMessage::WaitAtBarrier { generation } => {
                running.advance_barrier(generation + 1);
                running.restart_timeout();
                self.update_job(|running| running.awaited_barrier_generation = Some(generation));
            }
            WorkerMessage::Done(result) => self.handle_result(result),
        }
        Ok(())
    }

    /// Replaces a failure in the report that the driver did not cause.
    fn forward_report(&self, encoded: &[u8]) -> io::Result<()> {
        let Some(running) = self
            .running_job
            .as_ref()
            .filter(|running| !running.is_abandoned)
        else {
            return Ok(());
        };
        running.job.send_report(encoded, &mut |failure| {
            if let Some(error) = attribution::explain_failure(&self.connection, running, failure) {
                *failure = error.to_failure();
                self.event_sink.send(RuntimeEvent::HostError(error));
            }
        })
    }

    fn handle_result(&mut self, result: Result<(), Failure>) {
        self.update_usage();
        let Some(running) = &self.running_job else {
            return;
        };
        self.is_retired |= match running.job.worker_reuse {
            WorkerReuse::Always => false,
            WorkerReuse::AfterSuccess => result.is_err(),
            WorkerReuse::Never => true,
        };
        let host_error = match &result {
            Ok(()) => attribution::explain_success(&self.connection, running),
            Err(failure) => attribution::explain_failure(&self.connection, running, failure),
        };
        self.finish_job(result, None, host_error);
    }

    fn finish_job(
        &mut self,
        result: Result<(), Failure>,
        crash: Option<WorkerCrash>,
        host_error: Option<HostError>,
    ) {
        // The worker's last message can race with the signal that suspends it.
        self.set_suspension(None);
        let Some(running) = &self.running_job else {
            return;
        };
        // Memory that a driver leaks must not count against the next job's limit.
        self.is_retired |=
            running.resident_bytes() > running.job.job_template.limits.memory_limit_bytes / 2;
        self.is_retired |= running.job.job_template.needs_new_worker;
        let mut job_result = running.make_result(result, self.connection.take_output(), crash);
        if let Some(error) = host_error {
            // A driver may keep the state in which the error left it.
            self.is_retired = true;
            job_result = JobResult {
                result: Err(error.to_failure()),
                crash: None,
                host_error: Some(error.clone()),
                ..job_result
            };
            self.event_sink.send(RuntimeEvent::HostError(error));
        }
        tracing::info!(
            job = running.job.job_id.0,
            outcome = ?job_result.outcome(),
            detail = ?job_result.message(),
            "job finished"
        );
        self.send_update(JobUpdate::Finished(job_result));
        self.running_job = None;
        self.idle_since = Instant::now();
    }

    fn update_usage(&mut self) {
        if let Some(running) = &mut self.running_job {
            running.record_sample(self.connection.child_process.sample_usage());
        }
    }

    fn send_request(&mut self, request: &WorkerRequest) {
        if let Err(error) = self.connection.send_request(request) {
            self.kill(error.into());
        }
    }

    fn advance_clock(&mut self, timestamp: Duration) {
        if let Some(running) = &mut self.running_job {
            running.advance_clock(timestamp);
        }
    }

    fn update_job(&mut self, update_job: impl FnOnce(&mut RunningJob)) {
        if let Some(running) = &mut self.running_job {
            update_job(running);
            self.send_status();
        }
    }

    fn send_status(&self) {
        if let Some(running) = &self.running_job {
            self.send_update(JobUpdate::StatusChanged(running.get_status()));
        }
    }

    fn send_update(&self, update: JobUpdate<Infallible>) {
        if let Some(running) = self
            .running_job
            .as_ref()
            .filter(|running| !running.is_abandoned)
        {
            running.job.send_update(update);
        }
    }
}
