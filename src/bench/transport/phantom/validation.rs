//! Range checks for the values in a phantom file.

use std::ops::RangeInclusive;

use super::{VOXELS_PER_CHUNK, VoxelGrid, VoxelRegion};
use crate::yaml::{ValidationError, ensure_valid};

/// The kerma map and its uncertainty must fit in one message from the worker.
const MAX_VOXEL_COUNT: usize = 30_000_000;
/// Positions are `f32`, which resolves 1/2000 of a voxel at this coordinate.
const MAX_VOXELS_PER_AXIS: usize = 4096;
const VOXEL_SIZE_RANGE_CM: RangeInclusive<f64> = 1e-4..=1e3;
pub(super) const MAX_DISTANCE_CM: f64 = 1e4;
pub(super) const AXIS_NAMES: [&str; 3] = ["x", "y", "z"];

/// The start and the end on one axis, in centimetres. `None` spans the whole grid.
pub(super) type AxisExtent = Option<[f64; 2]>;

pub(super) fn check_range(
    value: f64,
    range: RangeInclusive<f64>,
    key_path: &str,
    unit_suffix: &str,
) -> Result<(), ValidationError> {
    let message = format!(
        "must be from {} to {}{unit_suffix}, got {value}",
        range.start(),
        range.end()
    );
    ensure_valid(range.contains(&value), key_path, message)
}

pub(super) fn check_grid(grid: &VoxelGrid) -> Result<(), ValidationError> {
    for axis in 0..3 {
        check_range(
            grid.voxel_counts[axis] as f64,
            1.0..=MAX_VOXELS_PER_AXIS as f64,
            &format!("grid/voxels/{axis}"),
            " voxels",
        )?;
        check_range(
            grid.voxel_size_cm[axis],
            VOXEL_SIZE_RANGE_CM,
            &format!("grid/voxel_cm/{axis}"),
            " cm",
        )?;
    }
    let voxel_count = grid.padded_voxel_count();
    let message = format!(
        "{voxel_count} voxels, with x padded to a multiple of {VOXELS_PER_CHUNK}, exceed the \
         limit of \
         {MAX_VOXEL_COUNT}"
    );
    ensure_valid(voxel_count <= MAX_VOXEL_COUNT, "grid/voxels", message)
}

/// Converts `extents` to voxel ranges.
pub(super) fn resolve_region(
    grid: &VoxelGrid,
    extents: [AxisExtent; 3],
    key_path: &str,
) -> Result<VoxelRegion, ValidationError> {
    let mut region = grid.get_full_region();
    for (axis, extent) in extents.into_iter().enumerate() {
        let Some([start_cm, end_cm]) = extent else {
            continue;
        };
        let key_path = format!("{key_path}/{}", AXIS_NAMES[axis]);
        let start = resolve_face(grid, axis, start_cm, &key_path)?;
        let end = resolve_face(grid, axis, end_cm, &key_path)?;
        let message = format!("end {end_cm} cm must be greater than start {start_cm} cm");
        ensure_valid(start < end, &key_path, message)?;
        region[axis] = start..end;
    }
    Ok(region)
}

/// Rejects a coordinate inside a voxel, since rounding it could multiply a thin layer's thickness.
fn resolve_face(
    grid: &VoxelGrid,
    axis: usize,
    coordinate_cm: f64,
    key_path: &str,
) -> Result<usize, ValidationError> {
    let to_cm = |voxels: f64| grid.to_cm(axis, voxels) as f32;
    let coordinate = grid.to_voxels(axis, coordinate_cm);
    let voxel_count = grid.voxel_counts[axis] as f64;
    if !(0.0..=voxel_count).contains(&coordinate.round()) {
        let message = format!(
            "coordinate {coordinate_cm} cm is outside the grid, which spans {} to {}",
            to_cm(0.0),
            to_cm(voxel_count)
        );
        return Err(ValidationError::new(key_path, message));
    }
    if (coordinate - coordinate.round()).abs() >= 0.01 {
        let message = format!(
            "coordinate {coordinate_cm} cm is inside a voxel; the nearest faces are at {} and {}",
            to_cm(coordinate.floor()),
            to_cm(coordinate.ceil())
        );
        return Err(ValidationError::new(key_path, message));
    }
    Ok(coordinate.round() as usize)
}
