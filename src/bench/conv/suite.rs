//! Suites: named layers in an embedded or user-supplied YAML file.

use std::fmt;
use std::path::Path;

use indexmap::IndexMap;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{ConvLayer, ConvPlanError, LayerError};
use crate::assets::{self, CONFIG_DIRECTORY};
use crate::{text, yaml};

pub const DEFAULT_SUITE: &str = "alexnet";
const SUITE_DIRECTORY: &str = "suites/conv";

#[derive(Debug, thiserror::Error)]
pub enum SuiteError {
    #[error("layer {number} ({name}): {error}")]
    InvalidLayer {
        number: usize,
        name: String,
        error: LayerError,
    },
    #[error("duplicate layer name `{0}`")]
    DuplicateName(String),
    #[error("`layers` is empty; a suite requires at least 1 layer")]
    Empty,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a suite, with its layers listed under `layers`"
)]
struct SuiteFile {
    layers: Vec<LayerFields>,
}

/// A layer's key-value pairs in source order. A map would silently drop duplicate keys.
#[derive(Default)]
struct LayerFields(Vec<(String, String)>);

impl<'de> Deserialize<'de> for LayerFields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for LayerFields {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a layer, such as { channels: 64, size: 56, filters: 64, kernel: 3 }")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(pair) = map.next_entry()? {
            self.0.push(pair);
        }
        Ok(self)
    }
}

/// The names of the embedded suites, with the default first.
pub fn list_suites() -> Vec<String> {
    assets::list_config_names(SUITE_DIRECTORY, DEFAULT_SUITE)
}

/// Loads the named layers of `name_or_path`, which is an embedded suite's name or a file path.
pub fn load_suite(name_or_path: &str) -> Result<Vec<(String, ConvLayer)>, ConvPlanError> {
    let embedded = CONFIG_DIRECTORY
        .get_file(format!("{SUITE_DIRECTORY}/{name_or_path}.yaml"))
        .and_then(|file| file.contents_utf8());
    let parsed: SuiteFile = match embedded {
        Some(content) => yaml::parse_embedded(name_or_path, content)?,
        None if name_or_path.contains(['/', '.']) || Path::new(name_or_path).is_file() => {
            yaml::read_file(Path::new(name_or_path))?
        }
        None => {
            return Err(ConvPlanError::UnknownSuite {
                name: name_or_path.into(),
                choices: text::format_choices(name_or_path, &list_suites()),
            });
        }
    };
    parsed
        .into_named_layers()
        .map_err(|error| ConvPlanError::InvalidSuite {
            file: name_or_path.into(),
            error,
        })
}

impl SuiteFile {
    fn into_named_layers(self) -> Result<Vec<(String, ConvLayer)>, SuiteError> {
        let mut layers = IndexMap::new();
        for (number, LayerFields(mut keys)) in (1..).zip(self.layers) {
            let name = keys
                .iter()
                .position(|(key, _)| key == "name")
                .map(|index| keys.remove(index).1);
            let name = name.filter(|name| !name.trim().is_empty());
            let name = name.map_or_else(
                || format!("layer{number}"),
                |name| text::escape_controls(name.trim()).into(),
            );
            let layer = ConvLayer::from_pairs(
                keys.iter()
                    .map(|(key, value)| (key.as_str(), value.as_str())),
            );
            let layer = layer.map_err(|error| SuiteError::InvalidLayer {
                number,
                name: name.clone(),
                error,
            })?;
            if layers.insert(name.clone(), layer).is_some() {
                return Err(SuiteError::DuplicateName(name));
            }
        }
        if layers.is_empty() {
            Err(SuiteError::Empty)
        } else {
            Ok(layers.into_iter().collect())
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::layer::tests::generate_layers;
    use super::*;

    fn parse_suite(content: &str) -> Result<Vec<(String, ConvLayer)>, Box<dyn std::error::Error>> {
        Ok(yaml::parse::<SuiteFile>("suite", content)?.into_named_layers()?)
    }

    #[test]
    fn loads_embedded_suites() {
        assert_eq!(list_suites(), ["alexnet", "mobilenet", "resnet50", "vgg16"]);
        assert_eq!(
            list_suites()
                .iter()
                .map(|name| load_suite(name).unwrap().len())
                .collect::<Vec<_>>(),
            [5, 3, 7, 3]
        );
        assert_eq!(
            load_suite(DEFAULT_SUITE)
                .unwrap()
                .iter()
                .map(|(_, layer)| layer.compute_flop_per_image())
                .sum::<f64>(),
            1_331_569_728.0
        );
    }

    #[test]
    fn invalid_suite_error_names_layer_and_reason() {
        let layer = "channels: 1, size: 1, filters: 1, kernel: 1";
        for (content, expected) in [
            ("layers: []".to_owned(), "`layers` is empty"),
            (
                "layer: []".to_owned(),
                "unknown field `layer`, expected `layers`",
            ),
            (
                format!("layers: [{{{layer}}}, {{name: b, {layer}, pad: 1.5}}]"),
                "layer 2 (b): `pad` must be an integer",
            ),
            (
                format!("layers: [{{name: a, {layer}}}, {{name: a, {layer}}}]"),
                "duplicate layer name `a`",
            ),
            (
                format!("layers: [{{{layer}, size: 2}}]"),
                "layers[0]: duplicate entry with key \"size\" at line 1",
            ),
        ] {
            let error = parse_suite(&content).unwrap_err().to_string();
            assert!(error.contains(expected), "{content}: {error}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn parses_serialized_layers(expected in prop::collection::vec(generate_layers(), 1..4)) {
            let mut content = String::from("layers:\n");
            for layer in &expected {
                let fields = layer.to_string().replace('=', ": ").replace(',', "\n  ");
                content += &format!("- {fields}\n");
            }
            let parsed = parse_suite(&content).unwrap();
            let actual: Vec<ConvLayer> = parsed.into_iter().map(|(_, layer)| layer).collect();
            prop_assert_eq!(actual, expected);
        }
    }
}
