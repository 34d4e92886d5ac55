//! The supervisor's connection to one worker. All I/O is non-blocking.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::sync::Arc;

use tempfile::TempDir;

use super::driver_cache::DriverCache;
use super::launch::{LaunchOptions, WORKING_DIRECTORY, launch_worker};
use super::protocol::{self, TimestampedMessage, WorkerRequest};
use super::{HostError, Job, WorkerCrash, WorkerEnvironment};
use crate::os::{self, PollSource, WorkerProcess};

const MAX_OUTPUT_BYTES: usize = 16 << 10;
/// The maximum read from one stream per poll, so that a driver that prints continuously cannot
/// starve other workers.
const MAX_READ_BYTES: u64 = 1 << 20;

pub struct WorkerConnection {
    /// Declared before `scratch_directory`, so that it is killed before its files are removed.
    pub child_process: WorkerProcess,
    environment: Arc<dyn WorkerEnvironment>,
    uses_cache: bool,
    send_buffer: VecDeque<u8>,
    receive_buffer: Vec<u8>,
    captured_output: Vec<u8>,
    /// A closed stream is always ready, so it must not be waited on.
    is_socket_open: bool,
    is_output_open: bool,
    scratch_directory: TempDir,
    driver_cache: Option<DriverCache>,
}

impl WorkerConnection {
    pub fn start(job: &Job<()>, options: &LaunchOptions) -> io::Result<Self> {
        let cache = if job.uses_cache {
            DriverCache::open_for_environment(&*job.environment)
        } else {
            None
        };
        let (child, directory) =
            launch_worker(job, options, cache.as_ref().map(|cache| &*cache.directory))?;
        Ok(Self {
            child_process: child,
            environment: job.environment.clone(),
            uses_cache: job.uses_cache,
            send_buffer: VecDeque::new(),
            receive_buffer: Vec::new(),
            captured_output: Vec::new(),
            is_socket_open: true,
            is_output_open: true,
            scratch_directory: directory,
            driver_cache: cache,
        })
    }

    pub fn has_environment(&self, environment: &Arc<dyn WorkerEnvironment>) -> bool {
        Arc::ptr_eq(&self.environment, environment)
    }

    pub fn can_run_job(&self, job: &Job<()>) -> bool {
        self.has_environment(&job.environment)
            && self.uses_cache == job.uses_cache
            && !job.needs_new_worker
    }

    pub fn send_request(&mut self, request: &WorkerRequest) -> io::Result<()> {
        self.send_buffer.extend(protocol::encode_frame(request)?);
        self.flush_send_buffer();
        Ok(())
    }

    /// Writes pending requests, reads available data, and returns the complete messages.
    pub fn exchange_messages(&mut self) -> io::Result<Vec<TimestampedMessage>> {
        self.flush_send_buffer();
        // Read the socket first, so that output printed before a message is available with it.
        self.is_socket_open &= read_available(&self.child_process.socket, &mut self.receive_buffer);
        self.is_output_open &=
            read_available(&self.child_process.output_pipe, &mut self.captured_output);
        self.captured_output
            .drain(..self.captured_output.len().saturating_sub(MAX_OUTPUT_BYTES));
        std::iter::from_fn(|| protocol::decode_frame(&mut self.receive_buffer).transpose())
            .collect()
    }

    pub fn take_output(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.captured_output))
            .trim()
            .to_owned()
    }

    pub fn read_crash_details(
        &self,
        status: std::process::ExitStatus,
        needs_dump: bool,
    ) -> WorkerCrash {
        let directory = self.scratch_directory.path().join(WORKING_DIRECTORY);
        let library = std::fs::read_to_string(directory.join(os::FAULT_FILE_NAME));
        let dump = needs_dump.then(|| os::CrashDump::open(&directory));
        WorkerCrash {
            signal_name: os::describe_exit(status),
            library_name: library.ok().filter(|path| !path.is_empty()),
            dump: dump.flatten().map(Arc::new),
        }
    }

    pub fn output_contains(&self, text: &str) -> bool {
        memchr::memmem::find(&self.captured_output, text.as_bytes()).is_some()
    }

    /// Checks the directories that the driver was given to write to.
    pub fn check_storage(&self) -> Result<(), HostError> {
        let temporary_status = HostError::check_temporary_directory(self.scratch_directory.path());
        let Some(cache) = &self.driver_cache else {
            return temporary_status;
        };
        match temporary_status {
            Err(error) if error.prevents_writing() => Err(error),
            // Compiled kernels are loaded from the cache, so only that has to allow execution.
            _ => os::check_storage(&cache.directory).map_err(|error| HostError::CacheDirectory {
                directory: cache.directory.clone(),
                error,
            }),
        }
    }

    pub fn iter_read_sources(&self) -> impl Iterator<Item = PollSource<'_>> {
        let streams = [
            (
                os::to_poll_source(&self.child_process.socket),
                self.is_socket_open,
            ),
            (
                os::to_poll_source(&self.child_process.output_pipe),
                self.is_output_open,
            ),
        ]
        .into_iter();
        streams
            .filter_map(|(stream, is_open)| is_open.then_some(stream))
            .chain(self.child_process.exit_descriptor())
    }

    pub fn get_write_source(&self) -> Option<PollSource<'_>> {
        (self.is_socket_open && !self.send_buffer.is_empty())
            .then(|| os::to_poll_source(&self.child_process.socket))
    }

    fn flush_send_buffer(&mut self) {
        while let Ok(written @ 1..) = self
            .child_process
            .socket
            .write(self.send_buffer.as_slices().0)
        {
            self.send_buffer.drain(..written);
        }
        if self.send_buffer.is_empty() {
            self.send_buffer.shrink_to_fit();
        }
    }
}

/// Appends what has arrived, and returns whether the stream is still open.
fn read_available(stream: impl Read, buffer: &mut Vec<u8>) -> bool {
    match stream.take(MAX_READ_BYTES).read_to_end(buffer) {
        Ok(length) => length as u64 == MAX_READ_BYTES,
        Err(error) => error.kind() == io::ErrorKind::WouldBlock,
    }
}
