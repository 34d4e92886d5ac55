//! The state of the builds: every file on every selected device, with each option set.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use indexmap::{IndexMap, IndexSet};

use super::job::{BuildJob, BuildReport};
use super::launch::{EventConstructor, FirstLaunch};
use super::result::{BuildResult, NO_OPTIMIZATION_FLAG, RetryStatus};
use super::sampling::BuildUpdate;
use super::watched_file::{BuildColumn, FileBuild, LoadedSources, PendingBuild, WatchedFile};
use super::{BuildOptions, CompilerOutput, Source, find_missing_feature};
use crate::devices::Controller;
use crate::outcome::Outcome;
use crate::runtime::{Dispatcher, JobActivity, JobId, JobProgress, JobResult, JobUpdate, RunMode};

/// The timeout for a retry without optimization. A slower build is no workaround.
const RETRY_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct BuildEvent {
    pub(super) job_id: JobId,
    pub(super) update: BuildUpdate,
}

/// Identifies the build that a job belongs to.
#[derive(Clone)]
struct BuildKey {
    path: PathBuf,
    column: BuildColumn,
}

pub struct BuildState {
    pub files: IndexMap<PathBuf, WatchedFile>,
    /// The options of every build.
    pub common_options: BuildOptions,
    /// The additional options of each set. Never empty.
    pub option_sets: Vec<BuildOptions>,
    /// The files that were saved, or had a build finish, since a front end last cleared this set.
    pub changed_paths: IndexSet<PathBuf>,
    /// The specs whose builds include their first launch.
    pub first_launches: HashMap<PathBuf, FirstLaunch>,
    builds_by_job_id: HashMap<JobId, BuildKey>,
    dispatcher: Dispatcher<BuildEvent>,
}

impl BuildState {
    pub fn new(dispatcher: Dispatcher<BuildEvent>) -> Self {
        Self {
            files: IndexMap::new(),
            common_options: BuildOptions::default(),
            option_sets: vec![BuildOptions::default()],
            changed_paths: IndexSet::new(),
            first_launches: HashMap::new(),
            builds_by_job_id: HashMap::new(),
            dispatcher,
        }
    }

    pub fn is_busy(&self) -> bool {
        !self.builds_by_job_id.is_empty()
    }

    pub fn cancel_all_builds(&self) {
        self.dispatcher
            .cancel_jobs(self.builds_by_job_id.keys().copied());
    }

    /// Whether builds may use the driver's cache.
    pub fn uses_cache(&self) -> bool {
        self.dispatcher.uses_build_cache()
    }

    /// Whether this run builds one file on one device, once, and so with a cold compiler.
    pub fn is_single_build(&self) -> bool {
        self.dispatcher.run_mode() == RunMode::Build
            && self
                .files
                .values()
                .map(|file| file.builds.len())
                .sum::<usize>()
                == 1
    }

    fn get_build_mut(&mut self, path: &Path, column: BuildColumn) -> Option<&mut FileBuild> {
        self.files.get_mut(path)?.builds.get_mut(&column)
    }

    /// Cancels the file's build in `target_column`, or in every column if that is `None`.
    pub fn cancel_build(&mut self, path: &Path, target_column: Option<BuildColumn>) {
        let builds = self
            .files
            .get(path)
            .into_iter()
            .flat_map(|file| &file.builds);
        let matching_builds = builds.filter(|(column, _)| {
            target_column.is_none_or(|target_column| target_column == **column)
        });
        self.dispatcher.cancel_jobs(
            matching_builds.filter_map(|(_, build)| Some(build.pending_build.as_ref()?.job_id)),
        );
    }

    pub fn remove_file(&mut self, path: &Path) {
        self.abandon_builds(path, |_| true);
        self.files.shift_remove(path);
    }

