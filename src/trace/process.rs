//! Applies one process's messages, spans and counters to the recording.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use indexmap::IndexMap;

use super::channel::ChannelReader;
use super::counters::CounterSnapshot;
use super::launches::ShapeReader;
use super::linking::attach_linkage;
use super::recording::CommandSpan;
use super::sources::{ProgramContent, SourceStore};
use super::wire::{CompileStage, NO_INDEX, ParameterInfo, SeriesKey, TraceMessage};
use super::{ActiveStage, Recording, TracedBuild, TracedDevice};
use crate::build::CompilerOutput;
use crate::os;

/// Above any weight that the library writes. The traced program can corrupt the shared file.
const MAX_SPAN_WEIGHT: u32 = 256;
const MAX_TIMELINE_SERIES_COUNT: usize = 256;
/// The logs of failed builds may take twice this.
const MAX_LOG_BYTES: usize = 64 << 20;
const MAX_CONTENT_BYTES: usize = 256 << 20;
const CL_INVALID_VALUE: i32 = -30;

/// State that the readers of all processes share.
pub struct CollectorContext {
    /// On the monotonic clock.
    pub started_at: Duration,
    max_span_count: usize,
    pub(super) source_store: SourceStore,
    log_bytes: usize,
}

/// Maps one process's ids and handles to indices in the recording.
pub struct ProcessReader {
    pub channel: ChannelReader,
    pub(super) process_id: u64,
    pub(super) device_indices: Vec<usize>,
    /// For each series, its index in the recording and its counters at the previous read.
    series_counters: Vec<(usize, CounterSnapshot)>,
    pub(super) programs_by_handle: IndexMap<u64, ProgramContent>,
    /// The recording has one build for each device of a build id.
    pub build_ranges: HashMap<u64, Range<usize>>,
    /// By stage id, each with its build id.
    pub active_stages: BTreeMap<u64, (u64, ActiveStage)>,
    /// By shape id.
    pub(super) shape_readers: Vec<ShapeReader>,
    /// By series index and build id.
    pub(super) parsed_parameters: HashMap<(usize, u64), Option<Vec<ParameterInfo>>>,
    dropped_event_count: u64,
}

impl CollectorContext {
    pub fn new(max_span_count: usize) -> Self {
        Self {
            started_at: os::read_monotonic_clock(),
            max_span_count,
            source_store: SourceStore::default(),
            log_bytes: 0,
        }
    }

    /// Converts nanoseconds of the monotonic clock to seconds since the trace started.
    pub(super) fn convert_timestamp(&self, nanoseconds: u64) -> f64 {
        (i128::from(nanoseconds) - self.started_at.as_nanos() as i128) as f64 * 1e-9
    }
}

impl ProcessReader {
    pub fn new(channel: ChannelReader) -> Self {
        Self {
            channel,
            process_id: 0,
            device_indices: Vec::new(),
            series_counters: Vec::new(),
            programs_by_handle: IndexMap::new(),
            build_ranges: HashMap::new(),
            active_stages: BTreeMap::new(),
            shape_readers: Vec::new(),
            parsed_parameters: HashMap::new(),
            dropped_event_count: 0,
        }
    }

    /// Returns whether there were new messages.
    pub fn read_updates(
        &mut self,
        context: &mut CollectorContext,
        recording: &mut Recording,
    ) -> bool {
        let written_span_count = self.channel.written_span_count();
        let messages = self.channel.take_messages();
        let has_messages = !messages.is_empty();
        for (build_id, _) in self.active_stages.values() {
            for build in self.get_builds(*build_id, recording) {
                build.active_stage = None;
            }
        }
        for message in messages {
            self.apply_message(message, context, recording);
        }
        self.mark_active_stages(recording);
        self.read_spans(written_span_count, context, recording);
        self.read_counters(recording);
        self.read_shape_counters(recording);
        let generation = recording.captures.get_active_generation();
        self.channel
            .shared_state()
            .capture_generation
            .0
            .store(generation, Relaxed);
        has_messages
    }

