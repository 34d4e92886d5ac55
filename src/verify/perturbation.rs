//! Small random changes to floating-point inputs, which measure the sensitivity of each output.

use std::ops::RangeInclusive;
use std::rc::Rc;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::HostBuffer;
use super::tolerance::FloatPrecision;

/// The positions of a series along its direction.
pub(super) const SERIES_OFFSETS: [i64; 5] = [-2, -1, 0, 1, 2];

/// One point of a series. All points with one `seed` lie exactly on a line through the original
/// inputs.
#[derive(Clone, Copy, Debug)]
pub struct Perturbation {
    pub(super) seed: u64,
    /// The largest relative change between adjacent points.
    pub(super) relative_step: f64,
    pub(super) is_coarse: bool,
    pub(super) series_offset: i64,
}

impl Perturbation {
    /// Returns two opposite changes of a few ULPs of a float of `float_bytes` bytes.
    pub fn create_fine_pair(seed: u64, float_bytes: usize) -> [Self; 2] {
        let epsilon = if float_bytes == size_of::<f32>() {
            f32::EPSILON.into()
        } else {
            f64::EPSILON
        };
        [1, -1].map(|offset| Self {
            seed,
            relative_step: super::reference::FINE_STEP_ULPS * epsilon,
            is_coarse: false,
            series_offset: offset,
        })
    }
}

/// Applies perturbations, and caches each input's direction for the other points of a series.
///
/// A kernel may derive an index from a float. So each value stays within the range of its buffer,
/// and a buffer of integer values is unchanged.
#[derive(Default)]
pub struct Perturber {
    cached_inputs: Vec<CachedInput>,
    perturbed_bytes: Vec<u8>,
}

struct CachedInput {
    original_buffer: HostBuffer,
    /// `None` if the input is not perturbable.
    direction: Option<PerturbationDirection>,
}

/// The change of each value of one input between adjacent points of a series.
struct PerturbationDirection {
    epsilon: f64,
    /// The ranks of the finite values. Computed with the first series.
    rank_range: Option<RangeInclusive<i64>>,
    /// The seed and the step that `deltas` were generated for.
    series_key: Option<(u64, f64)>,
    /// In ULPs, as two's-complement integers of the input's scalar size.
    delta_ulps: Vec<u8>,
}

impl Perturber {
    /// Returns the perturbed bytes of `input`.
    pub fn apply_perturbation(&mut self, perturbation: Perturbation, input: &HostBuffer) -> &[u8] {
        let is_same_input = |cached: &CachedInput| {
            cached.original_buffer.name == input.name
                && cached.original_buffer.element_type == input.element_type
                && Rc::ptr_eq(&cached.original_buffer.bytes, &input.bytes)
        };
        let cached = match self.cached_inputs.iter().position(is_same_input) {
            Some(index) => &mut self.cached_inputs[index],
            None => self.cached_inputs.push_mut(CachedInput::new(input)),
        };
        let output = &mut self.perturbed_bytes;
        match (
            &mut cached.direction,
            input.element_type.scalar_type.size_bytes,
        ) {
            (None, _) => return &cached.original_buffer.bytes,
            _ if perturbation.series_offset == 0 => return &cached.original_buffer.bytes,
            (Some(direction), 2) => direction.apply_perturbation::<2>(perturbation, input, output),
            (Some(direction), 4) => direction.apply_perturbation::<4>(perturbation, input, output),
            (Some(direction), _) => direction.apply_perturbation::<8>(perturbation, input, output),
        }
        output
    }

    pub fn apply_to_copy(&mut self, perturbation: Perturbation, input: &HostBuffer) -> HostBuffer {
        let bytes = self.apply_perturbation(perturbation, input).to_vec();
        HostBuffer::new(&input.name, input.element_type, bytes)
    }
}

impl CachedInput {
    fn new(input: &HostBuffer) -> Self {
        let direction = match FloatPrecision::from_scalar(input.element_type.scalar_type) {
            Some(precision) if is_perturbable(input) => Some(PerturbationDirection {
                epsilon: precision.epsilon,
                rank_range: None,
                series_key: None,
                delta_ulps: Vec::new(),
            }),
            _ => None,
        };
        Self {
            original_buffer: input.clone(),
            direction,
        }
    }
}

