//! The tables in `assets/devices`: each property's name, encoding and constants.

use std::sync::LazyLock;

use indexmap::IndexMap;
use serde::Deserialize;

use crate::assets::parse_csv_rows;
use crate::opencl::parse_version;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PropertyKind {
    Text,
    /// Names separated by spaces or semicolons.
    Words,
    Bool,
    Number,
    Hex,
    /// An array of `size_t`.
    Sizes,
    /// A `cl_version`.
    Version,
    /// An array of `cl_name_version`.
    Versioned,
    Flags,
    Enum,
    /// An array of 32-bit constants.
    List,
    /// An array of 64-bit constants. Zero entries are ignored.
    WideList,
    Uuid,
    Luid,
    Pci,
    /// A `cl_device_topology_amd`.
    Topology,
    /// An array of `cl_queue_family_properties_intel`.
    Families,
    /// Queried from a compiled kernel instead of the device.
    Kernel,
    /// Queried from a context instead of the device.
    ImageFormats,
}

#[derive(Debug, Deserialize)]
pub struct PropertyDefinition {
    #[serde(rename = "group")]
    pub group_name: String,
    pub name: String,
    #[serde(rename = "code")]
    pub query_code: u32,
    pub kind: PropertyKind,
    /// A number's unit, or the family of a constant.
    #[serde(rename = "unit")]
    pub unit_or_family: String,
    /// Whether a zero or empty value is invalid.
    #[serde(rename = "nonzero")]
    pub requires_nonzero: bool,
    /// Alternative conditions for a valid query: a minimum version, `<` and a version limit, or an
    /// extension.
    #[serde(rename = "needs")]
    requirements: String,
    pub label: String,
}

impl PropertyDefinition {
    pub fn is_platform(&self) -> bool {
        self.name.starts_with("CL_PLATFORM_")
    }

    /// A `cl_version` has 10 bits of major version, 10 of minor and 12 of patch. Intel's IP version
    /// has that type, but a byte for each part in older drivers, and other fields in newer ones.
    pub fn format_version(&self, packed: u64) -> String {
        let (major, minor, patch) = match self.unit_or_family.as_str() {
            "intel-ip" if packed >> 22 == 0 => (packed >> 16, packed >> 8 & 0xff, packed & 0xff),
            "intel-ip" => (packed >> 22, packed >> 14 & 0xff, packed & 0x3f),
            _ => (packed >> 22, packed >> 12 & 0x3ff, packed & 0xfff),
        };
        format!("{major}.{minor}.{patch}")
    }

    pub fn is_applicable(&self, opencl_version: (u32, u32), extensions: &str) -> bool {
        let is_met = |requirement: &str| match (
            requirement.starts_with('<'),
            parse_version(requirement.trim_start_matches('<')),
        ) {
            (true, Some(limit)) => opencl_version < limit,
            (false, Some(min_version)) => opencl_version >= min_version,
            (_, None) => extensions
                .split_whitespace()
                .any(|extension| extension == requirement),
        };
        self.requirements.is_empty() || self.requirements.split(' ').any(is_met)
    }
}

#[derive(Debug, Deserialize)]
pub struct NamedConstant {
    #[serde(rename = "family")]
    family_name: String,
    pub name: String,
    #[serde(rename = "code")]
    pub numeric_value: u64,
    pub label: String,
}

const PROPERTIES_CSV: &str = include_str!("../../assets/devices/properties.csv");
const CONSTANTS_CSV: &str = include_str!("../../assets/devices/constants.csv");

/// Every property by its `CL_*` name, in display order.
pub static PROPERTY_DEFINITIONS: LazyLock<IndexMap<String, PropertyDefinition>> =
    LazyLock::new(|| {
        parse_csv_rows::<PropertyDefinition>(PROPERTIES_CSV)
            .map(|entry| (entry.name.clone(), entry))
            .collect()
    });

static NAMED_CONSTANTS: LazyLock<Vec<NamedConstant>> =
    LazyLock::new(|| parse_csv_rows(CONSTANTS_CSV).collect());

pub fn list_constants(family: &str) -> impl Iterator<Item = &'static NamedConstant> {
    NAMED_CONSTANTS
        .iter()
        .filter(move |constant| constant.family_name == family)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_every_row_and_resolves_every_constant_family() {
        assert_eq!(
            PROPERTY_DEFINITIONS.len(),
            PROPERTIES_CSV.lines().count() - 1
        );
        assert_eq!(NAMED_CONSTANTS.len(), CONSTANTS_CSV.lines().count() - 1);
        for entry in PROPERTY_DEFINITIONS.values() {
            let has_family = matches!(
                entry.kind,
                PropertyKind::Flags
                    | PropertyKind::Enum
                    | PropertyKind::List
                    | PropertyKind::WideList
            );
            assert_eq!(
                list_constants(&entry.unit_or_family).next().is_some(),
                has_family,
                "{}",
                entry.name
            );
        }
    }

    #[test]
    fn query_is_applicable_by_version_or_extension() {
        let il = &PROPERTY_DEFINITIONS["CL_DEVICE_IL_VERSION"];
        assert!(
            il.is_applicable((2, 1), "")
                && il.is_applicable((1, 2), "a cl_khr_il_program")
                && !il.is_applicable((2, 0), "cl_khr_il")
        );
        let deprecated_property = &PROPERTY_DEFINITIONS["CL_DEVICE_QUEUE_PROPERTIES"];
        assert!(
            deprecated_property.is_applicable((1, 2), "")
                && !deprecated_property.is_applicable((2, 0), "")
        );
    }
}
