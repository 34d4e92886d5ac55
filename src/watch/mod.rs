//! Watches the user's kernel files and specs, and passes each save to builds or profiles.

mod watcher;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use watcher::FileWatcher;
pub use watcher::{FileEvent, LoadOptions, LoadedFile, load_files};

use crate::build::state::BuildState;
use crate::devices::{Controller, Inventory};
use crate::profile::spec::{Spec, is_spec_path};
use crate::profile::state::Profiles;
use crate::runtime::{Dispatcher, RunMode};
use crate::trace::SavedSource;

pub struct WatchState {
    /// The files and directories that the user specified.
    pub path_arguments: Vec<PathBuf>,
    /// Whether a saved spec is run. Otherwise, or once the user has asked for it, it is built.
    pub should_run_specs: bool,
    /// Whether a spec's build includes its first launch, and whether it does on GPUs.
    pub launches_specs: bool,
    pub may_use_gpus: bool,
    /// The source that was last added from a trace.
    traced_source_path: Option<PathBuf>,
    watcher: Option<FileWatcher>,
    dispatcher: Dispatcher<FileEvent>,
}

impl WatchState {
    pub fn new(dispatcher: Dispatcher<FileEvent>) -> Self {
        Self {
            path_arguments: Vec::new(),
            should_run_specs: false,
            launches_specs: false,
            may_use_gpus: false,
            traced_source_path: None,
            watcher: None,
            dispatcher,
        }
    }
}

impl LoadOptions {
    pub fn new(builds: &BuildState, profiles: &Profiles) -> Self {
        let option_sets = builds
            .option_sets
            .iter()
            .map(|extra| builds.common_options.merged_with(extra))
            .collect();
        Self {
            option_sets,
            parameter_values: profiles.fixed_parameters.clone(),
        }
    }
}

pub struct WatchController<'a> {
    pub state: &'a mut WatchState,
    pub inventory: &'a Inventory,
    pub builds: &'a mut BuildState,
    pub profiles: &'a mut Profiles,
}

impl WatchController<'_> {
    fn builds_mut(&mut self) -> Controller<'_, BuildState> {
        Controller::new(self.builds, self.inventory)
    }

    /// Reads the arguments with the current options, now and at each save.
    pub fn start_watching(&mut self) {
        let WatchState {
            path_arguments: arguments,
            should_run_specs: runs_specs,
            watcher,
            dispatcher,
            ..
        } = &mut *self.state;
        if !*runs_specs || arguments.iter().any(|path| !is_spec_path(path)) {
            dispatcher.set_run_mode(RunMode::Watch);
        }
        let watcher = watcher.get_or_insert_with(|| FileWatcher::start(dispatcher));
        watcher.set_paths(
            arguments.clone(),
            LoadOptions::new(self.builds, self.profiles),
        );
    }

    pub fn apply_file_event(&mut self, file_event: FileEvent) {
        match file_event {
            FileEvent::Saved(LoadedFile {
                path,
                sources,
                spec,
            }) => {
                self.update_first_launch(&path, spec.iter().flatten().next().map(Arc::as_ref));
                let spec = if self.state.should_run_specs {
                    spec
                } else {
                    None
                };
                if spec.is_none() || self.builds.files.contains_key(&path) {
                    self.builds_mut().update_file(path.clone(), sources);
                }
                if let Some(spec) = spec {
                    Controller::new(self.profiles, self.inventory).save_spec(&path, spec);
                }
            }
            FileEvent::Removed(path) => self.builds.remove_file(&path),
            FileEvent::WatchFailed(reason) => self.state.dispatcher.post_notice(reason),
        }
    }

    /// A spec that is run has its first launch in its builds too, on the same devices.
    fn update_first_launch(&mut self, path: &Path, spec: Option<&Spec>) {
        self.builds.first_launches.remove(path);
        if (self.state.launches_specs || self.state.should_run_specs)
            && let Some(spec) = spec
            && let Ok(plan) = spec.create_plan(&spec.first_configuration())
        {
            let profile = self.profiles.specs.get(path);
            let may_use_gpus =
                self.state.may_use_gpus || profile.is_some_and(|profile| profile.may_use_gpus);
            self.builds
                .first_launches
                .insert(path.into(), plan.into_first_launch(may_use_gpus));
        }
    }

    /// Prepares to build a traced source on every device. Returns its path, if it is to be watched.
    ///
    /// Watched files share their options. Beside the user's files, or if it is linked from several
    /// units, the source is therefore built once, with its own options.
    pub fn add_traced_source(&mut self, saved: &SavedSource) -> Option<PathBuf> {
        if let Some(previous) = self.state.traced_source_path.replace(saved.path.clone()) {
            self.state.path_arguments.retain(|path| *path != previous);
            self.builds.remove_file(&previous);
            // The watcher then reads it again if it is added again.
            self.start_watching();
        }
        if self.state.path_arguments.is_empty() && saved.linkage.is_none() {
            self.builds.common_options = saved.build_options.clone();
            return Some(saved.path.clone());
        }
        let read_source = |extra| {
            let mut source = saved.read_source()?;
            source.options = source.options.merged_with(extra);
            Ok(Arc::new(source))
        };
        let sources = self.builds.option_sets.iter().map(read_source).collect();
        self.builds_mut().update_file(saved.path.clone(), sources);
        None
    }
}