impl PerturbationDirection {
    /// `N` is the size of a value in bytes.
    fn apply_perturbation<const N: usize>(
        &mut self,
        perturbation: Perturbation,
        input: &HostBuffer,
        output: &mut Vec<u8>,
    ) {
        let series = Some((perturbation.seed, perturbation.relative_step));
        if self.series_key != series {
            self.generate_deltas::<N>(perturbation, input);
            self.series_key = series;
        }
        output.resize(input.bytes.len(), 0);
        let values = input.bytes.as_chunks::<N>().0;
        let deltas = self.delta_ulps.as_chunks::<N>().0;
        let results = output.as_chunks_mut::<N>().0;
        for ((result, value), delta) in results.iter_mut().zip(values).zip(deltas) {
            let change = read_bits(delta).wrapping_mul(perturbation.series_offset);
            write_bits(result, read_bits(value).wrapping_add(change));
        }
    }

    /// Draws a random number of ULPs for each value, up to the step of `perturbation`.
    fn generate_deltas<const N: usize>(&mut self, perturbation: Perturbation, input: &HostBuffer) {
        let mantissa_bits = (1.0 / self.epsilon).log2() as u32;
        let step_bits = (perturbation.relative_step / self.epsilon).max(1.0).log2() as u32;
        let magnitude_mask = i64::MAX >> (64 - 8 * N);
        let mantissa_mask = (1 << mantissa_bits) - 1;
        let infinity = magnitude_mask & !mantissa_mask;
        // Ranks are in the order of the floats, one apart for each ULP.
        let to_rank = |bits: i64| {
            if bits & !magnitude_mask == 0 {
                bits
            } else {
                -(bits & magnitude_mask)
            }
        };
        let values = input.bytes.as_chunks::<N>().0;
        let rank_range = self.rank_range.get_or_insert_with(|| {
            let ranks = values.iter().map(|value| to_rank(read_bits(value)));
            let (min, max) = ranks
                .filter(|rank| rank.abs() < infinity)
                .fold((i64::MAX, i64::MIN), |(min, max), rank| {
                    (min.min(rank), max.max(rank))
                });
            min..=max
        });
        let (min, max) = rank_range.clone().into_inner();

        let seed = xxh3_64_with_seed(input.name.as_bytes(), perturbation.seed);
        let mut rng = SmallRng::seed_from_u64(seed);
        self.delta_ulps.resize(input.bytes.len(), 0);
        for (delta, value) in self
            .delta_ulps
            .as_chunks_mut::<N>()
            .0
            .iter_mut()
            .zip(values)
        {
            let bits = read_bits(value);
            let ulps = rng.random::<i64>() >> (63 - step_bits);
            let rank = to_rank(bits);
            let mantissa = bits & mantissa_mask;
            let max_change = 2 * ulps.abs();
            // Steps are equal only within one exponent. This also excludes zeros and infinities.
            let keeps_exponent = mantissa >= max_change && mantissa + max_change <= mantissa_mask;
            let is_allowed = keeps_exponent
                && (min == max || (rank - max_change >= min && rank + max_change <= max));
            write_bits(delta, if is_allowed { ulps } else { 0 });
        }
    }
}

// These avoid `copy_from_slice`, which is a call for each value if it is in another codegen unit.
#[inline]
fn read_bits<const N: usize>(bytes: &[u8; N]) -> i64 {
    i64::from_le_bytes(std::array::from_fn(|index| {
        if index < N { bytes[index] } else { 0 }
    }))
}

#[inline]
fn write_bits<const N: usize>(bytes: &mut [u8; N], bits: i64) {
    let all_bytes = bits.to_le_bytes();
    *bytes = std::array::from_fn(|index| all_bytes[index]);
}

pub(super) fn is_perturbable(input: &HostBuffer) -> bool {
    input.element_type.scalar_type.is_float()
        && input
            .iter_values()
            .any(|value| value.is_finite() && value.fract() != 0.0)
}
