//! Runs a traced program to its end without a terminal, and measures the run.

use std::io::{self, PipeReader, Read};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::Xxh3;

use super::captures::disable_binary_caches;
use super::wire::CaptureRequest;
use super::{EmptyTraceDetector, ProgramExit, Recording, TraceCollector, TraceLaunch};
use crate::devices::CACHE_DIRECTORY_VARIABLES;
use crate::os::program::{KILL_SIGNAL, UserProcess};
use crate::os::{self, ExternalCpuLoad, ScratchDirectory};
use crate::runtime::CancellationCheck;

const POLL_INTERVAL: Duration = Duration::from_millis(15);
/// A child that outlives the program can keep its output open for longer.
const OUTPUT_CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_OUTPUT_BYTES: usize = 1 << 20;
/// The status that `timeout` returns.
const TIMED_OUT_EXIT_STATUS: u8 = 124;

pub struct UnattendedLaunch<'a> {
    pub launch: TraceLaunch,
    /// Replaces the drivers' kernel caches.
    pub cache_directory: &'a Path,
    pub capture_request: Option<CaptureRequest>,
    /// The program is killed after this.
    pub timeout: Option<Duration>,
}

pub struct UnattendedRun {
    pub recording: Recording,
    pub exit_status: u8,
    /// Whether the timeout or a cancellation ended the program.
    pub is_killed: bool,
    pub stdout: StreamContent,
    pub stderr: StreamContent,
    pub wall_seconds: f64,
    pub cpu_seconds: f64,
    /// Describes the CPU load of other programs, if it was significant.
    pub disturbance: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct StreamContent {
    /// The start of the stream.
    pub bytes: Vec<u8>,
    pub is_truncated: bool,
    /// Of the whole stream.
    pub hash: u64,
}

/// Drains a pipe on a thread of its own, so that the program never waits for the collector.
struct StreamReader {
    content: Arc<Mutex<StreamContent>>,
    /// Disconnects at the end of the stream.
    end_receiver: mpsc::Receiver<()>,
}

impl StreamReader {
    fn spawn(mut pipe: PipeReader) -> Self {
        let content = Arc::<Mutex<StreamContent>>::default();
        let shared_content = content.clone();
        let (end_sender, end_receiver) = mpsc::channel();
        std::thread::spawn(move || {
            let mut hasher = Xxh3::new();
            let mut chunk = vec![0; 1 << 16];
            while let Ok(length @ 1..) = pipe.read(&mut chunk) {
                hasher.update(&chunk[..length]);
                let mut content = shared_content
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner);
                let stored_length = length.min(MAX_OUTPUT_BYTES - content.bytes.len());
                content.bytes.extend(&chunk[..stored_length]);
                content.is_truncated |= stored_length < length;
                content.hash = hasher.digest();
            }
            drop(end_sender);
        });
        Self {
            content,
            end_receiver,
        }
    }

    fn take_content(self) -> StreamContent {
        let _ = self.end_receiver.recv_timeout(OUTPUT_CLOSE_TIMEOUT);
        std::mem::take(&mut self.content.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl UnattendedLaunch<'_> {
    pub fn run_program(self, is_cancelled: CancellationCheck) -> io::Result<UnattendedRun> {
        let scratch = ScratchDirectory::new()?;
        let directory = scratch.path().join("trace");
        std::fs::create_dir(&directory)?;
        let mut command = self.launch.build_command(&directory)?;
        disable_binary_caches(&mut command);
        let (stdout_reader, stdout_writer) = io::pipe()?;
        let (stderr_reader, stderr_writer) = io::pipe()?;
        command
            .envs(CACHE_DIRECTORY_VARIABLES.map(|(_, name)| (name, self.cache_directory)))
            .stdin(os::program::reopen_standard_input())
            .stdout(stdout_writer)
            .stderr(stderr_writer);
        let mut recording = Recording::default();
        recording.captures.set_request(self.capture_request);
        recording.captures.publish_request(&directory)?;

        let mut collector = TraceCollector::new(directory, 0);
        let mut detector = EmptyTraceDetector::default();
        let [stdout, stderr] = [stdout_reader, stderr_reader].map(StreamReader::spawn);
        let mut external_load = ExternalCpuLoad::default();
        external_load.start_interval();
        let started_at = Instant::now();
        let mut program = UserProcess::spawn_in_session(command)?;
        let mut is_killed = false;
        let mut program_exit = loop {
            os::poll_descriptors(&program.list_descriptors(), &[], POLL_INTERVAL);
            if let Some(status) = program.poll_exit_status() {
                break ProgramExit::from_status(status);
            }
            let is_overdue = |timeout| started_at.elapsed() > timeout;
            if is_cancelled() || self.timeout.is_some_and(is_overdue) {
                program.send_signal(KILL_SIGNAL);
                is_killed = true;
            }
            collector.poll_processes(&mut recording);
            if recording.loader_paths.is_empty() {
                detector.inspect_program(&program);
            }
        };
        let wall_seconds = started_at.elapsed().as_secs_f64();
        let cpu_seconds = program.cpu_time.unwrap_or_default().as_secs_f64();
        external_load.exclude_cpu_seconds(cpu_seconds);
        external_load.end_interval();
        if is_killed {
            program_exit = ProgramExit {
                exit_status: TIMED_OUT_EXIT_STATUS,
                description: "a timeout".into(),
            };
        }
        let exit_status = program_exit.exit_status;
        collector.finish_recording(&mut recording, program.pid().into(), program_exit);
        let is_trace_empty = recording.loader_paths.is_empty();
        recording.empty_trace_reason = is_trace_empty.then(|| detector.describe_reason());
        Ok(UnattendedRun {
            recording,
            exit_status,
            is_killed,
            stdout: stdout.take_content(),
            stderr: stderr.take_content(),
            wall_seconds,
            cpu_seconds,
            disturbance: external_load.describe_interference(),
        })
    }
}
