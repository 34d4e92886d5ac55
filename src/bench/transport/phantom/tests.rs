//! Parsing of valid and invalid phantom files and volumes.

use std::path::Path;

use proptest::prelude::*;

use super::volume::{VolumeError, decode_volume};
use super::{Phantom, PhantomError, VoxelGrid, parse_phantoms};
use crate::testing::make_proptest_config;

const SAMPLE_PHANTOM_YAML: &str = "\
grid: { voxels: [4, 2, 10], voxel_cm: [0.5, 0.5, 0.1] }
materials:
  solder: { density: 8.4, composition: { Sn: 0.63, Pb: 0.37 } }
fill: water
boxes:
  - { material: bone, z: [0.2, 0.7] }
  - { material: solder, x: [0, 1], z: [0.3, 0.4] }
surroundings: { material: air, margin_cm: 10 }
source:
  position_cm: [0, 0, -100]
  field_cm: [10, 20]
  field_distance_cm: 100
  spectrum:
    - [2, 0]
    - [40, 1]
    - [60.0004, 3]
truths:
  - { name: all, ev_per_history: 100, percent: 1 }
";
const SMALL_GRID: VoxelGrid = VoxelGrid {
    voxel_counts: [3, 1, 2],
    voxel_size_cm: [1.0; 3],
};

fn parse_phantom_yaml(text: &str) -> Result<Vec<Phantom>, PhantomError> {
    parse_phantoms(Path::new("sample.yaml"), text)
}

fn get_parse_error(text: &str) -> String {
    parse_phantom_yaml(text).unwrap_err().to_string()
}

#[test]
fn later_boxes_overwrite_previous_boxes() {
    let phantom = parse_phantom_yaml(SAMPLE_PHANTOM_YAML).unwrap().remove(0);
    let get_row = |z: usize| &phantom.voxel_materials[8 * z..][..4];
    assert_eq!(
        [get_row(1), get_row(2), get_row(3), get_row(6), get_row(7)],
        [[0; 4], [1; 4], [1, 1, 2, 2], [1; 4], [0; 4]]
    );
    assert_eq!(
        phantom
            .materials
            .iter()
            .map(|m| m.density_g_per_cm3)
            .collect::<Vec<_>>(),
        [1.0, 1.92, 8.4, 0.001205]
    );
    assert_eq!(
        (&*phantom.name, phantom.source.half_angle_tangents),
        ("sample", [0.05, 0.1])
    );
    assert_eq!(phantom.source.spectrum_lines, [(40e3, 0.25), (60e3, 0.75)]);
}

#[test]
fn reports_the_line_of_an_invalid_value() {
    let assert_rejected = |original: &str, replacement: &str, line: u32, expected: &str| {
        let message = get_parse_error(&SAMPLE_PHANTOM_YAML.replace(original, replacement));
        assert!(
            message.contains(expected) && message.contains(&format!("at line {line} ")),
            "{replacement}: {message}"
        );
    };
    assert_rejected(
        "[4, 2, 10]",
        "[4, 0, 10]",
        1,
        "from 1 to 4096 voxels, got 0",
    );
    assert_rejected("[4, 2, 10]", "[4000, 4000, 10]", 1, "exceed the limit");
    assert_rejected("0.5, 0.1]", "0.5, .nan]", 1, "got NaN");
    assert_rejected("8.4", "-1", 3, "from 0 to 25 g/cm3, got -1");
    assert_rejected("Sn:", "Tin:", 3, "`Tin` is not the symbol");
    assert_rejected("0.37", "0.5", 3, "sum to 1 or 100, got 1.130");
    assert_rejected("fill: water", "fill: watr", 4, "did you mean `water`?");
    assert_rejected("fill: water", "fil: water", 4, "unknown field `fil`");
    assert_rejected(
        "fill: water",
        "volume: { file: absent.npy, materials: [air] }",
        4,
        "absent.npy: No such file",
    );
    assert_rejected("fill: water", "", 1, "one of `fill` and `volume`");
    assert_rejected(
        "[0.2, 0.7]",
        "[0.2, 7]",
        6,
        "7 cm is outside the grid, which spans 0 to 1",
    );
    assert_rejected("[0.2, 0.7]", "[0.7, 0.2]", 6, "greater than start 0.7 cm");
    assert_rejected(
        "[0.3, 0.4]",
        "[0.3, 0.35]",
        7,
        "the nearest faces are at 0.3 and 0.4",
    );
    assert_rejected("margin_cm: 10", "margin_cm: 0", 8, "must be from 0.1");
    assert_rejected("[10, 20]", "[-10, 20]", 11, "got -10");
    assert_rejected("[40, 1]", "[4, 1]", 15, "from 5 to 10000 keV, got 4");
    assert_rejected("[60.0004, 3]", "[60, -3]", 16, "photon count must be");
    assert_rejected(
        "  spectrum:",
        "  energy_kev: 60\n  spectrum:",
        10,
        "one of `energy_kev` and `spectrum`",
    );
    assert_rejected("history: 100", "history: 1e9", 18, "from 0 to 60000 eV");
}

#[test]
fn rejects_a_file_without_phantoms() {
    assert!(matches!(
        parse_phantom_yaml("# comment\n"),
        Err(PhantomError::Empty)
    ));
}

