//! How each value of an output responds to perturbed inputs.
//!
//! A series evaluates the kernel at five equally spaced points. First differences give the response
//! to the inputs. In third and fourth differences that smooth response cancels, and the kernel's
//! own rounding noise remains.
//!
//! A fine series steps by a few ULPs. That does not change the rounding of large intermediate
//! values, such as the total of a long sum, which takes a coarse series. In that one, curvature can
//! be mistaken for noise.

use super::magnitude::MagnitudeQuantiles;

const CURVATURE_MARGIN: f64 = 6.0;

/// Maxima over all series so far, by scalar index. Empty before the first series.
#[derive(Clone, Debug, Default)]
pub(super) struct Sensitivity {
    /// The change of the value for a unit relative change of the inputs.
    slopes: Vec<f64>,
    /// An estimate of the standard deviation of its rounding error.
    rounding_noise: Vec<f64>,
    /// The noise that nine in ten values exceed.
    pub common_noise: f64,
    pub is_responsive: bool,
}

impl Sensitivity {
    /// `get_series` gives the five values at an index.
    pub fn add_series(
        &mut self,
        count: usize,
        step: f64,
        is_coarse: bool,
        get_series: impl Fn(usize) -> [f64; 5],
    ) {
        self.slopes.resize(count, 0.0);
        self.rounding_noise.resize(count, 0.0);
        for index in 0..count {
            let series = get_series(index);
            let [far_left, left, _, right, far_right] = series.map(|value| value - series[2]);
            // A discontinuity lies on one side only, and must not count as slope.
            let slope = far_left.abs().min(far_right.abs()) / (2.0 * step);
            // Each is divided by the norm of its coefficients, and the two are uncorrelated.
            let third = (far_right - 2.0 * right + 2.0 * left - far_left) / 10_f64.sqrt();
            let fourth = (far_right - 4.0 * right - 4.0 * left + far_left) / 70_f64.sqrt();
            let mut noise = third.abs().max(fourth.abs());
            let (first, second) = ((right - left).abs() / 2.0, (right + left).abs());
            // The differences of a smooth curve fall with their order, by about the same factor
            // each time.
            let is_curvature = second < first
                && noise < second * (CURVATURE_MARGIN * second / first).min(1.0 / CURVATURE_MARGIN);
            if is_coarse && is_curvature {
                noise = 0.0;
            }
            if (slope + third + fourth).is_finite() {
                self.slopes[index] = self.slopes[index].max(slope);
                self.rounding_noise[index] = self.rounding_noise[index].max(noise);
                self.is_responsive |= noise > 0.0 || slope > 0.0;
            }
        }
        let magnitudes = MagnitudeQuantiles::from_values_excluding(
            count,
            |index| self.rounding_noise[index],
            &[],
        );
        self.common_noise = if magnitudes.is_sparse {
            0.0
        } else {
            magnitudes.first_decile
        };
    }

    pub fn is_measured(&self) -> bool {
        !self.slopes.is_empty()
    }

    pub fn get_slope(&self, index: usize) -> f64 {
        self.slopes.get(index).copied().unwrap_or(0.0)
    }

    pub fn rounding_noise(&self, index: usize) -> f64 {
        self.rounding_noise.get(index).copied().unwrap_or(0.0)
    }
}
