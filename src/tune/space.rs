//! The configurations of one search: the spec's parameters, and the dimensions that are added to
//! them. Value 0 of an added dimension leaves the spec unchanged.

use std::sync::Arc;

use super::local_sizes::{divides_global_size, list_steps};
use crate::outcome::Failure;
use crate::profile::spec::{ParameterSpace, ProgramOverrides, TuningParameter};
use crate::profile::{Configuration, LaunchPlan, Spec};

#[derive(Clone, Debug)]
pub enum SearchDimension {
    /// `sizes` are values 1 and later.
    LocalSize {
        kernel_name: String,
        sizes: Vec<Vec<usize>>,
    },
    Macro,
    /// `flags` are values 1 and later.
    Math {
        flags: Vec<&'static str>,
    },
}

pub struct SearchSpace {
    pub spec: Arc<Spec>,
    /// The spec's parameters, then the added dimensions.
    pub parameter_space: ParameterSpace,
    /// Why a requested dimension is missing.
    pub notes: Vec<String>,
    dimensions: Vec<SearchDimension>,
}

impl std::fmt::Debug for SearchSpace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.dimensions.fmt(f)
    }
}

impl SearchSpace {
    pub fn new(spec: Arc<Spec>) -> Self {
        Self {
            parameter_space: spec.parameter_space.clone(),
            spec,
            notes: Vec::new(),
            dimensions: Vec::new(),
        }
    }

    /// [`Dimension::Math`] must be added last.
    pub(super) fn add_dimension(
        &mut self,
        name: &str,
        values: Vec<String>,
        dimension: SearchDimension,
    ) {
        let mut name = name.to_owned();
        while self.parameter_space.has_name(&name) {
            name.push('_');
        }
        let parameters = &mut self.parameter_space.parameters;
        parameters.push(TuningParameter { name, values });
        self.dimensions.push(dimension);
    }

    pub fn has_added_dimensions(&self) -> bool {
        !self.dimensions.is_empty()
    }

    /// The spec's own configuration.
    pub fn get_first_combination(&self) -> Vec<usize> {
        let mut combination = self.spec.first_combination.clone();
        combination.resize(self.parameter_space.parameters.len(), 0);
        combination
    }

    /// Splits a combination into the indices of the spec's parameters and of the added dimensions.
    pub fn split_combination<'a>(&self, combination: &'a [usize]) -> (&'a [usize], &'a [usize]) {
        combination.split_at(self.spec.parameter_space.parameters.len())
    }

    /// Whether an added dimension differs from the spec.
    pub fn is_varied(&self, combination: &[usize]) -> bool {
        let (_, added_indices) = self.split_combination(combination);
        added_indices.iter().any(|index| *index > 0)
    }

    /// The fast-math options, which are the last dimension's values from 1.
    pub fn math_flags(&self) -> &[&'static str] {
        match self.dimensions.last() {
            Some(SearchDimension::Math { flags }) => flags,
            _ => &[],
        }
    }

    pub fn uses_fast_math(&self, combination: &[usize]) -> bool {
        !self.math_flags().is_empty() && combination.last() != Some(&0)
    }

    /// Whether `combination` is the spec's own, apart from any fast-math option.
    pub fn differs_only_in_math(&self, combination: &[usize]) -> bool {
        let length = combination.len() - usize::from(!self.math_flags().is_empty());
        combination[..length] == self.get_first_combination()[..length]
    }

    /// Returns the space of the main search, which has no fast-math options.
    pub fn create_exact_math_space(&self) -> ParameterSpace {
        let mut space = self.parameter_space.clone();
        if !self.math_flags().is_empty()
            && let Some(parameter) = space.parameters.last_mut()
        {
            parameter.values.truncate(1);
        }
        space
    }

    /// Lists the added dimensions that differ from the spec, each with its value's index.
    pub(super) fn list_changed_dimensions<'a>(
        &'a self,
        combination: &'a [usize],
    ) -> impl Iterator<Item = (&'a SearchDimension, &'a TuningParameter, usize)> {
        let (declared_indices, added_indices) = self.split_combination(combination);
        let parameters = &self.parameter_space.parameters[declared_indices.len()..];
        (self.dimensions.iter().zip(parameters).zip(added_indices))
            .filter(|(_, index)| **index > 0)
            .map(|((dimension, parameter), index)| (dimension, parameter, *index))
    }

    pub fn create_configuration(&self, combination: &[usize]) -> Configuration {
        let mut variation = ProgramOverrides::default();
        for (dimension, TuningParameter { name, values }, index) in
            self.list_changed_dimensions(combination)
        {
            match dimension {
                SearchDimension::LocalSize { kernel_name, sizes } => variation
                    .local_sizes
                    .push((kernel_name.clone(), sizes[index - 1].clone())),
                SearchDimension::Macro => {
                    variation.defines.push(format!("{name}={}", values[index]))
                }
                SearchDimension::Math { flags } => {
                    variation.build_flags.push(flags[index - 1].into())
                }
            }
        }
        Configuration {
            combination: self.split_combination(combination).0.to_vec(),
            local_size: None,
            variation,
        }
    }

    pub fn create_plan(&self, combination: &[usize]) -> Result<LaunchPlan, Failure> {
        let configuration = self.create_configuration(combination);
        let plan = (self.spec.create_plan(&configuration))
            .map_err(|error| Failure::failed(error.to_string()))?;
        // The sizes were selected for the first combination, and a parameter can change `global`.
        for (kernel_name, size) in &configuration.variation.local_sizes {
            let mut steps = list_steps(&plan.program, kernel_name);
            if let Some(step) = steps.find(|step| !divides_global_size(size, step)) {
                return Err(Failure::unsupported(format!(
                    "local size {size:?} does not divide global size {:?}",
                    step.global_size
                )));
            }
        }
        Ok(plan)
    }
}