#[test]
fn reports_file_relative_lines_in_later_documents() {
    let message = get_parse_error(&format!(
        "name: a\n{SAMPLE_PHANTOM_YAML}---\nname: a\n{SAMPLE_PHANTOM_YAML}"
    ));
    assert_eq!(
        message,
        "name at line 21 column 7: duplicate phantom name `a`"
    );
}

#[test]
fn rejects_more_than_32_phantoms() {
    let content: String = (0..33)
        .map(|index| format!("---\nname: p{index}\n{SAMPLE_PHANTOM_YAML}"))
        .collect();
    assert!(get_parse_error(&content).ends_with("at most 32 phantoms"));
}

fn encode_npy(dtype: &str, is_fortran_order: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if is_fortran_order { "True" } else { "False" };
    let header =
        format!("{{'descr': '{dtype}', 'fortran_order': {order}, 'shape': ({shape}), }}\n");
    [
        b"\x93NUMPY\x01\x00",
        &(header.len() as u16).to_le_bytes()[..],
        header.as_bytes(),
        data,
    ]
    .concat()
}

fn decode_small_volume(file: &[u8]) -> Result<Vec<u8>, VolumeError> {
    decode_volume(file, &SMALL_GRID, &[10, 11, 12, 13, 14, 15])
}

#[test]
fn decodes_volumes_of_any_dtype_and_order() {
    let numbers = [0u8, 1, 2, 3, 4, 5];
    let files = [
        encode_npy("|u1", false, "2, 1, 3", &numbers),
        encode_npy("|i1", true, "2, 1, 3", &[0, 3, 1, 4, 2, 5]),
        encode_npy(
            ">i8",
            false,
            "2, 1, 3",
            numbers.map(|n| i64::from(n).to_be_bytes()).as_flattened(),
        ),
        encode_npy(
            "<f8",
            false,
            "2, 1, 3",
            numbers.map(|n| f64::from(n).to_le_bytes()).as_flattened(),
        ),
    ];
    for file in &files {
        assert_eq!(decode_small_volume(file).unwrap(), [10, 11, 12, 13, 14, 15]);
    }
}

#[test]
fn matches_material_names_case_insensitively() {
    let format_phantoms = |text: &str| format!("{:?}", parse_phantom_yaml(text).unwrap());
    assert_eq!(
        format_phantoms(&SAMPLE_PHANTOM_YAML.replace("fill: water", "fill: Water")),
        format_phantoms(SAMPLE_PHANTOM_YAML)
    );
}

#[test]
fn reports_a_markdown_fence() {
    let message = get_parse_error(&format!("```yaml\n{SAMPLE_PHANTOM_YAML}"));
    assert!(message.ends_with("(line 1 is a Markdown fence)"));
}

#[test]
fn rejects_invalid_volumes() {
    let cases = [
        (
            encode_npy("|u1", false, "3, 1, 2", &[0; 6]),
            "expected [z, y, x] = [2, 1, 3]",
        ),
        (
            encode_npy("|u1", false, "2, 1, 3", &[0, 0, 6, 0, 0, 0]),
            "value 6 is not an index into `materials` (0 to 5)",
        ),
        (
            encode_npy("|i1", false, "2, 1, 3", &[255; 6]),
            "voxel value -1",
        ),
        (
            encode_npy(
                "<f4",
                false,
                "2, 1, 3",
                [0.5f32.to_le_bytes(); 6].as_flattened(),
            ),
            "voxel value 0.5",
        ),
        (encode_npy("|u1", false, "2, 1, 3", &[0; 5]), "truncated"),
        (
            encode_npy("<c8", false, "2, 1, 3", &[0; 48]),
            "save the array as uint8",
        ),
        (b"PK\x03\x04 an archive".to_vec(), "not a .npy array"),
    ];
    for (file, expected) in cases {
        let message = decode_small_volume(&file).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

fn assert_valid_phantom(phantom: &Phantom) {
    assert_eq!(phantom.voxel_materials.len(), phantom.grid.voxel_count());
    assert!(
        phantom
            .voxel_materials
            .iter()
            .all(|&index| usize::from(index) < phantom.materials.len())
    );
    assert!((5e3..=1e7).contains(&phantom.source.mean_energy_ev()));
    let bounds = phantom.get_world_bounds();
    assert!(bounds.as_flattened().iter().all(|value| value.is_finite()));
}

proptest! {
    #![proptest_config(make_proptest_config())]

    #[test]
    fn mutated_file_yields_an_error_or_a_valid_phantom(
        offset in 0..SAMPLE_PHANTOM_YAML.len() - 4,
        deleted_length in 0..4usize,
        insertion in "[-0-9.e:, \\[\\]{}\n]{0,3}|\\.inf|~",
    ) {
        let mut content = SAMPLE_PHANTOM_YAML.to_owned();
        content.replace_range(offset..offset + deleted_length, &insertion);
        match parse_phantom_yaml(&content) {
            Ok(phantoms) => assert_valid_phantom(&phantoms[0]),
            Err(parse_error) => prop_assert!(!parse_error.to_string().is_empty()),
        }
    }

    #[test]
    fn corrupted_volume_yields_an_error_or_a_full_grid(index: prop::sample::Index, byte: u8) {
        let mut file = encode_npy("|u1", false, "2, 1, 3", &[0, 1, 2, 3, 4, 5]);
        *index.get_mut(&mut file) = byte;
        if let Ok(voxels) = decode_small_volume(&file) {
            prop_assert!(voxels.len() == 6 && voxels.iter().all(|&material| material >= 10));
        }
    }
}
