//! Assigns benchmarks, specs, builds and repeated workloads to the live targets of a comparison.

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexMap;

use super::kernels::UserKernel;
use super::plan::ComparisonPlan;
use super::state::CompareController;
use super::subject::ComparisonTask;
use super::task::{DEFAULT_TIME_BUDGET, find_repeated_record, plan_default_benchmarks};
use super::timing::{TimingTarget, TimingTask};
use super::{ComparisonColumn, SkipReasons, match_devices};
use crate::bench::Task;
use crate::build::Scrubber;
use crate::devices::Device;
use crate::history::Record;
use crate::runtime::CancellationToken;

#[derive(PartialEq, Eq, Hash)]
struct SubjectKey {
    task_label: String,
    /// The label of the repeated result. One task has a result for each accuracy class of a
    /// convolution layer, or for each memory path of a filter.
    result_label: Option<String>,
}

/// A task that repeats a stored result.
#[derive(Clone)]
struct RepeatedTask {
    result_label: String,
    task: ComparisonTask,
}

/// For each subject, the task of each target.
struct TaskMatrix {
    target_count: usize,
    tasks_by_subject: IndexMap<SubjectKey, Vec<Option<ComparisonTask>>>,
}

impl TaskMatrix {
    /// Skips a new task if the target already has one with the same label.
    fn assign_task(
        &mut self,
        target_index: usize,
        task: ComparisonTask,
        result_label: Option<String>,
    ) {
        let task_label = task.format_label();
        let is_assigned = self
            .tasks_by_subject
            .iter()
            .any(|(key, tasks)| key.task_label == task_label && tasks[target_index].is_some());
        if is_assigned && result_label.is_none() {
            return;
        }
        let key = SubjectKey {
            task_label,
            result_label,
        };
        let tasks = self
            .tasks_by_subject
            .entry(key)
            .or_insert_with(|| vec![None; self.target_count]);
        tasks[target_index] = Some(task);
    }
}

