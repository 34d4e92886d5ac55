//! A phantom: a voxel grid of materials, its surroundings, a source, and reference values.
//!
//! In centimetres, x and y are measured from the grid's central axis and z from its front face. The
//! beam runs along +z.

mod file;
mod materials;
#[cfg(test)]
mod shape_tests;
mod shapes;
mod source;
#[cfg(test)]
mod tests;
mod validation;
mod volume;

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::physics::Material;
pub use file::{PhantomError, parse_phantoms};

/// The number of voxels along x that one work-item of the `fold` kernel processes. On a device,
/// rows are padded to a multiple of it.
pub const VOXELS_PER_CHUNK: usize = 16;

#[derive(Debug, Serialize, Deserialize)]
pub struct Phantom {
    pub name: String,
    pub grid: VoxelGrid,
    pub materials: Vec<Material>,
    /// Indices into `materials`, with x varying fastest.
    #[serde(with = "serde_bytes")]
    #[serde(rename = "voxels")]
    pub voxel_materials: Vec<u8>,
    #[serde(rename = "surroundings")]
    pub surroundings_material: u8,
    /// The extent of the surroundings beyond the bounding box of the grid and the source.
    pub margin_cm: f64,
    pub source: PhotonSource,
    pub reference_values: Vec<ReferenceValue>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VoxelGrid {
    #[serde(rename = "voxels")]
    pub voxel_counts: [usize; 3],
    #[serde(rename = "voxel_cm")]
    pub voxel_size_cm: [f64; 3],
}

/// A box of voxels.
pub type VoxelRegion = [Range<usize>; 3];

/// The voxels of a region that have the same y and z.
pub struct VoxelRow {
    pub y: usize,
    pub z: usize,
    /// Indices into [`Phantom::voxel_materials`].
    pub voxel_indices: Range<usize>,
}

/// An isotropic point source, collimated to a rectangle.
#[derive(Debug, Serialize, Deserialize)]
pub struct PhotonSource {
    pub position_cm: [f64; 3],
    /// The tangents of the field's half-angles in x and y.
    pub half_angle_tangents: [f64; 2],
    /// Each spectral line's energy in integer eV, and its probability.
    #[serde(rename = "lines")]
    pub spectrum_lines: Vec<(f64, f64)>,
}

/// The expected energy deposit in a region.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReferenceValue {
    pub name: String,
    pub region: VoxelRegion,
    pub ev_per_history: f64,
    /// The allowed systematic error, relative to `ev_per_history`.
    #[serde(rename = "tolerance")]
    pub relative_tolerance: f64,
}

impl VoxelGrid {
    pub fn voxel_count(&self) -> usize {
        self.voxel_counts.iter().product()
    }

    pub fn row_pitch(&self) -> usize {
        self.voxel_counts[0].next_multiple_of(VOXELS_PER_CHUNK)
    }

    /// The number of voxels on a device, including row padding.
    pub fn padded_voxel_count(&self) -> usize {
        self.row_pitch() * self.voxel_counts[1] * self.voxel_counts[2]
    }

    pub fn get_full_region(&self) -> VoxelRegion {
        self.voxel_counts.map(|length| 0..length)
    }

    pub fn get_lengths_cm(&self, region: &VoxelRegion) -> [f64; 3] {
        [0, 1, 2].map(|axis| region[axis].len() as f64 * self.voxel_size_cm[axis])
    }

    /// Converts a coordinate to voxels from the grid's corner.
    pub fn to_voxels(&self, axis_index: usize, coordinate_cm: f64) -> f64 {
        let origin = if axis_index < 2 {
            self.voxel_counts[axis_index] as f64 / 2.0
        } else {
            0.0
        };
        coordinate_cm / self.voxel_size_cm[axis_index] + origin
    }

    pub fn to_cm(&self, axis_index: usize, voxel_coordinate: f64) -> f64 {
        (voxel_coordinate - self.to_voxels(axis_index, 0.0)) * self.voxel_size_cm[axis_index]
    }

    /// Iterates over the rows of `region` along x.
    pub fn iter_rows(&self, region: &VoxelRegion) -> impl Iterator<Item = VoxelRow> + use<> {
        let [width, height, _] = self.voxel_counts;
        let [x, y, z] = region.clone();
        z.flat_map(move |z| y.clone().map(move |y| (y, z)))
            .map(move |(y, z)| {
                let start = (z * height + y) * width;
                VoxelRow {
                    y,
                    z,
                    voxel_indices: start + x.start..start + x.end,
                }
            })
    }
}

impl PhotonSource {
    pub fn list_energies_ev(&self) -> Vec<f64> {
        self.spectrum_lines.iter().map(|line| line.0).collect()
    }

    pub fn max_energy_ev(&self) -> f64 {
        self.spectrum_lines
            .iter()
            .map(|line| line.0)
            .fold(0.0, f64::max)
    }

    pub fn mean_energy_ev(&self) -> f64 {
        self.spectrum_lines
            .iter()
            .map(|(ev, probability)| ev * probability)
            .sum()
    }
}

impl Phantom {
    /// In voxels from the grid's corner. It is rounded to `f32` as on a device, so that host and
    /// device put a pencil beam along a face in the same voxel.
    pub fn get_source_position(&self) -> [f64; 3] {
        [0, 1, 2].map(|axis_index| {
            f64::from(
                self.grid
                    .to_voxels(axis_index, self.source.position_cm[axis_index])
                    as f32,
            )
        })
    }

    /// The low and high corners of the surroundings, in voxels from the grid's corner.
    pub fn get_world_bounds(&self) -> [[f64; 3]; 2] {
        let source = self.get_source_position();
        let margin = self.grid.voxel_size_cm.map(|size| self.margin_cm / size);
        [
            [0, 1, 2].map(|axis_index| source[axis_index].min(0.0) - margin[axis_index]),
            [0, 1, 2].map(|axis_index| {
                source[axis_index].max(self.grid.voxel_counts[axis_index] as f64)
                    + margin[axis_index]
            }),
        ]
    }

    /// The mass of one voxel of each material.
    pub fn compute_voxel_grams(&self) -> Vec<f64> {
        let volume: f64 = self.grid.voxel_size_cm.iter().product();
        self.materials
            .iter()
            .map(|material| material.density_g_per_cm3 * volume)
            .collect()
    }
}
