//! The writing side of a process's channel file.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, PoisonError};

use super::system::{self, PROT_READ_WRITE};
use super::timing::PendingCommand;
use super::wire::{
    DIRECTORY_VARIABLE, LOG_OFFSET, MAX_BACKLOG_BYTES, MAX_CLOCK_RATIO, REQUEST_FILE_NAME,
    RING_LENGTH, SharedState, TraceMessage, WireValue,
};

const MAP_SHARED: i32 = 1;
const MADV_DONTFORK: i32 = 10;

pub struct ChannelWriter {
    pub shared_state: &'static SharedState,
    path: PathBuf,
    /// Serializes writes to the log.
    log_lock: Mutex<()>,
}

/// Counts the current thread as blocked in an OpenCL call until dropped.
pub struct BlockedThreadGuard(&'static SharedState);

impl Drop for BlockedThreadGuard {
    fn drop(&mut self) {
        self.0.blocked_thread_count.0.fetch_sub(1, Relaxed);
    }
}

impl ChannelWriter {
    pub fn open() -> Option<Self> {
        let name = format!("{}-{}", std::process::id(), system::read_monotonic_clock());
        let path = PathBuf::from(std::env::var_os(DIRECTORY_VARIABLE)?).join(name);
        let temporary_path = path.with_extension("tmp");
        if system::get_file_size_limit() < LOG_OFFSET {
            return None;
        }
        let file = File::options()
            .read(true)
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&temporary_path)
            .ok()?;
        // The mapping holds the lock after the descriptor is closed, until the process exits or
        // execs.
        file.lock().ok()?;
        let shared = unsafe {
            // Without preallocation, a full disk would raise SIGBUS at a later store.
            if system::posix_fallocate(file.as_raw_fd(), 0, LOG_OFFSET as _) != 0 {
                let _ = fs::remove_file(temporary_path);
                return None;
            }
            let pointer = system::mmap(
                0,
                LOG_OFFSET as usize,
                PROT_READ_WRITE,
                MAP_SHARED,
                file.as_raw_fd(),
                0,
            );
            if pointer == usize::MAX {
                return None;
            }
            system::madvise(pointer, LOG_OFFSET as usize, MADV_DONTFORK);
            &*(pointer as *const SharedState)
        };
        // clscope sets the generation only once it has found this file, too late for a first launch.
        let has_request = path.with_file_name(REQUEST_FILE_NAME).exists();
        shared
            .capture_generation
            .0
            .store(has_request.into(), Relaxed);
        fs::rename(temporary_path, &path).ok()?;
        let channel = Self {
            shared_state: shared,
            path,
            log_lock: Mutex::new(()),
        };
        channel.send_message(&TraceMessage::Process {
            pid: std::process::id().into(),
        });
        Some(channel)
    }

    /// Unique among the traced processes.
    pub fn get_name(&self) -> impl std::fmt::Display {
        self.path.file_name().unwrap_or_default().display()
    }

    pub fn get_request_path(&self) -> PathBuf {
        self.path.with_file_name(REQUEST_FILE_NAME)
    }

    /// Reopens the file each time, because a program may close or reuse descriptors that it does
    /// not own.
    pub fn send_message(&self, message: &TraceMessage) -> bool {
        let mut bytes = Vec::new();
        message.encode(&mut bytes);
        let _guard = self.log_lock.lock().unwrap_or_else(PoisonError::into_inner);
        let start = self.shared_state.write_position.0.log_bytes.load(Relaxed);
        let end = start + bytes.len() as u64;
        let has_capacity = end
            .saturating_sub(self.shared_state.read_position.0.log_bytes.load(Relaxed))
            <= MAX_BACKLOG_BYTES
            && LOG_OFFSET + end <= system::get_file_size_limit();
        let write_bytes = || {
            File::options()
                .write(true)
                .open(&self.path)?
                .write_all_at(&bytes, LOG_OFFSET + start)
        };
        let is_sent = has_capacity && write_bytes().is_ok();
        if is_sent {
            self.shared_state
                .write_position
                .0
                .log_bytes
                .store(end, Release);
        } else {
            self.shared_state
                .dropped_event_count
                .0
                .fetch_add(1, Relaxed);
        }
        is_sent
    }

    pub fn mark_blocked(&self) -> BlockedThreadGuard {
        self.shared_state
            .blocked_thread_count
            .0
            .fetch_add(1, Relaxed);
        BlockedThreadGuard(self.shared_state)
    }

    pub fn count_command(&self, series_id: u32, bytes: u64) {
        let Some(counters) = self.shared_state.series.get(series_id as usize) else {
            self.shared_state
                .dropped_event_count
                .0
                .fetch_add(1, Relaxed);
            return;
        };
        counters.count.fetch_add(1, Relaxed);
        if bytes > 0 {
            counters.bytes.fetch_add(bytes, Relaxed);
        }
    }

    pub fn add_clock_reading(&self, series_id: u32, ratio: f64, waited_nanoseconds: u64) {
        if let Some(counters) = self.shared_state.series.get(series_id as usize) {
            // The bits of positive floats sort as their values do.
            counters.max_clock_ratio.fetch_max(ratio.to_bits(), Relaxed);
            counters
                .waited_nanoseconds
                .fetch_add(waited_nanoseconds, Relaxed);
            if ratio > MAX_CLOCK_RATIO {
                counters
                    .overstated_nanoseconds
                    .fetch_add(waited_nanoseconds, Relaxed);
            }
        }
    }

    /// The caller holds the process's lock, which makes it the only writer.
    pub fn add_span(
        &self,
        &PendingCommand {
            series_id,
            shape_id,
            is_captured,
            sample_weight: weight,
            ..
        }: &PendingCommand,
        queue_id: u32,
        start: u64,
        nanoseconds: u64,
    ) {
        let Some(counters) = self.shared_state.series.get(series_id as usize) else {
            return;
        };
        let total = counters
            .nanoseconds
            .load(Relaxed)
            .wrapping_add(nanoseconds.wrapping_mul(weight.into()));
        counters.nanoseconds.store(total, Relaxed);
        if let Some(shape) = self.shared_state.shapes.get(shape_id as usize) {
            let weighted = nanoseconds.wrapping_mul(weight.into());
            let total = shape.nanoseconds.load(Relaxed).wrapping_add(weighted);
            shape.nanoseconds.store(total, Relaxed);
        }
        counters
            .timed_count
            .store(counters.timed_count.load(Relaxed) + 1, Relaxed);
        let span_index = self.shared_state.write_position.0.span_count.load(Relaxed);
        if span_index.wrapping_sub(self.shared_state.read_position.0.span_count.load(Acquire))
            >= RING_LENGTH as u64
        {
            self.shared_state
                .dropped_event_count
                .0
                .fetch_add(1, Relaxed);
            return;
        }
        let span = &self.shared_state.span_ring[span_index as usize % RING_LENGTH];
        span.series_id.store(series_id, Relaxed);
        span.shape_id
            .store(u16::try_from(shape_id).unwrap_or(u16::MAX), Relaxed);
        span.is_captured.store(is_captured.into(), Relaxed);
        span.queue_id.store(queue_id, Relaxed);
        span.weight.store(weight, Relaxed);
        span.start.store(start, Relaxed);
        span.nanoseconds.store(nanoseconds, Relaxed);
        self.shared_state
            .write_position
            .0
            .span_count
            .store(span_index + 1, Release);
    }
}