impl CompareController<'_> {
    /// Also sets `plan.skip_reasons`.
    pub(super) fn create_timing_task(
        &self,
        plan: &mut ComparisonPlan,
        cancellation_token: CancellationToken,
    ) -> TimingTask {
        let live_record = Arc::new(self.create_live_record(plan, Vec::new()));
        let repeated_tasks = self.assign_repeated_tasks(plan, &live_record);
        let options = &plan.prepared_comparison.options;
        let uses_defaults = plan.is_paired()
            && options.benchmark_tasks.is_empty()
            && plan.prepared_comparison.kernel_variants.is_empty()
            && repeated_tasks.iter().all(Vec::is_empty);
        let benchmarks = if uses_defaults {
            plan_default_benchmarks()
        } else {
            options.benchmark_tasks.clone()
        };

        let mut targets = Vec::new();
        let mut matrix = TaskMatrix {
            target_count: plan.live_targets.len(),
            tasks_by_subject: IndexMap::new(),
        };
        for (target_index, repeated_tasks) in repeated_tasks.into_iter().enumerate() {
            let key = plan.live_targets[target_index].device_key;
            let Some(device) = self.inventory.find_device(key) else {
                continue;
            };
            targets.push(TimingTarget {
                device_id: live_record.devices[target_index].id.clone(),
                device_index: key.device_index,
                job_template: device.create_job_template(&self.state.dispatcher),
            });
            if options.is_properties_only {
                continue;
            }
            for RepeatedTask { result_label, task } in repeated_tasks {
                matrix.assign_task(target_index, task, Some(result_label));
            }
            let new_tasks =
                self.list_new_tasks(plan, target_index, device, &benchmarks, uses_defaults);
            for task in new_tasks {
                matrix.assign_task(target_index, task, None);
            }
        }
        TimingTask {
            targets,
            tasks_by_subject: matrix.tasks_by_subject.into_values().collect(),
            is_paired: plan.is_paired(),
            time_budget: options.time_budget.unwrap_or(DEFAULT_TIME_BUDGET),
            max_round_count: options.max_round_count.unwrap_or(usize::MAX),
            cancellation_token,
        }
    }

    /// Lists the tasks of one target that do not come from a stored record.
    fn list_new_tasks(
        &self,
        plan: &ComparisonPlan,
        target_index: usize,
        device: &Device,
        benchmarks: &[Arc<Task>],
        includes_sample_kernel: bool,
    ) -> Vec<ComparisonTask> {
        let runnable_devices = self.inventory.list_execution_devices();
        let can_run_kernels = plan.is_selected_explicitly(target_index)
            || runnable_devices.iter().any(|other| other.key == device.key);
        let can_run_specs = can_run_kernels
            && (!plan.prepared_comparison.options.skips_specs_on_gpus
                || device.info.capabilities.kind.runs_on_host());

        let mut tasks = Vec::new();
        if can_run_kernels {
            tasks.extend(benchmarks.iter().map(|task| ComparisonTask::Benchmark {
                task: task.clone(),
                is_sized: false,
            }));
        }
        let option_set_index = plan.live_targets[target_index].option_set_index;
        let mut kernels = Vec::new();
        for variants in &plan.prepared_comparison.kernel_variants {
            kernels.extend(variants.get(option_set_index).cloned());
        }
        if includes_sample_kernel {
            kernels.push(UserKernel::create_sample_kernel());
        }
        for kernel in kernels {
            if can_run_specs && kernel.launch_plan.is_some() {
                tasks.push(ComparisonTask::Profile(kernel.clone()));
            }
            tasks.push(ComparisonTask::Build {
                kernel,
                is_cold: false,
            });
        }
        tasks
    }

    /// Returns, for each target, the tasks that repeat the results of its stored counterpart. The
    /// results that cannot be repeated go to `plan.skip_reasons`.
    fn assign_repeated_tasks(
        &self,
        plan: &mut ComparisonPlan,
        live_record: &Arc<Record>,
    ) -> Vec<Vec<RepeatedTask>> {
        let mut tasks_by_target = vec![Vec::new(); plan.live_targets.len()];
        let Some(stored_record) = find_repeated_record(&plan.prepared_comparison.operands) else {
            return tasks_by_target;
        };
        let columns = plan.build_columns(live_record);
        let is_repeated = |column: &ComparisonColumn| Arc::ptr_eq(stored_record, &column.record);
        let Some(stored_column_index) = columns.iter().position(is_repeated) else {
            return tasks_by_target;
        };
        let mut skip_reasons = SkipReasons::new();
        for row in match_devices(&columns) {
            let Some(stored_device) = row[stored_column_index] else {
                continue;
            };
            let Some(workloads) = plan
                .prepared_comparison
                .stored_workloads
                .get(&stored_device.id)
            else {
                continue;
            };
            for (target_index, live_device) in live_record.devices.iter().enumerate() {
                let mut row_devices = row.iter().flatten();
                if !row_devices.any(|device| std::ptr::eq(*device, live_device)) {
                    continue;
                }
                for workload in workloads {
                    let result_label = workload.result_label.clone();
                    let skip_reason = match &workload.task {
                        // A workload sized for a GPU could take hours on a CPU.
                        _ if live_device.device_type != stored_device.device_type => format!(
                            "the workloads of {} are not repeated on {}: the device types differ",
                            stored_device.id, live_device.id
                        ),
                        Err(skip_reason) => skip_reason.to_string(),
                        Ok(task) => {
                            let task = task.clone();
                            tasks_by_target[target_index].push(RepeatedTask { result_label, task });
                            continue;
                        }
                    };
                    skip_reasons.insert(
                        (stored_device.id.clone(), result_label),
                        Scrubber::for_current_user().scrub_paths(&skip_reason),
                    );
                }
            }
        }
        // The summaries list the skip reasons of the baseline column only.
        if stored_column_index > 0 {
            for skip_reason in BTreeSet::from_iter(skip_reasons.values()) {
                self.state.dispatcher.post_notice(skip_reason.clone());
            }
        }
        plan.skip_reasons = Arc::new(skip_reasons);
        tasks_by_target
    }
}
