//! Finished results, in the stored format.

use indexmap::IndexSet;

use super::AutosaveController;
use crate::compare::kernels::{self, UserKernel};
use crate::devices::DeviceKey;
use crate::history::{BuildMode, StoredResult};
use crate::measure::Measurement;
use crate::outcome::Outcome;
use crate::text;

/// Such as "a.cl" or "3 files".
pub(super) fn format_title(results: &[(DeviceKey, StoredResult)]) -> String {
    let subjects: IndexSet<&str> = results
        .iter()
        .map(|(_, entry)| entry.subject.as_str())
        .collect();
    if subjects.len() > 2 {
        text::format_count(subjects.len(), "file")
    } else {
        Vec::from_iter(subjects).join(", ")
    }
}

impl AutosaveController<'_> {
    /// The benchmarks' names, and the results that have not been taken before.
    pub(super) fn take_bench_results(&mut self) -> (String, Vec<(DeviceKey, StoredResult)>) {
        let mut titles = IndexSet::new();
        let mut results = Vec::new();
        for section in &mut self.benches.sections {
            for (key, task_runs) in &mut section.task_runs {
                for task_run in task_runs
                    .iter_mut()
                    .filter(|task_run| !task_run.scores.is_empty())
                {
                    let Some(task) = task_run.unsaved_task.take() else {
                        continue;
                    };
                    results.extend(
                        task_run
                            .scores
                            .iter()
                            .map(|score| (*key, task.make_stored_result(score))),
                    );
                    titles.insert(
                        format!("{} {}", section.kind.name(), section.title)
                            .trim_end()
                            .to_owned(),
                    );
                }
            }
        }
        (Vec::from_iter(titles).join(", "), results)
    }

    pub(super) fn take_build_results(&mut self) -> Vec<(DeviceKey, StoredResult)> {
        let mut results = Vec::new();
        let build_mode = if self.builds.uses_cache() {
            BuildMode::Cached
        } else if self.builds.is_single_build() {
            BuildMode::Cold
        } else {
            BuildMode::Concurrent
        };
        for (path, file) in self
            .builds
            .files
            .iter()
            .filter(|(_, file)| !file.builds.values().any(|build| build.is_pending()))
        {
            if self
                .state
                .saved_file_versions
                .insert(path.clone(), file.version_number)
                == Some(file.version_number)
            {
                continue;
            }
            for (column, result) in file
                .builds
                .iter()
                // A saved run is compared with live devices, which targets are not.
                .filter(|(column, _)| !column.device_key.is_target())
                .filter_map(|(column, build)| Some((column, build.current_result()?)))
            {
                let extra = self
                    .builds
                    .option_sets
                    .get(column.option_set_index)
                    .cloned()
                    .unwrap_or_default();
                let recipe = Some(kernels::create_recipe(
                    path,
                    &self.builds.common_options.merged_with(&extra),
                    &self.profiles.fixed_parameters,
                ));
                let subject = format!("{} {extra}", kernels::format_subject(path))
                    .trim_end()
                    .into();
                let kernel = UserKernel {
                    subject,
                    source: result.source.clone(),
                    launch_plan: None,
                    command_outputs: Default::default(),
                    recipe,
                };
                let outcome = result.outcome();
                let message = result.format_message();
                let seconds = (outcome == Outcome::Ok).then(|| result.build_seconds());
                results.push((
                    column.device_key,
                    StoredResult {
                        outcome,
                        message,
                        median_seconds: seconds,
                        ..kernel.create_build_result(build_mode.clone(), result.artifact.as_ref())
                    },
                ));
            }
        }
        results
    }

    pub(super) fn collect_profile_results(&self) -> Vec<(DeviceKey, StoredResult)> {
        let mut results = Vec::new();
        for (path, profile) in &self.profiles.specs {
            let Ok(version) = &profile.current_version else {
                continue;
            };
            let sets: Vec<_> = version
                .spec
                .parameter_space
                .list_assignments(&version.configuration.combination)
                .map(|(name, value)| (name.into(), value.into()))
                .collect();
            let recipe = Some(kernels::create_recipe(
                path,
                &self.builds.common_options,
                &sets,
            ));
            let source = version.plan.program.source.clone();
            let plan = Some(version.plan.clone());
            let kernel = UserKernel {
                subject: kernels::format_subject(path),
                source,
                launch_plan: plan,
                command_outputs: Default::default(),
                recipe,
            };
            for (key, result) in profile
                .device_runs
                .keys()
                .filter_map(|key| Some((*key, profile.get_measurement(*key)?)))
            {
                let message = result
                    .as_ref()
                    .err()
                    .map_or_default(|failure| failure.message.clone());
                let timing = result
                    .as_ref()
                    .map_or_default(|measurement| Measurement::to_stored_result(measurement));
                let disturbance = profile.device_runs[&key]
                    .run_result
                    .as_ref()
                    .and_then(|findings| findings.disturbance.clone());
                let entry = StoredResult {
                    outcome: Outcome::from_result(&result),
                    message,
                    disturbance,
                    ..timing
                };
                results.push((key, kernel.complete_profile_result(entry)));
            }
        }
        results
    }
}
