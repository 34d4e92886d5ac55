//! A phantom in the layout that `assets/kernels/transport/scene.h` describes.

use bytemuck::{Pod, Zeroable};
use indexmap::IndexSet;

use super::GridLayout;
use crate::bench::transport::phantom::{Phantom, PhotonSource};
use crate::bench::transport::physics::{PhysicsTables, TableRow};

/// The material code of a zone that contains several materials.
const MIXED_MATERIAL: u32 = 0x100;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct KernelScene {
    grid_size: TableRow,
    voxels_per_cm: TableRow,
    world_bounds: [TableRow; 2],
    source_position: TableRow,
    field_parameters: TableRow,
    row_pitch: u32,
    layer_pitch: u32,
    padded_voxel_count: u32,
    surroundings_material: u32,
    energy_bin_count: u32,
    angle_node_count: u32,
    spectrum_line_count: u32,
    material_mask: u32,
    clearance_unit_cm: f32,
    padding: [u32; 3],
}

fn pack_table_row([x, y, z]: [f64; 3], w: f64) -> TableRow {
    [x, y, z, w].map(|value| value as f32)
}

impl KernelScene {
    pub fn new(phantom: &Phantom, tables: &PhysicsTables, layout: &GridLayout) -> Self {
        let encoding = layout.clearance_encoding;
        let pitch = phantom.grid.row_pitch();
        let height = phantom.grid.voxel_counts[1];
        let [sine_x, sine_y] = phantom
            .source
            .half_angle_tangents
            .map(|tangent| tangent.atan().sin());
        let solid_angle = (sine_x * sine_y).asin();
        let azimuth_scale = if sine_y > 0.0 {
            solid_angle / sine_y
        } else {
            sine_x
        };
        Self {
            grid_size: pack_table_row(phantom.grid.voxel_counts.map(|count| count as f64), 0.0),
            voxels_per_cm: pack_table_row(phantom.grid.voxel_size_cm.map(f64::recip), 0.0),
            world_bounds: phantom
                .get_world_bounds()
                .map(|corner| pack_table_row(corner, 0.0)),
            source_position: pack_table_row(
                phantom.get_source_position(),
                phantom.source.max_energy_ev(),
            ),
            field_parameters: pack_table_row([solid_angle, azimuth_scale, sine_y], 0.0),
            row_pitch: pitch as u32,
            layer_pitch: (pitch * height) as u32,
            padded_voxel_count: phantom.grid.padded_voxel_count() as u32,
            surroundings_material: phantom.surroundings_material.into(),
            energy_bin_count: tables.energy_bin_count as u32,
            angle_node_count: tables.angle_node_count as u32,
            spectrum_line_count: phantom.source.spectrum_lines.len() as u32,
            material_mask: encoding
                .map_or(u8::MAX, |encoding| encoding.material_mask)
                .into(),
            clearance_unit_cm: encoding.map_or(0.0, |encoding| encoding.unit_cm),
            padding: [0; 3],
        }
    }
}

/// The tables of zones and of majorants. Zones with the same materials share their majorants.
pub(super) fn build_zone_tables(
    phantom: &Phantom,
    tables: &PhysicsTables,
    layout: &GridLayout,
) -> (Vec<[u32; 4]>, Vec<TableRow>) {
    let mut material_sets = IndexSet::new();
    let mut rows = Vec::new();
    for zone in &layout.zones {
        let [x, y, z] = zone
            .region
            .clone()
            .map(|faces| (faces.end << 16 | faces.start) as u32);
        let light_materials = layout
            .clearance_encoding
            .map(|_| &zone.light_material_indices[..]);
        let (set_index, _) = material_sets.insert_full((&zone.material_indices, light_materials));
        let majorant_offset = (set_index * tables.energy_bin_count) as u32;
        let material = if let [only] = zone.material_indices[..] {
            only.into()
        } else {
            MIXED_MATERIAL
        };
        rows.push([x, y, z, majorant_offset << 9 | material]);
    }
    let majorant_rows = material_sets
        .iter()
        .flat_map(|&(materials, light_materials)| {
            tables.compute_majorants(materials, light_materials, phantom.surroundings_material)
        })
        .collect();
    (rows, majorant_rows)
}

/// Builds Walker's alias table. Rows are equally likely, and each fills the remaining probability
/// of a rare line from a common one.
pub(super) fn build_alias_table(source: &PhotonSource) -> Vec<TableRow> {
    let line_count = source.spectrum_lines.len();
    let mut remaining_probability: Vec<f64> = source
        .spectrum_lines
        .iter()
        .map(|line| line.1 * line_count as f64)
        .collect();
    let mut rows: Vec<TableRow> = source
        .spectrum_lines
        .iter()
        .map(|&(ev, _)| pack_table_row([1.0, ev, ev], 0.0))
        .collect();
    let (mut rare_lines, mut common_lines): (Vec<usize>, Vec<usize>) =
        (0..line_count).partition(|&line| remaining_probability[line] < 1.0);
    while let (Some(line), Some(&alias_line)) = (rare_lines.pop(), common_lines.last()) {
        rows[line] = pack_table_row(
            [
                remaining_probability[line],
                source.spectrum_lines[line].0,
                source.spectrum_lines[alias_line].0,
            ],
            0.0,
        );
        remaining_probability[alias_line] -= 1.0 - remaining_probability[line];
        if remaining_probability[alias_line] < 1.0 {
            rare_lines.extend(common_lines.pop());
        }
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alias_table_preserves_line_probabilities() {
        let lines = vec![(1e4, 0.01), (2e4, 0.5), (3e4, 0.09), (4e4, 0.2), (5e4, 0.2)];
        let source = PhotonSource {
            position_cm: [0.0; 3],
            half_angle_tangents: [0.0; 2],
            spectrum_lines: lines,
        };
        for &(ev, probability) in &source.spectrum_lines {
            let get_contribution =
                |weight: f32, energy: f32| if f64::from(energy) == ev { weight } else { 0.0 };
            let rows = build_alias_table(&source).into_iter();
            let sum: f32 = rows
                .map(|[weight, first, second, _]| {
                    get_contribution(weight, first) + get_contribution(1.0 - weight, second)
                })
                .sum();
            assert!((f64::from(sum) / 5.0 - probability).abs() < 1e-6, "{ev}");
        }
    }
}
