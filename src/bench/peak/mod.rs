//! A device's peak rates: arithmetic, bandwidth, transfers and launch latency. See `docs/peak.md`.

mod arithmetic;
mod bandwidth;
mod iterated_kernel;
mod latency;
mod local;
mod rates;
mod shape;
mod tensor;
mod transfer;

use serde::{Deserialize, Serialize};

use super::BenchmarkProperties;
use super::programs::VariantPrograms;
use super::{BenchmarkScore, Session};
use crate::measure::Measurement;
use crate::opencl::Capabilities;
use crate::outcome::Failure;
use crate::text;
use arithmetic::NumberType;
pub use rates::{PeakRates, load_or_measure_peaks};
use transfer::{HostMemoryKind, TransferDirection};

pub(super) const PROPERTIES: BenchmarkProperties = BenchmarkProperties {
    name: "peak",
    is_in_default_run: false,
    uses_peak_rates: false,
    is_size_dependent: false,
    value_legend: None,
    get_scale_group: |task| match task {
        // Local memory, global memory, transfers and tensor cores differ by orders of magnitude.
        super::Task::Peak(PeakTask::LocalBandwidth) => 1,
        super::Task::Peak(PeakTask::Transfer(..)) => 2,
        super::Task::Peak(PeakTask::Tensor) => 3,
        _ => 0,
    },
};

/// The approximate sampling time of each variant.
const SAMPLING_SECONDS: f64 = 0.08;

#[derive(Debug, thiserror::Error)]
#[error("unknown peak subject `{name}`; {choices}")]
pub struct UnknownSubjectError {
    name: String,
    choices: String,
}

/// Creates a task for each subject that starts with one of `subject_prefixes`, or for all subjects
/// if it is empty.
pub fn plan_tasks(subject_prefixes: &[String]) -> Result<Vec<PeakTask>, UnknownSubjectError> {
    let mut tasks = Vec::from(NumberType::ALL.map(PeakTask::Arithmetic));
    tasks.extend([
        PeakTask::Tensor,
        PeakTask::Bandwidth,
        PeakTask::LocalBandwidth,
    ]);
    tasks.extend(TransferDirection::ALL.into_iter().flat_map(|direction| {
        HostMemoryKind::ALL.map(|memory| PeakTask::Transfer(direction, memory))
    }));
    tasks.extend([PeakTask::Latency, PeakTask::RoundTrip]);
    let subjects: Vec<String> = tasks.iter().map(PeakTask::subject).collect();
    if let Some(name) = subject_prefixes
        .iter()
        .find(|name| !subjects.iter().any(|subject| subject.starts_with(*name)))
    {
        return Err(UnknownSubjectError {
            name: name.clone(),
            choices: text::format_choices(name, &subjects),
        });
    }
    tasks.retain(|task| {
        subject_prefixes.is_empty()
            || subject_prefixes
                .iter()
                .any(|name| task.subject().starts_with(name))
    });
    Ok(tasks)
}

pub(super) fn list_variant_programs(capabilities: &Capabilities) -> Vec<VariantPrograms> {
    let mut variants = arithmetic::list_variant_programs(capabilities);
    variants.extend(bandwidth::list_variant_programs(capabilities));
    variants.extend(local::list_variant_programs(capabilities));
    variants
}

/// The measurement of one subject.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum PeakTask {
    Arithmetic(NumberType),
    Tensor,
    Bandwidth,
    LocalBandwidth,
    Transfer(TransferDirection, HostMemoryKind),
    Latency,
    RoundTrip,
}

impl PeakTask {
    pub fn subject(&self) -> String {
        match self {
            Self::Arithmetic(number_type) => number_type.name().into(),
            Self::Tensor => "tensor".into(),
            Self::Bandwidth => "bandwidth".into(),
            Self::LocalBandwidth => "local-bandwidth".into(),
            Self::Transfer(direction, memory) => format!("{}-{}", direction.name(), memory.name()),
            Self::Latency => "latency".into(),
            Self::RoundTrip => "round-trip".into(),
        }
    }

    pub fn run(&self, session: &mut Session) -> Result<(), Failure> {
        let score = self.measure_score(session)?;
        let rate = score.result.as_ref().map(Measurement::work_per_second).ok();
        session.report_score(score);
        if let Some(rate) = rate {
            rates::report_peak(session, *self, rate);
        }
        Ok(())
    }

    fn measure_score(&self, session: &mut Session) -> Result<BenchmarkScore, Failure> {
        let subject = self.subject();
        Ok(match *self {
            Self::Arithmetic(number_type) => {
                arithmetic::sweep_shapes(session, number_type)?.into_score(subject)
            }
            Self::Tensor => tensor::sweep_instructions(session)?.into_score(subject),
            Self::Bandwidth => bandwidth::sweep_patterns(session)?.into_score(subject),
            Self::LocalBandwidth => local::sweep_shapes(session).into_score(subject),
            Self::Transfer(direction, memory) => {
                transfer::measure_transfer(session, direction, memory)?
                    .into_score(subject, String::new())
            }
            Self::Latency => latency::measure_start_latency(session)?
                .into_score(subject, "queued to started".into()),
            Self::RoundTrip => latency::measure_round_trip(session)?
                .into_score(subject, "enqueued to waited for".into()),
        })
    }
}
