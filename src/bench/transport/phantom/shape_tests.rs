//! The voxels of cylinders and spheres, and the errors for invalid ones.

use std::f64::consts::PI;
use std::path::Path;

use proptest::prelude::*;

use super::{Phantom, PhantomError, parse_phantoms};
use crate::testing::make_proptest_config;

/// The grid spans -6 to 6 cm in x and y, and 0 to 12 cm in z. `shapes` starts at line 5.
fn parse_shapes(voxel_counts: [usize; 3], shapes: &str) -> Result<Phantom, PhantomError> {
    let voxel_cm = voxel_counts.map(|count| 12.0 / count as f64);
    let content = format!(
        "grid: {{ voxels: {voxel_counts:?}, voxel_cm: {voxel_cm:?} }}\nfill: water\n\
         source: {{ position_cm: [0, 0, -9], field_cm: [1, 1], field_distance_cm: 9, \
         energy_kev: 60 }}\nshapes:\n{shapes}"
    );
    Ok(parse_phantoms(Path::new("shapes.yaml"), &content)?.remove(0))
}

fn parse_bone_shape(voxel_counts: [usize; 3], keys: &str) -> Result<Phantom, PhantomError> {
    parse_shapes(voxel_counts, &format!("  - {{ material: bone, {keys} }}"))
}

#[test]
fn voxelized_volumes_match_their_formulas() {
    let cases = [
        (
            "sphere, centre_cm: [0.3, -1, 6], radius_cm: 4",
            4.0 / 3.0 * PI * 64.0,
        ),
        (
            "sphere, centre_cm: [0, 0, 6], radius_cm: [5, 2, 3]",
            4.0 / 3.0 * PI * 30.0,
        ),
        // The grid clips it to an octant.
        (
            "sphere, centre_cm: [-6, 6, 12], radius_cm: 7",
            PI * 343.0 / 6.0,
        ),
        (
            "sphere, centre_cm: [0, 0, 6], radius_cm: 4, x: [0, 6]",
            2.0 / 3.0 * PI * 64.0,
        ),
        (
            "cylinder, axis: z, centre_cm: [1, 1], radius_cm: 4",
            PI * 16.0 * 12.0,
        ),
        (
            "cylinder, axis: x, centre_cm: [0, 5], radius_cm: [5, 3], x: [-1, 2]",
            PI * 45.0,
        ),
        (
            "cylinder, axis: y, centre_cm: [6, 6], radius_cm: 5, y: [0, 3]",
            PI * 37.5,
        ),
        ("box, x: [-1, 2], z: [0, 4]", 144.0),
    ];
    for (keys, expected_cm3) in cases {
        let phantom = parse_bone_shape([96, 80, 120], &format!("shape: {keys}")).unwrap();
        let bone_count: usize = phantom
            .voxel_materials
            .iter()
            .map(|&index| usize::from(index))
            .sum();
        let actual_cm3 = bone_count as f64 * phantom.grid.voxel_size_cm.iter().product::<f64>();
        assert!(
            (actual_cm3 / expected_cm3 - 1.0).abs() < 0.005,
            "{keys}: {actual_cm3}"
        );
    }
}

#[test]
fn later_shapes_overwrite_previous_shapes() {
    let shapes = "
  - { shape: cylinder, material: bone, axis: y, centre_cm: [0, 6], radius_cm: 5 }
  - { shape: box, material: lead, x: [-2, 6] }
  - { shape: sphere, material: lung, centre_cm: [0, 0, 6], radius_cm: 1.5 }";
    let phantom = parse_shapes([12, 1, 1], shapes).unwrap();
    assert_eq!(
        phantom.voxel_materials,
        [0, 1, 1, 1, 3, 3, 3, 3, 2, 2, 2, 2]
    );
}

#[test]
fn voxel_centres_on_the_surface_keep_a_sphere_symmetric() {
    let keys = "shape: sphere, centre_cm: [0, 0, 6], radius_cm: 4";
    let voxels = parse_bone_shape([15; 3], keys).unwrap().voxel_materials;
    assert!(voxels.iter().eq(voxels.iter().rev()));
    // The number of integer points within a distance of 5 from the origin.
    assert_eq!(voxels.iter().filter(|&&index| index == 1).count(), 515);
}

