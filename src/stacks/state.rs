//! The state of `attach`: one running program that is being sampled.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::task::ProfileUpdate;
use super::{ProcessActivity, SamplingScope, SamplingTask, StackProfile};
use crate::devices::{Inventory, quote_for_shell};
use crate::os::introspection::{AccessError, ProcessIdentity, TargetProcess};
use crate::runtime::{BackgroundTask, CancellationToken, Dispatcher, EventSink, JobClient, JobId};

#[derive(Debug)]
pub struct AttachEvent {
    task_id: JobId,
    update: AttachUpdate,
}

#[derive(Debug)]
pub enum AttachUpdate {
    Described(Result<ProgramDescription, AccessError>),
    Sampled(ProfileUpdate),
}

#[derive(Clone, Debug, Default)]
pub struct ProgramDescription {
    pub command_line: Vec<String>,
    /// The code that the process and its descendants have mapped.
    pub mapped_paths: Vec<PathBuf>,
}

impl ProgramDescription {
    /// Fails if the process cannot be sampled.
    pub fn from_pid(pid: u32) -> Result<Self, AccessError> {
        let identity = ProcessIdentity::from_pid(pid)?;
        TargetProcess::open(identity.pid)?;
        let mut mapped_paths = Vec::new();
        for (pid, _) in crate::os::introspection::list_process_tree(identity.pid) {
            if let Ok(process) = TargetProcess::open(pid) {
                mapped_paths.extend(
                    process
                        .memory_map
                        .iter_executable_mappings()
                        .map(|code| code.path.clone()),
                );
            }
        }
        Ok(Self {
            command_line: identity.read_command_line(),
            mapped_paths,
        })
    }
}

pub struct AttachTask(SamplingTask);

impl BackgroundTask for AttachTask {
    type Event = AttachUpdate;

    const IS_JOINED_AT_EXIT: bool = SamplingTask::IS_JOINED_AT_EXIT;

    fn run(self, job_client: &JobClient, event_sink: &EventSink<AttachUpdate>) {
        let description = ProgramDescription::from_pid(self.0.pid);
        let is_accessible = description.is_ok();
        event_sink.send(AttachUpdate::Described(description));
        if is_accessible {
            self.0
                .run(job_client, &event_sink.map_events(AttachUpdate::Sampled));
        }
    }
}

pub struct AttachSession {
    pub pid: u32,
    pub description: ProgramDescription,
    pub profile: Arc<StackProfile>,
    /// Why sampling could not start.
    pub error: Option<AccessError>,
    pub is_finished: bool,
    task_id: JobId,
    cancellation_token: CancellationToken,
}

impl AttachSession {
    pub fn format_command_line(&self) -> String {
        let arguments = self.description.command_line.iter().map(quote_for_shell);
        Vec::from_iter(arguments).join(" ")
    }

