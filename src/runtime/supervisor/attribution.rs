//! Finds the failures that clscope or the machine caused, before they are reported as a driver's.

use std::process::ExitStatus;

use super::LARGE_WORKER_BYTES;
use crate::os::{self, StorageError};
use crate::outcome::{Failure, Outcome, Phase};
use crate::runtime::connection::WorkerConnection;
use crate::runtime::running::RunningJob;
use crate::runtime::{FailureHint, HostError};

/// The exit status of a Rust program whose main thread has panicked.
const PANIC_EXIT_STATUS: i32 = 101;

pub fn explain_exit(
    connection: &WorkerConnection,
    running_job: &RunningJob,
    status: ExitStatus,
) -> Option<HostError> {
    // The out-of-memory killer has a reason to pick a large worker.
    if os::is_termination_request(status) && running_job.resident_bytes() <= LARGE_WORKER_BYTES {
        Some(HostError::Terminated {
            signal_name: os::describe_exit(status),
        })
    } else if status.code() == Some(PANIC_EXIT_STATUS)
        && connection.output_contains("panicked at src/")
    {
        Some(HostError::Panic)
    } else {
        find_storage_error(connection, running_job)
    }
}

pub fn explain_failure(
    connection: &WorkerConnection,
    running_job: &RunningJob,
    failure: &Failure,
) -> Option<HostError> {
    if failure.outcome == Outcome::Failed
        && running_job.failure_hint != Some(FailureHint::InvalidInput)
    {
        find_storage_error(connection, running_job)
    } else {
        None
    }
}

/// PoCL lists no device when it cannot write to its cache directory.
pub fn explain_success(
    connection: &WorkerConnection,
    running_job: &RunningJob,
) -> Option<HostError> {
    if running_job.failure_hint != Some(FailureHint::NoDevices) {
        return None;
    }
    match connection.check_storage().err()? {
        error @ (HostError::TemporaryDirectory {
            error: StorageError::NotWritable { .. },
            ..
        }
        | HostError::CacheDirectory {
            error: StorageError::NotWritable { .. },
            ..
        }) => Some(error),
        _ => None,
    }
}

fn find_storage_error(
    connection: &WorkerConnection,
    running_job: &RunningJob,
) -> Option<HostError> {
    let error = connection.check_storage().err()?;
    let loads_kernel =
        running_job.job.job_template.gpu_id.is_none() && running_job.phase() == Phase::FirstLaunch;
    (error.prevents_writing() || loads_kernel).then_some(error)
}
