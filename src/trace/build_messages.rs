//! Adds one process's builds to the recording.

use std::sync::Arc;

use super::builds::get_origin_name;
use super::process::{CollectorContext, ProcessReader};
use super::sources::ProgramContent;
use super::wire::{ProgramOrigin, TraceMessage};
use super::{Recording, TracedBuild, TracedSourceError};
use crate::os;

/// Past this count only failed builds are recorded, up to twice the count.
const MAX_BUILD_COUNT: usize = 20_000;

impl ProcessReader {
    pub(super) fn sum_content_bytes(&self) -> usize {
        self.programs_by_handle
            .values()
            .map(ProgramContent::byte_count)
            .sum()
    }

    /// Enforces [`MAX_BUILD_COUNT`]. Only the last builds can be removed without shifting indices.
    pub(super) fn discard_excess_build(&mut self, build_id: u64, recording: &mut Recording) {
        let range = self.get_build_range(build_id);
        if range.start < MAX_BUILD_COUNT || range.end != recording.builds.len() {
            return;
        }
        let has_failed = recording.builds[range.clone()]
            .iter()
            .any(TracedBuild::has_failed);
        if range.start >= 2 * MAX_BUILD_COUNT || !has_failed {
            recording.omitted_build_count += range.len() as u64;
            recording.builds.truncate(range.start);
            self.build_ranges.remove(&build_id);
        }
    }

    pub(super) fn start_build(
        &mut self,
        message: TraceMessage,
        context: &mut CollectorContext,
        recording: &mut Recording,
    ) {
        let TraceMessage::BuildStarted {
            build_id,
            step,
            program,
            options,
            directory,
            devices,
            headers,
            header_names,
            timestamp,
        } = message
        else {
            return;
        };
        let content = self.programs_by_handle.get(&program);
        let origin = match content {
            Some(content) => content.origin,
            None if program == 0 => ProgramOrigin::Objects,
            None => ProgramOrigin::Source,
        };
        let headers: Vec<_> = header_names
            .into_iter()
            .zip(headers)
            .filter_map(|(name, handle)| {
                Some((name, self.programs_by_handle.get(&handle)?.clone()))
            })
            .collect();
        let directory = os::paths::decode_path(directory);
        let source = match (content, origin) {
            (Some(content), ProgramOrigin::Source | ProgramOrigin::SpirV) => context
                .source_store
                .save_program(content, &options, &directory, &headers)
                .map_err(|error| TracedSourceError::SaveFailed(Arc::new(error))),
            (None, ProgramOrigin::Source) => Err(TracedSourceError::NotRecorded),
            _ => Err(TracedSourceError::NoSource { origin }),
        };
        let title = match content.and_then(ProgramContent::find_first_kernel) {
            Some((name, 0)) => name,
            Some((name, other_count)) => format!("{name} +{other_count}"),
            None => get_origin_name(origin).into(),
        };
        let template = TracedBuild {
            title,
            build_step: step,
            program_origin: origin,
            source_hash: content.map_or(0, |content| content.content_hash),
            build_options: options,
            process_id: self.process_id,
            device_index: None,
            saved_source: source,
            started_at: context.convert_timestamp(timestamp),
            status_and_duration: None,
            deferred_seconds: 0.0,
            compiler_output: Arc::default(),
            active_stage: None,
            interruption: None,
            stack_profile: None,
        };
        let start_index = recording.builds.len();
        for device_id in devices {
            let device = self.device_indices.get(device_id as usize).copied();
            recording.builds.push(TracedBuild {
                device_index: device,
                ..template.clone()
            });
        }
        self.build_ranges
            .insert(build_id, start_index..recording.builds.len());
    }
}
