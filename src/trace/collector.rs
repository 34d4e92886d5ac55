//! Reads the channel files of all traced processes into a recording.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::builds::{BuildInterruption, InterruptionReason};
use super::channel::ChannelReader;
use super::process::{CollectorContext, ProcessReader};
use super::{ActiveStage, ProgramExit, Recording, TracedBuild, sources};
use crate::os;

const MAX_MEMORY_SAMPLE_COUNT: usize = 200;
const MEMORY_SAMPLE_PERIOD_SECONDS: f64 = 0.25;
/// A command that fails this soon after a child process exits is assumed to propagate its status.
const EXIT_PROPAGATION_SECONDS: f64 = 1.0;
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// A stage that had not been observed to finish when its process exited.
struct UnfinishedStage {
    build_index: usize,
    active_stage: ActiveStage,
    exited_at: f64,
}

pub struct TraceCollector {
    directory: PathBuf,
    /// By the name of the channel file.
    process_readers: BTreeMap<OsString, ProcessReader>,
    context: CollectorContext,
    memory_sampled_at: f64,
    unfinished_stages: Vec<UnfinishedStage>,
}

impl TraceCollector {
    /// The first `max_span_count` commands are retained for export.
    pub fn new(directory: PathBuf, max_span_count: usize) -> Self {
        Self {
            directory,
            process_readers: BTreeMap::new(),
            context: CollectorContext::new(max_span_count),
            memory_sampled_at: 0.0,
            unfinished_stages: Vec::new(),
        }
    }

    pub fn prune_old_sources() {
        sources::prune_cache();
    }

    /// Returns whether a process sent a message or exited.
    pub fn poll_processes(&mut self, recording: &mut Recording) -> bool {
        // After a failure, the next poll tries again.
        let _ = recording.captures.publish_request(&self.directory);
        self.discover_processes(recording);
        recording.elapsed_seconds =
            (os::read_monotonic_clock() - self.context.started_at).as_secs_f64();
        let mut has_changed = false;
        self.process_readers.retain(|_, process| {
            let has_exited = process.channel.has_process_exited();
            has_changed |= process.read_updates(&mut self.context, recording) || has_exited;
            let peak_bytes = process
                .channel
                .shared_state()
                .memory
                .0
                .peak_bytes
                .load(Relaxed);
            recording.memory_usage.peak_bytes = recording.memory_usage.peak_bytes.max(peak_bytes);
            if has_exited {
                record_exit(process, recording, &mut self.unfinished_stages);
            }
            !has_exited
        });
        recording.running_process_count = self.process_readers.len();
        recording.correct_clocks();
        self.sample_memory(recording);
        has_changed
    }

    fn discover_processes(&mut self, recording: &mut Recording) {
        for entry in fs::read_dir(&self.directory)
            .into_iter()
            .flatten()
            .flatten()
        {
            // A channel file has an extension until it is initialized.
            if entry.path().extension().is_none()
                && !self.process_readers.contains_key(&entry.file_name())
                && let Some(channel) = ChannelReader::open(entry.path())
            {
                self.process_readers
                    .insert(entry.file_name(), ProcessReader::new(channel));
                recording.process_count += 1;
            }
        }
    }

    fn sample_memory(&mut self, recording: &mut Recording) {
        let memory = &mut recording.memory_usage;
        memory.allocated_bytes = 0;
        memory.object_count = 0;
        for process in self.process_readers.values() {
            let counters = &process.channel.shared_state().memory.0;
            let object_count = counters.object_count.load(Relaxed);
            memory.allocated_bytes = memory
                .allocated_bytes
                .saturating_add(counters.bytes.load(Relaxed));
            memory.object_count = memory.object_count.saturating_add(object_count);
        }
        memory.peak_bytes = memory.peak_bytes.max(memory.allocated_bytes);
        if recording.elapsed_seconds >= self.memory_sampled_at + MEMORY_SAMPLE_PERIOD_SECONDS {
            self.memory_sampled_at = recording.elapsed_seconds;
            if memory.recent_bytes.len() >= MAX_MEMORY_SAMPLE_COUNT {
                memory.recent_bytes.pop_front();
            }
            memory.recent_bytes.push_back(memory.allocated_bytes);
        }
    }

    /// Reads the remaining data after the command, whose root process was `pid`, has exited.
    pub fn finish_recording(mut self, recording: &mut Recording, pid: u64, exit: ProgramExit) {
        self.poll_processes(recording);
        // A signal to the process group terminates the children too, but their teardown takes time.
        let deadline = recording.elapsed_seconds + EXIT_PROPAGATION_SECONDS / 2.0;
        while exit.exit_status != 0
            && !self.process_readers.is_empty()
            && recording.elapsed_seconds < deadline
        {
            std::thread::sleep(EXIT_POLL_INTERVAL);
            self.poll_processes(recording);
        }
        let now = recording.elapsed_seconds;
        let has_same_exit = |build: &TracedBuild, exited_at: f64| {
            build.process_id == pid
                || (exit.exit_status != 0 && now - exited_at < EXIT_PROPAGATION_SECONDS)
        };
        // A driver thread can crash while the program is outside any OpenCL call.
        if exit.exit_status > 128 && !exit.is_orderly() {
            for unfinished in self.unfinished_stages {
                let build = &mut recording.builds[unfinished.build_index];
                if build.interruption.is_none() && has_same_exit(build, unfinished.exited_at) {
                    build.active_stage = Some(unfinished.active_stage);
                    interrupt_build(
                        build,
                        unfinished.exited_at,
                        InterruptionReason::ProcessExited(None),
                    );
                }
            }
        }
        for build in &mut recording.builds {
            if build.is_running() {
                interrupt_build(build, now, InterruptionReason::TraceEnded);
            } else if let Some(BuildInterruption {
                interrupted_at: timestamp,
                ..
            }) = build.interruption
                && has_same_exit(build, timestamp)
            {
                let cause = InterruptionReason::ProcessExited(Some(exit.clone()));
                interrupt_build(build, timestamp, cause);
            }
        }
        recording.program_exit = Some(exit);
    }
}

fn record_exit(
    process: &ProcessReader,
    recording: &mut Recording,
    unfinished_stages: &mut Vec<UnfinishedStage>,
) {
    let exited_at = recording.elapsed_seconds;
    for (build_id, stage) in process.active_stages.values() {
        for build_index in process.get_build_range(*build_id) {
            unfinished_stages.push(UnfinishedStage {
                build_index,
                active_stage: stage.clone(),
                exited_at,
            });
        }
    }
    for build_index in process.build_ranges.values().cloned().flatten() {
        let build = &mut recording.builds[build_index];
        if build.is_running() {
            interrupt_build(build, exited_at, InterruptionReason::ProcessExited(None));
        }
    }
}

fn interrupt_build(build: &mut TracedBuild, timestamp: f64, cause: InterruptionReason) {
    build.interruption = Some(BuildInterruption {
        interrupted_at: timestamp,
        reason: cause,
    });
}
