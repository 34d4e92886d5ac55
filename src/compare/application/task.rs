//! Starts the comparison of a command from the Compare state, and runs it on a background thread.

use super::{ApplicationOptions, ApplicationRunner, ApplicationTarget};
use crate::compare::Comparison;
use crate::compare::capture::capture_devices;
use crate::compare::error::CompareError;
use crate::compare::plan::ComparisonPlan;
use crate::compare::source::{self, CURRENT_MACHINE_OPERAND, ColumnSource, ResolvedOperands};
use crate::compare::state::CompareController;
use crate::history::RecordKind;
use crate::runtime::{BackgroundTask, CancellationToken, EventSink, JobClient};

#[derive(Debug)]
pub enum ApplicationEvent {
    /// Describes the current step.
    Status(String),
    Partial(Comparison),
    Finished(Result<Comparison, CompareError>),
}

pub struct ApplicationTask {
    options: ApplicationOptions,
    targets: Vec<ApplicationTarget>,
    cancellation_token: CancellationToken,
}

/// Takes every operand as a device selector.
pub fn resolve_device_operands(operands: &[String]) -> Result<ResolvedOperands, CompareError> {
    if operands.is_empty() {
        return Err(CompareError::TooFewOperands { count: 0 });
    }
    let is_other = |operand: &&String| {
        let path = std::path::Path::new(operand);
        operand.eq_ignore_ascii_case(CURRENT_MACHINE_OPERAND)
            || source::is_kernel_or_spec(path)
            || (path.is_file() && path.extension().is_some_and(|found| found == "json"))
    };
    if let Some(operand) = operands.iter().find(is_other).cloned() {
        return Err(CompareError::CommandOperand { operand });
    }
    Ok(ResolvedOperands {
        column_sources: operands.iter().cloned().map(ColumnSource::Live).collect(),
        ..ResolvedOperands::default()
    })
}

impl CompareController<'_> {
    pub(in crate::compare) fn create_application_task(
        &self,
        plan: &ComparisonPlan,
        cancellation_token: CancellationToken,
    ) -> ApplicationTask {
        let mut targets = Vec::new();
        for key in plan.live_targets.iter().map(|target| target.device_key) {
            let record = capture_devices(self.inventory, RecordKind::Live, &[key]);
            let devices = self.inventory.find_device(key).into_iter();
            targets.extend(devices.zip(record.devices).map(|(device, stored_device)| {
                let job_template = device.create_job_template(&self.state.dispatcher);
                ApplicationTarget {
                    stored_device,
                    ..ApplicationTarget::new(device, job_template)
                }
            }));
        }
        let options = &plan.prepared_comparison.options;
        let defaults = ApplicationOptions::new(options.command_args.clone());
        ApplicationTask {
            options: ApplicationOptions {
                is_timed: !options.is_properties_only,
                time_budget: options.time_budget.unwrap_or(defaults.time_budget),
                max_round_count: options.max_round_count.unwrap_or(defaults.max_round_count),
                max_sample_bytes: (options.max_sample_bytes).unwrap_or(defaults.max_sample_bytes),
                ..defaults
            },
            targets,
            cancellation_token,
        }
    }
}

impl BackgroundTask for ApplicationTask {
    type Event = ApplicationEvent;

    fn run(self, job_client: &JobClient, sink: &EventSink<ApplicationEvent>) {
        let runner = ApplicationRunner {
            options: &self.options,
            job_client,
            is_cancelled: &|| {
                self.cancellation_token.is_cancelled() || job_client.is_shutting_down()
            },
            report_progress: &|event| sink.send(event),
        };
        // The samples are deleted before the front end can exit.
        let result = runner.compare_targets(self.targets);
        sink.send(ApplicationEvent::Finished(result));
    }
}
