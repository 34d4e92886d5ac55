//! The per-variant details of a convolution score.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::ConvLayer;
use crate::bench::peak::PeakRates;
use crate::bench::sweep;
use crate::measure::WorkUnit;
use crate::outcome::{Failure, Outcome};

/// Below this many FLOP per byte, a layer is memory-bound on any current device.
const MEMORY_BOUND_FLOP_PER_BYTE: f64 = 12.0;

/// An accuracy class. Each class is ranked separately.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AccuracyClass {
    Fp32,
    Tensor,
}

impl AccuracyClass {
    pub const ALL: [Self; 2] = [Self::Fp32, Self::Tensor];

    pub fn name(self) -> &'static str {
        match self {
            Self::Fp32 => "fp32",
            Self::Tensor => "tensor",
        }
    }

    /// The maximum relative L2 error against fp64.
    pub fn max_relative_error(self) -> f64 {
        match self {
            Self::Fp32 => 2e-5,
            Self::Tensor => 1e-3,
        }
    }
}

/// How a variant computes its products.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ConvAlgorithm {
    /// One FMA for each term of the definition.
    Fma,
    /// One FMA for every `multiply_reduction` terms.
    Winograd { multiply_reduction: f64 },
    /// `product_count` 16-bit products for each term.
    TensorCores { product_count: usize },
}

impl ConvAlgorithm {
    /// The effective FLOP per second when its instructions run at their peak, if that is known.
    fn compute_arithmetic_bound(self, peak_rates: &PeakRates) -> Option<f64> {
        Some(match self {
            Self::Fma => peak_rates.flop_per_second,
            Self::Winograd { multiply_reduction } => {
                peak_rates.flop_per_second * multiply_reduction
            }
            Self::TensorCores { product_count } => {
                peak_rates.tensor_flop_per_second? / product_count as f64
            }
        })
    }
}

/// The result of one variant.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConvVariantResult {
    #[serde(rename = "variant")]
    pub variant_name: String,
    /// Whether it is pure OpenCL C, without vendor assembly.
    pub is_pure_opencl_c: bool,
    pub algorithm: ConvAlgorithm,
    pub result: Result<VerifiedRate, Failure>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct VerifiedRate {
    /// FLOP per second.
    #[serde(rename = "rate")]
    pub flop_per_second: f64,
    /// The relative L2 error against fp64.
    pub relative_error: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConvDetail {
    #[serde(rename = "class")]
    pub(super) accuracy_class: AccuracyClass,
    /// The layer as executed, which may be reduced.
    pub layer: ConvLayer,
    pub batch_size: usize,
    /// The FLOP per image of the requested, unreduced layer.
    #[serde(rename = "unreduced_flop")]
    pub(super) unreduced_flop_per_image: f64,
    /// Every variant of this class, in execution order.
    pub variant_results: Vec<ConvVariantResult>,
}

impl ConvDetail {
    pub fn accuracy_class(&self) -> &'static str {
        self.accuracy_class.name()
    }

    pub fn is_fp32(&self) -> bool {
        self.accuracy_class == AccuracyClass::Fp32
    }

    /// The arithmetic intensity: FLOP per byte of minimum memory traffic.
    pub fn compute_flop_per_byte(&self) -> f64 {
        self.layer.compute_flop_per_image() * self.batch_size as f64
            / self.layer.compute_traffic_bytes(self.batch_size) as f64
    }

    fn find_fastest_variant(
        &self,
        is_eligible: impl Fn(&ConvVariantResult) -> bool,
    ) -> Option<(&ConvVariantResult, VerifiedRate)> {
        let variant_results = self
            .variant_results
            .iter()
            .filter(|variant_result| is_eligible(variant_result));
        let verified = variant_results.filter_map(|variant_result| {
            Some((variant_result, *variant_result.result.as_ref().ok()?))
        });
        verified.max_by(|a, b| a.1.flop_per_second.total_cmp(&b.1.flop_per_second))
    }

    /// A verified variant's rate as a fraction of the roofline bound of its own instructions.
    pub fn compute_variant_peak_fraction(
        &self,
        variant_result: &ConvVariantResult,
        peak_rates: &PeakRates,
    ) -> Option<f64> {
        let variant_rates = PeakRates {
            flop_per_second: variant_result
                .algorithm
                .compute_arithmetic_bound(peak_rates)?,
            ..*peak_rates
        };
        let bound = variant_rates.compute_roofline_bound(self.compute_flop_per_byte());
        Some(variant_result.result.as_ref().ok()?.flop_per_second / bound)
    }

    /// The same for the fastest verified variant.
    pub fn compute_peak_fraction(&self, peak_rates: &PeakRates) -> Option<f64> {
        self.compute_variant_peak_fraction(self.find_fastest_variant(|_| true)?.0, peak_rates)
    }

    pub fn iter_failures(&self) -> impl Iterator<Item = (&str, &Failure)> {
        self.variant_results.iter().filter_map(|variant_result| {
            Some((
                variant_result.variant_name.as_str(),
                variant_result.result.as_ref().err()?,
            ))
        })
    }

    pub fn format_summary(&self) -> String {
        // Errors come first, so that a narrow pane does not truncate them.
        let mut parts = sweep::format_errors(self.iter_failures());
        if let Some((variant_result, best)) = self.find_fastest_variant(|_| true) {
            parts.push(format!("error {:.1e}", best.relative_error));
            if self.compute_flop_per_byte() < MEMORY_BOUND_FLOP_PER_BYTE {
                parts.push(
                    WorkUnit::Byte.format_rate(best.flop_per_second / self.compute_flop_per_byte()),
                );
            }
            if !variant_result.is_pure_opencl_c
                && let Some((_, plain)) =
                    self.find_fastest_variant(|variant_result| variant_result.is_pure_opencl_c)
            {
                parts.push(format!(
                    "plain OpenCL C {}",
                    WorkUnit::Flop.format_rate(plain.flop_per_second)
                ));
            }
        }
        parts.join(", ")
    }

    pub fn to_json(&self) -> Value {
        let best = self.find_fastest_variant(|_| true).map(|(_, best)| best);
        let bandwidth = best.map(|best| {
            best.flop_per_second
                / self.compute_flop_per_byte()
                / WorkUnit::Byte.get_json_name_and_scale().1
        });
        json!({
            "class": self.accuracy_class(),
            "layer": self.layer.to_string(),
            "batch": self.batch_size,
            "tolerance": self.accuracy_class.max_relative_error(),
            "error": best.map(|best| best.relative_error),
            "gigabytes_per_second": bandwidth,
            "best_plain": self
                .find_fastest_variant(|result| result.is_pure_opencl_c)
                .map(|(result, _)| result.to_json()),
            "variants": Vec::from_iter(self.variant_results.iter().map(ConvVariantResult::to_json)),
        })
    }
}

