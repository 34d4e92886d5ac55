//! Validates the materials of a phantom file, and assigns their indices.

use indexmap::IndexMap;

use super::validation::check_range;
use crate::bench::transport::physics::{self, Material};
use crate::text;
use crate::yaml::{ValidationError, ensure_valid};

/// Assigns indices to materials in the order of their first use.
pub(super) struct MaterialTable<'a> {
    definitions: &'a IndexMap<String, Material>,
    pub(super) used_materials: Vec<Material>,
}

impl<'a> MaterialTable<'a> {
    /// `definitions` are the file's materials, which shadow the built-in ones.
    pub(super) fn new(
        definitions: &'a IndexMap<String, Material>,
    ) -> Result<Self, ValidationError> {
        for (name, material) in definitions {
            check_material(material, &format!("materials/{name}"))?;
        }
        Ok(Self {
            definitions,
            used_materials: Vec::new(),
        })
    }

    pub(super) fn resolve_index(
        &mut self,
        name: &str,
        key_path: &str,
    ) -> Result<u8, ValidationError> {
        let Some(material) = self.find_material(name) else {
            let names: Vec<&String> = self
                .definitions
                .keys()
                .chain(Material::get_builtin_materials().keys())
                .collect();
            let message = format!(
                "unknown material `{name}`; {}",
                text::format_choices(name, &names)
            );
            return Err(ValidationError::new(key_path, message));
        };
        let index = match self.used_materials.iter().position(|used| used == material) {
            Some(index) => index,
            None => {
                self.used_materials.push(material.clone());
                self.used_materials.len() - 1
            }
        };
        u8::try_from(index).map_err(|_| {
            ValidationError::new(
                key_path,
                format!("`{name}` exceeds the limit of 256 materials"),
            )
        })
    }

    /// Prefers an exact match to a case-insensitive one.
    fn find_material(&self, name: &str) -> Option<&'a Material> {
        let library = Material::get_builtin_materials();
        self.definitions
            .get(name)
            .or(library.get(name))
            .or_else(|| {
                self.definitions
                    .iter()
                    .chain(library)
                    .find(|(candidate, _)| candidate.eq_ignore_ascii_case(name))
                    .map(|(_, material)| material)
            })
    }
}

fn check_material(material: &Material, key_path: &str) -> Result<(), ValidationError> {
    check_range(
        material.density_g_per_cm3,
        0.0..=25.0,
        &format!("{key_path}/density"),
        " g/cm3",
    )?;
    let symbols = physics::list_element_symbols();
    for (symbol, &mass_fraction) in &material.mass_parts_by_element {
        let key_path = format!("{key_path}/composition/{symbol}");
        let message = format!("`{symbol}` is not the symbol of an element from H to Cf");
        ensure_valid(symbols.contains(&symbol.as_str()), &key_path, message)?;
        check_range(mass_fraction, 0.0..=100.0, &key_path, "")?;
    }
    let sum: f64 = material.mass_parts_by_element.values().sum();
    let is_normalized = [1.0, 100.0]
        .iter()
        .any(|expected| (sum / expected - 1.0).abs() <= 0.01);
    ensure_valid(
        is_normalized,
        &format!("{key_path}/composition"),
        format!("mass fractions must sum to 1 or 100, got {sum:.3}"),
    )
}
