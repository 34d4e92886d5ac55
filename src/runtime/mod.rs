//! Runs jobs in supervised worker processes, and blocking tasks on threads. It names no feature.
//!
//! Input: [`RuntimeCommand`]s, which features queue through a [`Dispatcher`]. Output: each job's
//! [`JobUpdate`]s, sent to its submitter, and [`RuntimeEvent`]s, sent to the front end.

mod barrier;
mod client;
mod command;
mod connection;
mod dispatcher;
mod driver_cache;
mod host_error;
mod job;
mod launch;
mod lease;
pub mod logging;
mod progress;
mod protocol;
mod running;
mod supervisor;
mod update;
pub mod worker;

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

pub use barrier::BarrierMember;
pub use client::{CancellationCheck, CancellationToken, JobClient};
pub use command::{BackgroundTask, EventSink, RuntimeCommand, ScheduledJob, ScheduledTask};
pub use dispatcher::{Dispatcher, RunMode};
pub use host_error::HostError;
pub use job::{Job, JobClass, JobId, JobKind, JobLimits, RegisteredJob, WorkerReuse};
pub use launch::{EnvironmentChanges, WorkerEnvironment, WorkerSetup};
pub use lease::GpuId;
pub use progress::{JobActivity, JobProgress};
pub use protocol::FailureHint;
pub use update::{JobResult, JobStatus, JobUpdate, StepProgress, WorkerCrash};

use crate::os::{self, Waker};
use supervisor::{Supervisor, SupervisorCommand};

/// An event that belongs to no job's submitter.
#[derive(Debug)]
pub enum RuntimeEvent {
    Signal(os::ControlSignal),
    /// Precedes the failure of the job that it affects.
    HostError(HostError),
    /// A message from the supervisor for the user.
    Notice(String),
}

#[derive(Clone, Copy)]
pub struct RuntimeSettings {
    /// How long a worker without a job is kept.
    pub idle_timeout: Duration,
    /// Returns the ICD loader for workers, if the default one is unsuitable. Called at most once.
    pub find_loader: fn() -> Option<PathBuf>,
}

/// Dropping it terminates every worker and removes the temporary files.
pub struct Runtime {
    client: JobClient,
    threads: Vec<JoinHandle<()>>,
}

impl Runtime {
    pub fn start(settings: RuntimeSettings, sink: EventSink<RuntimeEvent>) -> io::Result<Self> {
        let signal_sink = sink.clone();
        os::forward_signals(move |signal| signal_sink.send(RuntimeEvent::Signal(signal)))?;
        let (control_sender, control_receiver) = mpsc::channel();
        let waker = Arc::new(Waker::new()?);
        let client = JobClient::new(control_sender, waker.clone());
        let supervisor = Supervisor::new(settings, sink)?;
        let threads = vec![
            std::thread::spawn(move || supervisor.run(&control_receiver, &waker)),
            std::thread::spawn(os::ScratchDirectory::remove_stale_directories),
        ];
        Ok(Self { client, threads })
    }

    pub fn execute_commands(&mut self, commands: impl IntoIterator<Item = RuntimeCommand>) {
        for command in commands {
            match command {
                RuntimeCommand::Submit(job) => {
                    self.client.send_command(SupervisorCommand::Submit(job))
                }
                RuntimeCommand::Cancel(id) => {
                    self.client.send_command(SupervisorCommand::Cancel(id))
                }
                RuntimeCommand::Abandon(id) => {
                    self.client.send_command(SupervisorCommand::Abandon(id))
                }
                RuntimeCommand::Spawn(task) => self.spawn_task(task),
            }
        }
    }

    fn spawn_task(&mut self, task: ScheduledTask) {
        let client = self.client.clone();
        let is_joined_at_exit = task.is_joined_at_exit();
        let thread = std::thread::spawn(move || task.run(&client));
        self.threads.retain(|thread| !thread.is_finished());
        if is_joined_at_exit {
            self.threads.push(thread);
        }
    }

    /// Handles Ctrl-Z, and returns on `fg`. Workers are suspended too, since nothing would enforce
    /// their limits.
    pub fn suspend_process(&self) {
        let (resume_sender, resume_receiver) = mpsc::channel();
        self.client
            .send_command(SupervisorCommand::SuspendProcess(resume_sender));
        let _ = resume_receiver.recv();
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.client.send_command(SupervisorCommand::Quit);
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}
