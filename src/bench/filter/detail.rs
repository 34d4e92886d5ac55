//! The details of a filter score besides its end-to-end time.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::image::RELATIVE_TOLERANCE;
use super::{FilterKind, ImageSize, MemoryPath};
use crate::bench::VariantResults;
use crate::measure::{Measurement, WorkUnit};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FilterDetail {
    #[serde(rename = "filter")]
    pub filter_kind: FilterKind,
    /// The size as executed, which may be reduced.
    #[serde(rename = "size")]
    pub image_size: ImageSize,
    #[serde(rename = "path")]
    pub memory_path: MemoryPath,
    /// Present if the output passed verification.
    #[serde(rename = "verified")]
    pub verified_kernel: Option<VerifiedKernel>,
    /// The results of the sweep that selected the variant for all paths.
    pub variant_results: VariantResults,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VerifiedKernel {
    /// The kernel's time within the frames.
    pub measurement: Measurement,
    pub max_relative_error: f64,
}

impl FilterDetail {
    pub fn kernel_measurement(&self) -> Option<&Measurement> {
        self.verified_kernel
            .as_ref()
            .map(|kernel| &kernel.measurement)
    }

    pub fn format_summary(&self) -> String {
        let error = self
            .verified_kernel
            .as_ref()
            .map(|kernel| format!("error {:.1e}", kernel.max_relative_error));
        let parts = [
            self.variant_results.format_summary(),
            error.unwrap_or_default(),
        ];
        parts
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join(", ")
    }

    pub fn to_json(&self) -> Value {
        let mut fields = self.variant_results.to_json();
        fields["filter"] = self.filter_kind.to_string().into();
        fields["taps"] = self.filter_kind.tap_count().into();
        fields["image"] = json!([self.image_size.width, self.image_size.height]);
        fields["path"] = self.memory_path.to_string().into();
        fields["tolerance"] = RELATIVE_TOLERANCE.into();
        if let Some(verified) = &self.verified_kernel {
            let kernel = &verified.measurement;
            fields["error"] = verified.max_relative_error.into();
            fields["kernel_seconds"] = kernel.median_seconds().into();
            fields["kernel_rate"] =
                (kernel.work_per_second() / WorkUnit::Byte.get_json_name_and_scale().1).into();
            fields["kernel_clock"] = json!(kernel.clock);
        }
        fields
    }
}
