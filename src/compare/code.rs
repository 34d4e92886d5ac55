//! Finds the code behind each `slower` or `faster` verdict on a user's kernel.

use std::sync::Arc;

use super::application::ProgramLaunch;
use super::kernels::UserKernel;
use super::{Comparison, ComparisonRow};
use crate::devices::{Device, Inventory, quote_for_shell};
use crate::history::{StoredResult, WorkloadRecipe};
use crate::inspect::job::InspectionSubject;
use crate::inspect::selection::{CodeRequest, CodeTarget};

#[derive(Clone, Copy)]
enum KernelOrigin<'a> {
    /// A kernel file or a spec, as its files are now.
    File(&'a UserKernel),
    Program(&'a ProgramLaunch),
}

pub struct TimedKernel<'a> {
    origin: KernelOrigin<'a>,
    result: &'a StoredResult,
}

pub struct KernelChange<'a> {
    pub row: &'a ComparisonRow,
    verdict: String,
    baseline: TimedKernel<'a>,
    current: TimedKernel<'a>,
}

impl ComparisonRow {
    /// The column index and the text of each `slower` or `faster` verdict.
    pub(super) fn iter_timing_changes(&self) -> impl Iterator<Item = (usize, String)> {
        self.cells
            .iter()
            .enumerate()
            .filter_map(|(column_index, cell)| {
                let ratio = cell
                    .timing_ratio
                    .as_ref()
                    .filter(|ratio| ratio.is_change())?;
                Some((column_index, ratio.format_verdict()))
            })
    }
}

impl Comparison {
    /// Launch times precede build times. A kernel whose files have changed since is omitted.
    pub fn list_kernel_changes(&self) -> Vec<KernelChange<'_>> {
        let mut changes = Vec::new();
        for row in self.tables.iter().flat_map(|table| &table.rows) {
            for (column_index, verdict) in row.iter_timing_changes() {
                if let Some(baseline) = self.find_timed_kernel(row, 0)
                    && let Some(current) = self.find_timed_kernel(row, column_index)
                {
                    changes.push(KernelChange {
                        row,
                        verdict,
                        baseline,
                        current,
                    });
                }
            }
        }
        changes.sort_by_key(|change| change.row.is_build());
        changes
    }

    fn find_timed_kernel<'a>(
        &'a self,
        row: &'a ComparisonRow,
        column_index: usize,
    ) -> Option<TimedKernel<'a>> {
        let result = row.cells[column_index].stored_result.as_ref()?;
        let is_timed_launch = |launch: &&ProgramLaunch| {
            launch.column_index == column_index && launch.kernel_name == row.machine_name
        };
        if let Some(launch) = self.program_launches.iter().find(is_timed_launch) {
            let origin = KernelOrigin::Program(launch);
            return Some(TimedKernel { origin, result });
        }
        let has_result_hash = |kernel: &&UserKernel| kernel.has_hash_of(result);
        let mut kernels = self.user_kernels.iter().filter(has_result_hash);
        let first_kernel = kernels.clone().next()?;
        let named_kernel = kernels.find(|kernel| kernel.subject == result.subject);
        let origin = KernelOrigin::File(named_kernel.unwrap_or(first_kernel));
        Some(TimedKernel { origin, result })
    }
}

impl TimedKernel<'_> {
    /// Without the build options or the copy number that a comparison appends.
    fn device_id(&self) -> &str {
        self.result.device_id.split(' ').next().unwrap_or_default()
    }

    fn find_device<'a>(&self, inventory: &'a Inventory) -> Option<&'a Device> {
        (inventory.devices.iter()).find(|device| device.id == self.device_id())
    }

    fn create_request(&self, inventory: &Inventory, suffix: &str) -> Option<CodeRequest> {
        let (name, subject) = match self.origin {
            KernelOrigin::Program(launch) => (
                &launch.kernel_name,
                InspectionSubject::Launch(Arc::new(launch.plan().clone())),
            ),
            KernelOrigin::File(kernel) => (
                &kernel.subject,
                match &kernel.launch_plan {
                    Some(plan) if !self.result.is_build() => {
                        InspectionSubject::Launch(Arc::new(plan.clone()))
                    }
                    _ => InspectionSubject::Source(kernel.source.clone()),
                },
            ),
        };
        Some(CodeRequest {
            label: format!("{name} on {}{suffix}", self.result.device_id),
            device_key: self.find_device(inventory)?.key,
            subject,
        })
    }

    /// Its build options, and the values of its parameters.
    fn get_settings(&self) -> (&str, &[(String, String)]) {
        match self.origin {
            KernelOrigin::File(UserKernel {
                recipe:
                    Some(WorkloadRecipe::File {
                        build_options,
                        parameter_values,
                        ..
                    }),
                ..
            }) => (build_options, parameter_values),
            _ => ("", &[]),
        }
    }
}

impl KernelChange<'_> {
    /// Whether both sides would compile the same code here, as for two runs of one driver.
    fn has_one_side(&self) -> bool {
        self.baseline.device_id() == self.current.device_id()
            && self.baseline.result.kernel_hash == self.current.result.kernel_hash
    }

    /// A side whose driver is not installed is omitted. `None` if neither is.
    pub fn create_target(&self, inventory: &Inventory) -> Option<CodeTarget> {
        let noun = if self.row.is_build() { " build" } else { "" };
        let current = self
            .current
            .create_request(inventory, &format!(", {}{noun}", self.verdict));
        let baseline = self.baseline.create_request(inventory, "");
        match (current, baseline) {
            (Some(request), Some(baseline)) if !self.has_one_side() => Some(CodeTarget {
                request,
                baseline: Some(baseline),
            }),
            (current, baseline) => {
                let mut request = current.or(baseline)?;
                request.label += match self.has_one_side() {
                    true => " (both runs have this driver and source)",
                    false => " (the other driver is not installed)",
                };
                Some(CodeTarget {
                    request,
                    baseline: None,
                })
            }
        }
    }

    /// The shell command that prints the diff. `None` if there are not two sides.
    pub fn format_command(&self) -> Option<String> {
        if self.has_one_side() {
            return None;
        }
        let (mut command, path) = match self.current.origin {
            KernelOrigin::File(kernel) => (
                String::new(),
                crate::os::paths::resolve_path("".as_ref(), kernel.subject.as_ref()),
            ),
            KernelOrigin::Program(launch) => (
                format!("{} && ", launch.capture_command),
                launch.get_spec_path(),
            ),
        };
        command += &format!("clscope inspect {}", quote_for_shell(path));
        // The baseline inherits what it does not override.
        let mut inherited = ("", "", &[][..]);
        for (prefix, side) in [("--", &self.current), ("--against-", &self.baseline)] {
            let mut append = |name: &str, value: &str| {
                command += &format!(" {prefix}{name} {}", quote_for_shell(value));
            };
            let (options, parameter_values) = side.get_settings();
            if side.device_id() != inherited.0 {
                append("device", side.device_id());
            }
            if options != inherited.1 {
                append("options", options);
            }
            if parameter_values != inherited.2 {
                for (name, value) in parameter_values {
                    append("set", &format!("{name}={value}"));
                }
            }
            inherited = (side.device_id(), options, parameter_values);
        }
        Some(command)
    }
}
