//! The shape of a convolution layer, and its validation.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::text;

/// A key of `--layer` and of suite files.
struct LayerKey {
    name: &'static str,
    default_value: Option<usize>,
    valid_range: RangeInclusive<usize>,
}

impl LayerKey {
    const fn new(
        name: &'static str,
        default_value: Option<usize>,
        valid_range: RangeInclusive<usize>,
    ) -> Self {
        Self {
            name,
            default_value,
            valid_range,
        }
    }
}

const LAYER_KEYS: [LayerKey; 8] = [
    LayerKey::new("channels", None, 1..=16_384),
    LayerKey::new("size", None, 1..=8192),
    LayerKey::new("filters", None, 1..=16_384),
    LayerKey::new("kernel", None, 1..=63),
    LayerKey::new("stride", Some(1), 1..=64),
    LayerKey::new("pad", Some(0), 0..=1024),
    LayerKey::new("dilation", Some(1), 1..=64),
    LayerKey::new("groups", Some(1), 1..=16_384),
];
/// Keeps the accumulated rounding error within the tolerance, and the loop within llvmpipe's
/// iteration limit per work-item.
const MAX_WEIGHTS_PER_FILTER: usize = 32_768;
const MAX_WEIGHTS_PER_LAYER: usize = 1 << 27;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum LayerError {
    #[error("expected key=value, got `{0}`")]
    MalformedPair(String),
    #[error(
        "unknown key `{0}`; {choices}",
        choices = text::format_choices(.0, &LAYER_KEYS.map(|key| key.name))
    )]
    UnknownKey(String),
    #[error(
        "`{key}` must be an integer from {} to {}, got `{value}`",
        .range.start(),
        .range.end()
    )]
    InvalidValue {
        key: &'static str,
        value: String,
        range: RangeInclusive<usize>,
    },
    #[error("duplicate key `{0}`")]
    DuplicateKey(&'static str),
    #[error("`{0}` is missing; a layer requires channels, size, filters and kernel")]
    MissingKey(&'static str),
    #[error(
        "groups={groups} must divide channels={channels} and filters={filters}; use one of {}",
        format_common_divisors(*.channels, *.filters)
    )]
    IndivisibleGroups {
        groups: usize,
        channels: usize,
        filters: usize,
    },
    #[error("the dilated kernel size {window_size} exceeds the padded image size {padded_size}")]
    WindowTooLarge {
        window_size: usize,
        padded_size: usize,
    },
    #[error("{0} weights per filter exceed the limit of {MAX_WEIGHTS_PER_FILTER}")]
    TooManyFilterWeights(usize),
    #[error("{0} weights per layer exceed the limit of {MAX_WEIGHTS_PER_LAYER}")]
    TooManyLayerWeights(usize),
}

fn format_common_divisors(channel_count: usize, filter_count: usize) -> String {
    let divisors: Vec<String> = (1..=channel_count)
        .filter(|divisor| {
            channel_count.is_multiple_of(*divisor) && filter_count.is_multiple_of(*divisor)
        })
        .map(|divisor| divisor.to_string())
        .collect();
    divisors.join(", ")
}

/// A forward 2D convolution of square images with square filters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConvLayer {
    #[serde(rename = "channels")]
    pub channel_count: usize,
    #[serde(rename = "size")]
    pub input_size: usize,
    #[serde(rename = "filters")]
    pub filter_count: usize,
    #[serde(rename = "kernel")]
    pub kernel_size: usize,
    pub stride: usize,
    #[serde(rename = "pad")]
    pub padding: usize,
    pub dilation: usize,
    #[serde(rename = "groups")]
    pub group_count: usize,
}

/// The position of one weight in a filter.
#[derive(Clone, Copy)]
pub struct FilterTap {
    pub channel_index: usize,
    pub y: usize,
    pub x: usize,
}

impl ConvLayer {
    /// A layer with no stride, padding, dilation or groups.
    pub const fn new_dense(
        channel_count: usize,
        input_size: usize,
        filter_count: usize,
        kernel_size: usize,
    ) -> Self {
        Self::from_values([
            channel_count,
            input_size,
            filter_count,
            kernel_size,
            1,
            0,
            1,
            1,
        ])
    }

    /// `values` is in the order of [`LAYER_KEYS`], and is not validated.
    const fn from_values(values: [usize; LAYER_KEYS.len()]) -> Self {
        let [
            channel_count,
            input_size,
            filter_count,
            kernel_size,
            stride,
            padding,
            dilation,
            group_count,
        ] = values;
        Self {
            channel_count,
            input_size,
            filter_count,
            kernel_size,
            stride,
            padding,
            dilation,
            group_count,
        }
    }

    /// The inverse of [`Self::from_values`].
    fn to_values(self) -> [usize; LAYER_KEYS.len()] {
        [
            self.channel_count,
            self.input_size,
            self.filter_count,
            self.kernel_size,
            self.stride,
            self.padding,
            self.dilation,
            self.group_count,
        ]
    }

