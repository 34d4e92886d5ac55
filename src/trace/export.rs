//! Exports a recording's timeline for Perfetto.

use super::{CommandRow, Recording};
use crate::trace_event::TraceEventWriter;

impl Recording {
    /// `device_ids` parallels `self.devices`.
    pub fn export_trace_events(&self, device_ids: &[String]) -> String {
        let mut writer = TraceEventWriter::default();
        let get_device_id = |index: Option<usize>| {
            index
                .and_then(|index| device_ids.get(index))
                .map_or("unknown device", String::as_str)
        };
        let mut builds: Vec<_> = self.builds.iter().collect();
        builds.sort_by(|a, b| a.started_at.total_cmp(&b.started_at));
        for build in builds {
            let status = self.get_build_status(build);
            let track_name = format!("builds of process {}", build.process_id);
            let track = writer.add_track(get_device_id(build.device_index), &track_name);
            let name = format!("{}: {}", build.format_subject(), status.headline);
            let seconds = build
                .status_and_duration
                .map_or(status.duration_seconds, |(_, seconds)| seconds);
            writer.add_slice(track, &name, "build", build.started_at, seconds);
        }
        let mut spans = self.command_spans.clone();
        spans.sort_by(|a, b| a.start_seconds.total_cmp(&b.start_seconds));
        let mut queue_tracks = vec![None; self.queue_keys.len()];
        for span in spans {
            let entry = self.series.get_index(span.series_index as usize);
            let Some(row) = entry.and_then(CommandRow::from_entry) else {
                continue;
            };
            let queue_index = span.queue_index as usize;
            let track = *queue_tracks[queue_index].get_or_insert_with(|| {
                let (pid, _) = self.queue_keys[queue_index];
                let track_name = format!("queue {} of process {pid}", queue_index + 1);
                writer.add_track(get_device_id(Some(row.device_index)), &track_name)
            });
            writer.add_slice(
                track,
                row.name,
                row.kind.name(),
                span.start_seconds,
                span.duration_seconds,
            );
        }
        writer.into_document()
    }
}
