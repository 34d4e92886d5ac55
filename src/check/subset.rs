//! A part of a launch: the first and the last work-groups of each dimension, where boundary errors
//! are.
//!
//! The launch shrinks, and macros give the kernel the ids and sizes of the full launch.

use std::sync::Arc;

use crate::profile::KernelSequence;
use crate::profile::run::simulator_log::WorkItemId;

/// A launch of up to this many work-items is one work-group, unless the spec has a `local`.
const MAX_SINGLE_GROUP_SIZE: usize = 256;
/// Otherwise, the largest size of each dimension, by the number of dimensions.
const MAX_LOCAL_SIZES: [usize; 3] = [64, 16, 4];

#[derive(Clone, Copy)]
struct SubsetDimension {
    global_offset: usize,
    group_size: usize,
    total_group_count: usize,
    selected_group_count: usize,
}

impl SubsetDimension {
    /// The simulated id from which work-items are shifted.
    fn gap_start(self) -> usize {
        self.global_offset + self.selected_group_count / 2 * self.group_size
    }

    fn gap_size(self) -> usize {
        (self.total_group_count - self.selected_group_count) * self.group_size
    }
}

pub struct LaunchSubset(Vec<SubsetDimension>);

impl LaunchSubset {
    /// At most `max_groups` work-groups of a program with one step.
    pub fn new(program: &KernelSequence, max_groups: usize) -> Self {
        let step = &program.steps[0];
        let local = step
            .local_size
            .clone()
            .unwrap_or_else(|| select_local_size(&step.global_size));
        let to_dimension = |(axis, (size, group_size)): (usize, (&usize, usize))| SubsetDimension {
            global_offset: step
                .global_offset
                .as_ref()
                .map_or(0, |offsets| offsets[axis]),
            group_size,
            total_group_count: size / group_size,
            selected_group_count: 1,
        };
        let mut subset = Self(
            step.global_size
                .iter()
                .zip(local)
                .enumerate()
                .map(to_dimension)
                .collect(),
        );
        loop {
            let count = subset.group_count();
            let growable = subset
                .0
                .iter_mut()
                .filter(|dimension| dimension.selected_group_count < dimension.total_group_count);
            let Some(dimension) = growable.min_by_key(|dimension| dimension.selected_group_count)
            else {
                break;
            };
            let doubled = (2 * dimension.selected_group_count).min(dimension.total_group_count);
            if (count / dimension.selected_group_count).saturating_mul(doubled) > max_groups {
                break;
            }
            dimension.selected_group_count = doubled;
        }
        subset
    }

    pub fn group_count(&self) -> usize {
        self.0
            .iter()
            .map(|dimension| dimension.selected_group_count)
            .product()
    }

    pub fn total_group_count(&self) -> usize {
        self.0
            .iter()
            .map(|dimension| dimension.total_group_count)
            .fold(1, usize::saturating_mul)
    }

    pub fn group_size(&self) -> usize {
        self.0
            .iter()
            .map(|dimension| dimension.group_size)
            .fold(1, usize::saturating_mul)
    }

    /// The id that the kernel sees for a simulated one.
    pub fn map_work_item(&self, mut id: WorkItemId) -> WorkItemId {
        for (index, dimension) in id.iter_mut().zip(&self.0) {
            if *index >= dimension.gap_start() {
                *index += dimension.gap_size();
            }
        }
        id
    }

    pub fn restrict_program(&self, program: &KernelSequence) -> KernelSequence {
        let mut program = program.clone();
        let has_required_size = program
            .source
            .iter_files()
            .any(|(_, text)| text.contains("reqd_work_group_size"));
        let step = &mut program.steps[0];
        // Oclgrind would choose work-groups of one work-item, which no device does.
        if step.local_size.is_none() && !has_required_size {
            step.local_size = Some(
                self.0
                    .iter()
                    .map(|dimension| dimension.group_size)
                    .collect(),
            );
        }
        step.global_size = self
            .0
            .iter()
            .map(|dimension| dimension.selected_group_count * dimension.group_size)
            .collect();
        if self.group_count() < self.total_group_count() {
            Arc::make_mut(&mut program.source)
                .options
                .defines
                .extend(self.list_macros());
        }
        program
    }

    /// Within its own expansion, a macro's name is the built-in function.
    fn list_macros(&self) -> [String; 5] {
        let select = |format: &dyn Fn(usize, SubsetDimension) -> String| {
            let cases = self.0.iter().enumerate().map(|(axis, dimension)| {
                format!("(d) == {axis} ? {} : ", format(axis, *dimension))
            });
            format!("(size_t)({}0)", cases.collect::<String>())
        };
        let gap = select(&|_, dimension| dimension.gap_size().to_string());
        let shift = select(&|axis, dimension| {
            format!(
                "(get_global_id({axis}) + 1 > {} ? {} : 0)",
                dimension.gap_start(),
                dimension.gap_size()
            )
        });
        [
            format!("get_global_id(d)=(get_global_id(d) + {shift})"),
            format!("get_group_id(d)=(get_group_id(d) + {shift} / get_local_size(d))"),
            format!("get_global_size(d)=(get_global_size(d) + {gap})"),
            format!("get_num_groups(d)=(get_num_groups(d) + {gap} / get_local_size(d))"),
            "get_global_linear_id()=(((get_global_id(2) - get_global_offset(2)) \
             * get_global_size(1) + get_global_id(1) - get_global_offset(1)) \
             * get_global_size(0) + get_global_id(0) - get_global_offset(0))"
                .into(),
        ]
    }
}

fn select_local_size(global: &[usize]) -> Vec<usize> {
    if global.iter().copied().fold(1, usize::saturating_mul) <= MAX_SINGLE_GROUP_SIZE {
        return global.to_vec();
    }
    let max_size = MAX_LOCAL_SIZES[global.len() - 1];
    global
        .iter()
        .map(|size| {
            (1..=max_size)
                .rfind(|divisor| size % divisor == 0)
                .unwrap_or(1)
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subset_contains_first_and_last_work_groups() {
        let spec = crate::testing::parse_spec("global: [80, 40]\nlocal: [8, 4]").unwrap();
        let program = spec
            .create_plan(&spec.first_configuration())
            .unwrap()
            .program;
        let subset = LaunchSubset::new(&program, 5);
        assert_eq!((subset.group_count(), subset.total_group_count()), (4, 100));
        assert_eq!(
            subset.restrict_program(&program).steps[0].global_size,
            [16, 8]
        );
        assert_eq!(
            [[7, 3, 0], [8, 4, 0], [15, 7, 0]].map(|id| subset.map_work_item(id)),
            [[7, 3, 0], [72, 36, 0], [79, 39, 0]]
        );
        assert_eq!(
            LaunchSubset::new(&program, 100).restrict_program(&program),
            program
        );
    }
}