    /// Parses key-value pairs from the command line or a suite.
    pub fn from_pairs<'a>(
        pairs: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, LayerError> {
        let mut parsed_values = [None; LAYER_KEYS.len()];
        for (name, value) in pairs {
            let index = LAYER_KEYS
                .iter()
                .position(|key| key.name == name)
                .ok_or_else(|| LayerError::UnknownKey(name.into()))?;
            let key = &LAYER_KEYS[index];
            let number = match value.parse::<usize>() {
                Ok(number) if key.valid_range.contains(&number) => number,
                _ => {
                    return Err(LayerError::InvalidValue {
                        key: key.name,
                        value: value.into(),
                        range: key.valid_range.clone(),
                    });
                }
            };
            if parsed_values[index].replace(number).is_some() {
                return Err(LayerError::DuplicateKey(key.name));
            }
        }
        let mut values = [0; LAYER_KEYS.len()];
        for (index, key) in LAYER_KEYS.iter().enumerate() {
            values[index] = parsed_values[index]
                .or(key.default_value)
                .ok_or(LayerError::MissingKey(key.name))?;
        }
        Self::from_values(values).validate_shape()
    }

    fn validate_shape(self) -> Result<Self, LayerError> {
        let Self {
            channel_count: channels,
            filter_count: filters,
            group_count: groups,
            ..
        } = self;
        let padded_size = self.input_size + 2 * self.padding;
        if !channels.is_multiple_of(groups) || !filters.is_multiple_of(groups) {
            Err(LayerError::IndivisibleGroups {
                groups,
                channels,
                filters,
            })
        } else if self.compute_window_size() > padded_size {
            Err(LayerError::WindowTooLarge {
                window_size: self.compute_window_size(),
                padded_size,
            })
        } else if self.weights_per_filter() > MAX_WEIGHTS_PER_FILTER {
            Err(LayerError::TooManyFilterWeights(self.weights_per_filter()))
        } else if self.weight_count() > MAX_WEIGHTS_PER_LAYER {
            Err(LayerError::TooManyLayerWeights(self.weight_count()))
        } else {
            Ok(self)
        }
    }

    /// A short unique name, such as "3x227-96 k11 s4".
    pub fn format_label(&self) -> String {
        let mut name = format!(
            "{}x{}-{} k{}",
            self.channel_count, self.input_size, self.filter_count, self.kernel_size
        );
        let mut append_option = |letter: char, value: usize, default: usize| {
            if value != default {
                name += &format!(" {letter}{value}");
            }
        };
        append_option('s', self.stride, 1);
        append_option('p', self.padding, 0);
        append_option('d', self.dilation, 1);
        append_option('g', self.group_count, 1);
        name
    }

    /// The extent of the dilated filter along one axis, in input pixels.
    pub fn compute_window_size(&self) -> usize {
        (self.kernel_size - 1) * self.dilation + 1
    }

    pub fn compute_output_size(&self) -> usize {
        (self.input_size + 2 * self.padding - self.compute_window_size()) / self.stride + 1
    }

    pub fn output_pixel_count(&self) -> usize {
        self.compute_output_size().pow(2)
    }

    pub fn channels_per_group(&self) -> usize {
        self.channel_count / self.group_count
    }

    pub fn filters_per_group(&self) -> usize {
        self.filter_count / self.group_count
    }

    /// The number of products summed for one output value.
    pub fn weights_per_filter(&self) -> usize {
        self.channels_per_group() * self.kernel_size.pow(2)
    }

    pub fn weight_count(&self) -> usize {
        self.filter_count * self.weights_per_filter()
    }

    /// The position of each of a filter's weights, in storage order.
    pub fn iter_taps(&self) -> impl Iterator<Item = FilterTap> + use<> {
        let kernel = self.kernel_size;
        (0..self.weights_per_filter()).map(move |tap| FilterTap {
            channel_index: tap / (kernel * kernel),
            y: tap / kernel % kernel,
            x: tap % kernel,
        })
    }

    /// The number of values in one input image.
    pub fn input_value_count(&self) -> usize {
        self.channel_count * self.input_size.pow(2)
    }

    /// The number of values in one output image.
    pub fn output_value_count(&self) -> usize {
        self.filter_count * self.output_pixel_count()
    }

    /// Twice the direct method's multiply-adds for one image.
    pub fn compute_flop_per_image(&self) -> f64 {
        2.0 * self.output_value_count() as f64 * self.weights_per_filter() as f64
    }

    /// Memory is read in sectors of 32 bytes.
    pub const VALUES_PER_SECTOR: usize = 8;

    /// The minimum memory traffic of a batch: every weight and output once, and the input except
    /// the rows and memory sectors that the stride skips.
    pub fn compute_traffic_bytes(&self, batch_size: usize) -> u64 {
        let count_read =
            |per_output: usize| self.input_size.min(self.compute_output_size() * per_output);
        let input_count = self.channel_count
            * count_read(self.kernel_size)
            * count_read(self.kernel_size.max(Self::VALUES_PER_SECTOR));
        (size_of::<f32>()
            * (batch_size * (input_count + self.output_value_count()) + self.weight_count()))
            as u64
    }
}

/// Parses the syntax of `--layer`.
impl FromStr for ConvLayer {
    type Err = LayerError;

    fn from_str(text: &str) -> Result<Self, LayerError> {
        let pairs = text
            .split(',')
            .map(str::trim)
            .filter(|pair| !pair.is_empty())
            .map(|pair| {
                let (name, value) = pair
                    .split_once('=')
                    .ok_or_else(|| LayerError::MalformedPair(pair.into()))?;
                Ok((name.trim(), value.trim()))
            });
        Self::from_pairs(pairs.collect::<Result<Vec<_>, LayerError>>()?)
    }
}

/// Formats in the syntax of `--layer`, omitting default values.
impl fmt::Display for ConvLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = LAYER_KEYS
            .iter()
            .zip(self.to_values())
            .filter(|(key, value)| key.default_value != Some(*value))
            .map(|(key, value)| format!("{}={value}", key.name));
        f.pad(&pairs.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
pub(super) mod tests;
