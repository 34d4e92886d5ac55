//! Applies one process's messages about launch shapes and captures to the recording.

use std::sync::atomic::Ordering::Relaxed;

use super::Recording;
use super::captures::CaptureCandidate;
use super::parameters::find_parameters;
use super::process::ProcessReader;
use super::shapes::LaunchShape;
use super::wire::{CapturedLaunch, ParameterInfo, SeriesKey, TraceMessage};

/// A process's shape, and its counters at the previous read.
#[derive(Clone, Copy, Default)]
pub struct ShapeReader {
    /// The indices of its series, and of the shape within that. `None` past the limit.
    series_and_shape_indices: Option<(usize, usize)>,
    /// Its index in the recording's launch times.
    pub timing_group_index: Option<usize>,
    launch_count: u64,
    total_nanoseconds: u64,
}

impl ShapeReader {
    fn get_launch_shape<'a>(&self, recording: &'a mut Recording) -> Option<&'a mut LaunchShape> {
        let (series_index, shape_index) = self.series_and_shape_indices?;
        recording.series[series_index].shapes.get_mut(shape_index)
    }
}

impl ProcessReader {
    /// Returns `None` for a message with an unknown id, which is ignored.
    pub(super) fn apply_launch_message(
        &mut self,
        message: TraceMessage,
        recording: &mut Recording,
    ) -> Option<()> {
        match message {
            TraceMessage::Shape {
                series_id,
                build_id,
                fingerprint,
                geometry,
                arguments,
                mut parameters,
            } => {
                let timing_group = self.get_series_index(series_id).and_then(|series_index| {
                    (recording.launch_times).register_group(series_index, fingerprint, &geometry)
                });
                let indices = self.get_series_index(series_id).and_then(|series_index| {
                    if parameters.len() < arguments.len() {
                        let count = arguments.len();
                        let parsed =
                            self.parse_parameters(recording, series_index, build_id, count);
                        parameters = parsed.unwrap_or_default();
                    }
                    let shapes = &mut recording.series[series_index].shapes;
                    Some((
                        series_index,
                        shapes.register_shape(geometry, arguments, parameters)?,
                    ))
                });
                self.shape_readers.push(ShapeReader {
                    series_and_shape_indices: indices,
                    timing_group_index: timing_group,
                    ..ShapeReader::default()
                });
            }
            TraceMessage::ShapeValue {
                shape_id,
                argument_index,
                bytes,
            } => {
                let shape = self
                    .shape_readers
                    .get(shape_id as usize)?
                    .get_launch_shape(recording)?;
                shape
                    .arguments
                    .get_mut(argument_index as usize)?
                    .add_value(bytes);
            }
            TraceMessage::CaptureStarted { launch } => self.add_candidate(launch, recording)?,
            TraceMessage::CaptureFinished { name, result } => {
                recording.captures.candidates.get_mut(&name)?.result = Some(result);
            }
            TraceMessage::CaptureDiscarded { name } => {
                recording.captures.candidates.shift_remove(&name);
            }
            TraceMessage::CaptureRefused { series_id, reason } => {
                let series_index = self.get_series_index(series_id)?;
                recording.captures.skip_reasons.insert(series_index, reason);
            }
            _ => {}
        }
        Some(())
    }

    /// The result is cached, because a kernel can have many shapes and a long source.
    fn parse_parameters(
        &mut self,
        recording: &Recording,
        series_index: usize,
        build_id: u64,
        parameter_count: usize,
    ) -> Option<Vec<ParameterInfo>> {
        let build = recording.builds[self.get_build_range(build_id)].first()?;
        let (SeriesKey::Kernel { name, .. }, _) = recording.series.get_index(series_index)? else {
            return None;
        };
        let parse_source = || {
            let source = build.saved_source.as_ref().ok()?.read_source().ok()?;
            let mut texts = source.iter_files().filter(|(_, text)| text.contains(name));
            texts.find_map(|(_, text)| find_parameters(text, name, parameter_count))
        };
        let entry = self.parsed_parameters.entry((series_index, build_id));
        entry.or_insert_with(parse_source).clone()
    }

    fn add_candidate(&self, launch: CapturedLaunch, recording: &mut Recording) -> Option<()> {
        // The name becomes part of a path.
        if !launch.name.chars().all(|c| c == '-' || c.is_ascii_digit()) {
            return None;
        }
        let shape_reader = self.shape_readers.get(launch.shape_id as usize);
        let candidate = CaptureCandidate {
            result: None,
            series_index: self.get_series_index(launch.series_id)?,
            shape_index: shape_reader.and_then(|reader| Some(reader.series_and_shape_indices?.1)),
            build_index: self.get_build_range(launch.build_id).next(),
            reported_at: recording.elapsed_seconds,
            launch,
        };
        let name = candidate.launch.name.clone();
        recording.captures.candidates.insert(name, candidate);
        Some(())
    }

    pub(super) fn read_shape_counters(&mut self, recording: &mut Recording) {
        let shared = self.channel.shared_state();
        for (reader, counters) in self.shape_readers.iter_mut().zip(&shared.shapes) {
            let previous = *reader;
            reader.launch_count = counters.launch_count.load(Relaxed);
            reader.total_nanoseconds = counters.nanoseconds.load(Relaxed);
            if let Some(shape) = reader.get_launch_shape(recording) {
                let launch_count = reader.launch_count.saturating_sub(previous.launch_count);
                shape.launch_count = shape.launch_count.saturating_add(launch_count);
                shape.total_seconds += reader
                    .total_nanoseconds
                    .saturating_sub(previous.total_nanoseconds)
                    as f64
                    / 1e9;
            }
        }
    }
}
