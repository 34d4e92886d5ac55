//! A Gaussian process over combinations, with a Matérn 3/2 kernel and one weight for each feature.

use rand::prelude::{RngExt, StdRng};

use super::features::DistanceFeature;

/// The prior of the observations' noise, as a fraction of the signal's variance. The floor keeps
/// the factorization stable in single precision.
const PRIOR_NOISE: f32 = 0.01;
const MIN_NOISE: f32 = 0.001;
const MIN_VARIANCE: f32 = 1e-6;
/// The largest change of a log weight in one proposal.
const MAX_PROPOSAL_STEP: f32 = 1.2;

/// The logarithms of each feature's weight, and then of the noise, relative to their priors.
#[derive(Clone)]
pub struct Hyperparameters(Vec<f32>);

impl Hyperparameters {
    pub fn new(features: &[DistanceFeature]) -> Self {
        Self(vec![0.0; features.len() + 1])
    }
}

#[derive(Clone, Copy)]
pub struct Prediction {
    pub mean: f32,
    pub deviation: f32,
}

impl Prediction {
    pub fn compute_expected_improvement(self, best_score: f32) -> f32 {
        let z = (self.mean - best_score) / self.deviation;
        // The logistic approximation of the normal distribution is within 0.0002 of it.
        let probability = 1.0 / (1.0 + (-1.5976 * z - 0.070566 * z.powi(3)).exp());
        let density = (-z * z / 2.0).exp() / std::f32::consts::TAU.sqrt();
        self.deviation * (z * probability + density)
    }
}

pub struct GaussianProcess<'a> {
    features: &'a [DistanceFeature],
    weights: Vec<f32>,
    noise: f32,
    combinations: Vec<&'a [usize]>,
    /// The rows of the covariance's lower Cholesky factor.
    factor_rows: Vec<Vec<f32>>,
    /// The scores less `mean`, solved against the factor.
    whitened_scores: Vec<f32>,
    mean: f32,
    variance: f32,
    log_posterior: f32,
}

impl<'a> GaussianProcess<'a> {
    /// Advances `hyperparameters` by `proposal_count` Metropolis steps. A search continues one
    /// chain, so a few steps for each selection suffice.
    pub fn fit_model(
        features: &'a [DistanceFeature],
        observations: &[(&'a [usize], f32)],
        hyperparameters: &mut Hyperparameters,
        proposal_count: usize,
        rng: &mut StdRng,
    ) -> Self {
        let mut model = Self::new(features, observations, hyperparameters);
        for _ in 0..proposal_count {
            let mut proposal = hyperparameters.clone();
            for _ in 0..2 {
                let index = rng.random_range(0..proposal.0.len());
                proposal.0[index] += rng.random_range(-MAX_PROPOSAL_STEP..MAX_PROPOSAL_STEP);
            }
            let candidate = Self::new(features, observations, &proposal);
            if candidate.log_posterior - model.log_posterior > rng.random::<f32>().ln() {
                model = candidate;
                *hyperparameters = proposal;
            }
        }
        model
    }

    fn new(
        features: &'a [DistanceFeature],
        observations: &[(&'a [usize], f32)],
        Hyperparameters(log_weights): &Hyperparameters,
    ) -> Self {
        let mut model = Self {
            features,
            weights: (features.iter().zip(log_weights))
                .map(|(feature, log_weight)| feature.prior_weight * log_weight.exp())
                .collect(),
            noise: MIN_NOISE + PRIOR_NOISE * log_weights[features.len()].exp(),
            combinations: Vec::new(),
            factor_rows: Vec::new(),
            whitened_scores: Vec::new(),
            mean: 0.0,
            variance: 0.0,
            log_posterior: 0.0,
        };
        for (combination, _) in observations {
            model.add_combination(combination);
        }
        // The mean and the variance have closed-form estimates.
        let count = observations.len();
        let mut scores = model.solve_factor(observations.iter().map(|entry| entry.1).collect());
        let ones = model.solve_factor(vec![1.0; count]);
        model.mean = compute_dot_product(&scores, &ones) / compute_dot_product(&ones, &ones);
        for (score, one) in scores.iter_mut().zip(ones) {
            *score -= model.mean * one;
        }
        model.variance = (compute_dot_product(&scores, &scores) / count as f32).max(MIN_VARIANCE);
        model.whitened_scores = scores;
        let diagonal = model.factor_rows.iter().filter_map(|row| row.last());
        model.log_posterior = -0.5 * count as f32 * model.variance.ln()
            - diagonal.map(|value| value.ln()).sum::<f32>()
            - 0.5 * compute_dot_product(log_weights, log_weights);
        model
    }

    /// Lowers the uncertainty near `combination` without changing any mean, as is right for an
    /// evaluation that is still running.
    pub fn add_combination(&mut self, combination: &'a [usize]) {
        let mut row = self.whiten_covariances(combination);
        let remainder = 1.0 + self.noise - compute_dot_product(&row, &row);
        row.push(remainder.max(MIN_VARIANCE).sqrt());
        self.factor_rows.push(row);
        self.combinations.push(combination);
    }

    pub fn predict_score(&self, combination: &[usize]) -> Prediction {
        let covariances = self.whiten_covariances(combination);
        let remainder = 1.0 - compute_dot_product(&covariances, &covariances);
        Prediction {
            mean: self.mean + compute_dot_product(&self.whitened_scores, &covariances),
            deviation: (remainder.max(MIN_VARIANCE) * self.variance).sqrt(),
        }
    }

    fn whiten_covariances(&self, combination: &[usize]) -> Vec<f32> {
        let compute_covariance = |other: &&[usize]| {
            let squared_distance: f32 = (self.features.iter().zip(&self.weights))
                .map(|(feature, weight)| weight * feature.measure_distance(combination, other))
                .sum();
            let distance = (3.0 * squared_distance).sqrt();
            (1.0 + distance) * (-distance).exp()
        };
        self.solve_factor(self.combinations.iter().map(compute_covariance).collect())
    }

    /// Solves the lower triangular system by forward substitution.
    fn solve_factor(&self, mut values: Vec<f32>) -> Vec<f32> {
        for (index, row) in self.factor_rows.iter().enumerate() {
            let known_sum = compute_dot_product(&row[..index], &values);
            values[index] = (values[index] - known_sum) / row[index];
        }
        values
    }
}

/// `second` may be the longer one. Independent partial sums let the compiler vectorize.
fn compute_dot_product(first: &[f32], second: &[f32]) -> f32 {
    let (first_chunks, first_tail) = first.as_chunks::<8>();
    let (second_chunks, second_tail) = second[..first.len()].as_chunks::<8>();
    let mut sums = [0.0; 8];
    for (a, b) in first_chunks.iter().zip(second_chunks) {
        for lane in 0..8 {
            sums[lane] += a[lane] * b[lane];
        }
    }
    let tail_products = first_tail.iter().zip(second_tail).map(|(a, b)| a * b);
    sums.into_iter().chain(tail_products).sum()
}
