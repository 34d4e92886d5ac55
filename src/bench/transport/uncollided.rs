//! Estimates the fraction of photons that never interact, by the Beer-Lambert law along rays from
//! the source.
//!
//! It shares no geometry or sampling code with the kernels, so it is an independent reference for
//! any phantom.

use rand::distr::weighted::WeightedIndex;
use rand::prelude::{RngExt, SeedableRng, StdRng};

use super::checks::compute_statistical_tolerance;
use super::phantom::Phantom;
use super::physics::PhysicsTables;

const RAY_COUNT: usize = 1 << 15;

/// Returns the fraction, and a bound on its sampling error.
pub(super) fn estimate_uncollided_fraction(
    phantom: &Phantom,
    tables: &PhysicsTables,
) -> (f64, f64) {
    let source = &phantom.source;
    let mut rng = StdRng::seed_from_u64(0);
    let line_distribution =
        WeightedIndex::new(source.spectrum_lines.iter().map(|line| line.1)).ok();
    let mut sum = 0.0;
    let mut sum_of_squares = 0.0;
    for _ in 0..RAY_COUNT {
        let line_index = line_distribution
            .as_ref()
            .map_or(0, |distribution| rng.sample(distribution));
        let (ev, _) = source.spectrum_lines[line_index];
        let direction = sample_direction(source.half_angle_tangents, &mut rng);
        let transmission = (-compute_optical_depth(phantom, tables, direction, ev)).exp();
        sum += transmission;
        sum_of_squares += transmission * transmission;
    }
    let count = RAY_COUNT as f64;
    let mean = sum / count;
    let variance = (sum_of_squares / count - mean.powi(2)).max(0.0);
    // The second term covers an aperture so small that no ray passed through it.
    let error = 5.0 * (variance / count).sqrt() + compute_statistical_tolerance(0.0, 1.0, count);
    (mean, error)
}

/// Uses rejection sampling: an isotropic source's fluence on a plane is proportional to cos³.
fn sample_direction(half_angle_tangents: [f64; 2], rng: &mut StdRng) -> [f64; 3] {
    loop {
        let [x, y] = half_angle_tangents.map(|tangent| tangent * rng.random_range(-1.0..1.0));
        let cosine = 1.0 / (1.0 + x * x + y * y).sqrt();
        if rng.random_bool(cosine.powi(3)) {
            return [x * cosine, y * cosine, cosine];
        }
    }
}

fn compute_optical_depth(
    phantom: &Phantom,
    tables: &PhysicsTables,
    direction: [f64; 3],
    energy_ev: f64,
) -> f64 {
    let grid = &phantom.grid;
    let origin = phantom.get_source_position();
    let slope = [0, 1, 2].map(|axis| direction[axis] / grid.voxel_size_cm[axis] + 1e-30);
    let intersect_plane = |axis: usize, plane: f64| (plane - origin[axis]) / slope[axis];
    let intersect_box = |[low, high]: [[f64; 3]; 2]| {
        (0..3).fold((0.0f64, f64::INFINITY), |(entry, exit), axis| {
            let to_low = intersect_plane(axis, low[axis]);
            let to_high = intersect_plane(axis, high[axis]);
            (
                entry.max(to_low.min(to_high)),
                exit.min(to_low.max(to_high)),
            )
        })
    };
    let (mut distance, grid_exit) =
        intersect_box([[0.0; 3], grid.voxel_counts.map(|count| count as f64)]);
    let (_, world_exit) = intersect_box(phantom.get_world_bounds());
    let outside_cm = world_exit - (grid_exit - distance).max(0.0);
    let mut depth =
        outside_cm * tables.get_total_attenuation(phantom.surroundings_material, energy_ev);

    let mut cell = [0, 1, 2].map(|axis| {
        ((origin[axis] + slope[axis] * distance) as usize).min(grid.voxel_counts[axis] - 1)
    });
    while distance < grid_exit && (0..3).all(|axis| cell[axis] < grid.voxel_counts[axis]) {
        let face_distances = [0, 1, 2].map(|axis| {
            intersect_plane(axis, (cell[axis] + usize::from(slope[axis] > 0.0)) as f64)
        });
        let mut axis = 0;
        for candidate in 1..3 {
            if face_distances[candidate] < face_distances[axis] {
                axis = candidate;
            }
        }
        let material = phantom.voxel_materials
            [(cell[2] * grid.voxel_counts[1] + cell[1]) * grid.voxel_counts[0] + cell[0]];
        depth +=
            (face_distances[axis] - distance) * tables.get_total_attenuation(material, energy_ev);
        distance = face_distances[axis];
        cell[axis] = cell[axis].wrapping_add_signed(slope[axis].signum() as isize);
    }
    depth
}
