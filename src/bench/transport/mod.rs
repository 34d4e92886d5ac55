//! Monte Carlo photon transport in a voxel phantom, as `docs/transport.md` describes it.
//!
//! `phantom` and `physics` define the simulation, `device` uploads and launches it, `run` times it
//! in batches, `checks` verifies the result, and `report` holds what the front ends display.

mod checks;
pub mod device;
mod json;
pub mod phantom;
pub mod physics;
mod programs;
pub mod report;
pub mod run;
mod uncollided;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::BenchmarkProperties;
use super::Session;
use crate::assets::{self, CONFIG_DIRECTORY};
use crate::outcome::Failure;
use crate::text;
use device::TrackingAlgorithm;
pub use json::{serialize_comparison, serialize_skipped_comparison};
use phantom::{Phantom, PhantomError};
pub(super) use programs::list_variant_programs;
pub use report::TransportDetail;

pub(super) const PROPERTIES: BenchmarkProperties = BenchmarkProperties {
    name: "transport",
    is_in_default_run: true,
    uses_peak_rates: false,
    is_size_dependent: true,
    value_legend: None,
    get_scale_group: |_| 0,
};

const SUITE_DIRECTORY: &str = "suites/transport";
const DEFAULT_SUITE: &str = "tg195";
const MAX_PHANTOM_FILE_SIZE: ByteSize = ByteSize::mib(4);

/// The command-line options of the benchmark.
#[derive(Clone, Debug, Default)]
pub struct TransportOptions {
    pub suite_name: Option<String>,
    pub phantom_path: Option<PathBuf>,
    pub history_count: Option<u64>,
    pub seed: Option<u64>,
    /// `None` runs both trackers.
    pub tracker: Option<TrackingAlgorithm>,
}

#[derive(Debug, thiserror::Error)]
pub enum TransportError {
    #[error("unknown transport suite `{name}`; {hint}")]
    UnknownSuite { name: String, hint: String },
    #[error("{}: {}", path.display(), format_escaped_error(error))]
    InvalidPhantom { path: PathBuf, error: PhantomError },
    #[error(
        "--histories must be from 1 to {max_histories}, got {histories}; \
         a larger count could overflow the tallies of `{phantom_name}`"
    )]
    HistoriesOutOfRange {
        phantom_name: String,
        histories: u64,
        max_histories: u64,
    },
}

/// Escapes control characters, since `error` may quote a user's file.
fn format_escaped_error(error: &PhantomError) -> String {
    text::escape_controls(&error.to_string()).into_owned()
}

/// The names of the embedded suites, with the default first.
pub fn list_suites() -> Vec<String> {
    assets::list_config_names(SUITE_DIRECTORY, DEFAULT_SUITE)
}

/// Creates one task for each combination of phantom and tracker.
pub fn plan_tasks(options: &TransportOptions) -> Result<Vec<TransportTask>, TransportError> {
    let trackers = match &options.tracker {
        Some(tracker) => std::slice::from_ref(tracker),
        None => &[TrackingAlgorithm::Woodcock, TrackingAlgorithm::Stepping],
    };
    let mut tasks = Vec::new();
    for phantom in load_phantoms(options)?.into_iter().map(Arc::new) {
        // No tally can exceed the emitted energy.
        let max_histories = u64::MAX / phantom.source.max_energy_ev() as u64;
        if let Some(histories) = options.history_count
            && !(1..=max_histories).contains(&histories)
        {
            return Err(TransportError::HistoriesOutOfRange {
                phantom_name: phantom.name.clone(),
                histories,
                max_histories,
            });
        }
        for &tracker in trackers {
            tasks.push(TransportTask {
                phantom: phantom.clone(),
                phantom_origin: (options.suite_name.clone(), options.phantom_path.clone()),
                tracker,
                history_count: options.history_count,
                seed: options.seed,
            });
        }
    }
    Ok(tasks)
}

fn load_phantoms(options: &TransportOptions) -> Result<Vec<Phantom>, TransportError> {
    if let Some(path) = &options.phantom_path {
        return text::read_text(path, MAX_PHANTOM_FILE_SIZE)
            .map_err(PhantomError::Read)
            .and_then(|content| phantom::parse_phantoms(path, &content))
            .map_err(|error| TransportError::InvalidPhantom {
                path: path.clone(),
                error,
            });
    }
    let name = options.suite_name.as_deref().unwrap_or(DEFAULT_SUITE);
    let path = Path::new(SUITE_DIRECTORY).join(format!("{name}.yaml"));
    let Some(file) = CONFIG_DIRECTORY.get_file(&path) else {
        return Err(TransportError::UnknownSuite {
            name: name.into(),
            hint: text::format_choices(name, &list_suites()),
        });
    };
    phantom::parse_phantoms(&path, &text::decode_bytes(file.contents()))
        .map_err(|error| TransportError::InvalidPhantom { path, error })
}

/// One tracker on one phantom.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TransportTask {
    pub phantom: Arc<Phantom>,
    /// The suite name and the phantom file that the user specified.
    #[serde(rename = "origin")]
    pub phantom_origin: (Option<String>, Option<PathBuf>),
    pub tracker: TrackingAlgorithm,
    #[serde(rename = "histories")]
    pub history_count: Option<u64>,
    pub seed: Option<u64>,
}

impl TransportTask {
    pub fn subject(&self) -> String {
        format!("{} {}", self.phantom.name, self.tracker)
    }

    pub fn run(&self, session: &mut Session) -> Result<(), Failure> {
        let variant = device::TransportVariant::select_for_device(
            self.tracker,
            &session.context.capabilities,
            self.phantom.grid.padded_voxel_count(),
        );
        run::run_task(self, &variant, session)
    }
}