    fn abandon_builds(&mut self, path: &Path, is_abandoned: impl Fn(BuildColumn) -> bool) {
        let builds = self
            .files
            .get_mut(path)
            .into_iter()
            .flat_map(|file| &mut file.builds);
        for (_, build) in builds.filter(|(column, _)| is_abandoned(**column)) {
            build.progress = None;
            if let Some(pending) = build.pending_build.take() {
                self.builds_by_job_id.remove(&pending.job_id);
                self.dispatcher.abandon_job(pending.job_id);
            }
        }
    }
}

impl Controller<'_, BuildState> {
    /// Stores a file's new content, and replaces its builds in every column.
    pub fn update_file(&mut self, path: PathBuf, sources: LoadedSources) {
        let create_file = || WatchedFile {
            sources: Ok(Vec::new()),
            read_at: Instant::now(),
            version_number: 0,
            builds: BTreeMap::new(),
        };
        let file = self
            .state
            .files
            .entry(path.clone())
            .or_insert_with(create_file);
        file.sources = sources;
        file.read_at = Instant::now();
        file.version_number += 1;
        self.rebuild_file(&path);
        self.state.changed_paths.insert(path);
    }

    pub fn rebuild_file(&mut self, path: &Path) {
        let columns = self.list_columns(self.inventory);
        self.abandon_builds(path, |_| true);
        let Some(file) = self.state.files.get_mut(path) else {
            return;
        };
        file.builds
            .retain(|column, _| columns.contains(column) && file.sources.is_ok());
        for column in columns {
            self.start_build(path, column);
        }
    }

    /// Starts builds on newly selected devices, and abandons those on deselected devices.
    pub fn sync_with_devices(&mut self) {
        let columns = self.list_columns(self.inventory);
        for path in self.state.files.keys().cloned().collect::<Vec<_>>() {
            self.abandon_builds(&path, |column| !columns.contains(&column));
            let builds = &mut self.state.files[&path].builds;
            builds.retain(|column, _| columns.contains(column));
            let missing_columns: Vec<BuildColumn> = columns
                .iter()
                .filter(|column| !builds.contains_key(column))
                .copied()
                .collect();
            for column in missing_columns {
                self.start_build(&path, column);
            }
        }
    }

    fn start_build(&mut self, path: &Path, column: BuildColumn) {
        let sources = self
            .state
            .files
            .get(path)
            .and_then(|file| file.sources.as_ref().ok());
        if let Some(source) = sources
            .and_then(|sources| sources.get(column.option_set_index))
            .cloned()
        {
            self.submit_build(path, column, source, false);
        }
    }

    fn submit_build(
        &mut self,
        path: &Path,
        column: BuildColumn,
        source: Arc<Source>,
        is_retry: bool,
    ) {
        let (Some(file), Some(device)) = (
            self.state.files.get_mut(path),
            self.inventory.find_device(column.device_key),
        ) else {
            return;
        };
        let build_job = BuildJob {
            device_index: column.device_key.device_index,
            source: source.clone(),
            should_warm_up: false,
        };
        let mut job = device.create_job(&self.state.dispatcher, build_job);
        // A file that was just saved has priority over the initial builds of a large directory.
        job.is_urgent = file.builds.contains_key(&column);
        if is_retry {
            job.limits.step_timeout = job.limits.step_timeout.min(RETRY_TIMEOUT);
        }
        let to_event: EventConstructor = |job_id, update| BuildEvent {
            job_id,
            update: BuildUpdate::Job(update),
        };
        let dispatcher = &self.state.dispatcher;
        let job = match self.state.first_launches.get(path) {
            Some(launch) if launch.is_allowed_on(device) => launch
                .launch_submitter
                .submit_job(dispatcher, job, to_event),
            _ => dispatcher.submit_job(job, to_event),
        };
        self.state.builds_by_job_id.insert(
            job,
            BuildKey {
                path: path.to_owned(),
                column,
            },
        );
        let pending = PendingBuild {
            job_id: job,
            source,
            is_retry,
            compiler_output: CompilerOutput::default(),
            artifact: None,
            stacks: Default::default(),
        };
        file.builds.entry(column).or_default().pending_build = Some(pending);
    }

    pub fn apply_event(&mut self, BuildEvent { job_id: id, update }: BuildEvent) {
        let Some(BuildKey { path, column }) = self.state.builds_by_job_id.get(&id).cloned() else {
            return;
        };
        let BuildState {
            files, dispatcher, ..
        } = &mut *self.state;
        let Some(build) = files
            .get_mut(&path)
            .and_then(|file| file.builds.get_mut(&column))
        else {
            return;
        };
        let stacks = build
            .pending_build
            .as_mut()
            .map(|pending| &mut pending.stacks);
        let Some(update) = stacks.and_then(|stacks| stacks.apply_update(id, update, dispatcher))
        else {
            return;
        };
        match (update, &mut build.pending_build) {
            (JobUpdate::StatusChanged(status), Some(_)) => {
                JobProgress::record_status(&mut build.progress, status)
            }
            (JobUpdate::Report(BuildReport::Compiled(compiler_output)), Some(pending)) => {
                pending.compiler_output = compiler_output
            }
            (JobUpdate::Report(BuildReport::Artifact(artifact)), Some(pending)) => {
                pending.artifact = Some(artifact)
            }
            (JobUpdate::Finished(job_result), _) => {
                self.state.builds_by_job_id.remove(&id);
                self.finish_build(&path, column, job_result);
                self.state.changed_paths.insert(path);
            }
            _ => {}
        }
    }

    fn finish_build(&mut self, path: &Path, column: BuildColumn, job_result: JobResult) {
        let (Some(device), Some(build)) = (
            self.inventory.find_device(column.device_key),
            self.state.get_build_mut(path, column),
        ) else {
            return;
        };
        let Some(PendingBuild {
            source,
            is_retry,
            compiler_output: compiled,
            artifact: product,
            stacks,
            ..
        }) = build.pending_build.take()
        else {
            return;
        };
        let activity = match build
            .progress
            .take()
            .and_then(|progress| progress.classify_activity())
        {
            // Time spent waiting for a core counts towards no limit, so it cannot explain an
            // outcome.
            Some(JobActivity::Starved { .. }) => Some(JobActivity::Busy),
            activity => activity,
        };
        let outcome = job_result.outcome();
        let seconds = job_result.build_time.as_secs_f64();
        let has_host_error = job_result.host_error.is_some();
        if is_retry {
            if let Some(result) = &mut build.result {
                result.retry_status = Some(RetryStatus::Finished {
                    outcome,
                    build_seconds: seconds,
                });
            }
        } else {
            let missing_feature = match outcome {
                Outcome::Ok | Outcome::Failed => find_missing_feature(
                    &source.options.flags,
                    &compiled,
                    product.as_ref(),
                    &device.info,
                ),
                _ => None,
            };
            let result = BuildResult {
                source: source.clone(),
                job_result,
                compiler_output: compiled,
                artifact: product,
                missing_feature,
                compiler_activity: activity,
                stack_profile: stacks.stack_profile.clone(),
                retry_status: None,
            };
            let result = build.store_result(result);
            if result.is_compiler_fault() && !source.options.has_flag(NO_OPTIMIZATION_FLAG) {
                result.retry_status = Some(RetryStatus::Running);
                let mut source = Source::clone(&source);
                source.options.flags.push(NO_OPTIMIZATION_FLAG.into());
                return self.submit_build(path, column, Arc::new(source), true);
            }
        }
        // A cold build is several times slower, so a lost worker is replaced before the next save.
        let is_worker_lost = !matches!(
            outcome,
            Outcome::Ok | Outcome::Failed | Outcome::Unsupported
        );
        if is_worker_lost && !has_host_error && self.dispatcher.run_mode() == RunMode::Watch {
            self.dispatcher
                .submit_detached_job(device.create_compiler_query(&self.dispatcher));
        }
    }
}
