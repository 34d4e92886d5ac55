//! Creates jobs with the user's limits, and queues commands until a front end executes them.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use super::{
    BackgroundTask, EventSink, Job, JobClass, JobId, JobKind, JobLimits, JobUpdate, RuntimeCommand,
    ScheduledJob, ScheduledTask, WorkerEnvironment,
};

/// What a front end will do, which determines what is prepared in advance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunMode {
    List,
    /// Read every property that needs no compiler.
    QuickProperties,
    /// Read every property, including the one that needs a compiler.
    Properties,
    /// Build once.
    Build,
    /// Run kernels.
    Run,
    /// Build at each save, with compilers kept warm for the next.
    Watch,
}

struct DispatcherState {
    run_mode: RunMode,
    job_limits: JobLimits,
    uses_build_cache: bool,
    pending_commands: Vec<RuntimeCommand>,
    pending_notices: Vec<String>,
}

/// One feature's handle to the command queue. Replies to what it submits arrive as events of type
/// `E`.
pub struct Dispatcher<E> {
    shared_state: Rc<RefCell<DispatcherState>>,
    event_sink: EventSink<E>,
}

impl<E: 'static> Dispatcher<E> {
    pub fn new(
        mode: RunMode,
        limits: JobLimits,
        uses_build_cache: bool,
        event_sink: EventSink<E>,
    ) -> Self {
        let shared = DispatcherState {
            run_mode: mode,
            job_limits: limits,
            uses_build_cache,
            pending_commands: Vec::new(),
            pending_notices: Vec::new(),
        };
        Self {
            shared_state: Rc::new(RefCell::new(shared)),
            event_sink,
        }
    }

    /// Returns a dispatcher on the same queue, whose events `wrap` converts to this one's.
    pub fn map_events<F: 'static>(&self, wrap: fn(F) -> E) -> Dispatcher<F> {
        Dispatcher {
            shared_state: self.shared_state.clone(),
            event_sink: self.event_sink.map_events(wrap),
        }
    }

    pub fn run_mode(&self) -> RunMode {
        self.shared_state.borrow().run_mode
    }

    pub fn set_run_mode(&self, mode: RunMode) {
        self.shared_state.borrow_mut().run_mode = mode;
    }

    pub fn limits(&self) -> JobLimits {
        self.shared_state.borrow().job_limits
    }

    /// Applies to jobs that are created afterwards.
    pub fn set_limits(&self, limits: JobLimits) {
        self.shared_state.borrow_mut().job_limits = limits;
    }

    pub fn uses_build_cache(&self) -> bool {
        self.shared_state.borrow().uses_build_cache
    }

    pub fn create_job<K: JobKind>(
        &self,
        environment: Arc<dyn WorkerEnvironment>,
        work: K,
    ) -> Job<K> {
        let use_cache = match (work.job_class(), self.run_mode()) {
            (JobClass::Timed { .. }, _) => true,
            // These leave an idle worker, which should have the cache mode that the next job needs.
            (
                JobClass::Load | JobClass::CompilerQuery { .. },
                RunMode::Properties | RunMode::Run,
            ) => true,
            _ => self.uses_build_cache(),
        };
        Job {
            uses_cache: use_cache,
            ..self.create_template(environment).with_work(work)
        }
    }

    /// Returns the conditions for jobs that a background task will create.
    pub fn create_template(&self, environment: Arc<dyn WorkerEnvironment>) -> Job<()> {
        Job {
            work: (),
            environment,
            uses_cache: self.uses_build_cache(),
            limits: self.limits(),
            gpu_id: None,
            is_urgent: false,
            needs_new_worker: false,
            barrier: None,
        }
    }

    /// Queues `job`. `to_event` converts each of its updates to the submitter's event.
    pub fn submit_job<K: JobKind>(
        &self,
        job: Job<K>,
        to_event: fn(JobId, JobUpdate<K::Report>) -> E,
    ) -> JobId {
        let id = JobId::generate();
        let sink = self
            .event_sink
            .map_events(move |update| to_event(id, update));
        self.push_command(RuntimeCommand::Submit(ScheduledJob::new(id, job, sink)));
        id
    }

    /// Queues a job whose updates are discarded.
    pub fn submit_detached_job<K: JobKind>(&self, job: Job<K>) {
        let sink = EventSink::new(|_| {});
        self.push_command(RuntimeCommand::Submit(ScheduledJob::new(
            JobId::generate(),
            job,
            sink,
        )));
    }

    /// Queues `task`. `to_event` converts each of its events to the submitter's event.
    pub fn spawn_task<T: BackgroundTask>(
        &self,
        task: T,
        to_event: impl Fn(T::Event) -> E + Send + Sync + 'static,
    ) {
        self.push_command(RuntimeCommand::Spawn(ScheduledTask::new(
            task,
            self.event_sink.map_events(to_event),
        )));
    }

    /// Cancels the newest first, so that no queued job starts only to be killed.
    pub fn cancel_jobs(&self, job_ids: impl IntoIterator<Item = JobId>) {
        let mut job_ids = Vec::from_iter(job_ids);
        job_ids.sort();
        for id in job_ids.into_iter().rev() {
            self.push_command(RuntimeCommand::Cancel(id));
        }
    }

    /// See [`RuntimeCommand::Abandon`].
    pub fn abandon_job(&self, job_id: JobId) {
        self.push_command(RuntimeCommand::Abandon(job_id));
    }

    /// Queues a message for the user that belongs to no pane.
    pub fn post_notice(&self, notice: String) {
        self.shared_state.borrow_mut().pending_notices.push(notice);
    }

    pub fn take_commands(&self) -> Vec<RuntimeCommand> {
        std::mem::take(&mut self.shared_state.borrow_mut().pending_commands)
    }

    pub fn take_notices(&self) -> Vec<String> {
        std::mem::take(&mut self.shared_state.borrow_mut().pending_notices)
    }

    fn push_command(&self, command: RuntimeCommand) {
        self.shared_state
            .borrow_mut()
            .pending_commands
            .push(command);
    }
}
