//! Parses and validates phantom files.

use std::io;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::Deserialize;

use super::materials::MaterialTable;
use super::shapes::{ShapeSpec, draw_shapes};
use super::source::SourceSpec;
use super::validation::{AxisExtent, MAX_DISTANCE_CM, check_grid, check_range, resolve_region};
use super::volume::read_volume;
use super::{Phantom, PhotonSource, ReferenceValue, VoxelGrid};
use crate::bench::transport::physics::Material;
use crate::text;
use crate::yaml::{self, LocatedError, NestingError, ParseError, ValidationError, ensure_valid};

/// All phantoms of a file are in memory at once.
const MAX_PHANTOM_COUNT: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum PhantomError {
    #[error(transparent)]
    Read(io::Error),
    #[error(transparent)]
    Nesting(#[from] NestingError),
    #[error(transparent)]
    Parse(#[from] ParseError),
    #[error(transparent)]
    Validation(#[from] LocatedError),
    #[error("the file defines no phantom")]
    Empty,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a phantom, with the keys `grid`, `fill` and `source`"
)]
struct PhantomSpec {
    name: Option<String>,
    grid: VoxelGrid,
    #[serde(default)]
    materials: IndexMap<String, Material>,
    #[serde(rename = "fill")]
    fill_material: Option<String>,
    volume: Option<VolumeSpec>,
    #[serde(default)]
    boxes: Vec<ShapeSpec>,
    #[serde(default)]
    shapes: Vec<ShapeSpec>,
    surroundings: Option<SurroundingsSpec>,
    source: SourceSpec,
    #[serde(default, rename = "truths")]
    reference_values: Vec<ReferenceValueSpec>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct VolumeSpec {
    #[serde(rename = "file")]
    file_path: PathBuf,
    #[serde(rename = "materials")]
    material_names: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SurroundingsSpec {
    #[serde(rename = "material")]
    material_name: String,
    margin_cm: f64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ReferenceValueSpec {
    name: String,
    #[serde(rename = "x")]
    x_extent_cm: AxisExtent,
    #[serde(rename = "y")]
    y_extent_cm: AxisExtent,
    #[serde(rename = "z")]
    z_extent_cm: AxisExtent,
    ev_per_history: f64,
    #[serde(rename = "percent")]
    tolerance_percent: f64,
}

/// Parses one phantom from each YAML document of `content`, which was read from `path`.
pub fn parse_phantoms(path: &Path, content: &str) -> Result<Vec<Phantom>, PhantomError> {
    yaml::check_nesting(content)?;
    let mut phantoms = Vec::new();
    for (index, document) in serde_yaml::Deserializer::from_str(content).enumerate() {
        let spec = Option::<PhantomSpec>::deserialize(document)
            .map_err(|error| ParseError::new(&error, content))?;
        if let Some(spec) = spec {
            append_phantom(&mut phantoms, &spec, path)
                .map_err(|error| error.locate_in_document(content, index))?;
        }
    }
    if phantoms.is_empty() {
        return Err(PhantomError::Empty);
    }
    Ok(phantoms)
}

fn append_phantom(
    phantoms: &mut Vec<Phantom>,
    spec: &PhantomSpec,
    path: &Path,
) -> Result<(), ValidationError> {
    let message = format!("a file can define at most {MAX_PHANTOM_COUNT} phantoms");
    ensure_valid(phantoms.len() < MAX_PHANTOM_COUNT, "grid", message)?;
    let phantom = spec.build_phantom(path)?;
    if phantoms
        .iter()
        .any(|previous| previous.name == phantom.name)
    {
        let message = format!("duplicate phantom name `{}`", phantom.name);
        return Err(ValidationError::new("name", message));
    }
    phantoms.push(phantom);
    Ok(())
}

impl PhantomSpec {
    fn build_phantom(&self, path: &Path) -> Result<Phantom, ValidationError> {
        let grid = self.grid;
        check_grid(&grid)?;
        let mut material_table = MaterialTable::new(&self.materials)?;
        let mut voxels = self.build_background(&mut material_table, path)?;
        // The order of two YAML keys has no meaning, so it cannot say which list is drawn first.
        let message = "`boxes` cannot be combined with `shapes`; move them there with `shape: box`";
        ensure_valid(
            self.boxes.is_empty() || self.shapes.is_empty(),
            "boxes",
            message,
        )?;
        for (list_key, shapes) in [("boxes", &self.boxes), ("shapes", &self.shapes)] {
            draw_shapes(shapes, list_key, &grid, &mut material_table, &mut voxels)?;
        }
        let (surrounding_material, margin_cm) = match &self.surroundings {
            Some(spec) => (spec.material_name.as_str(), spec.margin_cm),
            None => ("vacuum", 1.0),
        };
        check_range(
            margin_cm,
            0.1..=MAX_DISTANCE_CM,
            "surroundings/margin_cm",
            " cm",
        )?;
        let surroundings =
            material_table.resolve_index(surrounding_material, "surroundings/material")?;

        let source = self.source.to_source()?;
        let mut reference_values = Vec::new();
        for (index, spec) in self.reference_values.iter().enumerate() {
            reference_values.push(spec.to_reference_value(
                &grid,
                &source,
                &format!("truths/{index}"),
            )?);
        }
        let name = match &self.name {
            Some(name) => name.clone(),
            None => path.file_stem().unwrap_or_default().display().to_string(),
        };
        Ok(Phantom {
            name: text::escape_controls(&name).into_owned(),
            grid,
            materials: material_table.used_materials,
            voxel_materials: voxels,
            surroundings_material: surroundings,
            margin_cm,
            source,
            reference_values,
        })
    }

    /// The material index of each voxel before any shape is drawn.
    fn build_background(
        &self,
        material_table: &mut MaterialTable,
        path: &Path,
    ) -> Result<Vec<u8>, ValidationError> {
        match (&self.fill_material, &self.volume) {
            (Some(fill), None) => {
                let material = material_table.resolve_index(fill, "fill")?;
                Ok(vec![material; self.grid.voxel_count()])
            }
            (
                None,
                Some(VolumeSpec {
                    file_path: file,
                    material_names: materials,
                }),
            ) => {
                let message =
                    "the list is empty; expected one material for each voxel value, from 0";
                ensure_valid(!materials.is_empty(), "volume/materials", message)?;
                let mut material_indices = Vec::new();
                for (index, name) in materials.iter().enumerate() {
                    let key_path = format!("volume/materials/{index}");
                    material_indices.push(material_table.resolve_index(name, &key_path)?);
                }
                let volume_path = path.parent().unwrap_or(path).join(file);
                read_volume(&volume_path, &self.grid, &material_indices).map_err(|error| {
                    ValidationError::new(
                        "volume/file",
                        format!("{}: {error}", volume_path.display()),
                    )
                })
            }
            _ => Err(ValidationError::new(
                "fill",
                "exactly one of `fill` and `volume` is required",
            )),
        }
    }
}

impl ReferenceValueSpec {
    fn to_reference_value(
        &self,
        grid: &VoxelGrid,
        source: &PhotonSource,
        key_path: &str,
    ) -> Result<ReferenceValue, ValidationError> {
        check_range(
            self.ev_per_history,
            0.0..=source.max_energy_ev(),
            &format!("{key_path}/ev_per_history"),
            " eV",
        )?;
        check_range(
            self.tolerance_percent,
            0.0..=100.0,
            &format!("{key_path}/percent"),
            "",
        )?;
        Ok(ReferenceValue {
            name: text::escape_controls(&self.name).into_owned(),
            region: resolve_region(
                grid,
                [self.x_extent_cm, self.y_extent_cm, self.z_extent_cm],
                key_path,
            )?,
            ev_per_history: self.ev_per_history,
            relative_tolerance: self.tolerance_percent / 100.0,
        })
    }
}
