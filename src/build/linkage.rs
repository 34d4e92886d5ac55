//! Programs whose units are compiled separately, and then linked.

use serde::{Deserialize, Serialize};

use super::{BuildOptions, Source};

/// What a [`Source`] is linked with. That source's own options apply to every unit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Linkage {
    /// More options for the main unit alone.
    pub source_options: BuildOptions,
    /// The other units, each with the options that only it gets.
    #[serde(rename = "units")]
    pub compilation_units: Vec<Source>,
    /// The linker's options.
    #[serde(rename = "flags")]
    pub link_flags: Vec<String>,
}

impl Source {
    /// Returns each unit with all of its options, the main unit first.
    pub fn list_units(&self) -> Vec<Source> {
        let Some(linkage) = &self.linkage else {
            return vec![self.clone()];
        };
        let other_units = linkage
            .compilation_units
            .iter()
            .map(|unit| (unit, &unit.options));
        std::iter::once((self, &linkage.source_options))
            .chain(other_units)
            .map(|(unit, options)| Source {
                options: self.options.merged_with(options),
                linkage: None,
                ..unit.clone()
            })
            .collect()
    }

    /// Returns the same program with the unit at `unit_index` as its main unit.
    pub fn with_main_unit(&self, unit_index: usize) -> Source {
        let Some(linkage) = &self.linkage else {
            return self.clone();
        };
        let mut units = self.list_units();
        let mut main_unit = units.remove(unit_index);
        main_unit.linkage = Some(Linkage {
            source_options: std::mem::take(&mut main_unit.options),
            compilation_units: units,
            link_flags: linkage.link_flags.clone(),
        });
        main_unit
    }

    /// This source, then the units that it is linked with.
    pub fn iter_units(&self) -> impl Iterator<Item = &Source> {
        let other_units = self
            .linkage
            .iter()
            .flat_map(|linkage| &linkage.compilation_units);
        std::iter::once(self).chain(other_units)
    }

    /// Prepends `preamble` to the text of each unit. `None` if a unit is SPIR-V.
    pub fn with_preamble(&self, preamble: &str) -> Option<Source> {
        let mut source = self.clone();
        source.code = super::SourceCode::Text(format!("{preamble}{}", self.text()?).into());
        for unit in source
            .linkage
            .iter_mut()
            .flat_map(|linkage| &mut linkage.compilation_units)
        {
            *unit = unit.with_preamble(preamble)?;
        }
        Some(source)
    }
}
