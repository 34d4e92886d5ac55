//! The physics of one phantom in the layout that `assets/kernels/transport/scene.h` describes.

use rayon::prelude::*;

use super::angles::SEGMENT_COUNT;
use super::{CUTOFF_ENERGY_EV, ELECTRON_REST_ENERGY_EV, Material, ScatteringDistribution};

pub type TableRow = [f32; 4];

/// The power of two below the cutoff.
const FIRST_BIN_EV: f32 = 4096.0;
/// Discarding this many low bits of an `f32` gives 256 bins per octave, each narrow enough to need
/// no interpolation.
const ENERGY_BIN_SHIFT: u32 = 15;
/// Gives 16 angular distributions per octave.
const ANGLE_NODE_SHIFT: u32 = 19;
/// The attenuation of vacuum, per centimetre. It is nonzero so that the kernels can divide by it.
const MIN_ATTENUATION_PER_CM: f64 = 1e-20;

pub struct PhysicsTables {
    pub energy_bin_count: usize,
    pub angle_node_count: usize,
    pub attenuation_table: Vec<TableRow>,
    pub angle_table: Vec<TableRow>,
    has_pair_production: bool,
}

fn get_bin_index(energy_ev: f64, bit_shift: u32) -> usize {
    (((energy_ev as f32).max(FIRST_BIN_EV).to_bits() - FIRST_BIN_EV.to_bits()) >> bit_shift)
        as usize
}

fn get_bin_start_ev(bin_index: usize, bit_shift: u32) -> f64 {
    f32::from_bits(FIRST_BIN_EV.to_bits() + ((bin_index as u32) << bit_shift)).into()
}

impl PhysicsTables {
    /// `source_energies_ev` are the source's energies.
    pub fn new(materials: &[Material], source_energies_ev: &[f64]) -> Self {
        let max_ev = source_energies_ev
            .iter()
            .copied()
            .fold(CUTOFF_ENERGY_EV, f64::max);
        let energy_bin_count = get_bin_index(max_ev, ENERGY_BIN_SHIFT) + 1;
        let angle_node_count = get_bin_index(max_ev, ANGLE_NODE_SHIFT) + 2;
        let get_bin_centre = |bin| {
            (get_bin_start_ev(bin, ENERGY_BIN_SHIFT) + get_bin_start_ev(bin + 1, ENERGY_BIN_SHIFT))
                / 2.0
        };
        let mut energies: Vec<f64> = (0..energy_bin_count).map(get_bin_centre).collect();
        // Most photons in a bin that holds a line have exactly that line's energy.
        for &line in [ELECTRON_REST_ENERGY_EV]
            .iter()
            .chain(source_energies_ev)
            .filter(|&&line| line <= max_ev)
        {
            energies[get_bin_index(line, ENERGY_BIN_SHIFT)] = line;
        }

        let attenuation_table = materials
            .par_iter()
            .flat_map_iter(|material| {
                (0..)
                    .zip(&energies)
                    .map(|(bin, &energy_ev)| compute_attenuation_row(material, bin, energy_ev))
            })
            .collect();
        let angle_table = materials
            .par_iter()
            .flat_map_iter(|material| {
                [
                    ScatteringDistribution::new_rayleigh(material),
                    ScatteringDistribution::new_compton(material),
                ]
            })
            .flat_map_iter(|kind| {
                (0..angle_node_count).flat_map(move |node| {
                    kind.tabulate_inverse_cdf(get_bin_start_ev(node, ANGLE_NODE_SHIFT))
                })
            })
            .collect();
        Self {
            energy_bin_count,
            angle_node_count,
            attenuation_table,
            angle_table,
            has_pair_production: max_ev > 2.0 * ELECTRON_REST_ENERGY_EV,
        }
    }

    /// Per centimetre.
    pub fn get_total_attenuation(&self, material_index: u8, energy_ev: f64) -> f64 {
        self.attenuation_table[usize::from(material_index) * self.energy_bin_count
            + get_bin_index(energy_ev, ENERGY_BIN_SHIFT)][3]
            .into()
    }

    /// The majorant rows for a zone that contains `material_indices`. With
    /// `light_material_indices`, their majorant replaces the reciprocal in the second column.
    pub fn compute_majorants(
        &self,
        material_indices: &[u8],
        light_material_indices: Option<&[u8]>,
        surroundings_material: u8,
    ) -> impl Iterator<Item = TableRow> {
        (0..self.energy_bin_count).map(move |bin| {
            let get_total = |&material: &u8| {
                self.attenuation_table[usize::from(material) * self.energy_bin_count + bin][3]
            };
            let find_maximum = |indices: &[u8]| indices.iter().map(get_total).fold(0.0, f32::max);
            let majorant = find_maximum(material_indices);
            let outside_attenuation = get_total(&surroundings_material);
            [
                majorant,
                light_material_indices.map_or(1.0 / majorant, find_maximum),
                outside_attenuation,
                1.0 / outside_attenuation,
            ]
        })
    }

    /// The build options that define these tables' layout for a kernel.
    pub fn format_build_options(&self) -> String {
        let pair_option = if self.has_pair_production {
            " -D PAIR_PRODUCTION"
        } else {
            ""
        };
        format!(
            "-D TABLE_START_EV={FIRST_BIN_EV:.1}f -D ENERGY_BIN_SHIFT={ENERGY_BIN_SHIFT} \
             -D ANGLE_NODE_SHIFT={ANGLE_NODE_SHIFT} -D ANGLE_PIECES={SEGMENT_COUNT} \
             -D CUTOFF_EV={CUTOFF_ENERGY_EV:.1}f \
             -D ELECTRON_EV={ELECTRON_REST_ENERGY_EV:.1}f{pair_option}"
        )
    }
}

fn compute_attenuation_row(material: &Material, bin_index: usize, energy_ev: f64) -> TableRow {
    let partials = material.compute_mass_attenuation(energy_ev);
    let scattering = partials.rayleigh_coefficient + partials.compton_coefficient;
    // Every energy in the bin must exceed the pair production threshold.
    let pair = if get_bin_start_ev(bin_index, ENERGY_BIN_SHIFT) > 2.0 * ELECTRON_REST_ENERGY_EV {
        partials.pair_production_coefficient
    } else {
        0.0
    };
    let density = material
        .density_g_per_cm3
        .max(MIN_ATTENUATION_PER_CM / partials.sum_coefficients());
    [
        partials.rayleigh_coefficient,
        scattering,
        scattering + pair,
        partials.sum_coefficients(),
    ]
    .map(|sum| (sum * density) as f32)
}
