//! Reloads the user's files whenever one of them, or one of its dependencies, is saved.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use notify::event::{AccessKind, AccessMode, ModifyKind, RenameMode};
use notify::{EventKind, RecursiveMode, Watcher as _};

use crate::build::watched_file::LoadedSources;
use crate::build::{BuildOptions, SourceReader, expand_paths, files};
use crate::profile::spec::{Spec, SpecOverrides, is_spec_path};
use crate::profile::watched_spec::SpecError;
use crate::runtime::{BackgroundTask, Dispatcher, EventSink, JobClient};

/// The debounce delays after an event that completes a save, and after any other event.
const SAVE_COMPLETE_DELAY: Duration = Duration::from_millis(4);
const SAVE_IN_PROGRESS_DELAY: Duration = Duration::from_millis(150);
/// A file that is written continuously is still reloaded at this interval.
const MAX_DEBOUNCE_DELAY: Duration = Duration::from_secs(1);
const HEADER_EXTENSIONS: [&str; 6] = ["h", "hpp", "hcl", "clh", "cl", "inc"];

/// One file, read once for each set of options.
#[derive(Clone, Debug)]
pub struct LoadedFile {
    pub path: PathBuf,
    /// For a spec, its source under its first parameters.
    pub sources: LoadedSources,
    pub spec: Option<Result<Arc<Spec>, SpecError>>,
}

/// The build options and parameter overrides that files are loaded with.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LoadOptions {
    pub option_sets: Vec<BuildOptions>,
    pub parameter_values: Vec<(String, String)>,
}

impl LoadOptions {
    /// Every path that reading `path` depends on: sources, headers and data files. `source`
    /// replaces a spec's own.
    pub fn list_input_paths(&self, path: &Path, source: Option<&Path>) -> Vec<PathBuf> {
        let mut inputs = BTreeSet::new();
        let mut reader = SourceReader::default();
        // A file that fails to parse has still listed what it read up to the error.
        for options in &self.option_sets {
            if is_spec_path(path) {
                let options = options.clone();
                let sets = self.parameter_values.clone();
                let overrides = SpecOverrides {
                    build_options: options,
                    parameter_values: sets,
                    source_path: source.map(Into::into),
                };
                let _ = Spec::read_file(path, &overrides, &mut reader, &mut inputs);
            } else {
                let _ = reader.read_source(path, options, &mut inputs);
            }
        }
        inputs.into_iter().collect()
    }
}

#[derive(Clone, Debug)]
pub enum FileEvent {
    Saved(LoadedFile),
    /// The file was removed from a watched directory.
    Removed(PathBuf),
    /// Saves may be missed, for this reason.
    WatchFailed(String),
}

enum WatcherMessage {
    FileSystem(notify::Event),
    Watch(Vec<PathBuf>, LoadOptions),
    Stop,
}

/// What a file depends on.
#[derive(Default)]
struct FileDependencies {
    paths: BTreeSet<PathBuf>,
    /// Every header in these is a dependency, because some includes could not be resolved.
    header_directories: BTreeSet<PathBuf>,
}

impl FileDependencies {
    /// Creating or removing a directory affects every path under it.
    fn is_affected_by(&self, changed: &Path) -> bool {
        let is_header = || {
            changed.extension().is_some_and(|extension| {
                HEADER_EXTENSIONS
                    .iter()
                    .any(|header_extension| extension == *header_extension)
            })
        };
        self.paths
            .range(changed.to_owned()..)
            .next()
            .is_some_and(|path| path.starts_with(changed))
            || (is_header()
                && changed
                    .parent()
                    .is_some_and(|parent| self.header_directories.contains(parent)))
    }
}

fn load_file(
    reader: &mut SourceReader,
    path: &Path,
    load_options: &LoadOptions,
) -> (LoadedFile, FileDependencies) {
    let mut dependencies = FileDependencies::default();
    let mut spec = None;
    let read = |options: &BuildOptions| {
        if !is_spec_path(path) {
            return Ok(Arc::new(reader.read_source(
                path,
                options,
                &mut dependencies.paths,
            )?));
        }
        let overrides = SpecOverrides {
            build_options: options.clone(),
            parameter_values: load_options.parameter_values.clone(),
            source_path: None,
        };
        let read = Spec::read_file(path, &overrides, reader, &mut dependencies.paths).map(Arc::new);
        spec.get_or_insert(read.clone().map_err(SpecError::from));
        let spec = read?;
        Ok(spec.create_source(&spec.first_combination))
    };
    let sources: LoadedSources = load_options.option_sets.iter().map(read).collect();
    let unresolved_sources = sources
        .iter()
        .flatten()
        .filter(|source| !source.is_self_contained);
    dependencies.header_directories = unresolved_sources
        .flat_map(|source| &source.include_directories)
        .flat_map(|directory| files::list_subdirectories(directory))
        .collect();
    (
        LoadedFile {
            path: path.to_owned(),
            sources,
            spec,
        },
        dependencies,
    )
}

