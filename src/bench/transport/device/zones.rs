//! Partitions the grid into boxes for Woodcock tracking, each with its own majorant.
//!
//! In a uniform, isotropic flux the step count is proportional to a box's volume times its
//! majorant, plus a quarter of its surface. The split that saves the most steps is applied
//! greedily, until none saves any.

use crate::bench::transport::phantom::{Phantom, VoxelRegion};
use crate::bench::transport::physics::PhysicsTables;

/// A voxel stores its zone index in one byte.
const MAX_ZONE_COUNT: usize = 256;

pub(super) struct MajorantZone {
    pub(super) region: VoxelRegion,
    /// In ascending order.
    pub(super) material_indices: Vec<u8>,
    /// The materials that may lie within a voxel's clearance. The others are dense.
    pub(super) light_material_indices: Vec<u8>,
    /// Estimates for a unit fluence. Steps are collisions of the majorant and crossings into other
    /// zones.
    pub(super) real_collision_count: f64,
    pub(super) step_count: f64,
}

#[derive(Clone, Copy)]
struct ZoneSplit {
    axis_index: usize,
    voxel_coordinate: usize,
    saved_step_count: f64,
}

/// The typical attenuation of each material, per centimetre.
pub(super) fn compute_material_weights(phantom: &Phantom, tables: &PhysicsTables) -> Vec<f32> {
    // Scattered photons take most of the steps, and have low energies even from a source of several
    // MeV.
    let source_ev = phantom.source.mean_energy_ev();
    let energies = [source_ev, 0.75 * source_ev.min(200e3)];
    let compute_weight = |material| {
        energies
            .iter()
            .map(|&ev| tables.get_total_attenuation(material, ev))
            .sum::<f64>()
            / 2.0
    };
    (0..phantom.materials.len())
        .map(|material| compute_weight(material as u8) as f32)
        .collect()
}

/// `crossing_cost` is the cost of a crossing between zones, relative to that of a collision.
pub(super) fn partition_grid(
    phantom: &Phantom,
    weights: &[f32],
    crossing_cost: f64,
) -> Vec<MajorantZone> {
    let pair_with_split = |region: VoxelRegion| {
        (
            find_best_split(phantom, weights, &region, crossing_cost),
            region,
        )
    };
    let mut boxes = vec![pair_with_split(phantom.grid.get_full_region())];
    while boxes.len() < MAX_ZONE_COUNT {
        let splits = boxes
            .iter()
            .enumerate()
            .filter_map(|(index, (split, _))| Some((index, (*split)?)));
        let Some((index, split)) =
            splits.max_by(|a, b| a.1.saved_step_count.total_cmp(&b.1.saved_step_count))
        else {
            break;
        };
        let (_, mut low) = boxes.swap_remove(index);
        let mut high = low.clone();
        low[split.axis_index].end = split.voxel_coordinate;
        high[split.axis_index].start = split.voxel_coordinate;
        boxes.extend([low, high].map(pair_with_split));
    }
    boxes
        .into_iter()
        .map(|(_, region)| create_zone(phantom, weights, region))
        .collect()
}

fn create_zone(phantom: &Phantom, weights: &[f32], region: VoxelRegion) -> MajorantZone {
    let grid = &phantom.grid;
    let mut voxel_counts = [0u32; 256];
    for row in grid.iter_rows(&region) {
        for &material in &phantom.voxel_materials[row.voxel_indices] {
            voxel_counts[usize::from(material)] += 1;
        }
    }
    let get_count = |material: u8| f64::from(voxel_counts[usize::from(material)]);
    let get_weight = |material: u8| f64::from(weights[usize::from(material)]);
    let material_indices = Vec::from_iter((0..=u8::MAX).filter(|&index| get_count(index) > 0.0));
    let iter_materials = || material_indices.iter().copied();
    let select_up_to =
        |limit: f64| iter_materials().filter(move |&index| get_weight(index) <= limit);
    let majorant = iter_materials().map(get_weight).fold(0.0, f64::max);
    // The limit that removes the most fictitious collisions from the light materials.
    let compute_saving =
        |limit: f64| select_up_to(limit).map(get_count).sum::<f64>() * (majorant - limit);
    let light_limit = iter_materials()
        .map(get_weight)
        .max_by(|&a, &b| compute_saving(a).total_cmp(&compute_saving(b)))
        .unwrap_or(majorant);

    let lengths = grid.get_lengths_cm(&region);
    let volume: f64 = lengths.iter().product();
    let inner_area: f64 = (0..3)
        .filter(|&axis| region[axis].start > 0)
        .map(|axis| volume / lengths[axis])
        .sum();
    let weight_sum: f64 = iter_materials()
        .map(|index| get_count(index) * get_weight(index))
        .sum();
    MajorantZone {
        light_material_indices: select_up_to(light_limit).collect(),
        real_collision_count: weight_sum * grid.voxel_size_cm.iter().product::<f64>(),
        step_count: volume * majorant + 0.5 * inner_area,
        material_indices,
        region,
    }
}

