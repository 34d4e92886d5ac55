//! Reads the files that a comparison names, on a background thread.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::error::{CompareError, RepeatSkipReason};
use super::subject::ComparisonTask;
use crate::bench::{Task, conv, transport};
use crate::build::{self, Scrubber};
use crate::compare::kernels::{KernelReader, UserKernel};
use crate::compare::source::{self, ColumnSource, ResolvedOperands};
use crate::compare::{Comparison, ComparisonColumn, redact};
use crate::history::{self, BuildMode, Record, StoredResult};
use crate::output::{OutputFile, OutputProducer, OverwritePolicy};
use crate::runtime::{BackgroundTask, EventSink, JobClient};
use crate::watch::LoadOptions;

pub const DEFAULT_TIME_BUDGET: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, Default)]
pub struct CompareOptions {
    /// The positional arguments of `clscope compare`.
    pub operands: Vec<String>,
    /// Restricts stored machines to the matching devices.
    pub device_selectors: Vec<String>,
    /// These replace the default benchmarks, unless empty.
    pub benchmark_tasks: Vec<Arc<Task>>,
    /// Runs nothing on any device.
    pub is_properties_only: bool,
    /// Groups equivalent machines even if the columns do not look like a cluster.
    pub forces_grouping: bool,
    pub time_budget: Option<Duration>,
    pub max_round_count: Option<usize>,
    /// Set by the TUI unless the user has confirmed, since a wrong buffer size can crash a GPU's
    /// driver.
    pub skips_specs_on_gpus: bool,
    /// Whether the commands of specs may run.
    pub allows_commands: bool,
    /// If `Some`, creates a snapshot instead of a comparison, and writes it to the path if any.
    pub snapshot_path: Option<Option<PathBuf>>,
    /// Unless empty, the devices run this program instead of kernels and benchmarks.
    pub command_args: Vec<OsString>,
    /// The limit for the launch data that one run of the command writes.
    pub max_sample_bytes: Option<u64>,
}

/// The options of a comparison, with the contents of the files that they name.
#[derive(Debug)]
pub struct PreparedComparison {
    pub options: CompareOptions,
    pub operands: ResolvedOperands,
    /// For each kernel file, one variant per set of build options.
    pub kernel_variants: Vec<Vec<UserKernel>>,
    /// The workloads of the stored results, by stored device id.
    pub stored_workloads: HashMap<String, Vec<StoredWorkload>>,
    /// Holds the timestamp and the host of the live columns.
    pub context_record: Record,
    /// Every file that was read, which no output may overwrite.
    pub input_paths: Vec<PathBuf>,
    /// The validated path of `options.snapshot_path`.
    pub snapshot_file: Option<OutputFile>,
}

#[derive(Debug)]
pub struct StoredWorkload {
    pub result_label: String,
    pub task: Result<ComparisonTask, RepeatSkipReason>,
}

impl PreparedComparison {
    pub fn build_comparison(&self, columns: Vec<ComparisonColumn>) -> Comparison {
        let skipped_paths = self
            .operands
            .skipped_entries
            .iter()
            .map(|reason| Scrubber::for_current_user().scrub_paths(reason))
            .collect();
        let stored_kernels = (self.stored_workloads.values().flatten()).filter_map(|workload| {
            match workload.task.as_ref().ok()? {
                ComparisonTask::Profile(kernel) | ComparisonTask::Build { kernel, .. } => {
                    Some(kernel)
                }
                ComparisonTask::Benchmark { .. } => None,
            }
        });
        let kernels = self.kernel_variants.iter().flatten().chain(stored_kernels);
        Comparison {
            user_kernels: kernels
                .filter(|kernel| kernel.recipe.is_some())
                .cloned()
                .collect(),
            skipped_entries: skipped_paths,
            ..Comparison::new(columns, self.options.forces_grouping)
        }
    }
}

/// Reads the files that a comparison names.
#[derive(Debug)]
pub struct PrepareTask {
    pub options: CompareOptions,
    pub load_options: LoadOptions,
}

impl BackgroundTask for PrepareTask {
    type Event = Result<Box<PreparedComparison>, CompareError>;

    fn run(self, _: &JobClient, sink: &EventSink<Self::Event>) {
        sink.send(load_comparison_inputs(self.options, &self.load_options).map(Box::new));
    }
}

/// Returns AlexNet's convolution layers and the first transport benchmark.
pub fn plan_default_benchmarks() -> Vec<Arc<Task>> {
    let layers = conv::plan_tasks(&Default::default())
        .into_iter()
        .flatten()
        .map(Task::Conv);
    let transport_tasks = transport::plan_tasks(&Default::default())
        .into_iter()
        .flatten()
        .map(Task::Transport);
    layers
        .chain(transport_tasks.take(1))
        .map(Arc::new)
        .collect()
}

