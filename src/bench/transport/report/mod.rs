//! The results of a run, for display, comparison and export.

mod agreement;
mod export;
mod map;
mod statistics;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::device::TrackingAlgorithm;
use super::phantom::VoxelGrid;
use crate::{bench, text};
pub use agreement::{
    ConsistencyTest, DeviceRun, RunComparison, SkippedComparison, compare_runs,
    list_skipped_comparisons,
};
pub use map::KermaMap;
pub use statistics::BatchStatistics;

/// One electronvolt per gram, in grays.
const GRAYS_PER_EV_PER_GRAM: f64 = 1.602_176_634e-16;

/// A mean per history, with its standard error. The error is zero until two batches have run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MeanEstimate {
    pub mean: f64,
    #[serde(rename = "error")]
    pub standard_error: f64,
}

/// One plane of voxels across the beam.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DepthLayer {
    /// The depth of the layer's centre.
    pub depth_cm: f64,
    #[serde(rename = "ev")]
    pub deposited_ev: MeanEstimate,
    /// The layer's energy divided by its mass.
    pub kerma_gy: MeanEstimate,
}

/// The kerma in the central y plane, in grays per history, downsampled for progress messages.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KermaSlice {
    pub column_count: usize,
    /// Rows along x, starting at the front face.
    pub kerma_gy: Vec<f32>,
}

/// A measured mean per history, and its expected value.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToleranceCheck {
    pub name: String,
    #[serde(rename = "found")]
    pub actual_mean: f64,
    #[serde(rename = "truth")]
    pub expected_mean: f64,
    /// The maximum absolute difference that passes.
    #[serde(rename = "allowed")]
    pub absolute_tolerance: f64,
}

/// The state of a run, finished or not.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TransportDetail {
    #[serde(rename = "phantom")]
    pub phantom_name: String,
    pub grid: VoxelGrid,
    pub tracker: TrackingAlgorithm,
    pub seed: u64,
    /// The number of histories in completed batches.
    #[serde(rename = "histories")]
    pub history_count: u64,
    pub batch_count: u64,
    /// From the start of compilation to the end of an empty first launch.
    pub build_seconds: f64,
    pub deposited_ev: MeanEstimate,
    #[serde(rename = "layers")]
    pub depth_layers: Vec<DepthLayer>,
    /// The electronvolts in coarse boxes of voxels, for comparing maps.
    #[serde(rename = "blocks")]
    pub block_estimates: Vec<MeanEstimate>,
    #[serde(rename = "slice")]
    pub kerma_slice: KermaSlice,
    /// The checks against the phantom's reference values. This field and the following ones are
    /// empty until the run has been verified.
    pub reference_checks: Vec<ToleranceCheck>,
    /// The checks of the mean source energy and the uncollided fraction.
    pub analytic_checks: Vec<ToleranceCheck>,
    #[serde(rename = "map")]
    pub kerma_map: Option<Arc<KermaMap>>,
}

impl TransportDetail {
    pub fn from_score_detail(detail: &bench::ScoreDetail) -> Option<&Self> {
        if let bench::ScoreDetail::Transport(detail) = detail {
            Some(detail)
        } else {
            None
        }
    }

    /// Such as "33154 ± 12 eV/history".
    pub fn format_deposit(&self) -> String {
        let MeanEstimate {
            mean,
            standard_error: error,
        } = self.deposited_ev;
        let decimals = usize::from(error < 9.95);
        match self.batch_count {
            ..2 => format!("{mean:.0} eV/history"),
            _ => format!("{mean:.decimals$} ± {error:.decimals$} eV/history"),
        }
    }

    /// The deviation from the phantom's first reference value, such as "TG-195 -0.05%".
    pub fn format_reference_deviation(&self) -> Option<String> {
        let check = self
            .reference_checks
            .first()
            .filter(|check| check.expected_mean > 0.0)?;
        Some(format!(
            "{} {:+.2}%",
            check.name,
            (check.actual_mean / check.expected_mean - 1.0) * 100.0
        ))
    }

    pub fn format_summary(&self) -> String {
        let mut line = format!(
            "built in {}, {}",
            text::format_seconds(self.build_seconds),
            self.format_deposit()
        );
        if let Some(deviation) = self.format_reference_deviation() {
            line += &format!(", {deviation}");
        }
        line
    }
}

/// Converts `energy_ev` deposited in `mass_grams` to grays. Returns 0 for zero mass.
fn convert_to_grays(energy_ev: f64, mass_grams: f64) -> f64 {
    if mass_grams > 0.0 {
        energy_ev / mass_grams * GRAYS_PER_EV_PER_GRAM
    } else {
        0.0
    }
}
