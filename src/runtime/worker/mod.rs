//! The worker process: it runs the jobs that the supervisor sends until its socket closes.

mod connection;
mod context;
mod session;

use std::io;

pub use connection::{ParentConnection, Reporter};
pub use context::{StateMap, WorkerContext};
pub use session::DeviceSession;

use super::JobKind;
use super::protocol::{self, WorkerMessage, WorkerRequest};
use crate::os;
use crate::outcome::Failure;

/// The hidden first argument that makes this program a worker.
pub const WORKER_PROCESS_ARGUMENT: &str = "__worker";

/// Decodes and runs jobs of one kind.
pub struct JobHandler {
    kind_name: &'static str,
    run_job: fn(&[u8], &mut WorkerContext, &ParentConnection) -> Result<(), Failure>,
}

impl JobHandler {
    pub const fn new<K: JobKind>() -> Self {
        Self {
            kind_name: K::NAME,
            run_job: |encoded, worker, connection| {
                protocol::deserialize_message::<K>(encoded)?.run(worker, Reporter::new(connection))
            },
        }
    }
}

/// Drivers are called from the main thread, as valid kernels overflow a spawned thread's smaller
/// stack.
pub fn serve_jobs(handlers: &[JobHandler]) -> io::Result<()> {
    let socket = os::initialize_worker()?;
    os::install_fault_handler()?;
    let connection = ParentConnection::open(socket)?;
    let mut worker = WorkerContext::default();
    while let Some(request) = connection.receive_request() {
        let WorkerRequest::Run {
            kind_name,
            encoded_work: work,
            memory_limit_bytes,
        } = request
        else {
            continue;
        };
        connection.set_memory_limit(memory_limit_bytes);
        let result = match handlers
            .iter()
            .find(|handler| handler.kind_name == kind_name)
        {
            Some(handler) => (handler.run_job)(&work, &mut worker, &connection),
            None => Err(Failure::failed(format!("unknown job kind {kind_name}"))),
        };
        connection.send_message(&WorkerMessage::Done(result));
    }
    os::kill_worker_group()
}
