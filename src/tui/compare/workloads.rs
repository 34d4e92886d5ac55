//! Collects the files and benchmarks of other screens for a comparison or a snapshot.

use std::sync::Arc;

use crate::app::AppState;
use crate::bench::{BenchmarkKind, Task, conv, filter, peak, transport};
use crate::compare::source::is_kernel_or_spec;
use crate::tui::keymap::Action;

/// The valid kernel files and specs on the Builds and Profile screens, as operands.
pub fn list_watched_files(app_state: &AppState) -> Vec<String> {
    let files = app_state.builds().files.iter();
    let kernel_paths = files
        .filter(|(_, file)| file.sources.is_ok())
        .map(|(path, _)| path);
    let profiles = app_state.profiles().specs.iter();
    let spec_paths = profiles
        .filter(|(_, profile)| profile.current_version.is_ok())
        .map(|(path, _)| path);
    kernel_paths
        .chain(spec_paths)
        .filter(|path| is_kernel_or_spec(path))
        .map(|path| path.display().to_string())
        .collect()
}

/// Whether any valid spec on the Profile screen is not yet allowed to run on a GPU.
pub fn has_gpu_restricted_spec(app_state: &AppState) -> bool {
    let mut profiles = app_state.profiles().specs.values();
    profiles.any(|profile| profile.current_version.is_ok() && !profile.may_use_gpus)
}

/// The tasks of the benchmark that `action` starts: those that the Bench screen last ran, or else
/// the default ones. `None` if `action` starts no benchmark.
pub fn plan_benchmark(action: Action, app_state: &AppState) -> Option<Vec<Arc<Task>>> {
    let (kind, default_tasks): (BenchmarkKind, Vec<Task>) = match action {
        Action::Conv => {
            let layers = conv::plan_tasks(&Default::default()).into_iter().flatten();
            (BenchmarkKind::Conv, layers.map(Task::Conv).collect())
        }
        Action::Transport => {
            let trackers = transport::plan_tasks(&Default::default())
                .into_iter()
                .flatten();
            (
                BenchmarkKind::Transport,
                trackers.map(Task::Transport).collect(),
            )
        }
        Action::Peak => {
            let subjects = peak::plan_tasks(&[]).into_iter().flatten();
            (BenchmarkKind::Peak, subjects.map(Task::Peak).collect())
        }
        Action::Filter => {
            let filters = filter::plan_tasks(&Default::default()).into_iter();
            (BenchmarkKind::Filter, filters.map(Task::Filter).collect())
        }
        _ => return None,
    };
    Some(
        match app_state
            .benches()
            .sections
            .iter()
            .find(|section| section.kind == kind)
        {
            Some(section) => section.tasks().to_vec(),
            None => default_tasks.into_iter().map(Arc::new).collect(),
        },
    )
}
