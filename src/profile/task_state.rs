//! Starts background tasks, and tracks which commands the user has allowed.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::init::{InitError, InitRequest};
use super::job::ProfileJob;
use super::spec::{CommandOutputs, SpecCommands};
use super::state::{ProfileEvent, Profiles};
use super::task::{
    OutputDestinations, ProfileOperation, ProfileTask, ProfileTaskResult, SaveError,
};
use super::watched_spec::{SpecError, SpecVersion};
use super::{ProfileMode, ProfileRequest, Spec};
use crate::build::signature::SignatureJob;
use crate::devices::{Controller, Device};
use crate::opencl::DeviceKind;
use crate::runtime::{CancellationToken, JobId};

#[derive(Default)]
pub struct ProfileTaskState {
    running_tasks: HashMap<JobId, CancellationToken>,
    /// The specs whose commands `--allow-commands` allows, as they are when first read.
    pub preauthorized_paths: Vec<PathBuf>,
    /// Results for a front end to take.
    pub saved_outputs: Vec<Result<Vec<PathBuf>, SaveError>>,
    pub new_specs: Vec<Result<PathBuf, InitError>>,
}

impl ProfileTaskState {
    pub fn is_busy(&self) -> bool {
        !self.running_tasks.is_empty()
    }

    pub fn cancel_all_tasks(&self) {
        self.running_tasks
            .values()
            .for_each(CancellationToken::cancel);
    }
}

/// The commands of one watched spec.
#[derive(Debug, Default)]
pub struct CommandState {
    allowed_commands: SpecCommands,
    latest_outputs: CommandOutputs,
    running_task: Option<(JobId, CancellationToken)>,
}

impl CommandState {
    /// For a spec whose commands have run with the user's permission.
    pub fn from_completed_spec(spec: &Spec) -> Self {
        Self {
            allowed_commands: spec.commands().clone(),
            latest_outputs: spec.command_outputs().clone(),
            running_task: None,
        }
    }

    pub fn is_running(&self) -> bool {
        self.running_task.is_some()
    }

    pub fn is_allowed(&self, commands: &SpecCommands) -> bool {
        self.allowed_commands == *commands
    }

    pub fn cancel_commands(&self) {
        if let Some((_, cancellation)) = &self.running_task {
            cancellation.cancel();
        }
    }
}

impl Controller<'_, Profiles> {
    fn spawn_task(&mut self, operation: ProfileOperation) -> (JobId, CancellationToken) {
        let (id, cancellation) = (JobId::generate(), CancellationToken::default());
        self.tasks.running_tasks.insert(id, cancellation.clone());
        let task = ProfileTask {
            operation,
            cancellation_token: cancellation.clone(),
        };
        self.dispatcher
            .spawn_task(task, move |result| ProfileEvent::Task(id, result));
        (id, cancellation)
    }

    /// Replaces a spec's content, and runs it once its commands, if any, have been allowed and run.
    pub fn save_spec(&mut self, path: &Path, spec: Result<Arc<Spec>, SpecError>) {
        let preauthorized_paths = self
            .tasks
            .preauthorized_paths
            .extract_if(.., |other| other == path);
        let is_preallowed = preauthorized_paths.count() > 0;
        let state = &mut self.get_or_insert_spec(path).command_state;
        state.cancel_commands();
        state.running_task = None;
        if let Ok(spec) = &spec
            && let Some(commands) = spec.get_pending_commands()
            && (is_preallowed || state.is_allowed(commands))
        {
            return self.run_commands(path, spec.clone());
        }
        self.set_spec(path, spec);
    }

    /// Does nothing unless `commands`, which the user has seen, are still those of the spec.
    pub fn allow_commands(&mut self, path: &Path, commands: &SpecCommands) {
        let profile = self.get_or_insert_spec(path);
        if let Some(spec) = profile.spec.clone()
            && spec.get_pending_commands() == Some(commands)
            && !profile.command_state.is_running()
        {
            self.run_commands(path, spec);
        }
    }

    fn run_commands(&mut self, path: &Path, spec: Arc<Spec>) {
        let previous_outputs = self
            .get_or_insert_spec(path)
            .command_state
            .latest_outputs
            .clone();
        let task = self.spawn_task(ProfileOperation::RunCommands(
            spec.clone(),
            previous_outputs,
        ));
        let profile = self.get_or_insert_spec(path);
        profile.command_state.allowed_commands = spec.commands().clone();
        profile.command_state.running_task = Some(task);
        profile.spec = Some(spec);
        self.set_version(path, Err(SpecError::RunningCommands));
    }

    /// Runs `version` once more on `device`, and writes its outputs.
    pub fn save_outputs(
        &mut self,
        version: Arc<SpecVersion>,
        device: &Device,
        destinations: OutputDestinations,
    ) {
        let request = ProfileRequest::new(version.plan.clone(), ProfileMode::Verify);
        let template = ProfileJob::create_job(&self.dispatcher, device, request);
        self.spawn_task(ProfileOperation::SaveOutputs(
            version,
            template.into(),
            destinations,
        ));
    }

    /// Asks the selected devices' compilers for the signature, until one gives it.
    pub fn write_new_spec(&mut self, request: InitRequest) {
        let mut devices = self.inventory.list_selected_devices();
        devices.sort_by_key(|device| {
            (
                device.info.capabilities.kind == DeviceKind::Simulator,
                device.key,
            )
        });
        let create_job = |device: &Device| {
            let work = SignatureJob {
                device_index: device.key.device_index,
                source: request.source.clone(),
            };
            (device.id.clone(), device.create_job(&self.dispatcher, work))
        };
        let jobs = devices.into_iter().map(create_job).collect();
        self.spawn_task(ProfileOperation::WriteSpec(request, jobs));
    }

    pub fn finish_task(&mut self, id: JobId, result: ProfileTaskResult) {
        self.tasks.running_tasks.remove(&id);
        match result {
            ProfileTaskResult::Outputs(result) => self.tasks.saved_outputs.push(result),
            ProfileTaskResult::NewSpec(result) => self.tasks.new_specs.push(result),
            ProfileTaskResult::Commands(result) => {
                let Some(profile) = self.specs.values_mut().find(|profile| {
                    let task = profile.command_state.running_task.as_ref();
                    task.is_some_and(|(task_id, _)| *task_id == id)
                }) else {
                    return;
                };
                let path = profile.path.clone();
                profile.command_state.running_task = None;
                match result {
                    Ok(spec) => {
                        profile.command_state = CommandState::from_completed_spec(&spec);
                        self.set_spec(&path, Ok(spec));
                    }
                    // The spec stays, so that its commands can run again.
                    Err(error) => self.set_version(&path, Err(error.into())),
                }
            }
        }
    }
}