pub fn load_comparison_inputs(
    options: CompareOptions,
    load_options: &LoadOptions,
) -> Result<PreparedComparison, CompareError> {
    let mut operands = match options.command_args[..] {
        [] => source::resolve_operands(
            &options.operands,
            &options.device_selectors,
            options.snapshot_path.is_some(),
        )?,
        _ => super::application::resolve_device_operands(&options.operands)?,
    };
    let mut reader = KernelReader::new(options.allows_commands);
    let mut kernels = Vec::new();
    let mut input_paths = operands.input_paths.clone();
    for path in build::expand_paths(&operands.kernel_paths)?.file_paths {
        input_paths.extend(load_options.list_input_paths(&path, None));
        let read_kernel = |option_set| {
            UserKernel::from_path(
                &path,
                option_set,
                &load_options.parameter_values,
                &mut reader,
            )
        };
        match load_options.option_sets.iter().map(read_kernel).collect() {
            Ok(variants) => kernels.push(variants),
            Err(error) if operands.kernel_paths.contains(&path) => {
                return Err(CompareError::Kernel(error));
            }
            // An invalid file in a directory operand is skipped.
            Err(error) => operands.skipped_entries.push(error.to_string()),
        }
    }
    if kernels.is_empty() && !operands.kernel_paths.is_empty() {
        return Err(CompareError::NoUsableKernel {
            skip_reasons: operands.skipped_entries,
        });
    }
    let mut stored_workloads = HashMap::new();
    // Between stored runs nothing is repeated, but their verdicts still lead to the code.
    if !options.is_properties_only
        && let Some(record) = find_repeated_record(&operands)
    {
        stored_workloads =
            load_stored_workloads(record, load_options, &mut reader, &mut input_paths);
    }
    let snapshot_file = match &options.snapshot_path {
        Some(Some(path)) => Some(check_snapshot_file(path, &input_paths)?),
        _ => None,
    };
    Ok(PreparedComparison {
        options,
        operands,
        kernel_variants: kernels,
        stored_workloads,
        context_record: Record::default().with_current_context(),
        input_paths,
        snapshot_file,
    })
}

fn check_snapshot_file(path: &Path, input_paths: &[PathBuf]) -> Result<OutputFile, CompareError> {
    Ok(OutputFile::from_checked_path(
        &history::resolve_snapshot_path(path).map_err(CompareError::SnapshotPath)?,
        OutputProducer::Snapshot,
        OverwritePolicy::OwnOutput,
        input_paths,
    )?)
}

/// Returns the first stored record with results. The live devices repeat its workloads.
pub(super) fn find_repeated_record(operands: &ResolvedOperands) -> Option<&Arc<Record>> {
    operands
        .column_sources
        .iter()
        .find_map(|source| match source {
            ColumnSource::Stored(column) if !column.record.results.is_empty() => {
                Some(&column.record)
            }
            _ => None,
        })
}

/// Returns the workloads by device id, and appends the files that they read to `input_paths`.
fn load_stored_workloads(
    record: &Record,
    load_options: &LoadOptions,
    reader: &mut KernelReader,
    input_paths: &mut Vec<PathBuf>,
) -> HashMap<String, Vec<StoredWorkload>> {
    let first_option_set = load_options.option_sets.first();
    let defines = first_option_set.map_or(&[][..], |option_set| &option_set.defines);
    let mut workloads: HashMap<String, Vec<_>> = HashMap::new();
    for mut result in redact::restore_results(record) {
        let task = if let Some(stored_recipe) = &mut result.recipe
            && let Err(error) =
                redact::fill_redacted_values(stored_recipe, defines, &load_options.parameter_values)
        {
            Some(Err(RepeatSkipReason::MissingValue {
                subject: result.subject.clone(),
                error,
            }))
        } else {
            recreate_task(&result, reader)
        };
        let Some(task) = task else {
            continue;
        };
        if let Ok(ComparisonTask::Build { kernel, .. } | ComparisonTask::Profile(kernel)) = &task {
            input_paths.extend(kernel.source.iter_paths().cloned());
        }
        let result_label = result.format_label();
        let device_workloads = workloads.entry(result.device_id).or_default();
        device_workloads.push(StoredWorkload { result_label, task });
    }
    workloads
}

/// Returns the task that repeats `result`, or `None` if it is neither a benchmark's nor a kernel's.
fn recreate_task(
    result: &StoredResult,
    reader: &mut KernelReader,
) -> Option<Result<ComparisonTask, RepeatSkipReason>> {
    if let Some(benchmark) = Task::from_stored_result(result) {
        return Some(match benchmark {
            Ok(task) => Ok(ComparisonTask::Benchmark {
                task: Arc::new(task),
                is_sized: true,
            }),
            Err(error) => Err(error.into()),
        });
    }
    let kernel = if UserKernel::is_sample(result) {
        UserKernel::create_sample_kernel()
    } else if result.recipe.is_none() {
        return Some(Err(RepeatSkipReason::NoRecipe));
    } else {
        match UserKernel::from_result(result, reader)? {
            Ok(kernel) => kernel,
            Err(error) => return Some(Err(RepeatSkipReason::Kernel(error))),
        }
    };
    if result.is_build() {
        let is_cold = result.get_build_mode() == Some(BuildMode::Cold);
        return Some(Ok(ComparisonTask::Build { kernel, is_cold }));
    }
    // An untrusted record must not launch a kernel that the user has never run.
    if kernel
        .complete_profile_result(StoredResult::default())
        .kernel_hash
        != result.kernel_hash
    {
        return Some(Err(RepeatSkipReason::SpecChanged {
            subject: result.subject.clone(),
        }));
    }
    Some(Ok(ComparisonTask::Profile(kernel)))
}
