//! Estimates how much each parameter affects the cost.

use rand::prelude::{IndexedRandom, SeedableRng, StdRng};

use super::features::list_features;
use super::model::{GaussianProcess, Hyperparameters};
use crate::profile::spec::TuningParameter;

const MIN_RESULT_COUNT: usize = 12;
const MAX_RESULT_COUNT: usize = 96;
const PROPOSAL_COUNT: usize = 60;
/// The number of random changes of each parameter.
const SAMPLE_COUNT: usize = 128;
/// Below this ratio between the costs, their differences may be noise.
const MIN_COST_RATIO: f64 = 1.1;

#[derive(Clone, Debug)]
pub struct ParameterImportance {
    pub name: String,
    /// The fractions of all parameters add up to 1.
    pub fraction: f64,
}

/// Returns each variable parameter's part of the change in the predicted log cost when one
/// parameter takes another result's value, the largest first. Empty if the results cannot tell.
pub fn estimate_importance(
    parameters: &[TuningParameter],
    results: &[(&[usize], f64)],
) -> Vec<ParameterImportance> {
    let variable_indices =
        Vec::from_iter((0..parameters.len()).filter(|index| parameters[*index].values.len() > 1));
    let costs = results.iter().map(|(_, cost)| *cost);
    let min_cost = costs.clone().fold(f64::INFINITY, f64::min);
    if results.len() < MIN_RESULT_COUNT
        || variable_indices.len() < 2
        || min_cost <= 0.0
        || costs.fold(0.0, f64::max) < min_cost * MIN_COST_RATIO
    {
        return Vec::new();
    }
    let mut rng = StdRng::seed_from_u64(0);
    let observations = Vec::from_iter(
        (results.sample(&mut rng, MAX_RESULT_COUNT))
            .map(|(combination, cost)| (*combination, (cost / min_cost).ln() as f32)),
    );
    let features = list_features(parameters);
    let model = GaussianProcess::fit_model(
        &features,
        &observations,
        &mut Hyperparameters::new(&features),
        PROPOSAL_COUNT,
        &mut rng,
    );
    let mut effects = vec![0.0; variable_indices.len()];
    for _ in 0..SAMPLE_COUNT {
        let Some([(base, _), (donor, _)]) = observations.sample_array(&mut rng) else {
            break;
        };
        let base_score = model.predict_score(base).mean;
        for (effect, index) in effects.iter_mut().zip(&variable_indices) {
            if base[*index] != donor[*index] {
                let mut changed = base.to_vec();
                changed[*index] = donor[*index];
                *effect += f64::from(model.predict_score(&changed).mean - base_score).powi(2);
            }
        }
    }
    let total_effect = effects.iter().sum::<f64>().max(f64::MIN_POSITIVE);
    let mut importance =
        Vec::from_iter(variable_indices.iter().zip(effects).map(|(index, effect)| {
            ParameterImportance {
                name: parameters[*index].name.clone(),
                fraction: effect / total_effect,
            }
        }));
    importance.sort_by(|a, b| b.fraction.total_cmp(&a.fraction));
    importance
}

/// Such as "parameter importance: WIDTH 71%, ROWS 24%, GROUP 5%".
pub fn format_importance(importance: &[ParameterImportance]) -> Option<String> {
    let format_entry =
        |entry: &ParameterImportance| format!("{} {:.0}%", entry.name, entry.fraction * 100.0);
    let entries = Vec::from_iter(importance.iter().map(format_entry));
    (!entries.is_empty()).then(|| format!("parameter importance: {}", entries.join(", ")))
}