#[test]
fn reports_the_line_of_an_invalid_shape() {
    let cases = [
        ("z: [1, 2]", "`shape` is required"),
        ("shape: cone", "expected one of `box`, `cylinder`, `sphere`"),
        ("shape: box, radius_cm: 1", "no `centre_cm` or `radius_cm`"),
        (
            "shape: sphere, radius_cm: 1",
            "a sphere needs `centre_cm` and `radius_cm`",
        ),
        (
            "shape: sphere, center_cm: [0, 0, 6]",
            "unknown field `center_cm`",
        ),
        ("shape: sphere, axis: x", "only a cylinder has an `axis`"),
        (
            "shape: cylinder, centre_cm: [0, 6], radius_cm: 1",
            "a cylinder needs `axis`",
        ),
        ("shape: cylinder, axis: w", "expected one of `x`, `y`, `z`"),
        (
            "shape: cylinder, axis: y, centre_cm: [0, 0, 6], radius_cm: 1",
            "expected 2 values, [x, z], for this cylinder, got 3",
        ),
        (
            "shape: cylinder, axis: z, centre_cm: [0, 0], radius_cm: 2, z: [1, 1.5]",
            "the nearest faces are at 1 and 2",
        ),
        (
            "shape: sphere, centre_cm: [0, 0, 6], radius_cm: [1, 2]",
            "expected 3 values",
        ),
        (
            "shape: sphere, centre_cm: [0, 0, 6], radius_cm: 2 cm",
            "must be a number or a list",
        ),
        (
            "shape: sphere, centre_cm: [0, 0, 6], radius_cm: -1",
            "10000 cm, got -1",
        ),
        (
            "shape: sphere, centre_cm: [0, .nan, 6], radius_cm: 1",
            "got NaN",
        ),
        (
            "shape: sphere, centre_cm: [0, 0, 6], radius_cm: 0.5",
            "contains no voxel centre",
        ),
        (
            "shape: sphere, centre_cm: [-9, 0, 6], radius_cm: 2",
            "contains no voxel centre",
        ),
    ];
    for (keys, expected) in cases {
        let message = parse_bone_shape([12; 3], keys).unwrap_err().to_string();
        assert!(
            message.contains(expected) && message.contains("at line 5 "),
            "{keys}: {message}"
        );
    }
}

#[test]
fn rejects_too_many_shapes_and_both_lists() {
    let shape = "  - { shape: box, material: bone }\n";
    let get_error = |shapes: String| parse_shapes([1; 3], &shapes).unwrap_err().to_string();
    assert!(get_error(shape.repeat(1025)).ends_with("at most 1024 shapes are supported, got 1025"));
    assert!(get_error(format!("{shape}boxes:\n{shape}")).contains("cannot be combined"));
}

#[test]
fn manual_example_has_every_material() {
    let manual = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/transport.md"));
    let example = manual
        .split("```yaml\n")
        .last()
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let phantom = parse_phantoms(Path::new("chest.yaml"), example)
        .unwrap()
        .remove(0);
    assert_eq!(phantom.materials.len(), 4);
    assert!((0..4).all(|index| phantom.voxel_materials.contains(&index)));
}

proptest! {
    #![proptest_config(make_proptest_config())]

    #[test]
    fn shape_contains_exactly_the_voxel_centres_inside_it(
        centre_cm in [-8.0..8.0f64, -8.0..8.0, -2.0..14.0],
        radii_cm in prop::array::uniform3(0.1..9.0f64),
        cylinder_axis in 0..4usize,
    ) {
        let axes = Vec::from_iter((0..3).filter(|&axis| axis != cylinder_axis));
        let select = |values: [f64; 3]| Vec::from_iter(axes.iter().map(|&axis| values[axis]));
        let kind = ["cylinder, axis: x", "cylinder, axis: y", "cylinder, axis: z", "sphere"][cylinder_axis];
        let keys = format!("shape: {kind}, centre_cm: {:?}, radius_cm: {:?}", select(centre_cm), select(radii_cm));
        let expected = Vec::from_iter((0..6 * 4 * 12).map(|index| {
            let position_cm = [
                f64::from(index % 6) * 2.0 - 5.0,
                f64::from(index / 6 % 4) * 3.0 - 4.5,
                f64::from(index / 24) + 0.5,
            ];
            let compute_term = |&axis: &usize| ((position_cm[axis] - centre_cm[axis]) / radii_cm[axis]).powi(2);
            u8::from(axes.iter().map(compute_term).sum::<f64>() <= 1.0)
        }));
        match parse_bone_shape([6, 4, 12], &keys) {
            Ok(phantom) => prop_assert_eq!(phantom.voxel_materials, expected),
            Err(_) => prop_assert!(!expected.contains(&1)),
        }
    }
}
