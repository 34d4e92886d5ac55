//! Runs a traced program and collects its records, on a background thread.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::os::program::UserProcess;
use crate::os::{self, ScratchDirectory};
use crate::runtime::{BackgroundTask, EventSink, JobClient};
use crate::trace::captures::disable_binary_caches;
use crate::trace::replace::{self, ReplaceError};
use crate::trace::{EmptyTraceDetector, ProgramExit, Recording, TraceCollector, TraceLaunch};

/// At a million launches per second, a process's ring buffer holds eight of these intervals.
const POLL_INTERVAL: Duration = Duration::from_millis(15);
const NOTIFICATION_INTERVAL: Duration = Duration::from_millis(100);
/// The time that the program has to exit when clscope quits. It is then left running.
const EXIT_GRACE_PERIOD: Duration = Duration::from_secs(2);
const EXIT_NOT_FOUND: u8 = 127;
const EXIT_NOT_EXECUTABLE: u8 = 126;

#[derive(Debug)]
pub struct TraceTask {
    launch: TraceLaunch,
    /// Whether the program's output goes to the recording instead of clscope's standard streams.
    should_capture_output: bool,
    max_span_count: usize,
    recording: Arc<Mutex<Recording>>,
    signal_receiver: Receiver<i32>,
}

#[derive(Debug, thiserror::Error)]
enum TraceLaunchError {
    #[error(transparent)]
    Setup(io::Error),
    #[error(transparent)]
    Spawn(io::Error),
    #[error(transparent)]
    Replace(#[from] ReplaceError),
}

impl TraceLaunchError {
    /// The status that a shell would return.
    fn exit_status(&self) -> u8 {
        match self {
            Self::Spawn(error) if error.kind() == io::ErrorKind::NotFound => EXIT_NOT_FOUND,
            _ => EXIT_NOT_EXECUTABLE,
        }
    }
}

/// The recording has changed.
#[derive(Debug)]
pub struct RecordingChanged;

/// The state's handle to a traced program. The recording is shared, since it is too large to send
/// at each change.
pub struct TraceHandle {
    recording: Arc<Mutex<Recording>>,
    signal_sender: Sender<i32>,
}

impl TraceHandle {
    pub fn new(
        launch: TraceLaunch,
        captures_output: bool,
        max_span_count: usize,
        build_timeout: Duration,
    ) -> (Self, TraceTask) {
        let args = launch.command_args.iter();
        let recording = Recording {
            command_args: args.map(|arg| arg.to_string_lossy().into()).collect(),
            build_timeout,
            ..Recording::default()
        };
        let recording = Arc::new(Mutex::new(recording));
        let (sender, signals) = mpsc::channel();
        let handle = Self {
            recording: recording.clone(),
            signal_sender: sender,
        };
        let task = TraceTask {
            launch,
            should_capture_output: captures_output,
            max_span_count,
            recording,
            signal_receiver: signals,
        };
        (handle, task)
    }

    pub fn recording(&self) -> MutexGuard<'_, Recording> {
        lock_recording(&self.recording)
    }

    pub fn send_signal(&self, signal_number: i32) {
        let _ = self.signal_sender.send(signal_number);
    }
}

fn lock_recording(recording: &Mutex<Recording>) -> MutexGuard<'_, Recording> {
    recording.lock().unwrap_or_else(PoisonError::into_inner)
}

impl BackgroundTask for TraceTask {
    type Event = RecordingChanged;

    fn run(self, client: &JobClient, sink: &EventSink<RecordingChanged>) {
        if let Err(error) = run_traced_program(&self, client, sink) {
            let mut recording = lock_recording(&self.recording);
            recording.spawn_error = Some(format!(
                "cannot run {}: {error}",
                recording.command_args.first().map_or("", String::as_str)
            ));
            recording.program_exit = Some(ProgramExit {
                exit_status: error.exit_status(),
                description: "a launch error".into(),
            });
        }
        sink.send(RecordingChanged);
    }
}

fn run_traced_program(
    task: &TraceTask,
    client: &JobClient,
    sink: &EventSink<RecordingChanged>,
) -> Result<(), TraceLaunchError> {
    let scratch = ScratchDirectory::new().map_err(TraceLaunchError::Setup)?;
    let directory = scratch.path().join("trace");
    let command =
        std::fs::create_dir(&directory).and_then(|()| task.launch.build_command(&directory));
    let mut command = command.map_err(TraceLaunchError::Setup)?;
    let replacements =
        replace::read_replacements(&task.launch.replacement_paths, &mut Default::default())?;
    replace::publish_replacements(&replacements, &directory).map_err(TraceLaunchError::Setup)?;
    {
        let recording = &mut *lock_recording(&task.recording);
        let captures = &mut recording.captures;
        captures
            .publish_request(&directory)
            .map_err(TraceLaunchError::Setup)?;
        if task.launch.disables_binary_caches || captures.has_request() || !replacements.is_empty()
        {
            disable_binary_caches(&mut command);
        }
        recording.replacements = replacements;
    }
    let mut collector = TraceCollector::new(directory, task.max_span_count);
    let mut program =
        UserProcess::spawn(command, task.should_capture_output).map_err(TraceLaunchError::Spawn)?;
    std::thread::spawn(TraceCollector::prune_old_sources);

    let mut detector = EmptyTraceDetector::default();
    let mut samplers = super::sampling::SlowBuildSamplers::default();
    let mut last_read_at = Instant::now();
    let mut last_notified_at = last_read_at;
    let mut exit_deadline = None;
    let program_exit = loop {
        os::poll_descriptors(&program.list_descriptors(), &[], POLL_INTERVAL);
        for signal in task.signal_receiver.try_iter() {
            program.send_signal(signal);
        }
        if client.is_shutting_down() && exit_deadline.is_none() {
            program.send_signal(os::program::TERMINATE_SIGNAL);
            exit_deadline = Some(Instant::now() + EXIT_GRACE_PERIOD);
        }
        // Poll the exit status first, so that no output written before the exit is missed.
        let exit_status = program.poll_exit_status();
        let output = program.take_output();
        let mut recording = lock_recording(&task.recording);
        recording.program_output.append_bytes(&output);
        if let Some(status) = exit_status {
            break ProgramExit::from_status(status);
        } else if exit_deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            break ProgramExit {
                exit_status: os::program::TERMINATED_EXIT_STATUS,
                description: format!("SIGTERM, but process {} is still running", program.pid()),
            };
        } else if last_read_at.elapsed() < POLL_INTERVAL {
            continue;
        }
        last_read_at = Instant::now();
        let has_changed = collector.poll_processes(&mut recording);
        samplers.update_recording(&mut recording, program.pid());
        let is_trace_empty = recording.loader_paths.is_empty();
        recording.empty_trace_reason = is_trace_empty.then(|| detector.describe_reason());
        drop(recording);
        if has_changed || last_notified_at.elapsed() >= NOTIFICATION_INTERVAL {
            last_notified_at = last_read_at;
            sink.send(RecordingChanged);
        }
        if is_trace_empty {
            detector.inspect_program(&program);
        }
    };
    let mut recording = lock_recording(&task.recording);
    collector.finish_recording(&mut recording, program.pid().into(), program_exit);
    recording.empty_trace_reason = recording
        .loader_paths
        .is_empty()
        .then(|| detector.describe_reason());
    Ok(())
}
