//! The distances between two values of a parameter. They depend on the values, never on the name.

use crate::profile::spec::TuningParameter;

/// The prior weight of a two-valued parameter, times the number of variable parameters.
const BASE_WEIGHT: f32 = 1.5;
/// The prior weights of other parameters' distances, relative to that.
const ORDER_WEIGHT: f32 = 2.0;
const IDENTITY_WEIGHT: f32 = 0.3;
const POWER_OF_TWO_WEIGHT: f32 = 0.3;

pub struct DistanceFeature {
    pub parameter_index: usize,
    pub prior_weight: f32,
    /// From 0 to 1 for each value. `None` if all values are equally far apart.
    positions: Option<Vec<f32>>,
}

impl DistanceFeature {
    /// The squared distance between two combinations, from 0 to 1.
    pub fn measure_distance(&self, first: &[usize], second: &[usize]) -> f32 {
        let (first, second) = (first[self.parameter_index], second[self.parameter_index]);
        match &self.positions {
            Some(positions) => (positions[first] - positions[second]).powi(2),
            None => f32::from(first != second),
        }
    }
}

/// A parameter with one value has no feature.
pub fn list_features(parameters: &[TuningParameter]) -> Vec<DistanceFeature> {
    let variable_count = parameters
        .iter()
        .filter(|other| other.values.len() > 1)
        .count();
    let mut features = Vec::new();
    for (parameter_index, TuningParameter { values, .. }) in parameters.iter().enumerate() {
        let mut add_feature = |weight: f32, positions| {
            features.push(DistanceFeature {
                parameter_index,
                prior_weight: BASE_WEIGHT * weight / variable_count as f32,
                positions,
            });
        };
        if values.len() < 2 {
            continue;
        }
        let components = parse_components(values);
        if values.len() == 2 || components.is_empty() {
            add_feature(1.0, None);
            continue;
        }
        add_feature(IDENTITY_WEIGHT, None);
        for numbers in components {
            let is_positive = numbers.iter().flatten().all(|number| *number > 0.0);
            // Sizes and counts act through their ratios.
            let scale = if is_positive { f32::ln } else { f32::from };
            if let Some(positions) = normalize_numbers(&numbers, scale) {
                add_feature(ORDER_WEIGHT, Some(positions));
            }
            // Hardware widths are powers of two, so such sizes behave alike.
            let classify = |number: f32| f32::from(number < 1.0 || number.log2().fract() == 0.0);
            if let Some(positions) = normalize_numbers(&numbers, classify) {
                add_feature(POWER_OF_TWO_WEIGHT, Some(positions));
            }
        }
    }
    features
}

/// Returns one list for plain numbers, and one for each dimension of sizes such as 16x8. It is
/// empty if most values are not numeric.
fn parse_components(values: &[String]) -> Vec<Vec<Option<f32>>> {
    let parse_component = |index: usize| -> Vec<Option<f32>> {
        let parse_value = |value: &String| value.split('x').nth(index)?.parse::<f32>().ok();
        let numbers = values.iter().map(parse_value);
        Vec::from_iter(numbers.map(|number| number.filter(|number| number.is_finite())))
    };
    let components = (0..3).map(parse_component);
    components
        .filter(|numbers| 2 * numbers.iter().flatten().count() > values.len())
        .collect()
}

/// Maps the scaled numbers to the range from 0 to 1. Returns `None` if they are all equal.
fn normalize_numbers(numbers: &[Option<f32>], scale: fn(f32) -> f32) -> Option<Vec<f32>> {
    let scaled_numbers = numbers.iter().flatten().copied().map(scale);
    let min = scaled_numbers.clone().reduce(f32::min)?;
    let range = scaled_numbers.reduce(f32::max)? - min;
    let to_position =
        |number: &Option<f32>| number.map_or(0.5, |value| (scale(value) - min) / range);
    (range.is_normal()).then(|| numbers.iter().map(to_position).collect())
}
