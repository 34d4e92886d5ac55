//! The sampling loop that all timings use.

use std::time::Duration;

use rand::seq::SliceRandom;

/// When sampling ends. A pass takes one sample of each subject, and at least one pass is made.
#[derive(Clone, Copy, Debug)]
pub struct SampleBudget {
    pub min_pass_count: usize,
    pub max_pass_count: usize,
    /// Sampling ends after this long, once `min_passes` are made.
    pub target_duration: Duration,
    /// Sampling ends after this long in any case, so that a slow kernel does not run for minutes.
    pub max_duration: Duration,
}

impl SampleBudget {
    pub fn is_exhausted(&self, pass_count: usize, elapsed: Duration) -> bool {
        let limit = if pass_count >= self.min_pass_count {
            self.target_duration
        } else {
            self.max_duration
        };
        pass_count >= self.max_pass_count || elapsed > limit
    }
}

/// Samples `subject_count` subjects in passes until `is_finished` accepts the samples so far, which
/// are by subject. Each pass has a random order, since a subject's time depends on what ran before
/// it.
pub fn sample_interleaved<T, E>(
    subject_count: usize,
    mut take_sample: impl FnMut(usize) -> Result<T, E>,
    mut is_finished: impl FnMut(&[Vec<T>]) -> bool,
) -> Result<Vec<Vec<T>>, E> {
    let mut samples: Vec<Vec<T>> = std::iter::repeat_with(Vec::new)
        .take(subject_count)
        .collect();
    let mut order: Vec<usize> = (0..subject_count).collect();
    loop {
        order.shuffle(&mut rand::rng());
        for &subject in &order {
            samples[subject].push(take_sample(subject)?);
        }
        if is_finished(&samples) {
            return Ok(samples);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pass_samples_each_subject_once_in_a_varying_order() {
        let mut calls = 0..;
        let samples = sample_interleaved(
            3,
            |_| calls.next().ok_or(()),
            |samples| samples[0].len() == 100,
        )
        .unwrap();
        for subject in &samples {
            assert!(subject.iter().map(|call| call / 3).eq(0..100));
            assert!(subject.iter().any(|call| call % 3 != subject[0] % 3));
        }
    }
}
