//! Unrolls `repeat`, and exchanges the buffers of `swap` between repetitions.

use super::arguments::find_argument_index;
use super::context::SpecContext;
use super::expression::{Expression, VariableScope};
use super::file::{ScalarText, SwappedNames};
use crate::profile::plan::{ArgumentValue, KernelStep, PlanArgument};
use crate::yaml::{ValidationError, ensure_valid};

pub const MAX_LAUNCH_COUNT: usize = 10_000;

#[derive(Default)]
pub struct Repetition {
    repeat_count: Option<Expression>,
    /// Argument indices. After a repetition, each is replaced by the next of its cycle.
    swap_cycles: Vec<Vec<usize>>,
    swap_key_path: String,
}

impl Repetition {
    /// `key_prefix` is the path of the map with the two keys, empty or with a trailing slash.
    pub fn new(
        count: &Option<ScalarText>,
        swapped_names: &Option<SwappedNames>,
        arg_names: &[&str],
        key_prefix: &str,
        context: &SpecContext,
    ) -> Result<Self, ValidationError> {
        let swap_key_path = format!("{key_prefix}swap");
        let name_lists = match swapped_names {
            None => &[][..],
            Some(SwappedNames::Single(names)) => std::slice::from_ref(names),
            Some(SwappedNames::Several(lists)) => lists,
        };
        let message = "`swap` requires `repeat`";
        ensure_valid(
            count.is_some() || name_lists.is_empty(),
            &swap_key_path,
            message,
        )?;
        let mut cycles: Vec<Vec<usize>> = Vec::new();
        let mut used_indices = Vec::new();
        for names in name_lists {
            let message = format!("expected at least 2 names, got {}", names.len());
            ensure_valid(names.len() >= 2, &swap_key_path, message)?;
            let cycle = cycles.push_mut(Vec::new());
            for name in names {
                let index = find_argument_index(name, arg_names, &swap_key_path)?;
                let message = format!("`{name}` is listed twice");
                ensure_valid(!used_indices.contains(&index), &swap_key_path, message)?;
                used_indices.push(index);
                cycle.push(index);
            }
        }
        Ok(Self {
            repeat_count: context.parse_optional(count, &format!("{key_prefix}repeat"))?,
            swap_cycles: cycles,
            swap_key_path,
        })
    }

    /// Appends the repetitions of `steps` to `launches`.
    pub fn unroll_steps(
        &self,
        mut steps: Vec<KernelStep>,
        args: &[PlanArgument],
        scope: &VariableScope,
        launches: &mut Vec<KernelStep>,
    ) -> Result<(), ValidationError> {
        let Some(count_expression) = &self.repeat_count else {
            launches.extend(steps);
            return Ok(());
        };
        let count = count_expression.evaluate_size(scope)?;
        if count
            .saturating_mul(steps.len())
            .saturating_add(launches.len())
            > MAX_LAUNCH_COUNT
        {
            let description =
                format!("is {count}, which exceeds {MAX_LAUNCH_COUNT} launches in total");
            return Err(count_expression.create_error(description));
        }
        let mut successors = Vec::from_iter(0..args.len());
        for cycle in &self.swap_cycles {
            for (index, next_index) in cycle.iter().zip(cycle.iter().cycle().skip(1)) {
                self.check_swappable(&args[*index], &args[*next_index])?;
                successors[*index] = *next_index;
            }
        }
        for _ in 0..count {
            launches.extend_from_slice(&steps);
            for index in steps.iter_mut().flat_map(|step| &mut step.arg_indices) {
                *index = successors[*index];
            }
        }
        Ok(())
    }

    /// A smaller buffer would be accessed out of bounds in the other's position.
    fn check_swappable(
        &self,
        first: &PlanArgument,
        second: &PlanArgument,
    ) -> Result<(), ValidationError> {
        let get_size = |argument: &PlanArgument| match &argument.value {
            ArgumentValue::MemoryObject(memory) => Some(memory.size_bytes()),
            ArgumentValue::View(view) => Some(view.size_bytes()),
            _ => None,
        };
        let (first_name, second_name) = (&first.name, &second.name);
        ensure_valid(
            get_size(first).is_some() && get_size(first) == get_size(second),
            &self.swap_key_path,
            format!("`{first_name}` and `{second_name}` are not buffers or images of equal size"),
        )
    }
}
