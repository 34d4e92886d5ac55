//! Mixtures of elements.

use std::sync::LazyLock;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::elements::{ELEMENTS_BY_SYMBOL, ElementData, LogLogCurve};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Material {
    /// In g/cm³.
    #[serde(rename = "density")]
    pub density_g_per_cm3: f64,
    /// Parts by mass of each element, by chemical symbol.
    #[serde(rename = "composition")]
    pub mass_parts_by_element: IndexMap<String, f64>,
}

/// The attenuation coefficient of each interaction type.
#[derive(Clone, Copy, Debug, Default)]
pub struct PartialAttenuation {
    pub rayleigh_coefficient: f64,
    pub compton_coefficient: f64,
    pub pair_production_coefficient: f64,
    pub photoelectric_coefficient: f64,
}

impl PartialAttenuation {
    pub fn sum_coefficients(self) -> f64 {
        self.rayleigh_coefficient
            + self.compton_coefficient
            + self.pair_production_coefficient
            + self.photoelectric_coefficient
    }
}

impl Material {
    /// The built-in materials, by name.
    pub fn get_builtin_materials() -> &'static IndexMap<String, Self> {
        static BUILTIN_MATERIALS: LazyLock<IndexMap<String, Material>> = LazyLock::new(|| {
            serde_yaml::from_str(include_str!("../../../../assets/physics/materials.yaml"))
                .unwrap_or_default()
        });
        &BUILTIN_MATERIALS
    }

    /// Iterates over the elements and their mass fractions.
    fn iter_elements(&self) -> impl Iterator<Item = (&'static ElementData, f64)> {
        let total_mass: f64 = self.mass_parts_by_element.values().sum();
        self.mass_parts_by_element
            .iter()
            .filter_map(move |(symbol, parts)| {
                Some((ELEMENTS_BY_SYMBOL.get(symbol)?, parts / total_mass))
            })
    }

    /// In cm²/g.
    pub fn compute_mass_attenuation(&self, energy_ev: f64) -> PartialAttenuation {
        self.iter_elements().fold(
            PartialAttenuation::default(),
            |sum, (element, mass_fraction)| {
                let coefficients = element.compute_partial_attenuation(energy_ev);
                PartialAttenuation {
                    rayleigh_coefficient: sum.rayleigh_coefficient
                        + mass_fraction * coefficients.rayleigh_coefficient,
                    compton_coefficient: sum.compton_coefficient
                        + mass_fraction * coefficients.compton_coefficient,
                    pair_production_coefficient: sum.pair_production_coefficient
                        + mass_fraction * coefficients.pair_production_coefficient,
                    photoelectric_coefficient: sum.photoelectric_coefficient
                        + mass_fraction * coefficients.photoelectric_coefficient,
                }
            },
        )
    }

    /// Mixes one column of the elements' scattering data against momentum transfer, in the
    /// independent atom approximation.
    pub(super) fn mix_scattering_column(&self, column_index: usize) -> LogLogCurve {
        let mut curve = LogLogCurve::default();
        for (index, [momentum, ..]) in ELEMENTS_BY_SYMBOL[0].scattering_factors.iter().enumerate() {
            let contributions = self.iter_elements().map(|(element, mass_fraction)| {
                mass_fraction * element.scattering_factors[index][column_index]
            });
            curve.push_point(*momentum, contributions.sum());
        }
        curve
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mass_attenuation_matches_nist() {
        let nist = [
            ("water", [0.1707, 0.07072]),
            ("cortical-bone", [0.1855, 0.06566]),
            ("aluminium", [0.1704, 0.06146]),
            ("lead", [5.549, 0.07102]),
        ];
        for (name, coefficients) in nist {
            for (ev, expected) in [1e5, 1e6].into_iter().zip(coefficients) {
                let actual = Material::get_builtin_materials()[name]
                    .compute_mass_attenuation(ev)
                    .sum_coefficients();
                assert!(
                    (actual / expected - 1.0).abs() < 0.005,
                    "{name} at {ev} eV: {actual}"
                );
            }
        }
    }

    #[test]
    fn builtin_materials_have_valid_compositions() {
        assert!(Material::get_builtin_materials().contains_key("vacuum"));
        for (name, material) in Material::get_builtin_materials() {
            assert_eq!(
                material.iter_elements().count(),
                material.mass_parts_by_element.len(),
                "{name}"
            );
            assert!(
                (material.mass_parts_by_element.values().sum::<f64>() - 100.0).abs() < 1e-6,
                "{name}"
            );
        }
    }
}
