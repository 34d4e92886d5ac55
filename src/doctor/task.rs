//! The doctor's background tasks, which block on files and workers.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::applications::{ApplicationView, DriverSetResult};
use super::job::LoadDriversJob;
use super::multi_driver::DriverSet;
use super::{DoctorContext, DoctorInput, DoctorReport, Finding};
use crate::devices::{Driver, ShellLineError};
use crate::os::SystemReader;
use crate::runtime::{BackgroundTask, CancellationToken, EventSink, Job, JobClient};

/// Creates the vendors directory that isolates this driver, and builds the shell command for it.
pub struct ShellLineTask(pub Arc<Driver>);

impl BackgroundTask for ShellLineTask {
    type Event = Result<String, ShellLineError>;

    fn run(self, _: &JobClient, sink: &EventSink<Self::Event>) {
        sink.send(self.0.build_shell_line());
    }
}

#[derive(Debug)]
pub struct DiagnosisTask {
    pub input: DoctorInput,
    /// Also runs the checks that need several workers.
    pub is_exhaustive: bool,
    /// Supplies the limits of the round's jobs.
    pub job_template: Job<()>,
    pub cancellation_token: CancellationToken,
}

/// The events of a round, in the order in which they are sent.
#[derive(Debug)]
pub enum DiagnosisStep {
    SystemChecked(Box<DoctorReport>),
    PlatformsListed(ApplicationView, Vec<Finding>),
    /// The last event of every round, with the findings about driver conflicts.
    Finished(Vec<Finding>),
}

impl BackgroundTask for DiagnosisTask {
    type Event = DiagnosisStep;

    fn run(self, client: &JobClient, sink: &EventSink<DiagnosisStep>) {
        let conflicts = run_diagnosis(&self, client, &|step| sink.send(step));
        sink.send(DiagnosisStep::Finished(conflicts));
    }
}

fn run_diagnosis(
    task: &DiagnosisTask,
    client: &JobClient,
    emit_step: &(dyn Fn(DiagnosisStep) + Sync),
) -> Vec<Finding> {
    let context = DoctorContext::new(SystemReader::from_environment(), task.input.clone());
    emit_step(DiagnosisStep::SystemChecked(context.run_checks().into()));
    let has_system_drivers = task.input.has_system_drivers;
    if !context.is_complete() || !(task.is_exhaustive || has_system_drivers) {
        return Vec::new();
    }
    let is_cancelled = || task.cancellation_token.is_cancelled() || client.is_shutting_down();
    let run_driver_set = |driver_set: DriverSet, env: BTreeMap<String, String>| {
        let job = LoadDriversJob::create_job(
            &task.job_template,
            driver_set,
            Driver {
                environment_variables: env,
                ..Driver::without_library()
            },
        );
        let mut observations = Vec::new();
        let job_result = client.run_job(job, &is_cancelled, |observation| {
            observations.push(observation)
        });
        DriverSetResult {
            result: job_result.result,
            driver_output: job_result.captured_output,
            observations,
        }
    };
    let (mut view, findings, load_failures) = context.build_application_view(&run_driver_set);
    emit_step(DiagnosisStep::PlatformsListed(
        view.clone(),
        findings.clone(),
    ));
    std::thread::scope(|scope| {
        if task.is_exhaustive && has_system_drivers && !view.platforms.is_empty() {
            scope.spawn(|| {
                view.null_platform_results = context.query_null_platform(&run_driver_set);
                emit_step(DiagnosisStep::PlatformsListed(view, findings));
            });
        }
        let conflicts = context.find_conflicts(&run_driver_set, &load_failures, task.is_exhaustive);
        // Discard partial results on cancellation, since they could name the wrong driver.
        if is_cancelled() {
            Vec::new()
        } else {
            conflicts
        }
    })
}
