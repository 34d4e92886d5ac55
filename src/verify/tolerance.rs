//! The comparison settings of a spec, and the default tolerances of each floating-point type.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::element::ScalarType;

/// Whether outputs are compared element by element, or by their sum, which suits partial results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename = "Compare", rename_all = "kebab-case")]
pub enum CompareMode {
    #[default]
    Elements,
    Sum,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Tolerance {
    /// From the type, and from each element's measured sensitivity.
    #[default]
    Automatic,
    /// A fraction of each expected magnitude, or of the output's median magnitude if that is
    /// larger.
    Scaled(f64),
    /// The terms add up.
    Explicit {
        relative: f64,
        absolute: f64,
        ulp: f64,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ComparisonRules {
    #[serde(rename = "compare")]
    pub compare_mode: CompareMode,
    pub tolerance: Tolerance,
    /// For 64-bit integers, as [`Tolerance::Scaled`] is for floats. With 0 they are exact.
    #[serde(default)]
    pub fixed_point_tolerance: f64,
}

impl ComparisonRules {
    pub fn is_automatic(&self) -> bool {
        self.tolerance == Tolerance::Automatic
    }
}

/// The properties of a floating-point type. The factors are in units of `epsilon`.
#[derive(Clone, Copy, Debug)]
pub(super) struct FloatPrecision {
    pub epsilon: f64,
    min_normal: f64,
    /// Any error up to this passes. Devices may flush subnormal values to zero.
    pub underflow_threshold: f64,
    /// Times the magnitude. It covers the error that OpenCL allows built-in functions, 16 ULP for
    /// `pow`.
    pub base_factor: f64,
    /// Times the sensitivity to the inputs. It covers constants that were rounded differently.
    pub input_factor: f64,
    /// Times that sensitivity, up to the output's typical magnitude. It covers approximate weights
    /// in a sum.
    pub sensitivity_factor: f64,
    /// Times the magnitude and the sensitivity. A larger error is no longer attributed to rounding.
    pub max_rounding_factor: f64,
    /// The relative step of a coarse series: large enough to change the rounding of intermediate
    /// values, and small enough that its cube is below `epsilon`.
    pub perturbation_step: f64,
}

impl FloatPrecision {
    /// `None` for an integer type.
    pub fn from_scalar(scalar: ScalarType) -> Option<Self> {
        if !scalar.is_float() {
            return None;
        }
        let (mantissa_bits, min_exponent, factors, step_exponent) = match scalar.size_bytes {
            2 => (10, -14, [2.0, 2.0, 4.0, 32.0], -7),
            4 => (23, -126, [32.0, 8.0, 256.0, 1024.0], -11),
            _ => (52, -1022, [64.0, 32.0, 1024.0, 65536.0], -22),
        };
        let epsilon = 2_f64.powi(-mantissa_bits);
        let min_normal = 2_f64.powi(min_exponent);
        Some(Self {
            epsilon,
            min_normal,
            // Subnormal `half` values are ordinary data, and `vstore_half` may not flush them.
            underflow_threshold: if scalar.size_bytes == 2 {
                epsilon * min_normal
            } else {
                min_normal
            },
            base_factor: factors[0],
            input_factor: factors[1],
            sensitivity_factor: factors[2],
            max_rounding_factor: factors[3],
            perturbation_step: 2_f64.powi(step_exponent),
        })
    }

    /// The distance between adjacent values of this type at `value`.
    #[inline]
    pub fn compute_ulp(&self, value: f64) -> f64 {
        const EXPONENT_MASK: u64 = 0x7ff << 52;
        f64::from_bits(value.to_bits() & EXPONENT_MASK).max(self.min_normal) * self.epsilon
    }

    /// The largest value up to which every integer is representable.
    pub fn max_exact_integer(&self) -> f64 {
        2.0 / self.epsilon
    }
}
