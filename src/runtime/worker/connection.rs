//! The worker's end of its socket to the supervisor.

use std::cell::Cell;
use std::io::{self, Read, Write};
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};

use serde::Serialize;

use crate::os;
use crate::outcome::Phase;
use crate::runtime::protocol::{self, FailureHint, WorkerMessage, WorkerRequest};

const READ_BUFFER_BYTES: usize = 64 << 10;

pub struct ParentConnection {
    socket: os::Socket,
    request_receiver: Receiver<WorkerRequest>,
    is_cancelled: Arc<AtomicBool>,
    memory_limit_bytes: Cell<u64>,
}

impl ParentConnection {
    /// Starts the reader thread. Call it before any driver code, so that the worker ends with its
    /// parent even while a driver hangs.
    pub(super) fn open(socket: os::Socket) -> io::Result<Self> {
        let (sender, requests) = mpsc::channel();
        let is_cancelled = Arc::new(AtomicBool::new(false));
        let reader_flag = is_cancelled.clone();
        let reader = socket.try_clone()?;
        std::thread::spawn(move || {
            let _ = forward_requests(reader, &sender, &reader_flag);
            os::kill_worker_group()
        });
        Ok(Self {
            socket,
            request_receiver: requests,
            is_cancelled,
            memory_limit_bytes: Cell::new(0),
        })
    }

    /// Reports the next phase, and restarts its time limit.
    pub fn enter_phase(&self, phase: Phase) {
        self.send_message(&WorkerMessage::Phase(phase));
    }

    pub fn send_hint(&self, hint: FailureHint) {
        self.send_message(&WorkerMessage::Hint(hint));
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Relaxed)
    }

    pub(super) fn memory_limit_bytes(&self) -> u64 {
        self.memory_limit_bytes.get()
    }

    pub(super) fn set_memory_limit(&self, bytes: u64) {
        self.memory_limit_bytes.set(bytes);
    }

    pub(super) fn receive_request(&self) -> Option<WorkerRequest> {
        self.request_receiver.recv().ok()
    }

    /// Sends `message`, and blocks until the supervisor answers with `WorkerRequest::Resume`.
    pub(super) fn send_and_wait(&self, message: &WorkerMessage) {
        self.send_message(message);
        self.receive_request();
    }

    pub(super) fn send_message(&self, message: &WorkerMessage) {
        let frame = protocol::encode_frame(&(os::read_monotonic_clock(), message));
        if let Err(error) = frame.and_then(|frame| (&self.socket).write_all(&frame)) {
            exit_with_send_error(&error);
        }
    }
}

fn exit_with_send_error(error: &io::Error) -> ! {
    eprintln!("worker failed to send a message to the supervisor: {error}");
    os::kill_worker_group()
}

fn forward_requests(
    mut socket: impl Read,
    requests: &Sender<WorkerRequest>,
    is_cancelled: &AtomicBool,
) -> io::Result<()> {
    let mut received = Vec::new();
    let mut buffer = vec![0; READ_BUFFER_BYTES];
    loop {
        match socket.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(length) => received.extend(&buffer[..length]),
            // Drivers install signal handlers of their own.
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        while let Some(request) = protocol::decode_frame(&mut received)? {
            match request {
                WorkerRequest::Cancel => {
                    is_cancelled.store(true, Relaxed);
                    continue;
                }
                WorkerRequest::Run { .. } => is_cancelled.store(false, Relaxed),
                WorkerRequest::Resume => {}
            }
            requests.send(request).map_err(io::Error::other)?;
        }
    }
}

/// Sends reports of type `R` to the running job's submitter.
pub struct Reporter<'a, R> {
    connection: &'a ParentConnection,
    report_type: PhantomData<fn(R)>,
}

impl<'a, R: Serialize> Reporter<'a, R> {
    pub(super) fn new(connection: &'a ParentConnection) -> Self {
        Self {
            connection,
            report_type: PhantomData,
        }
    }

    pub fn send_report(&self, report: R) {
        match protocol::serialize_message(&report) {
            Ok(encoded) => self
                .connection
                .send_message(&WorkerMessage::Report(encoded)),
            Err(error) => exit_with_send_error(&error),
        }
    }
}

impl<R> Deref for Reporter<'_, R> {
    type Target = ParentConnection;

    fn deref(&self) -> &ParentConnection {
        self.connection
    }
}
