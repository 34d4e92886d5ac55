//! A job: work of some kind, and the conditions under which a worker runs it.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::worker::{Reporter, WorkerContext};
use super::{BarrierMember, GpuId, WorkerEnvironment};
use crate::outcome::Failure;

/// Identifies a job or a background task. Later ids are greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct JobId(pub u64);

impl JobId {
    pub fn generate() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Self(NEXT_ID.fetch_add(1, Relaxed))
    }
}

/// Implemented only by `register_jobs!`, so a job kind that workers cannot decode does not compile.
#[diagnostic::on_unimplemented(note = "add `{Self}` to `register_jobs!` in src/app/jobs.rs")]
pub trait RegisteredJob {
    const NAME: &'static str;
}

/// Work that runs in a worker process. The value is the job's input.
pub trait JobKind: RegisteredJob + Serialize + DeserializeOwned + Send + 'static {
    /// What the job sends to its submitter.
    type Report: Serialize + DeserializeOwned + Send + 'static;

    fn job_class(&self) -> JobClass;

    /// Runs in the worker.
    fn run(
        &self,
        worker: &mut WorkerContext,
        reporter: Reporter<Self::Report>,
    ) -> Result<(), Failure>;

    fn worker_reuse(&self) -> WorkerReuse {
        match self.job_class() {
            JobClass::Timed { .. } => WorkerReuse::AfterSuccess,
            _ => WorkerReuse::Always,
        }
    }

    /// The failure in `report`, which the supervisor replaces if a [`super::HostError`] caused it.
    fn failure_mut(_report: &mut Self::Report) -> Option<&mut Failure> {
        None
    }
}

/// What the scheduler knows about a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobClass {
    /// Loads a driver. Starts at once, so that a driver that hangs delays no other.
    Load,
    /// Compiles a trivial kernel. With `is_warm_up`, compilations wait for its worker.
    CompilerQuery {
        is_warm_up: bool,
    },
    Compile,
    /// Launches and times kernels on the device with this index. It may use the driver's cache.
    Timed {
        device_index: usize,
    },
    /// Any other work that is not timed.
    Untimed,
}

impl JobClass {
    pub fn is_timed(self) -> bool {
        matches!(self, Self::Timed { .. })
    }
}

/// When a job's worker may take another job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkerReuse {
    Always,
    /// A device fault can leave the context unusable.
    AfterSuccess,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct JobLimits {
    pub load_timeout: Duration,
    /// For a whole build, or for each step of a timed job. Like `load_timeout`, it excludes time
    /// spent waiting for a core.
    pub step_timeout: Duration,
    /// For the CPU time of a build.
    pub cpu_time_limit: Option<Duration>,
    pub memory_limit_bytes: u64,
}

#[derive(Clone, Debug)]
pub struct Job<K> {
    pub work: K,
    /// Jobs share workers when this is the same allocation and `uses_cache` is equal.
    pub environment: Arc<dyn WorkerEnvironment>,
    pub uses_cache: bool,
    pub limits: JobLimits,
    /// The GPU that timed work leases, or `None` for the host's cores.
    pub gpu_id: Option<GpuId>,
    /// Is inserted at the front of its driver's queue.
    pub is_urgent: bool,
    /// Gets a worker that runs no other job, before or after.
    pub needs_new_worker: bool,
    /// Synchronizes the job with the barrier's other members.
    pub barrier: Option<Arc<BarrierMember>>,
}

impl<K> Job<K> {
    /// Returns a job for `work` under the same conditions.
    pub fn with_work<L>(&self, work: L) -> Job<L> {
        Job {
            work,
            environment: self.environment.clone(),
            uses_cache: self.uses_cache,
            limits: self.limits,
            gpu_id: self.gpu_id,
            is_urgent: self.is_urgent,
            needs_new_worker: self.needs_new_worker,
            barrier: self.barrier.clone(),
        }
    }
}
