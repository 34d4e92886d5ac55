//! Selects the next configuration to evaluate, by Bayesian optimization.
//!
//! A model of the results so far predicts the rank of candidates near the fastest combinations and
//! of random ones. The candidate with the largest expected improvement is next.

mod domain;
mod features;
pub mod importance;
mod model;

use std::collections::HashSet;

use rand::prelude::{IndexedRandom, RngExt, SeedableRng, StdRng};

use crate::profile::spec::{ParameterSpace, TuningParameter};
pub use domain::SearchDomain;
use features::{DistanceFeature, list_features};
use model::{GaussianProcess, Hyperparameters};

/// Up to this many valid combinations are all tried, unless there is a time budget.
const MAX_SMALL_SPACE_SIZE: usize = 600;
/// The number of results of random combinations before the model is used.
const INITIAL_RANDOM_COUNT: usize = 8;
const MAX_SAMPLING_ATTEMPT_COUNT: usize = 200;
/// A fit's cost is cubic in this. With more results, half of it goes to the fastest ones.
const MAX_OBSERVATION_COUNT: usize = 120;
const PROPOSAL_COUNT: usize = 6;
/// Candidates are random combinations, mutations of the fastest ones, and then in each refinement
/// mutations of the best candidate.
const RANDOM_CANDIDATE_COUNT: usize = 100;
const PARENT_COUNT: usize = 5;
const MUTATIONS_PER_PARENT: usize = 120;
const REFINEMENT_COUNT: usize = 2;
/// A second change crosses a restriction that ties two parameters.
const SECOND_CHANGE_PROBABILITY: f64 = 0.15;
/// A generated candidate evaluates the restrictions, so there are this many times fewer.
const GENERATED_CANDIDATE_DIVISOR: usize = 3;

pub struct SearchStrategy<'a> {
    parameters: &'a [TuningParameter],
    domain: SearchDomain<'a>,
    total_count: Option<usize>,
    features: Vec<DistanceFeature>,
    hyperparameters: Hyperparameters,
    visited_combinations: HashSet<Vec<usize>>,
    /// Those that were selected and have no result yet.
    running_combinations: Vec<Vec<usize>>,
    /// Each result's cost, the lowest first. That of a failure is infinite.
    ranked_combinations: Vec<(f64, Vec<usize>)>,
    rng: StdRng,
}

impl<'a> SearchStrategy<'a> {
    pub fn new(space: &'a ParameterSpace, seed: u64) -> Self {
        Self::with_domain(&space.parameters, SearchDomain::from_space(space), seed)
    }

    pub fn with_domain(
        parameters: &'a [TuningParameter],
        domain: SearchDomain<'a>,
        seed: u64,
    ) -> Self {
        let features = list_features(parameters);
        Self {
            parameters,
            total_count: domain.count_combinations(),
            domain,
            hyperparameters: Hyperparameters::new(&features),
            features,
            visited_combinations: HashSet::new(),
            running_combinations: Vec::new(),
            ranked_combinations: Vec::new(),
            rng: StdRng::seed_from_u64(seed),
        }
    }

    /// The number of valid combinations, if it is known.
    pub fn total_count(&self) -> Option<usize> {
        self.total_count
    }

    pub fn is_space_small(&self) -> bool {
        self.total_count
            .is_some_and(|total_count| total_count <= MAX_SMALL_SPACE_SIZE)
    }

    pub fn best_seconds(&self) -> Option<f64> {
        let (cost, _) = self.ranked_combinations.first()?;
        cost.is_finite().then_some(*cost)
    }

    /// Returns whether `combination` was unvisited.
    pub fn mark_visited(&mut self, combination: &[usize]) -> bool {
        self.domain.remove_combination(combination);
        self.visited_combinations.insert(combination.to_vec())
    }