    /// The end of a launch is observed only at the program's next call, so a first launch counts
    /// as active only while the program is blocked in a call.
    fn mark_active_stages(&self, recording: &mut Recording) {
        let is_blocked = self
            .channel
            .shared_state()
            .blocked_thread_count
            .0
            .load(Relaxed)
            > 0;
        for (build_id, active) in self.active_stages.values().rev() {
            if is_blocked || !matches!(active.compile_stage, CompileStage::FirstLaunch { .. }) {
                for build in self.get_builds(*build_id, recording) {
                    build.active_stage = Some(active.clone());
                }
            }
        }
    }

    fn read_spans(
        &mut self,
        end_index: u64,
        context: &CollectorContext,
        recording: &mut Recording,
    ) {
        self.channel.consume_spans(end_index, |span| {
            let Some(&(index, _)) = self
                .series_counters
                .get(span.series_id.load(Relaxed) as usize)
            else {
                return;
            };
            let shape = self.shape_readers.get(span.shape_id.load(Relaxed) as usize);
            if let Some(group_index) = shape.and_then(|shape| shape.timing_group_index) {
                (recording.launch_times).add_sample(group_index, span);
            }
            let series = &mut recording.series[index];
            let seconds = span.nanoseconds.load(Relaxed) as f64 / 1e9 * series.clock_scale;
            let start = context.convert_timestamp(span.start.load(Relaxed));
            let weight = span.weight.load(Relaxed).clamp(1, MAX_SPAN_WEIGHT);
            for _ in 0..weight {
                series.add_sample(seconds);
            }
            if index < MAX_TIMELINE_SERIES_COUNT {
                let busy_seconds = seconds * f64::from(weight);
                series
                    .timeline
                    .add_interval(start + seconds - busy_seconds, busy_seconds);
            }
            if recording.command_spans.len() < context.max_span_count {
                let queue = (self.process_id, span.queue_id.load(Relaxed));
                let (queue_index, _) = recording.queue_keys.insert_full(queue);
                recording.command_spans.push(CommandSpan {
                    series_index: index as u32,
                    queue_index: queue_index as u32,
                    start_seconds: start,
                    duration_seconds: seconds,
                });
            } else {
                recording.omitted_span_count += 1;
            }
        });
    }

    fn read_counters(&mut self, recording: &mut Recording) {
        let shared = self.channel.shared_state();
        for ((index, previous), counters) in self.series_counters.iter_mut().zip(&shared.series) {
            let current = CounterSnapshot::from_counters(counters);
            current.add_increase(previous, &mut recording.series[*index]);
            *previous = current;
        }
        let dropped_count = shared.dropped_event_count.0.load(Relaxed);
        let increase = dropped_count.saturating_sub(self.dropped_event_count);
        recording.dropped_event_count = recording.dropped_event_count.saturating_add(increase);
        self.dropped_event_count = dropped_count;
    }

    /// The indices of the builds of `build_id` in the recording. Empty for an unknown id.
    pub fn get_build_range(&self, build_id: u64) -> Range<usize> {
        self.build_ranges
            .get(&build_id)
            .cloned()
            .unwrap_or_default()
    }

    pub(super) fn get_series_index(&self, series_id: u64) -> Option<usize> {
        Some(self.series_counters.get(series_id as usize)?.0)
    }

