//! The embedded data for each element, and interpolation in it.

use std::sync::LazyLock;

use indexmap::IndexMap;

use super::{ELECTRON_REST_ENERGY_EV, PartialAttenuation};
use crate::assets::parse_csv_rows;

const CROSS_SECTION_TABLE: &str = include_str!("../../../../assets/physics/cross-sections.csv");
const SCATTERING_TABLE: &str = include_str!("../../../../assets/physics/scattering.csv");

/// A positive function, with cubic interpolation on log-log axes. Two points with the same x are a
/// discontinuity.
#[derive(Clone, Default)]
pub(super) struct LogLogCurve(Vec<(f64, f64)>);

impl LogLogCurve {
    pub(super) fn push_point(&mut self, x: f64, y: f64) {
        self.0.push((x.ln(), y.ln()));
    }

    /// Interpolates at `x`, clamped to the tabulated range.
    pub(super) fn interpolate_at(&self, x: f64) -> f64 {
        let points = &self.0;
        let x = x.ln().clamp(points[0].0, points[points.len() - 1].0);
        let upper_index = points
            .partition_point(|point| point.0 <= x)
            .min(points.len() - 1);
        // The outer two points are used only if no discontinuity separates them from the inner two.
        let first = upper_index
            - 1
            - usize::from(
                upper_index >= 2 && points[upper_index - 2].0 < points[upper_index - 1].0,
            );
        let last = upper_index
            + usize::from(
                points
                    .get(upper_index + 1)
                    .is_some_and(|next| next.0 > points[upper_index].0),
            );
        let neighbours = &points[first..=last];
        let compute_lagrange_weight = |node: f64| {
            neighbours
                .iter()
                .filter(|point| point.0 != node)
                .map(|point| (x - point.0) / (node - point.0))
                .product::<f64>()
        };
        neighbours
            .iter()
            .map(|&(node, y)| y * compute_lagrange_weight(node))
            .sum::<f64>()
            .exp()
    }
}

#[derive(Default)]
pub(super) struct ElementData {
    rayleigh_curve: LogLogCurve,
    compton_curve: LogLogCurve,
    photoelectric_curve: LogLogCurve,
    /// Divided by [`compute_pair_threshold_factor`], so that it is smooth down to the threshold.
    pair_production_curve: LogLogCurve,
    /// Momentum transfer, squared form factor and incoherent scattering function. All elements
    /// share the momenta.
    pub(super) scattering_factors: Vec<[f64; 3]>,
}

impl ElementData {
    /// In cm²/g.
    pub(super) fn compute_partial_attenuation(&self, energy_ev: f64) -> PartialAttenuation {
        PartialAttenuation {
            rayleigh_coefficient: self.rayleigh_curve.interpolate_at(energy_ev),
            compton_coefficient: self.compton_curve.interpolate_at(energy_ev),
            pair_production_coefficient: self.pair_production_curve.interpolate_at(energy_ev)
                * compute_pair_threshold_factor(energy_ev),
            photoelectric_coefficient: self.photoelectric_curve.interpolate_at(energy_ev),
        }
    }
}

fn compute_pair_threshold_factor(energy_ev: f64) -> f64 {
    (1.0 - 2.0 * ELECTRON_REST_ENERGY_EV / energy_ev)
        .max(0.0)
        .powi(3)
}

pub(super) static ELEMENTS_BY_SYMBOL: LazyLock<IndexMap<String, ElementData>> =
    LazyLock::new(|| {
        let mut elements = IndexMap::<String, ElementData>::new();
        for (symbol, [kev, rayleigh, compton, photoelectric, pair]) in
            parse_csv_rows::<(String, [f64; 5])>(CROSS_SECTION_TABLE)
        {
            let element = elements.entry(symbol).or_default();
            let energy_ev = kev * 1e3;
            element.rayleigh_curve.push_point(energy_ev, rayleigh);
            element.compton_curve.push_point(energy_ev, compton);
            element
                .photoelectric_curve
                .push_point(energy_ev, photoelectric);
            if pair > 0.0 {
                element
                    .pair_production_curve
                    .push_point(energy_ev, pair / compute_pair_threshold_factor(energy_ev));
            }
        }
        for (symbol, row) in parse_csv_rows(SCATTERING_TABLE) {
            elements
                .entry(symbol)
                .or_default()
                .scattering_factors
                .push(row);
        }
        elements
    });

/// The chemical symbols, by atomic number.
pub fn list_element_symbols() -> Vec<&'static str> {
    ELEMENTS_BY_SYMBOL.keys().map(String::as_str).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_every_data_row() {
        let count_rows = |get_row_count: fn(&ElementData) -> usize| {
            ELEMENTS_BY_SYMBOL
                .values()
                .map(get_row_count)
                .sum::<usize>()
                + 1
        };
        assert_eq!(ELEMENTS_BY_SYMBOL.len(), 98);
        assert_eq!(
            count_rows(|element| element.compton_curve.0.len()),
            CROSS_SECTION_TABLE.lines().count()
        );
        assert_eq!(
            count_rows(|element| element.scattering_factors.len()),
            SCATTERING_TABLE.lines().count()
        );
    }

    #[test]
    fn absorption_edge_is_discontinuous() {
        let get_photoelectric = |energy_ev| {
            ELEMENTS_BY_SYMBOL["Pb"]
                .compute_partial_attenuation(energy_ev)
                .photoelectric_coefficient
        };
        assert!((get_photoelectric(88_004.0) - 1.547).abs() < 0.001);
        assert!((get_photoelectric(88_005.0) - 7.321).abs() < 0.001);
    }

    #[test]
    fn photoelectric_cross_section_increases_only_at_edges() {
        for (symbol, element) in ELEMENTS_BY_SYMBOL.iter() {
            let edge_count = element
                .photoelectric_curve
                .0
                .windows(2)
                .filter(|pair| pair[0].0 == pair[1].0)
                .count();
            let values: Vec<f64> = (0..1500)
                .map(|i| {
                    element
                        .compute_partial_attenuation(5e3 * 1.005f64.powi(i))
                        .photoelectric_coefficient
                })
                .collect();
            assert!(
                values.windows(2).filter(|pair| pair[1] > pair[0]).count() <= edge_count,
                "{symbol}"
            );
        }
    }
}