    /// `cost` is `None` for a combination that failed.
    pub fn record_result(&mut self, combination: &[usize], cost: Option<f64>) {
        self.mark_visited(combination);
        self.running_combinations
            .retain(|other| other != combination);
        let cost = cost.unwrap_or(f64::INFINITY);
        let index = (self.ranked_combinations).partition_point(|(other, _)| *other <= cost);
        (self.ranked_combinations).insert(index, (cost, combination.to_vec()));
    }

    /// The model also orders an exhaustive search, since an early good time lets slower
    /// configurations be dropped sooner.
    pub fn select_next_combination(&mut self) -> Option<Vec<usize>> {
        let combination = self.select_by_model().or_else(|| {
            let samples = std::iter::from_fn(|| self.domain.sample_combination(&mut self.rng));
            (samples.take(MAX_SAMPLING_ATTEMPT_COUNT))
                .find(|combination| !self.visited_combinations.contains(combination))
        })?;
        self.mark_visited(&combination);
        self.running_combinations.push(combination.clone());
        Some(combination)
    }

    fn select_by_model(&mut self) -> Option<Vec<usize>> {
        if self.ranked_combinations.len() < INITIAL_RANDOM_COUNT || self.best_seconds().is_none() {
            return None;
        }
        let rng = &mut self.rng;
        let observations = list_observations(&self.ranked_combinations, rng);
        let mut model = GaussianProcess::fit_model(
            &self.features,
            &observations,
            &mut self.hyperparameters,
            PROPOSAL_COUNT,
            rng,
        );
        for combination in &self.running_combinations {
            model.add_combination(combination);
        }
        let divisor = match self.domain {
            SearchDomain::Listed(_) => 1,
            SearchDomain::Generated(_) => GENERATED_CANDIDATE_DIVISOR,
        };
        let samples = std::iter::from_fn(|| self.domain.sample_combination(rng));
        let mut candidates = Vec::from_iter(samples.take(RANDOM_CANDIDATE_COUNT / divisor));
        let mut parents =
            Vec::from_iter((observations.iter().take(PARENT_COUNT)).map(|entry| entry.0.to_vec()));
        let mut scored_candidates = HashSet::new();
        let mut best_candidate: Option<(f32, Vec<usize>)> = None;
        for _ in 0..=REFINEMENT_COUNT {
            for parent in &parents {
                let mutate = |_| generate_mutation(self.parameters, &self.domain, parent, rng);
                candidates.extend((0..MUTATIONS_PER_PARENT / divisor).filter_map(mutate));
            }
            for candidate in candidates.drain(..) {
                if self.visited_combinations.contains(&candidate)
                    || !scored_candidates.insert(candidate.clone())
                {
                    continue;
                }
                let prediction = model.predict_score(&candidate);
                let improvement = prediction.compute_expected_improvement(observations[0].1);
                if (best_candidate.as_ref()).is_none_or(|(best, _)| improvement > *best) {
                    best_candidate = Some((improvement, candidate));
                }
            }
            parents = vec![best_candidate.as_ref()?.1.clone()];
        }
        best_candidate.map(|(_, combination)| combination)
    }
}

/// Returns combinations with their scores, the best first. A score is the logit of the rank, so a
/// few very slow results or failures cannot dominate the model.
fn list_observations<'a>(
    ranking: &'a [(f64, Vec<usize>)],
    rng: &mut StdRng,
) -> Vec<(&'a [usize], f32)> {
    let (leaders, others) = ranking.split_at(ranking.len().min(MAX_OBSERVATION_COUNT / 2));
    let score_result = |(cost, combination): &'a (f64, Vec<usize>)| {
        let rank_sum = ranking.partition_point(|(other, _)| other < cost)
            + ranking.partition_point(|(other, _)| other <= cost);
        let quantile = rank_sum as f32 / (2 * ranking.len()) as f32;
        (&combination[..], ((1.0 - quantile) / quantile).ln())
    };
    let sampled_results = others.sample(rng, MAX_OBSERVATION_COUNT / 2);
    leaders
        .iter()
        .chain(sampled_results)
        .map(score_result)
        .collect()
}