/// Reads files once, without watching them.
pub fn load_files<'a>(
    paths: impl IntoIterator<Item = &'a PathBuf>,
    load_options: &LoadOptions,
) -> Vec<LoadedFile> {
    let mut reader = SourceReader::default();
    paths
        .into_iter()
        .map(|path| load_file(&mut reader, path, load_options).0)
        .collect()
}

pub struct FileWatcher(Sender<WatcherMessage>);

impl FileWatcher {
    pub fn start(dispatcher: &Dispatcher<FileEvent>) -> Self {
        let (sender, messages) = mpsc::channel();
        dispatcher.spawn_task(
            WatchTask {
                message_sender: sender.clone(),
                message_receiver: messages,
            },
            std::convert::identity,
        );
        Self(sender)
    }

    /// Replaces the watched paths. New files are reported as saved, and all files are if the
    /// options have changed.
    pub fn set_paths(&self, paths: Vec<PathBuf>, load_options: LoadOptions) {
        let _ = self.0.send(WatcherMessage::Watch(paths, load_options));
    }
}

impl Drop for FileWatcher {
    fn drop(&mut self) {
        let _ = self.0.send(WatcherMessage::Stop);
    }
}

struct WatchTask {
    message_sender: Sender<WatcherMessage>,
    message_receiver: Receiver<WatcherMessage>,
}

impl BackgroundTask for WatchTask {
    type Event = FileEvent;

    const IS_JOINED_AT_EXIT: bool = false;

    fn run(self, _: &JobClient, sink: &EventSink<FileEvent>) {
        let notifier = notify::recommended_watcher(move |event: notify::Result<_>| {
            if let Ok(event) = event {
                let _ = self.message_sender.send(WatcherMessage::FileSystem(event));
            }
        });
        let mut state = WatcherThread {
            notifier,
            event_sink: sink.clone(),
            path_arguments: Vec::new(),
            load_options: LoadOptions::default(),
            dependencies_by_file: IndexMap::new(),
            scanned_directories: HashSet::new(),
            watched_directories: HashSet::new(),
        };
        state.run(&self.message_receiver);
    }
}

struct WatcherThread {
    notifier: notify::Result<notify::RecommendedWatcher>,
    event_sink: EventSink<FileEvent>,
    path_arguments: Vec<PathBuf>,
    load_options: LoadOptions,
    dependencies_by_file: IndexMap<PathBuf, FileDependencies>,
    /// The canonical paths of the directories under the arguments.
    scanned_directories: HashSet<PathBuf>,
    watched_directories: HashSet<PathBuf>,
}

impl WatcherThread {
    fn run(&mut self, messages: &Receiver<WatcherMessage>) {
        let mut stale_files: HashSet<PathBuf> = HashSet::new();
        let mut needs_rescan = false;
        // When the first unhandled event came, and when to act.
        let mut debounce_window: Option<(Instant, Instant)> = None;
        loop {
            let now = Instant::now();
            if debounce_window.is_some_and(|(_, deadline)| deadline <= now) {
                debounce_window = None;
                self.reload_files(
                    std::mem::take(&mut stale_files),
                    std::mem::take(&mut needs_rescan),
                );
            }
            match messages
                .recv_timeout(debounce_window.map_or(Duration::MAX, |(_, deadline)| deadline - now))
            {
                Ok(WatcherMessage::Stop) | Err(mpsc::RecvTimeoutError::Disconnected) => return,
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                Ok(WatcherMessage::Watch(arguments, load_options)) => {
                    let stale_files = if load_options == self.load_options {
                        HashSet::new()
                    } else {
                        self.dependencies_by_file.keys().cloned().collect()
                    };
                    self.path_arguments = arguments;
                    self.load_options = load_options;
                    self.reload_files(stale_files, true);
                }
                Ok(WatcherMessage::FileSystem(event)) => {
                    let Some(delay) = get_debounce_delay(&event) else {
                        continue;
                    };
                    let (affected_files, affects_file_list) = self.find_affected_files(&event);
                    if !affected_files.is_empty() || affects_file_list {
                        stale_files.extend(affected_files);
                        needs_rescan |= affects_file_list;
                        let first_event_at = debounce_window
                            .map_or_else(Instant::now, |(first_event_at, _)| first_event_at);
                        debounce_window = Some((
                            first_event_at,
                            (Instant::now() + delay).min(first_event_at + MAX_DEBOUNCE_DELAY),
                        ));
                    }
                }
            }
        }
    }

