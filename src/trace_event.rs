//! Writes timelines in the Trace Event format, which Perfetto opens.

use std::fmt::{Display, Write};

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

const DOCUMENT_PREFIX: &str = r#"{"displayTimeUnit":"ns","traceEvents":["#;
/// A thread whose id equals its process's id would be shown as the main thread.
const THREAD_ID_OFFSET: usize = 1000;

/// One thread of a track. Its slices do not overlap.
struct TrackThread {
    thread_id: usize,
    busy_until_nanoseconds: u64,
}

/// Serializes each event immediately, because a trace can have a million slices.
#[derive(Default)]
pub struct TraceEventWriter {
    json_document: String,
    device_names: IndexSet<String>,
    /// By process id and track name.
    tracks: IndexMap<(usize, String), Vec<TrackThread>>,
    thread_count: usize,
}

impl TraceEventWriter {
    /// Returns the index of the track, which is created if needed. Each device is one process.
    pub fn add_track(&mut self, device: &str, name: &str) -> usize {
        let (device_index, is_new) = self.device_names.insert_full(device.into());
        let pid = device_index + 1;
        if is_new {
            let args = json!({ "name": device });
            self.write_event(
                json!({ "ph": "M", "name": "process_name", "pid": pid, "args": args }),
            );
        }
        let entry = self.tracks.entry((pid, name.into()));
        let track_index = entry.index();
        entry.or_default();
        track_index
    }

    /// Perfetto drops slices that overlap on one thread, so an overlapping slice gets a new thread.
    pub fn add_slice(
        &mut self,
        track_index: usize,
        name: &str,
        category: &str,
        start_seconds: f64,
        duration_seconds: f64,
    ) {
        let start = (start_seconds * 1e9).round() as u64;
        let duration = (duration_seconds * 1e9).round() as u64;
        let Some((&(pid, ref track_name), threads)) = self.tracks.get_index_mut(track_index) else {
            return;
        };
        let busy_until_nanoseconds = start.saturating_add(duration);
        let idle_thread = threads
            .iter_mut()
            .find(|thread| thread.busy_until_nanoseconds <= start);
        let thread_id = if let Some(thread) = idle_thread {
            thread.busy_until_nanoseconds = busy_until_nanoseconds;
            thread.thread_id
        } else {
            self.thread_count += 1;
            let thread_id = THREAD_ID_OFFSET + self.thread_count;
            threads.push(TrackThread {
                thread_id,
                busy_until_nanoseconds,
            });
            let args = json!({ "name": track_name });
            self.write_event(json!({
                "ph": "M", "name": "thread_name", "pid": pid, "tid": thread_id, "args": args
            }));
            thread_id
        };
        self.write_event(format_args!(
            r#"{{"ph":"X","name":{},"cat":"{}","pid":{},"tid":{},"ts":{},"dur":{}}}"#,
            Value::from(name),
            category,
            pid,
            thread_id,
            start as f64 / 1e3,
            duration as f64 / 1e3,
        ));
    }

    fn write_event(&mut self, event: impl Display) {
        let separator = if self.json_document.is_empty() {
            DOCUMENT_PREFIX
        } else {
            ","
        };
        let _ = write!(self.json_document, "{separator}\n{event}");
    }

    pub fn into_document(mut self) -> String {
        if self.json_document.is_empty() {
            self.json_document.push_str(DOCUMENT_PREFIX);
        }
        self.json_document + "\n]}\n"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn assigns_overlapping_slices_to_separate_threads() {
        let mut writer = TraceEventWriter::default();
        let track = writer.add_track("gpu", "queue");
        for (name, start) in [("a\"", 0.0), ("b", 0.5), ("c", 1.0)] {
            writer.add_slice(track, name, "kernel", start, 1.0);
        }
        let trace: Value = serde_json::from_str(&writer.into_document()).unwrap();
        let slices = trace["traceEvents"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|event| event["ph"] == "X");
        let actual: Vec<Value> = slices
            .map(|slice| json!([slice["name"], slice["tid"], slice["ts"]]))
            .collect();
        assert_eq!(
            actual,
            [
                json!(["a\"", 1001, 0]),
                json!(["b", 1002, 500_000]),
                json!(["c", 1001, 1_000_000])
            ]
        );
    }
}
