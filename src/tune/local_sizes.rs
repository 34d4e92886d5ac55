//! Selects the work-group sizes that a search tries for one kernel.

use std::collections::HashSet;

use super::selection::format_local_size;
use crate::opencl::Capabilities;
use crate::profile::KernelSequence;
use crate::profile::plan::{ArgumentValue, KernelStep};
use crate::profile::run::WorkGroupLimits;
use crate::profile::spec::scale_local_element_count;

/// Smaller work-groups are tried only if no other size divides the global size.
const MIN_WORK_ITEM_COUNT: usize = 8;
/// Sizes nearest to these are preferred when there are too many to try.
const TYPICAL_WORK_ITEM_COUNT: f64 = 128.0;
const TYPICAL_WORK_GROUP_WIDTH: f64 = 32.0;
/// Some drivers report a few bytes for a kernel without local memory, and a scalar has no index.
const MAX_SCALAR_LOCAL_BYTES: u64 = 16;
const LOCAL_SIZE_FUNCTIONS: [&str; 3] = [
    "get_local_size",
    "get_enqueued_local_size",
    "get_num_groups",
];

/// Why a kernel's work-group size is not searched.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum FixedSizeReason {
    #[error("the kernel has reqd_work_group_size {}", format_local_size(.0))]
    Required(Vec<usize>),
    #[error("a parameter sets the kernel's `local`")]
    Parameter,
    #[error("the kernel's build or work-group limit query failed")]
    NoLimits,
    #[error(
        "no other size divides the global size and fits the local memory and work-group limits"
    )]
    NoCandidates,
}

pub struct LocalSizeSearch<'a> {
    pub program: &'a KernelSequence,
    pub limits: &'a WorkGroupLimits,
    pub capabilities: &'a Capabilities,
    /// The identifiers that the kernel uses.
    pub used_names: &'a HashSet<&'a str>,
}

pub fn list_steps<'a>(
    program: &'a KernelSequence,
    kernel_name: &'a str,
) -> impl Iterator<Item = &'a KernelStep> {
    let steps = program.steps.iter();
    steps.filter(move |step| step.kernel_name == kernel_name)
}

pub fn divides_global_size(local_size: &[usize], step: &KernelStep) -> bool {
    local_size.len() == step.global_size.len()
        && (step.global_size.iter().zip(local_size))
            .all(|(global, local)| global.is_multiple_of(*local))
}

