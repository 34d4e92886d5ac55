//! The angular distributions of scattering, and their inverses, which replace rejection loops in
//! the kernels.
//!
//! An angle is represented by its versine, 1 - cos(angle), which preserves precision in the forward
//! peak.

use super::elements::LogLogCurve;
use super::{ELECTRON_REST_ENERGY_EV, Material, TableRow};

/// The number of segments in an inverse CDF: half from the forward end, half from the backward end.
pub(super) const SEGMENT_COUNT: usize = 64;
/// The Planck constant times the speed of light.
const HC_EV_ANGSTROMS: f64 = 12_398.42;
/// The smallest tabulated momentum transfer, in 1/Å.
const MIN_MOMENTUM_PER_ANGSTROM: f64 = 0.005;
const INTEGRATION_STEP_COUNT: usize = 512;

/// Rayleigh or Compton scattering in one material.
pub struct ScatteringDistribution {
    /// The squared form factor or the incoherent scattering function.
    binding_factor: LogLogCurve,
    is_coherent: bool,
}

impl ScatteringDistribution {
    pub fn new_rayleigh(material: &Material) -> Self {
        Self {
            binding_factor: material.mix_scattering_column(1),
            is_coherent: true,
        }
    }

    pub fn new_compton(material: &Material) -> Self {
        Self {
            binding_factor: material.mix_scattering_column(2),
            is_coherent: false,
        }
    }

    /// The differential cross section, up to a constant factor.
    pub fn compute_density(&self, energy_ev: f64, versine: f64) -> f64 {
        let momentum = (versine / 2.0).sqrt() * energy_ev / HC_EV_ANGSTROMS;
        let sine_squared = versine * (2.0 - versine);
        if self.is_coherent {
            return (2.0 - sine_squared) * self.binding_factor.interpolate_at(momentum);
        }
        let energy_ratio = 1.0 / (1.0 + versine * energy_ev / ELECTRON_REST_ENERGY_EV);
        let klein_nishina =
            energy_ratio * energy_ratio * (energy_ratio + 1.0 / energy_ratio - sine_squared);
        // Below the tabulated range, the scattering function is proportional to the squared
        // momentum.
        klein_nishina
            * self.binding_factor.interpolate_at(momentum)
            * (momentum / MIN_MOMENTUM_PER_ANGSTROM).min(1.0).powi(2)
    }

    /// Tabulates the inverse CDF as monotonic segments `a + b f / (1 + c f)` for f from 0 to 1,
    /// each exact at its ends and midpoint. Segment i of either half starts at a cumulative
    /// probability of (2 i / SEGMENT_COUNT)² / 2 from that end.
    pub(super) fn tabulate_inverse_cdf(&self, energy_ev: f64) -> Vec<TableRow> {
        let points = self.integrate_density(energy_ev);
        let half_count = SEGMENT_COUNT / 2;
        let fit_segment = |index: usize| {
            let [start, middle, end] = [0.0, 0.5, 1.0].map(|offset| {
                let probability =
                    (((index % half_count) as f64 + offset) / half_count as f64).powi(2) / 2.0;
                invert_cdf(
                    &points,
                    if index < half_count {
                        probability
                    } else {
                        1.0 - probability
                    },
                )
            });
            let curvature = ((middle - start) / (end - middle)).clamp(1e-4, 1e4);
            [start, (end - start) * curvature, curvature - 1.0, 0.0].map(|value| value as f32)
        };
        (0..SEGMENT_COUNT).map(fit_segment).collect()
    }

    /// Integrates the density. The steps are uniform near zero, and grow geometrically beyond the
    /// width of the forward peak.
    fn integrate_density(&self, energy_ev: f64) -> Vec<CdfPoint> {
        let peak_width =
            2.0 * (4.0 * MIN_MOMENTUM_PER_ANGSTROM * HC_EV_ANGSTROMS / energy_ev).powi(2);
        let mut points = vec![CdfPoint {
            versine: 0.0,
            probability_density: self.compute_density(energy_ev, 0.0),
            integral: 0.0,
        }];
        for step in 1..=INTEGRATION_STEP_COUNT {
            let previous = points[step - 1];
            let exponent = (2.0 / peak_width).ln_1p() * step as f64 / INTEGRATION_STEP_COUNT as f64;
            let versine = (peak_width * exponent.exp_m1()).min(2.0);
            let density = self.compute_density(energy_ev, versine);
            let area =
                (versine - previous.versine) * (density + previous.probability_density) / 2.0;
            points.push(CdfPoint {
                versine,
                probability_density: density,
                integral: previous.integral + area,
            });
        }
        points
    }
}

#[derive(Clone, Copy)]
struct CdfPoint {
    versine: f64,
    probability_density: f64,
    /// The integral of the density from 0 to `versine`.
    integral: f64,
}

/// The versine at cumulative `probability`, for a density that is linear between `points`.
fn invert_cdf(points: &[CdfPoint], probability: f64) -> f64 {
    let target = probability * points[INTEGRATION_STEP_COUNT].integral;
    let upper_index = points
        .partition_point(|point| point.integral < target)
        .clamp(1, INTEGRATION_STEP_COUNT);
    let lower = points[upper_index - 1];
    let upper = points[upper_index];
    let area = target - lower.integral;
    let slope =
        (upper.probability_density - lower.probability_density) / (upper.versine - lower.versine);
    let end_density = (lower.probability_density * lower.probability_density + 2.0 * slope * area)
        .max(0.0)
        .sqrt();
    let mean_density = (lower.probability_density + end_density) / 2.0;
    if area > 0.0 {
        (lower.versine + area / mean_density).min(upper.versine)
    } else {
        lower.versine
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Pi times the square of the classical electron radius in cm, times Avogadro's number.
    const CM2_PER_MOLE: f64 = 0.150_232;

    #[test]
    fn integrated_distributions_match_xcom_cross_sections() {
        // The sources' form factors differ for heavy atoms: lead's Rayleigh integral is up to 12%
        // below XCOM's.
        for name in ["water", "bone", "aluminium"] {
            let material = &Material::get_builtin_materials()[name];
            for energy_ev in [1e4, 6e4, 1e6, 1e7] {
                let partials = material.compute_mass_attenuation(energy_ev);
                let integrate = |kind: ScatteringDistribution| {
                    kind.integrate_density(energy_ev)[INTEGRATION_STEP_COUNT].integral
                        * CM2_PER_MOLE
                };
                let rayleigh = integrate(ScatteringDistribution::new_rayleigh(material))
                    / partials.rayleigh_coefficient;
                let compton = integrate(ScatteringDistribution::new_compton(material))
                    / partials.compton_coefficient;
                assert!(
                    (rayleigh - 1.0).abs() < 0.01,
                    "Rayleigh in {name} at {energy_ev} eV: {rayleigh}"
                );
                assert!(
                    (compton - 1.0).abs() < 0.01,
                    "Compton in {name} at {energy_ev} eV: {compton}"
                );
            }
        }
    }
}
