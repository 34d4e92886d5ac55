//! The valid combinations of a space: listed if there are few enough, and otherwise generated.

use std::ops::ControlFlow;

use indexmap::IndexSet;
use rand::prelude::{RngExt, SliceRandom, StdRng};

use crate::profile::spec::ParameterSpace;

/// Up to this many combinations are listed, so that the search can detect exhaustion.
const MAX_LISTED_COUNT: usize = 100_000;

pub enum SearchDomain<'a> {
    /// The combinations that have not been visited.
    Listed(IndexSet<Vec<usize>>),
    Generated(&'a ParameterSpace),
}

impl<'a> SearchDomain<'a> {
    pub fn from_space(space: &'a ParameterSpace) -> Self {
        let mut combinations = IndexSet::new();
        let mut collect_combination = |combination: &[usize]| {
            combinations.insert(combination.to_vec());
            if combinations.len() > MAX_LISTED_COUNT {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        };
        let mut list_values = |parameter_index| space.list_value_indices(parameter_index);
        if space.visit_combinations(&mut list_values, &mut collect_combination) {
            Self::Listed(combinations)
        } else {
            Self::Generated(space)
        }
    }

    pub fn count_combinations(&self) -> Option<usize> {
        match self {
            Self::Listed(combinations) => Some(combinations.len()),
            Self::Generated(_) => None,
        }
    }

    pub fn remove_combination(&mut self, combination: &[usize]) {
        if let Self::Listed(combinations) = self {
            combinations.swap_remove(combination);
        }
    }

    /// A generated combination may have been visited.
    pub fn sample_combination(&self, rng: &mut StdRng) -> Option<Vec<usize>> {
        match self {
            Self::Listed(combinations) if combinations.is_empty() => None,
            Self::Listed(combinations) => {
                Some(combinations[rng.random_range(0..combinations.len())].clone())
            }
            Self::Generated(space) => space.find_combination(|parameter_index| {
                let mut order = space.list_value_indices(parameter_index);
                order.shuffle(rng);
                order
            }),
        }
    }

    /// Returns `target` if it is valid. A generated space otherwise gives the nearest combination
    /// with the same value at `changed_index`.
    pub fn find_valid_combination(
        &self,
        target: Vec<usize>,
        changed_index: usize,
    ) -> Option<Vec<usize>> {
        match self {
            Self::Listed(combinations) => combinations.contains(&target).then_some(target),
            Self::Generated(space) => space.find_nearest_combination(&target, changed_index),
        }
    }
}