fn find_best_split(
    phantom: &Phantom,
    material_weights: &[f32],
    region: &VoxelRegion,
    crossing_cost: f64,
) -> Option<ZoneSplit> {
    let lengths = phantom.grid.get_lengths_cm(region);
    let mut best: Option<ZoneSplit> = None;
    for (axis, planes) in compute_plane_maxima(phantom, material_weights, region)
        .iter()
        .enumerate()
    {
        let update_maximum = |maximum: &mut f64, &plane: &f32| {
            *maximum = maximum.max(plane.into());
            Some(*maximum)
        };
        let prefix_maxima: Vec<f64> = planes.iter().scan(0.0, update_maximum).collect();
        let suffix_maxima: Vec<f64> = planes.iter().rev().scan(0.0, update_maximum).collect();
        let plane_count = planes.len();
        let area = lengths.iter().product::<f64>() / lengths[axis];
        for low_count in 1..plane_count {
            let high_count = plane_count - low_count;
            let region_maximum = prefix_maxima[plane_count - 1];
            let majorant_reduction = low_count as f64
                * (region_maximum - prefix_maxima[low_count - 1])
                + high_count as f64 * (region_maximum - suffix_maxima[high_count - 1]);
            let saved_steps = area
                * (majorant_reduction * phantom.grid.voxel_size_cm[axis] - 0.5 * crossing_cost);
            if saved_steps > best.map_or(0.0, |best| best.saved_step_count) {
                best = Some(ZoneSplit {
                    axis_index: axis,
                    voxel_coordinate: region[axis].start + low_count,
                    saved_step_count: saved_steps,
                });
            }
        }
    }
    best
}

/// For each axis, the maximum weight in each plane perpendicular to it.
fn compute_plane_maxima(
    phantom: &Phantom,
    material_weights: &[f32],
    region: &VoxelRegion,
) -> [Vec<f32>; 3] {
    let [mut by_x, mut by_y, mut by_z] = region.clone().map(|range| vec![0.0f32; range.len()]);
    for row in phantom.grid.iter_rows(region) {
        let mut row_maximum = 0.0f32;
        for (maximum, &material) in by_x
            .iter_mut()
            .zip(&phantom.voxel_materials[row.voxel_indices])
        {
            let weight = material_weights[usize::from(material)];
            *maximum = maximum.max(weight);
            row_maximum = row_maximum.max(weight);
        }
        for maximum in [
            &mut by_y[row.y - region[1].start],
            &mut by_z[row.z - region[2].start],
        ] {
            *maximum = maximum.max(row_maximum);
        }
    }
    [by_x, by_y, by_z]
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::bench::transport::phantom;

    fn partition_boxes(boxes: &str) -> Vec<MajorantZone> {
        let text = format!(
            "{{ grid: {{ voxels: [20, 20, 100], voxel_cm: [1, 1, 0.1] }}, fill: water,
            boxes: [{boxes}],
            source: {{ position_cm: [0, 0, -9], field_cm: [1, 1], field_distance_cm: 9,
            energy_kev: 100 }} }}"
        );
        let phantom = phantom::parse_phantoms(Path::new("zones"), &text)
            .unwrap()
            .remove(0);
        let tables = PhysicsTables::new(&phantom.materials, &phantom.source.list_energies_ev());
        partition_grid(&phantom, &compute_material_weights(&phantom, &tables), 1.0)
    }

    #[test]
    fn isolates_a_lead_plate_in_one_zone() {
        let zones = partition_boxes("{ material: lead, x: [-5, 5], z: [3, 3.1] }");
        let lead_zones: Vec<_> = zones
            .iter()
            .filter(|zone| zone.material_indices.contains(&1))
            .collect();
        assert_eq!(lead_zones.len(), 1);
        assert_eq!(lead_zones[0].region, [5..15, 0..20, 30..31]);
        let count_voxels = |zone: &MajorantZone| {
            zone.region
                .iter()
                .map(ExactSizeIterator::len)
                .product::<usize>()
        };
        assert_eq!(zones.iter().map(count_voxels).sum::<usize>(), 40_000);
    }

    #[test]
    fn does_not_split_at_low_contrast() {
        assert_eq!(partition_boxes("{ material: pmma, z: [3, 4] }").len(), 1);
    }
}
