//! Runs one device's search on a background thread.

use std::sync::Arc;

use super::dimensions::AddedDimensions;
use super::objective::{check_energy_counter, run_with_energy};
use super::{SearchBudget, SearchJournal, SearchSpace, TuneEvent, Tuner};
use crate::check::SHORT_TIME_BUDGET;
use crate::check::task::{SimulatorTemplate, run_with_checker};
use crate::opencl::Capabilities;
use crate::os::HostMonitor;
use crate::profile::job::{ProfileClient, ProfileJob};
use crate::profile::run::RunResult;
use crate::profile::{ProfileMode, ProfileRequest, Spec};
use crate::runtime::{BackgroundTask, CancellationToken, EventSink, Job, JobClient};
use crate::sensors::nvml::NvmlRequest;

/// Each thread uses a worker with a compiler and a context. More would only queue for the device.
const MAX_THREAD_COUNT: usize = 12;
/// The number of work-group sizes for each kernel. Some drivers compile a kernel again for each.
const MAX_SIZE_COUNT: usize = 24;
const MAX_EXHAUSTIVE_SIZE_COUNT: usize = 1000;

#[derive(Debug)]
pub struct TuneTask {
    pub spec: Arc<Spec>,
    pub added_dimensions: AddedDimensions,
    /// A profile job, copied for every configuration.
    pub job_template: Job<ProfileJob>,
    /// Set if the objective is energy.
    pub energy_counter: Option<NvmlRequest>,
    /// The equivalent job on Oclgrind, if the winner is to be checked.
    pub simulator_template: Option<SimulatorTemplate>,
    /// The device, its driver's environment and the limits. A journal resumes only if they match.
    pub run_conditions: serde_json::Value,
    pub device: Capabilities,
    pub search_budget: SearchBudget,
    /// Whether to discard the journal of an interrupted search.
    pub should_discard_journal: bool,
    /// The number of searches that share the host's cores.
    pub search_count: usize,
    pub cancellation_token: CancellationToken,
}

impl BackgroundTask for TuneTask {
    type Event = TuneEvent;

    fn run(self, client: &JobClient, sink: &EventSink<TuneEvent>) {
        let is_cancelled = || self.cancellation_token.is_cancelled() || client.is_shutting_down();
        let client = ProfileClient {
            job_client: client,
            is_cancelled: &is_cancelled,
        };
        let mut run_conditions = self.run_conditions.clone();
        if let Some(gpu) = &self.energy_counter {
            if let Err(finished_event) = check_energy_counter(client, &self.job_template, gpu) {
                return sink.send(finished_event);
            }
            run_conditions["objective"] = "energy".into();
        }
        let space = Arc::new(self.create_space(client));
        sink.send(TuneEvent::Space(space.clone()));
        let journal = SearchJournal::new(&space, &run_conditions);
        if self.should_discard_journal {
            journal.remove_file();
        }
        run_with_checker(
            client,
            self.simulator_template.as_ref(),
            Some(&self.job_template),
            SHORT_TIME_BUDGET,
            |checker| {
                let tuner = Tuner {
                    space: &space,
                    search_budget: self.search_budget,
                    runs_on_host: self.job_template.gpu_id.is_none(),
                    thread_count: self.compute_thread_count(),
                    run_request: &|request| match &self.energy_counter {
                        Some(gpu) => run_with_energy(client, &self.job_template, gpu, request),
                        None => client.run_request(&self.job_template, request),
                    },
                    checker,
                    is_cancelled: &is_cancelled,
                    emit_event: &|event| {
                        // Cancels speculative checks that are still running.
                        if matches!(event, TuneEvent::Finished { .. }) {
                            self.cancellation_token.cancel();
                        }
                        sink.send(event);
                    },
                };
                tuner.run_tuning(journal);
            },
        );
    }
}

impl TuneTask {
    fn create_space(&self, client: ProfileClient) -> SearchSpace {
        let plan = &self.job_template.work.request.plan;
        let first_run = if self.added_dimensions.needs_first_run() {
            let request = ProfileRequest::new(plan.clone(), ProfileMode::Verify);
            client.run_request(&self.job_template, request)
        } else {
            RunResult::default()
        };
        let max_size_count = match self.search_budget {
            SearchBudget::Unlimited => MAX_EXHAUSTIVE_SIZE_COUNT,
            _ => MAX_SIZE_COUNT,
        };
        (self.added_dimensions).create_search_space(
            &self.spec,
            plan,
            &first_run,
            &self.device,
            max_size_count,
        )
    }

    /// Returns one thread per core, limited by the host and device memory for their buffers.
    fn compute_thread_count(&self) -> usize {
        const COMPILER_BYTES: u64 = 512 << 20;
        let program = &self.job_template.work.request.plan.program;
        let bytes_per_thread =
            program.estimate_host_bytes(self.device.uses_host_memory()) as u64 + COMPILER_BYTES;
        let free_bytes = HostMonitor::new()
            .and_then(|mut host| host.read_available_bytes())
            .unwrap_or(0);
        let available_bytes =
            (free_bytes / self.search_count as u64).min(self.device.global_memory_bytes) / 2;
        (crate::os::get_core_count() / self.search_count)
            .min((available_bytes / bytes_per_thread) as usize)
            .clamp(1, MAX_THREAD_COUNT)
    }
}
