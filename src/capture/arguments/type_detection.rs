//! Recognizes data that is declared as integers, but is subject to floating-point rounding. An
//! exact comparison of it would fail on another driver.
//!
//! OpenCV declares every buffer as `uchar *` and casts it. OpenMM sums forces in fixed point.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::RangeInclusive;
use std::path::Path;

use crate::element::{ScalarClass, ScalarType};

const SAMPLE_BLOCK_BYTES: u64 = 4096;
const MAX_BLOCK_COUNT: u64 = 256;
/// About a third of random 32-bit patterns are in this range, and small integers are not.
const PLAUSIBLE_MAGNITUDES: RangeInclusive<f64> = 1e-12..=1e12;
const MIN_PLAUSIBLE_FRACTION: f64 = 0.98;
const MAX_MISALIGNED_FRACTION: f64 = 0.8;
const MIN_DISTINCT_COUNT: usize = 8;
const FIXED_POINT_MAGNITUDES: RangeInclusive<u64> = 1 << 16..=1 << 58;

/// Samples a file. With `initial_path`, only the 8-byte words that differ from that file are
/// returned, because the rest of an output may be uninitialized.
pub fn read_sample(path: &Path, initial_path: Option<&Path>) -> io::Result<Vec<u8>> {
    let sample = read_sample_blocks(path)?;
    let Some(initial_path) = initial_path else {
        return Ok(sample);
    };
    let initial = read_sample_blocks(initial_path)?;
    let words = sample
        .as_chunks::<8>()
        .0
        .iter()
        .zip(initial.as_chunks::<8>().0);
    let changed = words.filter(|(word, initial_word)| word != initial_word);
    Ok(changed.flat_map(|(word, _)| word).copied().collect())
}

fn read_sample_blocks(path: &Path) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    let block_count = file.metadata()?.len().div_ceil(SAMPLE_BLOCK_BYTES);
    let stride = block_count.div_ceil(MAX_BLOCK_COUNT).max(1) as usize;
    let mut sample = Vec::new();
    for block_index in (0..block_count).step_by(stride) {
        file.seek(SeekFrom::Start(block_index * SAMPLE_BLOCK_BYTES))?;
        file.by_ref()
            .take(SAMPLE_BLOCK_BYTES)
            .read_to_end(&mut sample)?;
    }
    Ok(sample)
}

/// Whether 64-bit integers have both signs, and the magnitudes of reals that are scaled by 2^32.
/// Counters, indices and hashes do not.
pub fn is_fixed_point(sample: &[u8]) -> bool {
    let values = sample
        .as_chunks()
        .0
        .iter()
        .map(|word| i64::from_le_bytes(*word));
    let magnitudes = values.clone().map(i64::unsigned_abs);
    let large_count = magnitudes
        .clone()
        .filter(|magnitude| magnitude > FIXED_POINT_MAGNITUDES.start())
        .count();
    values.clone().any(i64::is_negative)
        && values.clone().any(i64::is_positive)
        && magnitudes.max() <= Some(*FIXED_POINT_MAGNITUDES.end())
        && 2 * large_count > values.len()
}

pub fn detect_float_type(sample: &[u8]) -> Option<ScalarType> {
    // A double with a short mantissa also reads as a zero and a plausible float.
    let has_low_words = sample
        .as_chunks::<8>()
        .0
        .iter()
        .any(|word| word[..4] != [0; 4]);
    let sizes: &[usize] = if has_low_words { &[4, 8] } else { &[8] };
    let mut scalars = sizes.iter().map(|&size_bytes| ScalarType {
        scalar_class: ScalarClass::Float,
        size_bytes,
    });
    scalars.find(|scalar| {
        let distinct = BTreeSet::from_iter(sample.chunks_exact(scalar.size_bytes));
        // In 8-bit data of a narrow range, every alignment is equally plausible.
        let is_misaligned_implausible = |offset| {
            compute_plausible_fraction(*scalar, &sample[offset..]) <= MAX_MISALIGNED_FRACTION
        };
        distinct.len() >= MIN_DISTINCT_COUNT
            && compute_plausible_fraction(*scalar, sample) >= MIN_PLAUSIBLE_FRACTION
            && (1..4)
                .filter(|offset| is_misaligned_implausible(*offset))
                .count()
                >= 2
    })
}

/// Among the values that are not zero.
fn compute_plausible_fraction(scalar: ScalarType, bytes: &[u8]) -> f64 {
    let values = bytes
        .chunks_exact(scalar.size_bytes)
        .map(|value| scalar.decode_float(value));
    let magnitudes = Vec::from_iter(values.filter(|value| *value != 0.0).map(f64::abs));
    let plausible = magnitudes
        .iter()
        .filter(|magnitude| PLAUSIBLE_MAGNITUDES.contains(magnitude));
    plausible.count() as f64 / magnitudes.len().max(1) as f64
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn detect_float_size<const N: usize>(
        mut generate: impl FnMut(&mut SmallRng) -> [u8; N],
    ) -> Option<usize> {
        let mut rng = SmallRng::seed_from_u64(1);
        let sample = Vec::from_iter((0..2000).flat_map(|_| generate(&mut rng)));
        detect_float_type(&sample).map(|scalar| scalar.size_bytes)
    }

    #[test]
    fn recognizes_floats_and_doubles() {
        assert_eq!(
            detect_float_size(|rng| rng.random_range(-1f32..1.0).to_le_bytes()),
            Some(4)
        );
        assert_eq!(
            detect_float_size(|rng| f32::from(rng.random::<u8>()).to_le_bytes()),
            Some(4)
        );
        assert_eq!(
            detect_float_size(|rng| rng.random_range(0f64..1e3).to_le_bytes()),
            Some(8)
        );
        assert_eq!(
            detect_float_size(|rng| f64::from(rng.random::<u8>()).to_le_bytes()),
            Some(8)
        );
    }

    #[test]
    fn distinguishes_fixed_point_from_hashes_and_counters() {
        let check = |generate: fn(&mut SmallRng) -> i64| {
            let mut rng = SmallRng::seed_from_u64(1);
            is_fixed_point(&Vec::from_iter(
                (0..500).flat_map(|_| generate(&mut rng).to_le_bytes()),
            ))
        };
        assert!(check(
            |rng| (rng.random_range(-50f32..50.0) * 4294967296.0) as i64
        ));
        assert!(!check(|rng| rng.random()));
        assert!(!check(|rng| rng.random_range(0..1 << 40)));
        assert!(!check(|rng| rng.random_range(-1..1000)));
    }

    #[test]
    fn rejects_integers_and_pixels() {
        assert_eq!(detect_float_size(|rng| rng.random::<[u8; 1]>()), None);
        assert_eq!(detect_float_size(|rng| [rng.random_range(55..70u8)]), None);
        assert_eq!(
            detect_float_size(|rng| [rng.random(), rng.random(), rng.random(), 255]),
            None
        );
        assert_eq!(
            detect_float_size(|rng| rng.random_range(-9999..9999i32).to_le_bytes()),
            None
        );
        assert_eq!(
            detect_float_size(|rng| rng.random_range(0..4096u16).to_le_bytes()),
            None
        );
    }
}