    /// The files that an event makes stale, and whether it may add or remove one.
    fn find_affected_files(&mut self, event: &notify::Event) -> (Vec<PathBuf>, bool) {
        // A directory that was replaced has lost its watch.
        if matches!(
            event.kind,
            EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(_))
        ) {
            self.watched_directories
                .retain(|directory| !event.paths.iter().any(|path| directory.starts_with(path)));
        }
        let is_affected = |dependencies: &FileDependencies| {
            event.need_rescan()
                || event
                    .paths
                    .iter()
                    .any(|path| dependencies.is_affected_by(path))
        };
        let affected_files = self
            .dependencies_by_file
            .iter()
            .filter(|(_, dependencies)| is_affected(dependencies))
            .map(|(path, _)| path.clone());
        let affects_file_list = |path: &PathBuf| {
            path.parent()
                .is_some_and(|parent| self.scanned_directories.contains(parent))
                && !files::is_hidden_path(path)
                && (files::is_kernel_file(path)
                    || path.is_dir()
                    || self.scanned_directories.contains(path))
        };
        (
            affected_files.collect(),
            event.need_rescan() || event.paths.iter().any(affects_file_list),
        )
    }

    fn reload_files(&mut self, mut stale_files: HashSet<PathBuf>, needs_rescan: bool) {
        if needs_rescan {
            self.scan_arguments(&mut stale_files);
        }
        // A file is read again if that revealed a new directory to watch, so that no save is missed
        // before the watch starts.
        let mut changes = Vec::new();
        for _ in 0..2 {
            let mut reader = SourceReader::default();
            changes.clear();
            for (path, dependencies) in self
                .dependencies_by_file
                .iter_mut()
                .filter(|(path, _)| stale_files.contains(*path))
            {
                let loaded;
                (loaded, *dependencies) = load_file(&mut reader, path, &self.load_options);
                changes.push(FileEvent::Saved(loaded));
            }
            if !self.watch_directories() {
                break;
            }
        }
        for change in changes {
            self.event_sink.send(change);
        }
    }

    fn scan_arguments(&mut self, stale_files: &mut HashSet<PathBuf>) {
        let mut current_files = IndexMap::new();
        self.scanned_directories.clear();
        for argument in &self.path_arguments {
            let expansion = expand_paths(std::slice::from_ref(argument)).unwrap_or_else(|_| {
                // Loading it reports the error in its panes.
                files::PathExpansion {
                    file_paths: [argument.clone()].into(),
                    directories: Vec::new(),
                }
            });
            self.scanned_directories.extend(
                expansion
                    .directories
                    .iter()
                    .filter_map(|directory| directory.canonicalize().ok()),
            );
            for path in expansion.file_paths.into_iter() {
                if current_files.contains_key(&path) {
                    continue;
                }
                let previous_dependencies = self.dependencies_by_file.swap_remove(&path);
                if previous_dependencies.is_none() {
                    stale_files.insert(path.clone());
                }
                current_files.insert(path, previous_dependencies.unwrap_or_default());
            }
        }
        for path in std::mem::replace(&mut self.dependencies_by_file, current_files).into_keys() {
            self.event_sink.send(FileEvent::Removed(path));
        }
    }

    /// Watches directories, since editors replace files. Returns whether any is new.
    fn watch_directories(&mut self) -> bool {
        let all_dependencies = self.dependencies_by_file.values();
        let parents = all_dependencies
            .clone()
            .flat_map(|dependencies| &dependencies.paths)
            .filter_map(|path| path.parent());
        let header_directories = all_dependencies
            .flat_map(|dependencies| &dependencies.header_directories)
            .chain(&self.scanned_directories)
            .map(PathBuf::as_path);
        let required_directories: HashSet<&Path> = parents.chain(header_directories).collect();
        let mut has_new_directory = false;
        // For a directory that does not exist yet, watch its nearest existing ancestor.
        for directory in required_directories
            .into_iter()
            .filter_map(|directory| directory.ancestors().find(|directory| directory.is_dir()))
        {
            if self.watched_directories.insert(directory.to_owned()) {
                has_new_directory = true;
                let reason = match &mut self.notifier {
                    Ok(notifier) => notifier
                        .watch(directory, RecursiveMode::NonRecursive)
                        .err()
                        .map(|error| error.to_string()),
                    Err(error) => Some(error.to_string()),
                };
                if let Some(reason) = reason {
                    self.event_sink.send(FileEvent::WatchFailed(format!(
                        "cannot watch {} for changes: {reason}",
                        directory.display()
                    )));
                }
            }
        }
        has_new_directory
    }
}

fn get_debounce_delay(event: &notify::Event) -> Option<Duration> {
    match event.kind {
        EventKind::Access(AccessKind::Close(AccessMode::Write)) => Some(SAVE_COMPLETE_DELAY),
        EventKind::Modify(ModifyKind::Name(RenameMode::To)) => Some(SAVE_COMPLETE_DELAY),
        // Reading causes events too, and a rename is also reported as separate From and To events.
        EventKind::Access(_)
        | EventKind::Modify(ModifyKind::Metadata(_) | ModifyKind::Name(RenameMode::Both)) => None,
        _ => Some(SAVE_IN_PROGRESS_DELAY),
    }
}
