//! The `source` section of a phantom file.

use serde::Deserialize;

use super::PhotonSource;
use super::validation::{MAX_DISTANCE_CM, check_range};
use crate::bench::transport::physics::{CUTOFF_ENERGY_EV, MAX_ENERGY_EV};
use crate::yaml::{ValidationError, ensure_valid};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SourceSpec {
    position_cm: [f64; 3],
    field_cm: [f64; 2],
    field_distance_cm: f64,
    energy_kev: Option<f64>,
    /// Pairs of an energy in keV and a relative photon count.
    spectrum: Option<Vec<[f64; 2]>>,
}

impl SourceSpec {
    pub(super) fn to_source(&self) -> Result<PhotonSource, ValidationError> {
        for cm in self.position_cm {
            check_range(
                cm,
                -MAX_DISTANCE_CM..=MAX_DISTANCE_CM,
                "source/position_cm",
                " cm",
            )?;
        }
        check_range(
            self.field_distance_cm,
            0.01..=MAX_DISTANCE_CM,
            "source/field_distance_cm",
            " cm",
        )?;
        for cm in self.field_cm {
            check_range(
                cm,
                0.0..=10.0 * self.field_distance_cm,
                "source/field_cm",
                " cm (10 times field_distance_cm)",
            )?;
        }
        let lines = match (self.energy_kev, &self.spectrum) {
            (Some(kev), None) => vec![(convert_kev_to_ev(kev, "source/energy_kev")?, 1.0)],
            (None, Some(spectrum)) => normalize_spectrum(spectrum)?,
            _ => {
                let message = "exactly one of `energy_kev` and `spectrum` is required";
                return Err(ValidationError::new("source", message));
            }
        };
        Ok(PhotonSource {
            position_cm: self.position_cm,
            half_angle_tangents: self.field_cm.map(|cm| cm / 2.0 / self.field_distance_cm),
            spectrum_lines: lines,
        })
    }
}

/// Validates `energy_kev`, and converts it to integer eV.
fn convert_kev_to_ev(energy_kev: f64, key_path: &str) -> Result<f64, ValidationError> {
    check_range(
        energy_kev,
        CUTOFF_ENERGY_EV / 1e3..=MAX_ENERGY_EV / 1e3,
        key_path,
        " keV",
    )?;
    Ok((energy_kev * 1e3).round())
}

/// Returns each line's energy in eV and its probability.
fn normalize_spectrum(spectrum: &[[f64; 2]]) -> Result<Vec<(f64, f64)>, ValidationError> {
    let total_weight: f64 = spectrum.iter().map(|[_, weight]| weight).sum();
    let mut lines = Vec::new();
    for (index, &[kev, weight]) in spectrum.iter().enumerate() {
        // Published spectra often start with empty bins below the cutoff energy.
        if weight == 0.0 {
            continue;
        }
        let key_path = format!("source/spectrum/{index}");
        let message = format!("photon count must be from 0 to 1e100, got {weight}");
        ensure_valid(weight > 0.0 && weight < 1e100, &key_path, message)?;
        lines.push((convert_kev_to_ev(kev, &key_path)?, weight / total_weight));
    }
    ensure_valid(
        !lines.is_empty(),
        "source/spectrum",
        "at least one line needs a nonzero photon count",
    )?;
    Ok(lines)
}
