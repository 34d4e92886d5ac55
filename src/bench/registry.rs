//! The registry of benchmarks and their metadata.

use serde::{Deserialize, Serialize};

use super::job::BenchReport;
use super::{Session, conv, filter, peak, transport};
use crate::outcome::Failure;

/// The metadata of a benchmark that the scheduler, the reports and the history read.
pub struct BenchmarkProperties {
    /// The subcommand, and the `benchmark` value in JSON and in the history.
    pub name: &'static str,
    /// Whether `clscope bench` runs it without a subcommand.
    pub is_in_default_run: bool,
    /// Whether results are also shown as a fraction of the device's peak rates.
    pub uses_peak_rates: bool,
    /// Whether rates depend on the workload size, which is then shown at any width.
    pub is_size_dependent: bool,
    /// Explains a bar's value, if that is not a rate. Percentages are then of the peak bandwidth.
    pub value_legend: Option<&'static str>,
    /// Bars share a scale if their unit and their task's scale group are equal.
    pub get_scale_group: fn(&Task) -> usize,
}

/// Each entry names a variant, a module with a `PROPERTIES` constant, and a task type with the
/// methods `subject` and `run`.
macro_rules! register_benchmarks {
    ($($variant:ident => $module:ident, $task:ty;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum BenchmarkKind {
            $($variant,)*
        }

        impl BenchmarkKind {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn properties(self) -> &'static BenchmarkProperties {
                match self {
                    $(Self::$variant => &$module::PROPERTIES,)*
                }
            }
        }

        /// The unit of work that one hang or crash can lose, such as one layer.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub enum Task {
            $($variant($task),)*
            /// Measures the peak rates that other tasks' scores are compared with.
            PeakRates,
            /// Runs only `variant` of `task`, if the device supports it.
            FixedVariant { variant: String, task: Box<Task> },
        }

        impl Task {
            pub fn kind(&self) -> BenchmarkKind {
                match self {
                    $(Self::$variant(_) => BenchmarkKind::$variant,)*
                    Self::PeakRates => BenchmarkKind::Peak,
                    Self::FixedVariant { task, .. } => task.kind(),
                }
            }

            pub fn subject(&self) -> String {
                match self {
                    $(Self::$variant(task) => task.subject(),)*
                    Self::PeakRates => self.kind().name().into(),
                    Self::FixedVariant { task, .. } => task.subject(),
                }
            }

            /// Runs in a worker. An error is the outcome of every score not yet reported.
            pub fn run(&self, session: &mut Session) -> Result<(), Failure> {
                match self {
                    $(Self::$variant(task) => task.run(session),)*
                    Self::PeakRates => report_peak_rates(session),
                    Self::FixedVariant { variant, task } => run_variant(session, task, variant),
                }
            }
        }
    };
}

register_benchmarks! {
    Conv => conv, conv::ConvTask;
    Transport => transport, transport::TransportTask;
    Peak => peak, peak::PeakTask;
    Filter => filter, filter::FilterTask;
}

impl BenchmarkKind {
    pub fn name(self) -> &'static str {
        self.properties().name
    }

    /// The benchmarks that `clscope bench` runs without a subcommand.
    pub fn list_defaults() -> Vec<Self> {
        let kinds = Self::ALL.iter().copied();
        kinds
            .filter(|kind| kind.properties().is_in_default_run)
            .collect()
    }
}

impl Task {
    /// See [`BenchmarkProperties::get_scale_group`].
    pub fn scale_group(&self) -> usize {
        match self {
            Self::FixedVariant { task, .. } => task.scale_group(),
            _ => (self.kind().properties().get_scale_group)(self),
        }
    }
}

fn report_peak_rates(session: &mut Session) -> Result<(), Failure> {
    let rates = peak::load_or_measure_peaks(session)?;
    session.send_report(BenchReport::PeakRates(rates));
    Ok(())
}

fn run_variant(session: &mut Session, task: &Task, variant_name: &str) -> Result<(), Failure> {
    let outer_variant = session.fixed_variant_name.replace(variant_name.into());
    let result = task.run(session);
    session.fixed_variant_name = outer_variant;
    result
}
