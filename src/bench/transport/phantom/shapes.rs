//! The `boxes` and `shapes` of a phantom file, and their conversion to voxels.

use std::ops::Range;

use serde::Deserialize;

use super::VoxelGrid;
use super::materials::MaterialTable;
use super::validation::{AXIS_NAMES, AxisExtent, MAX_DISTANCE_CM, check_range, resolve_region};
use crate::yaml::{ValidationError, ensure_valid};

/// Each shape can visit every voxel.
const MAX_SHAPE_COUNT: usize = 1024;
const MIN_RADIUS_CM: f64 = 1e-5;
/// Keeps a voxel centre on the surface inside it, so that rounding cannot break a shape's symmetry.
const SURFACE_TOLERANCE: f64 = 1e-9;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ShapeSpec {
    #[serde(rename = "shape")]
    kind: Option<ShapeKind>,
    #[serde(rename = "material")]
    material_name: String,
    #[serde(rename = "x")]
    x_extent_cm: AxisExtent,
    #[serde(rename = "y")]
    y_extent_cm: AxisExtent,
    #[serde(rename = "z")]
    z_extent_cm: AxisExtent,
    axis: Option<Axis>,
    centre_cm: Option<Vec<f64>>,
    radius_cm: Option<Radius>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ShapeKind {
    Box,
    Cylinder,
    Sphere,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Axis {
    X,
    Y,
    Z,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "`radius_cm` must be a number or a list of numbers"
)]
enum Radius {
    Uniform(f64),
    PerAxis(Vec<f64>),
}

/// An axis-aligned ellipsoid, in voxels. A cylinder has one infinite radius, and a box three.
struct Ellipsoid {
    centre: [f64; 3],
    radii: [f64; 3],
}

/// Draws `shapes` in order. `list_key` is the key of the list: `boxes` or `shapes`.
pub(super) fn draw_shapes(
    shapes: &[ShapeSpec],
    list_key: &str,
    grid: &VoxelGrid,
    material_table: &mut MaterialTable,
    voxel_materials: &mut [u8],
) -> Result<(), ValidationError> {
    let default_kind = (list_key == "boxes").then_some(ShapeKind::Box);
    let count = shapes.len();
    let message = format!("at most {MAX_SHAPE_COUNT} shapes are supported, got {count}");
    ensure_valid(
        count <= MAX_SHAPE_COUNT || default_kind.is_some(),
        list_key,
        message,
    )?;
    for (index, shape) in shapes.iter().enumerate() {
        let key_path = format!("{list_key}/{index}");
        let kind = shape.kind.or(default_kind).ok_or_else(|| {
            let message = "`shape` is required: `box`, `cylinder` or `sphere`";
            ValidationError::new(&key_path, message)
        })?;
        let material =
            material_table.resolve_index(&shape.material_name, &format!("{key_path}/material"))?;
        let ellipsoid = shape.to_ellipsoid(kind, grid, &key_path)?;
        let mut region = resolve_region(grid, shape.get_extents(), &key_path)?;
        for axis in [1, 2] {
            region[axis] = ellipsoid.clip_range(&region[axis], axis, 1.0);
        }
        let mut voxel_count = 0;
        for row in grid.iter_rows(&region) {
            let remainder =
                1.0 - ellipsoid.compute_term(1, row.y) - ellipsoid.compute_term(2, row.z);
            let columns = ellipsoid.clip_range(&region[0], 0, remainder);
            let start = row.voxel_indices.start - region[0].start;
            voxel_count += columns.len();
            voxel_materials[start..][columns].fill(material);
        }
        let message = "the shape contains no voxel centre: it is outside the grid, \
                       or smaller than a voxel";
        ensure_valid(voxel_count > 0, &key_path, message)?;
    }
    Ok(())
}

impl ShapeSpec {
    fn get_extents(&self) -> [AxisExtent; 3] {
        [self.x_extent_cm, self.y_extent_cm, self.z_extent_cm]
    }

    fn to_ellipsoid(
        &self,
        kind: ShapeKind,
        grid: &VoxelGrid,
        key_path: &str,
    ) -> Result<Ellipsoid, ValidationError> {
        let make_error = |key: &str, message: String| {
            Err(ValidationError::new(&format!("{key_path}/{key}"), message))
        };
        let (name, curved_axes): (_, Vec<usize>) = match (kind, self.axis) {
            (ShapeKind::Box, None) => ("box", Vec::new()),
            (ShapeKind::Sphere, None) => ("sphere", vec![0, 1, 2]),
            (ShapeKind::Cylinder, Some(axis)) => (
                "cylinder",
                (0..3).filter(|&index| index != axis as usize).collect(),
            ),
            (ShapeKind::Cylinder, None) => {
                return make_error("shape", "a cylinder needs `axis`: `x`, `y` or `z`".into());
            }
            (_, Some(_)) => return make_error("axis", "only a cylinder has an `axis`".into()),
        };
        let mut ellipsoid = Ellipsoid {
            centre: [0.0; 3],
            radii: [f64::INFINITY; 3],
        };
        let (centre_cm, radius_cm) = match (kind, &self.centre_cm, &self.radius_cm) {
            (ShapeKind::Box, None, None) => return Ok(ellipsoid),
            (ShapeKind::Box, ..) => {
                let message = "a box has `x`, `y` and `z`, and no `centre_cm` or `radius_cm`";
                return Err(ValidationError::new(key_path, message));
            }
            (_, Some(centre_cm), Some(radius_cm)) => (centre_cm, radius_cm),
            _ => {
                return make_error(
                    "shape",
                    format!("a {name} needs `centre_cm` and `radius_cm`"),
                );
            }
        };
        let radii_cm = match radius_cm {
            Radius::Uniform(radius_cm) => &vec![*radius_cm; curved_axes.len()],
            Radius::PerAxis(radii_cm) => radii_cm,
        };
        for (key, values, min_cm) in [
            ("centre_cm", centre_cm, -MAX_DISTANCE_CM),
            ("radius_cm", radii_cm, MIN_RADIUS_CM),
        ] {
            if values.len() != curved_axes.len() {
                let names = Vec::from_iter(curved_axes.iter().map(|&axis| AXIS_NAMES[axis]));
                let message = format!(
                    "expected {} values, [{}], for this {name}, got {}",
                    names.len(),
                    names.join(", "),
                    values.len()
                );
                return make_error(key, message);
            }
            for &value in values {
                let key_path = format!("{key_path}/{key}");
                check_range(value, min_cm..=MAX_DISTANCE_CM, &key_path, " cm")?;
            }
        }
        for (index, &axis) in curved_axes.iter().enumerate() {
            ellipsoid.centre[axis] = grid.to_voxels(axis, centre_cm[index]);
            ellipsoid.radii[axis] = radii_cm[index] / grid.voxel_size_cm[axis];
        }
        Ok(ellipsoid)
    }
}

impl Ellipsoid {
    /// One axis's term of the ellipsoid's equation, at the centre of voxel `voxel_index`.
    fn compute_term(&self, axis: usize, voxel_index: usize) -> f64 {
        ((voxel_index as f64 + 0.5 - self.centre[axis]) / self.radii[axis]).powi(2)
    }

    /// The voxels of `range` whose term on `axis` is at most `max_term`.
    fn clip_range(&self, range: &Range<usize>, axis: usize, max_term: f64) -> Range<usize> {
        if max_term + SURFACE_TOLERANCE <= 0.0 {
            return range.start..range.start;
        }
        let half_width = self.radii[axis] * (max_term + SURFACE_TOLERANCE).sqrt();
        // The casts saturate.
        let start = (self.centre[axis] - half_width - 0.5).ceil() as usize;
        let end = (self.centre[axis] + half_width + 0.5).floor() as usize;
        let start = start.clamp(range.start, range.end);
        start..end.clamp(start, range.end)
    }
}
