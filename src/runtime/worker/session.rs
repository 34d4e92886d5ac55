//! A job's use of one device: its phases, progress, lease and barrier.

use super::ParentConnection;
use crate::opencl::Context;
use crate::os::ExternalCpuLoad;
use crate::outcome::Phase;
use crate::runtime::StepProgress;
use crate::runtime::protocol::WorkerMessage;

pub struct DeviceSession<'a> {
    pub context: &'a Context,
    /// The worker is killed if its resident memory exceeds this.
    pub memory_limit_bytes: u64,
    connection: &'a ParentConnection,
    /// Whether the lease is held between timings too, except while compiling.
    is_leased_by_default: bool,
    has_lease: bool,
    /// How many timed sections are open. They may nest.
    timing_depth: usize,
    /// The barrier generation to wait for before the next timed section.
    pending_barrier_generation: Option<usize>,
    /// Other programs' load during the timings, for a device that runs on the host's cores.
    external_load: Option<ExternalCpuLoad>,
}

impl<'a> DeviceSession<'a> {
    /// A GPU is leased in every phase but those of a build. The host is leased only for timed
    /// sections, as that suspends every other worker.
    pub fn new(connection: &'a ParentConnection, context: &'a Context) -> Self {
        let is_leased_by_default = !context.capabilities.kind.runs_on_host();
        Self {
            is_leased_by_default,
            ..Self::with_explicit_leases(connection, context)
        }
    }

    /// The device is leased only for timed sections.
    pub fn with_explicit_leases(connection: &'a ParentConnection, context: &'a Context) -> Self {
        Self {
            context,
            memory_limit_bytes: connection.memory_limit_bytes(),
            connection,
            is_leased_by_default: false,
            has_lease: false,
            timing_depth: 0,
            pending_barrier_generation: None,
            external_load: context
                .capabilities
                .kind
                .runs_on_host()
                .then(ExternalCpuLoad::default),
        }
    }

    /// Reports the next phase, and restarts its time limit.
    pub fn enter_phase(&mut self, phase: Phase) {
        self.set_device_in_use(false);
        self.connection.enter_phase(phase);
        self.set_device_in_use(!phase.is_build());
    }

    /// Also restarts the time limit.
    pub fn report_progress(&mut self, fraction: f64, note: impl Into<String>) {
        self.connection
            .send_message(&WorkerMessage::Progress(StepProgress {
                completed_fraction: fraction,
                message: note.into(),
            }));
    }

    /// Whether the job has been abandoned. Returning soon then keeps this worker alive.
    pub fn is_cancelled(&self) -> bool {
        self.connection.is_cancelled()
    }

    /// Describes other programs' load during the timings so far.
    pub fn describe_disturbance(&self) -> Option<String> {
        self.external_load.as_ref()?.describe_interference()
    }

    /// Returns whether other programs interfered with the timings since the last call.
    pub fn take_interference(&mut self) -> bool {
        self.external_load
            .as_mut()
            .is_some_and(|load| std::mem::take(load).has_interference())
    }

    /// Makes the next timed section wait until every member of the job's barrier has reached
    /// `generation`, or skipped it.
    pub fn set_barrier(&mut self, generation: usize) {
        self.connection
            .send_message(&WorkerMessage::SkipToBarrier { generation });
        self.pending_barrier_generation = Some(generation);
    }

    /// Runs `work` with the hardware leased. Read clocks only inside `work`, since the process
    /// may be suspended at any other time. Other jobs wait meanwhile, so keep it to about a second.
    pub fn run_timed<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.take_timing_lease();
        let result = work(self);
        self.release_lease();
        result
    }

    /// Opens a timed section, for a caller that cannot use [`Self::run_timed`].
    pub fn take_timing_lease(&mut self) {
        // Lets other workers use the GPU, and must precede any wait for them.
        self.set_device_in_use(false);
        if let Some(generation) = self.pending_barrier_generation.take() {
            self.connection
                .send_and_wait(&WorkerMessage::WaitAtBarrier { generation });
        }
        self.timing_depth += 1;
        if self.timing_depth == 1 {
            self.acquire_hardware();
            if let Some(load) = &mut self.external_load {
                load.start_interval();
            }
        }
    }

    /// Closes a timed section.
    pub fn release_lease(&mut self) {
        self.timing_depth -= 1;
        if self.timing_depth > 0 {
            return;
        }
        if let Some(load) = &mut self.external_load {
            load.end_interval();
        }
        if !self.is_leased_by_default {
            self.release_hardware();
        }
    }

    /// With `false`, waits for queued commands and releases a lease that is held by default, until
    /// the next phase or `true`.
    pub fn set_device_in_use(&mut self, is_in_use: bool) {
        if self.is_leased_by_default && self.timing_depth == 0 {
            if is_in_use {
                self.acquire_hardware()
            } else {
                self.release_hardware()
            }
        }
    }

    fn acquire_hardware(&mut self) {
        if !std::mem::replace(&mut self.has_lease, true) {
            self.connection.send_and_wait(&WorkerMessage::AcquireLease);
        }
    }

    fn release_hardware(&mut self) {
        if std::mem::take(&mut self.has_lease) {
            // Queued commands would run during the next holder's timing. An error recurs at the
            // job's next call.
            let _ = self.context.finish_queue();
            self.connection.send_message(&WorkerMessage::ReleaseLease);
        }
    }
}
