//! Chooses the zones of a phantom's grid, and encodes its voxels for a tracker.
//!
//! Boxes cannot isolate curved or scattered dense structures such as ribs. For such a grid, each
//! voxel also stores its clearance: its distance to the dense materials of its zone. See
//! `assets/kernels/transport/collision.h`.

use super::TrackingAlgorithm;
use super::distance::compute_squared_distances;
use super::zones::{self, MajorantZone};
use crate::bench::transport::phantom::Phantom;
use crate::bench::transport::physics::PhysicsTables;

/// Clearances are used if zones alone would need more steps per real collision than this.
const MAX_STEPS_PER_COLLISION: f64 = 1.5;
/// With clearances, a zone crossing costs as much as this many of the majorant's collisions: it
/// ends the flight, whereas most collisions are avoided or skipped.
const CROSSING_COST_WITH_CLEARANCES: f64 = 12.0;

pub struct GridLayout {
    pub(super) zones: Vec<MajorantZone>,
    pub(super) clearance_encoding: Option<ClearanceEncoding>,
    tracker: TrackingAlgorithm,
}

/// A voxel's clearance is `unit_cm` times the square of its byte without the material's bits. The
/// square resolves the short distances that matter beside a metal.
#[derive(Clone, Copy)]
pub(super) struct ClearanceEncoding {
    pub(super) material_mask: u8,
    pub(super) unit_cm: f32,
}

impl GridLayout {
    pub fn new(phantom: &Phantom, tables: &PhysicsTables, tracker: TrackingAlgorithm) -> Self {
        let weights = zones::compute_material_weights(phantom, tables);
        let crossing_cost = match tracker {
            TrackingAlgorithm::Woodcock => 1.0,
            TrackingAlgorithm::Stepping => f64::INFINITY,
        };
        let mut layout = Self {
            zones: zones::partition_grid(phantom, &weights, crossing_cost),
            clearance_encoding: None,
            tracker,
        };
        let sum_zones =
            |get_value: fn(&MajorantZone) -> f64| layout.zones.iter().map(get_value).sum::<f64>();
        let collision_count = sum_zones(|zone| zone.real_collision_count);
        if tracker == TrackingAlgorithm::Woodcock
            && sum_zones(|zone| zone.step_count) > MAX_STEPS_PER_COLLISION * collision_count
        {
            let lengths_cm = phantom.grid.get_lengths_cm(&phantom.grid.get_full_region());
            // Few flights are longer than the mean free path, and none is longer than the grid.
            let max_clearance_cm = (lengths_cm.iter().product::<f64>() / collision_count)
                .min(lengths_cm.into_iter().fold(0.0, f64::max));
            layout.zones = zones::partition_grid(phantom, &weights, CROSSING_COST_WITH_CLEARANCES);
            layout.clearance_encoding = Some(ClearanceEncoding {
                material_mask: (phantom.materials.len().next_power_of_two() - 1) as u8,
                unit_cm: (max_clearance_cm / 256f64.powi(2)) as f32,
            });
        }
        layout
    }

    pub fn format_build_options(&self) -> String {
        let zone_option = if self.zones.len() == 1 {
            "-D SINGLE_ZONE"
        } else {
            ""
        };
        let clearance_option = self.clearance_encoding.map_or("", |_| "-D CLEARANCES");
        format!("{zone_option} {clearance_option}")
    }

    /// What the layout adds to the name of the kernel variant.
    pub fn get_variant_suffix(&self) -> &'static str {
        self.clearance_encoding.map_or("", |_| "-clearance")
    }

    /// The material and clearance of each voxel, then the zone of each. For stepping, materials are
    /// ordered by y, x and z.
    pub(super) fn build_voxel_table(&self, phantom: &Phantom) -> Vec<u8> {
        let grid = &phantom.grid;
        let mut voxels = vec![0; 2 * grid.padded_voxel_count()];
        for (zone, zone_index) in self.zones.iter().zip(0..=u8::MAX) {
            let entries = match self.clearance_encoding {
                Some(encoding) => encoding.encode_zone(phantom, zone),
                None => copy_materials(phantom, zone),
            };
            let row_length = zone.region[0].len();
            for (row, entries) in grid.iter_rows(&zone.region).zip(entries.chunks(row_length)) {
                let start = zone.region[0].start
                    + (row.y + row.z * grid.voxel_counts[1]) * grid.row_pitch();
                voxels[grid.padded_voxel_count() + start..][..row_length].fill(zone_index);
                voxels[start..][..row_length].copy_from_slice(entries);
            }
        }
        if self.tracker == TrackingAlgorithm::Stepping {
            let [width, height, depth] = grid.voxel_counts;
            for (z, layer) in phantom.voxel_materials.chunks(width * height).enumerate() {
                for (column, material) in layer.iter().enumerate() {
                    voxels[column * depth + z] = *material;
                }
            }
        }
        voxels
    }
}

