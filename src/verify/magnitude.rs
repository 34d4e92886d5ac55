//! The typical size of an output's values, which bounds the error of those that cancel to nearly
//! zero.

const EXPONENT_COUNT: usize = 2048;
const SENTINEL_SAMPLE_COUNT: usize = 1024;
const SPARSE_RATIO: usize = 4;
/// A value that fills more than this fraction of an output is a sentinel, such as 1e9 for
/// "unreachable".
const SENTINEL_FRACTION: f64 = 1.0 / 32.0;

/// Quantiles of the finite, non-zero magnitudes, rounded down to a power of two. Zero if there are
/// none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct MagnitudeQuantiles {
    pub first_decile: f64,
    pub median: f64,
    /// Whether these values are too few to represent the others.
    pub is_sparse: bool,
}

impl MagnitudeQuantiles {
    /// `get_value` takes an index below `count`. Sentinels are excluded.
    pub fn from_values(count: usize, get_value: impl Fn(usize) -> f64) -> Self {
        Self::from_values_excluding(count, &get_value, &find_sentinels(count, &get_value))
    }

    pub fn from_values_excluding(
        count: usize,
        get_value: impl Fn(usize) -> f64,
        sentinels: &[f64],
    ) -> Self {
        let mut histogram = vec![0_usize; EXPONENT_COUNT];
        for magnitude in (0..count).map(|index| get_value(index).abs()) {
            if magnitude.is_normal() && !sentinels.contains(&magnitude) {
                histogram[(magnitude.to_bits() >> 52) as usize] += 1;
            }
        }
        let total: usize = histogram.iter().sum();
        let find_quantile = |rank: usize| {
            let mut cumulative = 0;
            let exponent = histogram.iter().position(|count| {
                cumulative += count;
                cumulative > rank
            });
            exponent.map_or(0.0, |exponent| f64::from_bits((exponent as u64) << 52))
        };
        Self {
            first_decile: find_quantile(total / 10),
            median: find_quantile(total.saturating_sub(1) / 2),
            is_sparse: total < count / SPARSE_RATIO,
        }
    }
}

fn find_sentinels(count: usize, get_value: impl Fn(usize) -> f64) -> Vec<f64> {
    // An odd stride does not always fall on one lane or one column.
    let stride = (count / SENTINEL_SAMPLE_COUNT) | 1;
    let mut sample: Vec<f64> = (0..count)
        .step_by(stride)
        .map(|index| get_value(index).abs())
        .collect();
    sample.sort_by(f64::total_cmp);
    let max_repeats = (sample.len() as f64 * SENTINEL_FRACTION).max(1.0);
    let runs = sample.chunk_by(|a, b| a == b);
    runs.filter(|run| run.len() as f64 > max_repeats && run[0].is_normal())
        .map(|run| run[0])
        .collect()
}
