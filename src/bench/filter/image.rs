//! Filters, image sizes, and the host reference implementation.

use std::fmt;
use std::str::FromStr;

use rand::RngExt;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{FilterOptionError, find_by_name};
use crate::outcome::Failure;

/// The maximum relative error of a pixel. Rounding causes about a tenth of it, and an omitted tap
/// about 100 times as much.
pub const RELATIVE_TOLERANCE: f64 = 1e-5;
/// The image width must be a multiple of the widest vector.
pub(super) const WIDTH_ALIGNMENT: usize = 16;
pub(super) const MAX_SIDE_LENGTH: usize = 16384;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FilterKind {
    Square,
    Separable,
}

impl FilterKind {
    pub(super) const ALL: [Self; 2] = [Self::Square, Self::Separable];

    /// The number of weights per axis.
    pub fn tap_count(self) -> usize {
        match self {
            Self::Square => 5,
            Self::Separable => 9,
        }
    }
}

impl fmt::Display for FilterKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Square => "2d",
            Self::Separable => "separable",
        })
    }
}

impl FromStr for FilterKind {
    type Err = FilterOptionError;

    fn from_str(input: &str) -> Result<Self, FilterOptionError> {
        find_by_name(input, &Self::ALL)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageSize {
    pub width: usize,
    pub height: usize,
}

impl ImageSize {
    const HD: Self = Self {
        width: 1920,
        height: 1080,
    };
    const UHD: Self = Self {
        width: 3840,
        height: 2160,
    };
    pub(super) const DEFAULT_SIZES: [Self; 2] = [Self::HD, Self::UHD];

    pub fn pixel_count(self) -> usize {
        self.width * self.height
    }

    /// The minimum memory traffic: one read and one write per pixel.
    pub fn compute_traffic_bytes(self) -> f64 {
        (2 * size_of::<f32>() * self.pixel_count()) as f64
    }
}

impl fmt::Display for ImageSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::HD => f.pad("1080p"),
            Self::UHD => f.pad("4k"),
            Self { width, height } => write!(f, "{width}x{height}"),
        }
    }
}

impl FromStr for ImageSize {
    type Err = FilterOptionError;

    fn from_str(input: &str) -> Result<Self, FilterOptionError> {
        let parse_side = |side_text: &str| {
            side_text
                .parse()
                .ok()
                .filter(|parse_side| (1..=MAX_SIDE_LENGTH).contains(parse_side))
        };
        let parse_dimensions = || {
            let (width, height) = input.split_once('x')?;
            Some(Self {
                width: parse_side(width).filter(|width| width % WIDTH_ALIGNMENT == 0)?,
                height: parse_side(height)?,
            })
        };
        find_by_name(input, &Self::DEFAULT_SIZES)
            .ok()
            .or_else(parse_dimensions)
            .ok_or_else(|| FilterOptionError::InvalidSize {
                input: input.into(),
            })
    }
}

/// A random image and filter weights, with the expected output.
pub struct FilterWorkload {
    pub filter_kind: FilterKind,
    pub image_size: ImageSize,
    pub input_image: Vec<f32>,
    pub weights: Vec<f32>,
    expected_output: Vec<f32>,
}

impl FilterWorkload {
    pub fn generate_random(filter_kind: FilterKind, image_size: ImageSize) -> Self {
        // Positive values cannot cancel, so a relative tolerance applies to every pixel. Random
        // weights are asymmetric, so a mirrored filter fails.
        let mut generator: rand::rngs::SmallRng = rand::make_rng();
        let mut generate_values = |count| {
            (0..count)
                .map(|_| 0.5 + generator.random::<f32>())
                .collect::<Vec<_>>()
        };
        let input_image = generate_values(image_size.pixel_count());
        let tap_count = filter_kind.tap_count();
        let weights = generate_values(if filter_kind == FilterKind::Square {
            tap_count * tap_count
        } else {
            2 * tap_count
        });
        let expected_output = match filter_kind {
            FilterKind::Square => correlate_image(&input_image, image_size, &weights, tap_count),
            FilterKind::Separable => correlate_image(
                &correlate_image(&input_image, image_size, &weights[..tap_count], tap_count),
                image_size,
                &weights[tap_count..],
                1,
            ),
        };
        Self {
            filter_kind,
            image_size,
            input_image,
            weights,
            expected_output,
        }
    }

    /// Returns the maximum relative error of any pixel, if it is within the tolerance.
    pub fn verify_output(&self, actual: &[f32]) -> Result<f64, Failure> {
        let mut max_error = 0.0;
        for (index, (actual, expected)) in actual.iter().zip(&self.expected_output).enumerate() {
            let error = (actual - expected).abs() / expected;
            if error.is_nan() || error > RELATIVE_TOLERANCE as f32 {
                let x = index % self.image_size.width;
                let y = index / self.image_size.width;
                return Err(Failure::wrong(format!(
                    "pixel mismatch at ({x}, {y}): expected {expected:e}, got {actual:e}"
                )));
            }
            max_error = error.max(max_error);
        }
        Ok(max_error.into())
    }
}

/// Correlates `image` with `weights`, a matrix of `column_count` columns centred on each pixel.
/// Coordinates are clamped to the edge.
fn correlate_image(
    image: &[f32],
    ImageSize { width, height }: ImageSize,
    weights: &[f32],
    columns: usize,
) -> Vec<f32> {
    let radius_x = columns / 2;
    let radius_y = weights.len() / columns / 2;
    let mut result = vec![0.0; image.len()];
    result
        .par_chunks_mut(width)
        .enumerate()
        .for_each(|(y, sums)| {
            for (tap_y, weights) in weights.chunks(columns).enumerate() {
                let row =
                    &image[(y + tap_y).saturating_sub(radius_y).min(height - 1) * width..][..width];
                let padded = [
                    &vec![row[0]; radius_x],
                    row,
                    &vec![row[width - 1]; radius_x],
                ]
                .concat();
                for (tap_x, weight) in weights.iter().enumerate() {
                    for (sum, pixel) in sums.iter_mut().zip(&padded[tap_x..]) {
                        *sum += weight * pixel;
                    }
                }
            }
        });
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clamps_edges_and_does_not_mirror_weights() {
        let image = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
        let size = ImageSize {
            width: 3,
            height: 2,
        };
        assert_eq!(
            correlate_image(&image, size, &[100.0, 10.0, 1.0], 3),
            [112.0, 123.0, 233.0, 445.0, 456.0, 566.0]
        );
        assert_eq!(
            correlate_image(&image, size, &[100.0, 10.0, 1.0], 1),
            [114.0, 225.0, 336.0, 144.0, 255.0, 366.0]
        );
    }

    #[test]
    fn detects_single_wrong_pixel() {
        let problem = FilterWorkload::generate_random(
            FilterKind::Separable,
            ImageSize {
                width: 16,
                height: 3,
            },
        );
        assert_eq!(problem.verify_output(&problem.expected_output), Ok(0.0));
        for factor in [1.0001, f32::NAN] {
            let mut actual = problem.expected_output.clone();
            actual[47] *= factor;
            assert!(
                problem
                    .verify_output(&actual)
                    .unwrap_err()
                    .message
                    .starts_with("pixel mismatch at (15, 2)")
            );
        }
    }
}
