//! Work on a background thread: running a spec's commands, saving outputs and writing a new spec.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use super::init::{InitError, InitRequest};
use super::job::{ProfileClient, ProfileJob};
use super::npy::{escape_file_name, format_file_name};
use super::run::get_saved_path;
use super::spec::CommandOutputs;
use super::watched_spec::SpecVersion;
use super::{LaunchPlan, ProfileMode, ProfileRequest, Spec};
use crate::build::signature::SignatureJob;
use crate::os::ScratchDirectory;
use crate::outcome::Failure;
use crate::output::{OutputError, OutputFile};
use crate::runtime::{BackgroundTask, CancellationToken, EventSink, Job, JobClient};
use crate::yaml::YamlError;

pub struct ProfileTask {
    pub operation: ProfileOperation,
    pub cancellation_token: CancellationToken,
}

pub enum ProfileOperation {
    RunCommands(Arc<Spec>, CommandOutputs),
    /// The job is a template, whose request is replaced.
    SaveOutputs(Arc<SpecVersion>, Box<Job<ProfileJob>>, OutputDestinations),
    /// With a job for each device id, in order of preference.
    WriteSpec(InitRequest, Vec<(String, Job<SignatureJob>)>),
}

#[derive(Debug)]
pub enum ProfileTaskResult {
    Commands(Result<Arc<Spec>, YamlError>),
    Outputs(Result<Vec<PathBuf>, SaveError>),
    NewSpec(Result<PathBuf, InitError>),
}

#[derive(Debug, thiserror::Error)]
pub enum SaveError {
    #[error("the spec has no argument with `output: true`")]
    NoOutputs,
    #[error("{0}: {1}")]
    Directory(PathBuf, io::Error),
    #[error("cannot save the outputs of {0}: {1}")]
    Run(String, Failure),
    #[error(transparent)]
    Write(#[from] OutputError),
}

/// The file of each output of one device.
pub struct OutputDestinations {
    device_id: String,
    files: Vec<(String, OutputFile)>,
}

impl OutputDestinations {
    /// Creates a subdirectory of `directory` for the device. `check_path` applies the overwrite
    /// policy.
    pub fn prepare_files<E: From<SaveError>>(
        directory: &Path,
        device_id: &str,
        plan: &LaunchPlan,
        check_path: impl Fn(&Path) -> Result<OutputFile, E>,
    ) -> Result<Self, E> {
        if plan.program.iter_outputs().next().is_none() {
            return Err(SaveError::NoOutputs.into());
        }
        let directory = directory.join(escape_file_name(&device_id.replace('/', "-")));
        fs::create_dir_all(&directory)
            .map_err(|error| SaveError::Directory(directory.clone(), error))?;
        let mut files = Vec::new();
        for (name, _) in plan.program.iter_outputs() {
            files.push((
                name.into(),
                check_path(&directory.join(format_file_name(name)))?,
            ));
        }
        Ok(Self {
            device_id: device_id.into(),
            files,
        })
    }

    fn run_and_save_outputs(
        &self,
        client: ProfileClient,
        job_template: &Job<ProfileJob>,
        plan: &LaunchPlan,
    ) -> Result<Vec<PathBuf>, SaveError> {
        let to_error = |failure| SaveError::Run(self.device_id.clone(), failure);
        let scratch = ScratchDirectory::new().map_err(|error| to_error(error.into()))?;
        let request = ProfileRequest::new(
            plan.clone(),
            ProfileMode::SaveOutputs(scratch.path().into()),
        );
        if let Some(failure) = client.run_request(job_template, request).failure {
            return Err(to_error(failure));
        }
        let save = |(name, file): &(String, OutputFile)| {
            let content = fs::read(get_saved_path(scratch.path(), name));
            file.write(&content.map_err(|error| to_error(error.into()))?)?;
            Ok(file.requested_path().to_owned())
        };
        self.files.iter().map(save).collect()
    }
}

impl BackgroundTask for ProfileTask {
    type Event = ProfileTaskResult;

    fn run(self, job_client: &JobClient, event_sink: &EventSink<ProfileTaskResult>) {
        let is_cancelled =
            &|| self.cancellation_token.is_cancelled() || job_client.is_shutting_down();
        event_sink.send(match self.operation {
            ProfileOperation::RunCommands(spec, previous_outputs) => ProfileTaskResult::Commands(
                spec.run_commands(&previous_outputs, is_cancelled)
                    .map(Arc::new),
            ),
            ProfileOperation::SaveOutputs(version, template, destinations) => {
                let job_client = ProfileClient {
                    job_client,
                    is_cancelled,
                };
                ProfileTaskResult::Outputs(destinations.run_and_save_outputs(
                    job_client,
                    &template,
                    &version.plan,
                ))
            }
            ProfileOperation::WriteSpec(request, jobs) => {
                ProfileTaskResult::NewSpec(request.write_spec(job_client, jobs, is_cancelled))
            }
        });
    }
}