    /// The device ids of the driver that the stacks are in. A loader loads every driver, so the
    /// loaded ones count only if no thread is in any.
    pub fn list_device_ids<'a>(&self, inventory: &'a Inventory) -> Vec<&'a str> {
        let profile = &self.profile;
        let get_path = |id| Some(profile.get_function(id).library.as_ref()?.path.as_path());
        let sampled: Vec<&Path> = (profile.sample_counts_by_stack.keys().flatten())
            .filter_map(|&id| get_path(id))
            .collect();
        let in_call: Vec<&Path> = (profile.thread_stacks.iter().take(1))
            .flat_map(|thread| {
                thread
                    .frames
                    .iter()
                    .filter_map(|frame| get_path(frame.function_id))
            })
            .collect();
        let mapped = self.description.mapped_paths.iter().map(PathBuf::as_path);
        let list_ids = |paths: Vec<&Path>| {
            let devices = inventory.devices.iter().filter(|device| {
                let listing = &inventory.drivers[device.key.driver_index].listing;
                paths.contains(&Path::new(&listing.library_path))
            });
            Vec::from_iter(devices.map(|device| device.id.as_str()))
        };
        [in_call, sampled, mapped.collect()]
            .into_iter()
            .map(list_ids)
            .find(|ids| !ids.is_empty())
            .unwrap_or_default()
    }

    /// Labels and values: the command line, the driver, the OpenCL call and the state.
    pub fn list_summary_fields(&self, inventory: &Inventory) -> [(&'static str, String); 4] {
        let ids = self.list_device_ids(inventory).join(", ");
        let state = self.profile.find_activity();
        let frames = self
            .profile
            .thread_stacks
            .iter()
            .take(1)
            .flat_map(|thread| thread.frames.iter());
        let is_in_driver = frames
            .filter_map(|frame| {
                self.profile
                    .get_function(frame.function_id)
                    .library
                    .as_ref()
            })
            .any(|library| library.is_driver);
        let call = self.profile.find_api_call().unwrap_or(if is_in_driver {
            "unidentified, inside the driver"
        } else {
            "not in an OpenCL call"
        });
        [
            ("command", self.format_command_line()),
            (
                "driver",
                if ids.is_empty() {
                    "no known driver is loaded".into()
                } else {
                    ids
                },
            ),
            ("call", call.into()),
            (
                "state",
                state.map_or("unknown", ProcessActivity::name).into(),
            ),
        ]
    }

    pub fn to_json(&self, inventory: &Inventory) -> Value {
        let ids = self.list_device_ids(inventory);
        let mut driver_ids: Vec<&str> = ids.iter().filter_map(|id| id.split('/').next()).collect();
        driver_ids.dedup();
        json!({
            "pid": self.pid,
            "command": self.description.command_line,
            "driver": if let [id] = driver_ids[..] { Some(id) } else { None },
            "devices": ids,
            "api_call": self.profile.find_api_call(),
            "state": self.profile.find_activity().map(ProcessActivity::name),
            "waiting_on": self.profile.find_wait_reason(),
            "stack_profile": self.profile.to_json(),
        })
    }
}

pub struct AttachState {
    pub attachment: Option<AttachSession>,
    dispatcher: Dispatcher<AttachEvent>,
}

impl AttachState {
    pub fn new(dispatcher: Dispatcher<AttachEvent>) -> Self {
        Self {
            attachment: None,
            dispatcher,
        }
    }

    pub fn is_busy(&self) -> bool {
        (self.attachment.as_ref()).is_some_and(|attachment| !attachment.is_finished)
    }

    /// Samples `pid` for `duration`, or else until it exits.
    pub fn attach_process(&mut self, pid: u32, duration: Option<Duration>) {
        self.cancel_sampling();
        let task_id = JobId::generate();
        let cancellation_token = CancellationToken::default();
        let task = AttachTask(SamplingTask {
            pid,
            scope: SamplingScope::Program,
            cancellation_token: cancellation_token.clone(),
            duration,
        });
        self.dispatcher
            .spawn_task(task, move |update| AttachEvent { task_id, update });
        self.attachment = Some(AttachSession {
            pid,
            description: ProgramDescription::default(),
            profile: Arc::default(),
            error: None,
            is_finished: false,
            task_id,
            cancellation_token,
        });
    }

    pub fn cancel_sampling(&self) {
        if let Some(attachment) = &self.attachment {
            attachment.cancellation_token.cancel();
        }
    }

    pub fn apply_event(&mut self, AttachEvent { task_id, update }: AttachEvent) {
        let attachment = self.attachment.as_mut();
        let Some(attachment) = attachment.filter(|attachment| attachment.task_id == task_id) else {
            return;
        };
        match update {
            AttachUpdate::Described(Ok(description)) => attachment.description = description,
            AttachUpdate::Described(Err(error)) => {
                attachment.error = Some(error);
                attachment.is_finished = true;
            }
            AttachUpdate::Sampled(update) => {
                attachment.profile = update.profile;
                attachment.is_finished = update.is_final;
            }
        }
    }
}
