//! Exports the timelines of a profile in the Trace Event format.

use super::run::TimelineSpan;
use crate::trace_event::TraceEventWriter;

/// Each device gets one track for execution, and one for each command's time in the queue.
pub fn format_trace_events<'a>(
    devices: impl IntoIterator<Item = (&'a str, &'a [TimelineSpan])>,
) -> impl std::fmt::Display {
    let mut writer = TraceEventWriter::default();
    for (device, spans) in devices {
        let device_track = writer.add_track(device, "device");
        for span in spans {
            let category = if span.is_kernel { "kernel" } else { "transfer" };
            let queue_track = writer.add_track(device, &format!("{} waiting", span.name));
            let mut add_slice = |track, name: &str, start: f64, end: f64| {
                writer.add_slice(track, name, category, start, end - start);
            };
            add_slice(
                device_track,
                &span.name,
                span.start_seconds,
                span.end_seconds,
            );
            add_slice(
                queue_track,
                "queued",
                span.queued_seconds,
                span.submitted_seconds,
            );
            add_slice(
                queue_track,
                "submitted",
                span.submitted_seconds,
                span.start_seconds,
            );
        }
    }
    writer.into_document()
}
