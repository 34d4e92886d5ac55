//! The reading side of one process's channel file. The traced program can corrupt the file, so
//! its content is untrusted.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use memmap2::{MmapOptions, MmapRaw};

use super::wire::{
    LOG_OFFSET, MAX_BACKLOG_BYTES, RING_LENGTH, SharedSpan, SharedState, TraceMessage, WireValue,
};
use crate::os::sparse_file;

pub struct ChannelReader {
    path: PathBuf,
    file: File,
    memory_map: MmapRaw,
    read_span_count: u64,
    read_log_bytes: u64,
}

impl ChannelReader {
    pub fn open(path: PathBuf) -> Option<Self> {
        let file = File::options().read(true).write(true).open(&path).ok()?;
        if file.metadata().ok()?.len() < LOG_OFFSET {
            return None;
        }
        let mapping = MmapOptions::new()
            .len(LOG_OFFSET as usize)
            .map_raw(&file)
            .ok()?;
        Some(Self {
            path,
            file,
            memory_map: mapping,
            read_span_count: 0,
            read_log_bytes: 0,
        })
    }

    #[allow(unsafe_code)]
    pub fn shared_state(&self) -> &SharedState {
        // SAFETY: The mapping is aligned and large enough. `SharedState` consists of atomics, for
        // which every bit pattern is valid.
        unsafe { &*self.memory_map.as_ptr().cast() }
    }

    /// The process holds an exclusive lock until it exits or execs.
    pub fn has_process_exited(&self) -> bool {
        self.file.try_lock_shared().is_ok()
    }

    /// Call this before [`Self::take_messages`], so that the messages define the series of every
    /// span that it counts.
    pub fn written_span_count(&self) -> u64 {
        self.shared_state()
            .write_position
            .0
            .span_count
            .load(Acquire)
    }

    pub fn take_messages(&mut self) -> Vec<TraceMessage> {
        let written_bytes = self.shared_state().write_position.0.log_bytes.load(Acquire);
        let unread_bytes = written_bytes.saturating_sub(self.read_log_bytes);
        let mut bytes = vec![0; unread_bytes.min(MAX_BACKLOG_BYTES) as usize];
        let offset = LOG_OFFSET + self.read_log_bytes;
        if bytes.is_empty() || sparse_file::read_exact_at(&self.file, &mut bytes, offset).is_err() {
            return Vec::new();
        }
        self.read_log_bytes += bytes.len() as u64;
        let read_position = &self.shared_state().read_position.0;
        read_position.log_bytes.store(self.read_log_bytes, Relaxed);
        // Frees the disk space of the consumed log, where the file system supports it.
        let _ = sparse_file::punch_hole(&self.file, LOG_OFFSET, self.read_log_bytes);
        let mut input = &bytes[..];
        std::iter::from_fn(|| TraceMessage::decode(&mut input)).collect()
    }

    pub fn consume_spans(&mut self, end_index: u64, mut visit_span: impl FnMut(&SharedSpan)) {
        let start_index = self
            .read_span_count
            .max(end_index.saturating_sub(RING_LENGTH as u64));
        let shared = self.shared_state();
        for index in start_index..end_index {
            visit_span(&shared.span_ring[index as usize % RING_LENGTH]);
        }
        shared.read_position.0.span_count.store(end_index, Release);
        self.read_span_count = end_index;
    }
}

impl Drop for ChannelReader {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::wire::BuildStep;
    use super::*;

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn message_round_trips_and_truncated_message_is_rejected(
            options: String,
            directory: Vec<u8>,
            devices: Vec<u64>,
            truncation_offset: usize,
        ) {
            let message = TraceMessage::BuildStarted {
                build_id: 1,
                step: BuildStep::Link,
                program: u64::MAX,
                options: options.clone(),
                directory,
                devices,
                headers: vec![7],
                header_names: vec![options],
                timestamp: 3,
            };
            let mut bytes = Vec::new();
            message.encode(&mut bytes);
            prop_assert_eq!(TraceMessage::decode(&mut &bytes[..]), Some(message));
            bytes.truncate(truncation_offset % bytes.len());
            prop_assert_eq!(TraceMessage::decode(&mut &bytes[..]), None);
        }

        #[test]
        fn rejects_corrupted_length_without_allocating(length in 9u64.., payload: [u8; 8]) {
            let bytes = [length.to_le_bytes(), payload].concat();
            prop_assert_eq!(Vec::<u8>::decode(&mut &bytes[..]), None);
            prop_assert_eq!(Vec::<u64>::decode(&mut &bytes[..]), None);
        }
    }
}