impl LocalSizeSearch<'_> {
    /// Lists at most `max_count` sizes other than the spec's, by increasing number of work-items.
    pub fn list_candidates(&self, max_count: usize) -> Result<Vec<Vec<usize>>, FixedSizeReason> {
        if let Some(size) = &self.limits.required_local_size {
            return Err(FixedSizeReason::Required(size.clone()));
        }
        let mut steps: Vec<_> = list_steps(self.program, &self.limits.kernel_name).collect();
        steps.dedup();
        let first_step = steps.first().ok_or(FixedSizeReason::NoCandidates)?;
        let mut candidates = self.list_divisors(&first_step.global_size);
        candidates.retain(|size| {
            first_step.local_size.as_ref() != Some(size)
                && steps.iter().all(|step| {
                    divides_global_size(size, step)
                        && self.fits_local_memory(size, step)
                        && !self.may_overrun_buffers(size, step)
                })
        });
        let count_items = |size: &Vec<usize>| size.iter().product::<usize>();
        if candidates.iter().map(count_items).max() >= Some(MIN_WORK_ITEM_COUNT) {
            candidates.retain(|size| count_items(size) >= MIN_WORK_ITEM_COUNT);
        }
        candidates.sort_by(|a, b| self.compute_cost(a).total_cmp(&self.compute_cost(b)));
        candidates.truncate(max_count);
        candidates.sort_by_key(|size| (count_items(size), size[0]));
        if candidates.is_empty() {
            return Err(FixedSizeReason::NoCandidates);
        }
        Ok(candidates)
    }

    /// Lists the sizes that divide `global_size` and are within the driver's limits.
    fn list_divisors(&self, global_size: &[usize]) -> Vec<Vec<usize>> {
        let max_item_count =
            (self.limits.max_work_item_count).min(self.capabilities.max_work_group_size);
        let mut sizes = vec![Vec::new()];
        for (axis, global) in global_size.iter().enumerate() {
            let max_size = self
                .limits
                .max_work_item_sizes
                .get(axis)
                .unwrap_or(&max_item_count);
            let divisors: Vec<usize> = (1..=max_item_count.min(*max_size))
                .filter(|divisor| global.is_multiple_of(*divisor))
                .collect();
            sizes = (sizes.iter())
                .flat_map(|prefix| divisors.iter().map(|size| [&prefix[..], &[*size]].concat()))
                .filter(|size| size.iter().product::<usize>() <= max_item_count)
                .collect();
        }
        sizes
    }

    /// Local memory has no guard regions, so a work-group grows only if its arrays grow with it.
    fn fits_local_memory(&self, size: &[usize], step: &KernelStep) -> bool {
        let has_fixed_arrays = self.limits.declared_local_bytes > MAX_SCALAR_LOCAL_BYTES;
        let is_larger = (step.local_size.iter().flatten().zip(size)).any(|(own, new)| new > own);
        if has_fixed_arrays && is_larger {
            return false;
        }
        let mut total_bytes = self.limits.declared_local_bytes;
        for index in &step.arg_indices {
            let ArgumentValue::Local(element, count) = &self.program.args[*index].value else {
                continue;
            };
            let new_count = match &step.local_size {
                Some(own_size) if is_larger => scale_local_element_count(*count, own_size, size),
                None if size.iter().product::<usize>() > *count => None,
                _ => Some(*count),
            };
            let Some(new_count) = new_count else {
                return false;
            };
            let byte_count = new_count.saturating_mul(element.size_bytes());
            total_bytes = total_bytes.saturating_add(byte_count as u64);
        }
        total_bytes <= self.capabilities.local_memory_bytes
    }

    /// With smaller groups, a group's index runs past the buffers if the kernel assumes the size, or
    /// if a buffer has elements for each group. Only a CPU device confines that to the worker.
    fn may_overrun_buffers(&self, size: &[usize], step: &KernelStep) -> bool {
        let Some(own_size) = &step.local_size else {
            return false;
        };
        let item_count = step
            .global_size
            .iter()
            .copied()
            .fold(1, usize::saturating_mul);
        let group_count = item_count / own_size.iter().product::<usize>();
        let has_group_buffer = step.arg_indices.iter().any(|index| {
            let element_count = match &self.program.args[*index].value {
                ArgumentValue::MemoryObject(memory) => memory.element_count,
                ArgumentValue::View(view) => view.element_count,
                _ => 0,
            };
            (group_count..item_count).contains(&element_count)
        });
        let reads_size = (LOCAL_SIZE_FUNCTIONS.iter()).any(|name| self.used_names.contains(name));
        !self.capabilities.kind.runs_on_host()
            && self.used_names.contains("get_group_id")
            && (has_group_buffer || !reads_size)
            && own_size.iter().zip(size).any(|(own, new)| new < own)
    }

    /// Lower for a size that is more likely to be fast.
    fn compute_cost(&self, size: &[usize]) -> f64 {
        let item_count: usize = size.iter().product();
        let measure_distance = |value: usize, typical: f64| (value as f64 / typical).log2().abs();
        let has_idle_lanes = !item_count.is_multiple_of(self.limits.preferred_multiple);
        measure_distance(item_count, TYPICAL_WORK_ITEM_COUNT)
            + 0.6 * measure_distance(size[0], TYPICAL_WORK_GROUP_WIDTH)
            + size
                .get(2)
                .map_or(0.0, |depth| measure_distance(*depth, 1.0))
            + if item_count.is_power_of_two() {
                0.0
            } else {
                1.0
            }
            + if has_idle_lanes { 1.5 } else { 0.0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::opencl::DeviceKind;

    /// The device is a GPU with 1 KiB of local memory.
    fn list_sizes(yaml: &str, declared_local_bytes: u64, used_names: &[&str]) -> String {
        let spec = crate::testing::parse_spec(yaml).unwrap();
        let search = LocalSizeSearch {
            program: &spec.find_valid_plan().unwrap().program,
            limits: &WorkGroupLimits {
                kernel_name: "k".into(),
                max_work_item_count: 256,
                max_work_item_sizes: vec![1024, 4, 4],
                preferred_multiple: 32,
                required_local_size: None,
                declared_local_bytes,
            },
            capabilities: &Capabilities {
                kind: DeviceKind::Gpu,
                max_work_group_size: 1024,
                local_memory_bytes: 1024,
                ..Default::default()
            },
            used_names: &used_names.iter().copied().collect(),
        };
        match search.list_candidates(24) {
            Ok(sizes) => Vec::from_iter(sizes.iter().map(|size| format_local_size(size))).join(" "),
            Err(reason) => reason.to_string(),
        }
    }

    #[test]
    fn sizes_divide_the_global_size_and_respect_the_limits() {
        assert_eq!(list_sizes("global: 4096", 0, &[]), "8 16 32 64 128 256");
        assert_eq!(list_sizes("global: 100\nlocal: 10", 0, &[]), "20 25 50 100");
        assert_eq!(list_sizes("global: [4, 64]", 0, &[]), "2x4 4x2 4x4");
        assert_eq!(list_sizes("global: 1009", 0, &[]), "1");
        assert!(list_sizes("global: 1009\nlocal: 1", 0, &[]).starts_with("no other size"));
        let steps =
            "kernel:\nglobal:\nsteps: [{ kernel: k, global: 64 }, { kernel: k, global: 48 }]";
        assert_eq!(list_sizes(steps, 0, &[]), "8 16");
    }

    #[test]
    fn work_groups_grow_only_with_their_local_memory() {
        let create_yaml = |count: usize| {
            format!(
                "global: 4096\nlocal: 32\n\
                 args: [{{ name: t, type: float, count: {count}, memory: local }}]"
            )
        };
        assert_eq!(list_sizes(&create_yaml(64), 0, &[]), "8 16 64 128");
        assert_eq!(list_sizes(&create_yaml(34), 0, &[]), "8 16");
        assert_eq!(list_sizes("global: 4096\nlocal: 32", 128, &[]), "8 16");
    }

    #[test]
    fn fixed_size_gpu_kernel_does_not_increase_its_group_count() {
        let create_yaml = |count: usize| {
            format!("global: 4096\nlocal: 64\nargs: [{{ name: y, type: int, count: {count} }}]")
        };
        let names = ["get_group_id", "get_local_size"];
        assert_eq!(list_sizes(&create_yaml(4096), 0, &names[..1]), "128 256");
        assert!(list_sizes(&create_yaml(4096), 0, &names).starts_with("8 16"));
        assert_eq!(list_sizes(&create_yaml(64), 0, &names), "128 256");
    }
}
