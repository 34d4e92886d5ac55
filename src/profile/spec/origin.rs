//! Where a captured spec came from. The doc comments are the descriptions in the JSON schema.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

/// The launch that `clscope capture` saved, which `clscope trace --replace` replaces.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Origin")]
pub struct SpecOrigin {
    /// The hash of the program's sources and build options, in hexadecimal.
    #[serde(rename = "program", deserialize_with = "deserialize_fingerprint")]
    #[schemars(with = "Option<String>")]
    pub program_fingerprint: Option<u64>,
    /// An unedited copy of `source`. Errors that Oclgrind finds in it too are only warnings.
    #[serde(rename = "source")]
    pub source_path: Option<PathBuf>,
    /// The program's global size.
    #[serde(rename = "global")]
    pub global_size: Vec<u64>,
    /// The program's work-group size, if it passed one.
    #[serde(rename = "local")]
    pub local_size: Vec<u64>,
    /// The device that ran the program.
    #[serde(rename = "device")]
    pub device_id: Option<String>,
    /// The median time of the program's launches with these sizes.
    #[serde(rename = "seconds")]
    pub median_seconds: Option<f64>,
}

fn deserialize_fingerprint<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u64>, D::Error> {
    crate::yaml::deserialize_scalar(input, |text| {
        (u64::from_str_radix(text, 16).map(Some))
            .map_err(|_| format!("expected 16 hexadecimal digits, got `{text}`"))
    })
}

impl SpecOrigin {
    /// Formats the `origin` key of a spec.
    pub fn format_yaml(&self) -> String {
        let mut yaml = "origin: # the launch in the program\n".to_owned();
        if let Some(fingerprint) = self.program_fingerprint {
            yaml += &format!("  program: \"{fingerprint:016x}\"\n");
        }
        if let Some(path) = &self.source_path {
            let path = super::writer::quote_name(&path.to_string_lossy());
            yaml += &format!("  source: {path}\n");
        }
        yaml += &format!("  global: {:?}\n", self.global_size);
        if !self.local_size.is_empty() {
            yaml += &format!("  local: {:?}\n", self.local_size);
        }
        if let (Some(device_id), Some(seconds)) = (&self.device_id, self.median_seconds) {
            let device = super::writer::quote_name(device_id);
            yaml += &format!("  device: {device}\n  seconds: {seconds:.3e}\n");
        }
        yaml
    }
}
