//! The values that the arrow keys step: the spec's parameters, and the work-group size if no
//! parameter sets it.

use ratatui::text::Line;

use crate::profile::Configuration;
use crate::profile::watched_spec::SpecVersion;
use crate::text;
use crate::tui::theme::{BOLD, DIM, PLAIN, SELECTED};
use crate::tui::widgets::{Lines, render_span};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StepDirection {
    Up,
    Down,
}

/// The name and the value of each parameter, then of each dimension of the work-group size.
pub fn list_parameters(version: &SpecVersion) -> Vec<(String, String)> {
    let named_values = version
        .spec
        .parameter_space
        .list_assignments(&version.configuration.combination);
    let mut parameters: Vec<_> = named_values
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    if version.spec.is_local_size_adjustable()
        && let Some(step) = version.plan.program.steps.first()
    {
        for (axis, axis_name) in (0..step.global_size.len()).zip(["x", "y", "z"]) {
            let size = match &step.local_size {
                Some(local) => local[axis].to_string(),
                None => "auto".into(),
            };
            parameters.push((format!("local.{axis_name}"), size));
        }
    }
    parameters
}

/// Steps the entry of [`list_parameters`] at `index`. `None` if it has no further value.
pub fn step_parameter(
    version: &SpecVersion,
    parameter_index: usize,
    direction: StepDirection,
    max_group_size: usize,
) -> Option<Configuration> {
    let parameter_index = parameter_index.min(list_parameters(version).len().checked_sub(1)?);
    match parameter_index.checked_sub(version.spec.parameter_space.parameters.len()) {
        None => step_spec_parameter(version, parameter_index, direction),
        Some(axis) => step_local_size(version, axis, direction, max_group_size),
    }
}

/// Other parameters change too if a restriction requires it.
fn step_spec_parameter(
    version: &SpecVersion,
    parameter_index: usize,
    direction: StepDirection,
) -> Option<Configuration> {
    let space = &version.spec.parameter_space;
    let current = &version.configuration.combination;
    // Up means larger, regardless of the order of the values in the spec.
    let mut value_indices = space.list_value_indices(parameter_index);
    let values = &space.parameters[parameter_index].values;
    let to_number = |value_index: usize| values[value_index].parse::<f64>().unwrap_or(0.0);
    value_indices.sort_by(|a, b| to_number(*a).total_cmp(&to_number(*b)));
    if direction == StepDirection::Down {
        value_indices.reverse();
    }
    let mut candidates = value_indices
        .into_iter()
        .skip_while(|value_index| *value_index != current[parameter_index])
        .skip(1);
    let combination = candidates.find_map(|value_index| {
        let mut target = current.clone();
        target[parameter_index] = value_index;
        space.find_nearest_combination(&target, parameter_index)
    })?;
    Some(Configuration {
        combination,
        ..version.configuration.clone()
    })
}

fn step_local_size(
    version: &SpecVersion,
    axis: usize,
    direction: StepDirection,
    max_group_size: usize,
) -> Option<Configuration> {
    let step = version.plan.program.steps.first()?;
    let mut sizes = step
        .local_size
        .clone()
        .unwrap_or(vec![1; step.global_size.len()]);
    let current_size = step.local_size.as_ref().map_or(0, |local| local[axis]);
    let max_size = max_group_size / (sizes.iter().product::<usize>() / sizes[axis]);
    let mut divisors = (1..=max_size.min(step.global_size[axis]))
        .filter(|size| step.global_size[axis] % size == 0);
    let next_size = match direction {
        StepDirection::Up => divisors.find(|size| *size > current_size),
        StepDirection::Down => divisors.rfind(|size| *size < current_size),
    };
    let local = match next_size {
        Some(size) => {
            sizes[axis] = size;
            Some(sizes)
        }
        // Stepping below the smallest size restores the spec's value.
        None if direction == StepDirection::Down && version.configuration.local_size.is_some() => {
            None
        }
        None => return None,
    };
    let mut configuration = version.configuration.clone();
    configuration.local_size = local;
    configuration.variation.local_sizes.clear();
    Some(configuration)
}

pub fn format_parameters(version: &SpecVersion, selected_index: usize, width: usize) -> Lines {
    let parameters = list_parameters(version);
    let mut lines = Lines::new();
    let variation = &version.configuration.variation;
    let options = [&variation.defines[..], &variation.build_flags].concat();
    for (index, (name, value)) in parameters.iter().enumerate() {
        let value = if index == selected_index.min(parameters.len() - 1) {
            render_span(format!(" {value} ↕"), BOLD.patch(SELECTED))
        } else {
            render_span(format!(" {value}  "), BOLD)
        };
        let entry_width = text::measure_width(name) + value.width() + 2;
        let spans = [
            render_span(format!(" {name} "), DIM),
            value,
            render_span(" ", PLAIN),
        ];
        match lines.last_mut() {
            Some(line) if line.width() + entry_width <= width => line.extend(spans),
            _ => lines.push(Line::from_iter(spans)),
        }
    }
    if !options.is_empty() {
        lines.push(render_span(format!(" {}", options.join(" ")), DIM).into());
    }
    lines
}