impl ConvVariantResult {
    fn to_json(&self) -> Value {
        let Self {
            variant_name: variant,
            is_pure_opencl_c: plain,
            result,
            ..
        } = self;
        match result {
            Ok(VerifiedRate {
                flop_per_second: rate,
                relative_error: error,
            }) => {
                let rate = rate / WorkUnit::Flop.get_json_name_and_scale().1;
                json!({
                    "variant": variant,
                    "plain": plain,
                    "outcome": Outcome::Ok,
                    "rate": rate,
                    "error": error,
                })
            }
            Err(Failure { outcome, message }) => {
                json!({
                    "variant": variant,
                    "plain": plain,
                    "outcome": outcome,
                    "message": message,
                })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_detail(
        accuracy_class: AccuracyClass,
        unreduced_flop: f64,
        variant_results: Vec<ConvVariantResult>,
    ) -> ConvDetail {
        ConvDetail {
            accuracy_class,
            layer: ConvLayer::new_dense(256, 13, 384, 3),
            batch_size: 10,
            unreduced_flop_per_image: unreduced_flop,
            variant_results,
        }
    }

    #[test]
    fn peak_fraction_uses_the_executed_instructions() {
        let compute_fraction = |algorithm, tensor_flop_per_second, bytes_per_second| {
            let variant_result = ConvVariantResult {
                variant_name: String::new(),
                is_pure_opencl_c: true,
                algorithm,
                result: Ok(VerifiedRate {
                    flop_per_second: 100.0,
                    relative_error: 0.0,
                }),
            };
            let detail = make_detail(AccuracyClass::Fp32, 1.0, vec![variant_result]);
            let bytes_per_second = bytes_per_second / detail.compute_flop_per_byte();
            let peak_rates = PeakRates {
                flop_per_second: 125.0,
                tensor_flop_per_second,
                bytes_per_second,
            };
            detail
                .compute_peak_fraction(&peak_rates)
                .map(|fraction| (fraction * 100.0).round())
        };
        let winograd = ConvAlgorithm::Winograd {
            multiply_reduction: 4.0,
        };
        let split_precision = ConvAlgorithm::TensorCores { product_count: 3 };
        assert_eq!(compute_fraction(ConvAlgorithm::Fma, None, 1e3), Some(80.0));
        assert_eq!(compute_fraction(winograd, None, 1e3), Some(20.0));
        assert_eq!(
            compute_fraction(split_precision, Some(1e3), 1e3),
            Some(30.0)
        );
        assert_eq!(
            compute_fraction(split_precision, Some(1e3), 200.0),
            Some(50.0)
        );
        assert_eq!(compute_fraction(split_precision, None, 1e3), None);
    }

    #[test]
    fn summary_lists_wrong_variant_and_fastest_pure_opencl_c() {
        let variant_result = |variant: &str, plain, result| ConvVariantResult {
            variant_name: variant.into(),
            algorithm: ConvAlgorithm::Fma,
            is_pure_opencl_c: plain,
            result,
        };
        let variant_results = vec![
            variant_result(
                "a",
                false,
                Ok(VerifiedRate {
                    flop_per_second: 9e9,
                    relative_error: 4e-6,
                }),
            ),
            variant_result("b", true, Err(Failure::wrong(""))),
            variant_result(
                "c",
                true,
                Ok(VerifiedRate {
                    flop_per_second: 5e9,
                    relative_error: 1e-7,
                }),
            ),
            variant_result("d", true, Err(Failure::unsupported(""))),
        ];
        assert_eq!(
            make_detail(AccuracyClass::Fp32, 1.0, variant_results).format_summary(),
            "b wrong, error 4.0e-6, plain OpenCL C 5.00 GFLOP/s"
        );
    }
}