    fn get_builds<'a>(&self, build_id: u64, recording: &'a mut Recording) -> &'a mut [TracedBuild] {
        &mut recording.builds[self.get_build_range(build_id)]
    }

    fn apply_message(
        &mut self,
        message: TraceMessage,
        context: &mut CollectorContext,
        recording: &mut Recording,
    ) {
        match message {
            TraceMessage::Process { pid } => self.process_id = pid,
            TraceMessage::Loader { library } => {
                recording.loader_paths.insert(library);
            }
            TraceMessage::Device {
                name,
                platform,
                driver_version,
                library,
                type_bits,
                index,
            } => {
                let position = index as usize;
                let device = TracedDevice {
                    name,
                    platform_name: platform,
                    driver_version,
                    library_path: library,
                    type_bits,
                    index_in_platform: position,
                };
                self.device_indices
                    .push(recording.devices.insert_full(device).0);
            }
            TraceMessage::Series { mut key } => {
                if let SeriesKey::Kernel { device, .. }
                | SeriesKey::Transfer { device, .. }
                | SeriesKey::Replacement { device, .. } = &mut key
                {
                    let index = self.device_indices.get(*device as usize);
                    *device = index.map_or(NO_INDEX, |index| *index as u64);
                }
                let entry = recording.series.entry(key);
                self.series_counters
                    .push((entry.index(), CounterSnapshot::default()));
                entry.or_default();
            }
            TraceMessage::Program {
                handle,
                origin,
                content,
            } => {
                self.programs_by_handle.shift_remove(&handle);
                self.programs_by_handle
                    .insert(handle, ProgramContent::new(origin, content));
                while self.sum_content_bytes() > MAX_CONTENT_BYTES {
                    self.programs_by_handle.shift_remove_index(0);
                }
            }
            TraceMessage::BuildStarted { .. } => self.start_build(message, context, recording),
            TraceMessage::LinkInputs {
                build_id,
                input_build_ids,
            } => {
                let inputs =
                    Vec::from_iter(input_build_ids.iter().map(|id| self.get_build_range(*id)));
                attach_linkage(
                    &mut recording.builds,
                    self.get_build_range(build_id),
                    &inputs,
                );
            }
            TraceMessage::Shape { .. }
            | TraceMessage::ShapeValue { .. }
            | TraceMessage::CaptureStarted { .. }
            | TraceMessage::CaptureFinished { .. }
            | TraceMessage::CaptureDiscarded { .. }
            | TraceMessage::CaptureRefused { .. } => {
                _ = self.apply_launch_message(message, recording)
            }
            TraceMessage::BuildEnded {
                build_id,
                codes,
                logs,
                timestamp,
            } => {
                let mut results = codes.into_iter().zip(logs);
                for build in self.get_builds(build_id, recording) {
                    let (code, log) = results.next().unwrap_or((CL_INVALID_VALUE, String::new()));
                    let seconds = context.convert_timestamp(timestamp) - build.started_at;
                    build.status_and_duration = Some((code, seconds));
                    let max_log_bytes = if code == 0 {
                        MAX_LOG_BYTES
                    } else {
                        2 * MAX_LOG_BYTES
                    };
                    if !log.trim().is_empty() && context.log_bytes < max_log_bytes {
                        let source = build
                            .saved_source
                            .as_ref()
                            .ok()
                            .and_then(|saved| saved.read_source().ok());
                        build.compiler_output =
                            Arc::new(CompilerOutput::from_external_log(&log, source.as_ref()));
                        context.log_bytes += build.compiler_output.log.len();
                    }
                }
                self.discard_excess_build(build_id, recording);
            }
            TraceMessage::StageStarted {
                stage_id,
                build_id,
                stage,
                timestamp,
            } => {
                if let CompileStage::FirstLaunch { kernel } = &stage {
                    for build in self.get_builds(build_id, recording) {
                        build.set_fallback_title(kernel);
                    }
                }
                let started_at = context.convert_timestamp(timestamp);
                self.active_stages.insert(
                    stage_id,
                    (
                        build_id,
                        ActiveStage {
                            compile_stage: stage,
                            started_at,
                        },
                    ),
                );
            }
            TraceMessage::StageEnded {
                stage_id,
                timestamp,
            } => {
                if let Some((build_id, active)) = self.active_stages.remove(&stage_id)
                    && !matches!(active.compile_stage, CompileStage::FirstLaunch { .. })
                {
                    let seconds = context.convert_timestamp(timestamp) - active.started_at;
                    for build in self.get_builds(build_id, recording) {
                        build.deferred_seconds += seconds;
                    }
                }
            }
        }
    }
}