fn copy_materials(phantom: &Phantom, zone: &MajorantZone) -> Vec<u8> {
    let mut materials = Vec::new();
    for row in phantom.grid.iter_rows(&zone.region) {
        materials.extend_from_slice(&phantom.voxel_materials[row.voxel_indices]);
    }
    materials
}

impl ClearanceEncoding {
    /// The bytes of the voxels of `zone`, with x varying fastest.
    fn encode_zone(self, phantom: &Phantom, zone: &MajorantZone) -> Vec<u8> {
        let mut entries = copy_materials(phantom, zone);
        let mut initial_values = [0.0; 256];
        for &material in &zone.light_material_indices {
            initial_values[usize::from(material)] = (self.unit_cm * 256f32.powi(2)).powi(2);
        }
        let squared_distances = compute_squared_distances(
            Vec::from_iter(
                entries
                    .iter()
                    .map(|&material| initial_values[usize::from(material)]),
            ),
            zone.region.clone().map(|range| range.len()),
            phantom.grid.voxel_size_cm,
        );
        for (entry, squared_cm) in entries.iter_mut().zip(squared_distances) {
            // The cast and the mask round down, so the clearance remains a lower bound.
            *entry |= (squared_cm.sqrt() / self.unit_cm).sqrt() as u8 & !self.material_mask;
        }
        entries
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::bench::transport::phantom;

    fn plan_layout(shapes: &str, tracker: TrackingAlgorithm) -> (Phantom, GridLayout) {
        let text = format!(
            "{{ grid: {{ voxels: [32, 32, 32], voxel_cm: [0.2, 0.2, 0.2] }}, fill: water,
            shapes: [{shapes}],
            source: {{ position_cm: [0, 0, -9], field_cm: [1, 1], field_distance_cm: 9,
            energy_kev: 40 }} }}"
        );
        let phantom = phantom::parse_phantoms(Path::new("layout"), &text)
            .unwrap()
            .remove(0);
        let tables = PhysicsTables::new(&phantom.materials, &phantom.source.list_energies_ev());
        let layout = GridLayout::new(&phantom, &tables, tracker);
        (phantom, layout)
    }

    const BONE_SHELL: &str = "
        { shape: sphere, material: bone, centre_cm: [0, 0, 3.2], radius_cm: 3 },
        { shape: sphere, material: water, centre_cm: [0, 0, 3.2], radius_cm: 2.7 }";

    #[test]
    fn only_woodcock_tracking_of_curved_structures_uses_clearances() {
        let get_suffix = |shapes, tracker| plan_layout(shapes, tracker).1.get_variant_suffix();
        let slab = "{ shape: box, material: bone, z: [2, 6.4] }";
        assert_eq!(
            [
                get_suffix(BONE_SHELL, TrackingAlgorithm::Woodcock),
                get_suffix(BONE_SHELL, TrackingAlgorithm::Stepping),
                get_suffix(slab, TrackingAlgorithm::Woodcock),
                get_suffix("", TrackingAlgorithm::Woodcock),
            ],
            ["-clearance", "", "", ""]
        );
    }

    #[test]
    fn clearance_is_a_lower_bound_on_the_distance_to_bone() {
        let (phantom, layout) = plan_layout(BONE_SHELL, TrackingAlgorithm::Woodcock);
        let encoding = layout.clearance_encoding.unwrap();
        let table = layout.build_voxel_table(&phantom);
        assert_eq!(layout.zones.len(), 1);
        assert_eq!(layout.zones[0].light_material_indices, [0]);
        for (index, &material) in phantom.voxel_materials.iter().enumerate() {
            assert_eq!(table[index] & encoding.material_mask, material);
            let clearance_cm =
                f32::from(table[index] & !encoding.material_mask).powi(2) * encoding.unit_cm;
            let radius_cm = [index % 32, index / 32 % 32, index / 1024]
                .map(|coordinate| ((coordinate as f32 - 15.5) * 0.2).powi(2))
                .iter()
                .sum::<f32>()
                .sqrt();
            let to_shell_cm = (2.7 - radius_cm).max(radius_cm - 3.0).max(0.0);
            assert!(clearance_cm <= to_shell_cm, "voxel {index}: {clearance_cm}");
            assert!(
                radius_cm > 1.0 || clearance_cm > 1.2,
                "voxel {index}: {clearance_cm}"
            );
        }
    }
}
