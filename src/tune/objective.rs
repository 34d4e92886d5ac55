//! Energy as a search's objective. A row then has samples in joules, which rank it instead of its
//! times.

use super::{TuneEvent, TuningConclusion};
use crate::profile::job::{ProfileClient, ProfileJob};
use crate::profile::run::RunResult;
use crate::profile::spec::TuningObjective;
use crate::profile::{ProfileMode, ProfileRequest};
use crate::runtime::Job;
use crate::sensors::job::EnergyProbeJob;
use crate::sensors::nvml::NvmlRequest;
use crate::text;

impl TuningObjective {
    pub fn name(self) -> &'static str {
        match self {
            Self::Time => "time",
            Self::Energy => "energy",
        }
    }

    pub fn format_cost(self, cost: f64) -> String {
        match self {
            Self::Time => text::format_seconds(cost),
            Self::Energy => text::format_joules(cost),
        }
    }
}

/// The error is the event that ends the search. Otherwise each configuration would fail in turn.
pub(super) fn check_energy_counter(
    client: ProfileClient,
    template: &Job<ProfileJob>,
    gpu: &NvmlRequest,
) -> Result<(), TuneEvent> {
    let job = template.with_work(EnergyProbeJob(gpu.clone()));
    let job_result = client.job_client.run_job(job, client.is_cancelled, |()| {});
    job_result.result.map_err(|failure| TuneEvent::Finished {
        is_complete: false,
        conclusion: TuningConclusion {
            has_winner: false,
            notes: vec![format!(
                "no winner: cannot read the energy counter: {failure}"
            )],
        },
    })
}

/// A timed run fails unless its energy is measured too.
pub(super) fn run_with_energy(
    client: ProfileClient,
    template: &Job<ProfileJob>,
    gpu: &NvmlRequest,
    mut request: ProfileRequest,
) -> RunResult {
    if request.mode.is_search() {
        request.nvml_device = Some(gpu.clone());
    }
    // A slow configuration may still use the least energy.
    if let ProfileMode::Quick { best_seconds } = &mut request.mode {
        *best_seconds = None;
    }
    let mut run_result = client.run_request(template, request);
    if let Some(Err(error)) = run_result
        .counters
        .as_ref()
        .map(|counters| &counters.joules)
    {
        (run_result.failure).get_or_insert_with(|| error.clone().into());
    }
    run_result
}
