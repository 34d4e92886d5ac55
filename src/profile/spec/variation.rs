//! Changes to a spec's program that its parameters do not express.

use std::sync::Arc;

use crate::profile::plan::{ArgumentValue, KernelSequence};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProgramOverrides {
    /// Additional compiler flags.
    pub build_flags: Vec<String>,
    /// Macros as `NAME=VALUE`, which override the source's and the spec's.
    pub defines: Vec<String>,
    /// Work-group sizes, by kernel name.
    pub local_sizes: Vec<(String, Vec<usize>)>,
}

impl ProgramOverrides {
    pub(super) fn apply_to_program(&self, program: &mut KernelSequence) {
        if !self.build_flags.is_empty() || !self.defines.is_empty() {
            let source = Arc::make_mut(&mut program.source);
            source.options.flags.extend_from_slice(&self.build_flags);
            source.override_macros(&self.defines);
        }
        if self.local_sizes.is_empty() {
            return;
        }
        let original_args = program.args.clone();
        for step in &mut program.steps {
            let mut overrides = self.local_sizes.iter();
            let Some((_, local_size)) = overrides.find(|(name, _)| *name == step.kernel_name)
            else {
                continue;
            };
            let original_size = step.local_size.replace(local_size.clone());
            for &index in &step.arg_indices {
                if let Some(original_size) = &original_size
                    && let ArgumentValue::Local(_, original_count) = &original_args[index].value
                    && let ArgumentValue::Local(_, count) = &mut program.args[index].value
                    && let Some(scaled) =
                        scale_local_element_count(*original_count, original_size, local_size)
                {
                    *count = scaled.max(*count);
                }
            }
        }
    }
}

/// Returns the element count of a local-memory argument for a work-group of `new_size`, or `None`
/// if `element_count` is not a whole number of elements for each work-item. It never shrinks.
pub fn scale_local_element_count(
    element_count: usize,
    original_size: &[usize],
    new_size: &[usize],
) -> Option<usize> {
    let original_item_count: usize = original_size.iter().product();
    let new_item_count = new_size.iter().product::<usize>().max(original_item_count);
    element_count
        .is_multiple_of(original_item_count)
        .then(|| (element_count / original_item_count).saturating_mul(new_item_count))
}