fn generate_mutation(
    parameters: &[TuningParameter],
    domain: &SearchDomain,
    parent: &[usize],
    rng: &mut StdRng,
) -> Option<Vec<usize>> {
    let mut child = parent.to_vec();
    let mut changed_index = 0;
    let indices = Vec::from_iter(0..parameters.len());
    for _ in 0..=usize::from(rng.random_bool(SECOND_CHANGE_PROBABILITY)) {
        // Each alternative value of every parameter is equally likely, up to 16 for each.
        let count_alternatives = |index: &usize| (parameters[*index].values.len() - 1).min(16);
        changed_index = *indices.choose_weighted(rng, count_alternatives).ok()?;
        let value_count = parameters[changed_index].values.len();
        child[changed_index] =
            (child[changed_index] + rng.random_range(1..value_count)) % value_count;
    }
    domain.find_valid_combination(child, changed_index)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::parse_spec;

    #[test]
    fn visits_each_combination_of_a_small_space_once() {
        let spec = parse_spec(
            "parameters: { A: [1, 2, 3, 4, 5, 6], B: [1, 2, 3, 4, 5, 6] }\nrestrictions: A != B",
        )
        .unwrap();
        let mut search = SearchStrategy::new(&spec.parameter_space, 1);
        let mut visited_combinations = Vec::new();
        while let Some(combination) = search.select_next_combination() {
            search.record_result(&combination, Some(combination[0] as f64));
            visited_combinations.push(combination);
        }
        assert_eq!(
            (
                visited_combinations.len(),
                visited_combinations.iter().collect::<HashSet<_>>().len(),
                search.total_count()
            ),
            (30, 30, Some(30))
        );
    }

    #[test]
    fn searches_a_billion_combinations_without_enumerating_them() {
        let parameters: String = "ABCDEFGHI"
            .chars()
            .map(|name| format!("  {name}: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]\n"))
            .collect();
        let spec = parse_spec(&format!(
            "parameters:\n{parameters}restrictions: [A + B == 9, H != I]"
        ))
        .unwrap();
        let mut search = SearchStrategy::new(&spec.parameter_space, 1);
        assert_eq!(
            (
                spec.parameter_space.count_combinations(),
                search.total_count()
            ),
            (1e9, None)
        );
        for _ in 0..70 {
            let combination = search.select_next_combination().unwrap();
            assert!(combination[0] + combination[1] == 9 && combination[7] != combination[8]);
            let distance: usize = combination
                .iter()
                .zip([2, 7, 4, 4, 9, 0, 5, 1, 8])
                .map(|(index, optimum)| index.abs_diff(optimum))
                .sum();
            search.record_result(&combination, Some(1.0 + distance as f64));
        }
        assert!(
            search.best_seconds() <= Some(7.0),
            "{:?}",
            search.best_seconds()
        );
    }

    #[test]
    fn importance_ranks_the_parameters_by_their_effect() {
        let values = "[1, 2, 4, 8]";
        let yaml = format!("parameters: {{ A: {values}, B: {values}, C: [x, y], D: 1 }}");
        let spec = parse_spec(&yaml).unwrap();
        let combinations = Vec::from_iter((0..32).map(|n| [n % 4, n / 4 % 4, n / 16, 0]));
        let rank_parameters = |compute_cost: fn(&[usize]) -> f64| {
            let results = combinations.iter().map(|key| (&key[..], compute_cost(key)));
            let parameters = &spec.parameter_space.parameters;
            let entries = importance::estimate_importance(parameters, &Vec::from_iter(results));
            String::from_iter(entries.into_iter().map(|entry| entry.name))
        };
        assert_eq!(
            rank_parameters(|key| ((1 << key[1]) * (2 + key[2])) as f64),
            "BCA"
        );
        assert_eq!(rank_parameters(|key| 100.0 + key[0] as f64), "");
    }
}
