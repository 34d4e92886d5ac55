//! Takes one round of samples from every thread of a process tree.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::profile::SamplingRound;
use super::symbols::Symbolizer;
use super::target::{AddressSpace, MemorySource};
use super::{ProcessActivity, SampledLibrary, StackFrame, StackProfile, ThreadStack, ThreadState};
use crate::os::introspection::{
    PendingInterrupt, ProcessIdentity, StackCopy, TargetProcess, ThreadActivity, ThreadMonitor,
    list_process_tree,
};

/// A CPU driver has a running thread on every core. They are sampled in rotation.
const MAX_INTERRUPTS_PER_ROUND: usize = 8;
/// A thread stops only once it has a core.
const INTERRUPT_TIMEOUT: Duration = Duration::from_secs(1);
/// The kernel updates a running thread's CPU time at each tick, which is at most this long.
const SECOND_OBSERVATION_DELAY: Duration = Duration::from_millis(10);
/// Another library can replace one at the same address.
const MAX_MEMORY_MAP_AGE: Duration = Duration::from_secs(3);

/// What is sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SamplingScope {
    /// clscope's own frames and threads are omitted, and so is the time for which it is suspended.
    Worker,
    Program,
}

struct SampledProcess {
    target: TargetProcess,
    address_space: AddressSpace,
    opened_at: Instant,
}

impl SampledProcess {
    fn replace_target(&mut self, target: TargetProcess) {
        self.address_space
            .replace_source(MemorySource::Process(target.clone()));
        self.target = target;
        self.opened_at = Instant::now();
    }
}

struct SampledThread {
    monitor: ThreadMonitor,
    activity: Option<ThreadActivity>,
    stack: ThreadStack,
}

pub struct StackSampler {
    root_process: ProcessIdentity,
    scope: SamplingScope,
    symbolizer: Symbolizer,
    processes: HashMap<u32, SampledProcess>,
    threads: Vec<SampledThread>,
    round_count: usize,
    /// The CPU time of the tracer threads so far.
    pub interrupt_duration: Duration,
    pub profile: StackProfile,
}

impl StackSampler {
    pub fn new(root_process: ProcessIdentity, scope: SamplingScope) -> Self {
        Self {
            root_process,
            scope,
            symbolizer: Symbolizer::default(),
            processes: HashMap::new(),
            threads: Vec::new(),
            round_count: 0,
            interrupt_duration: Duration::ZERO,
            profile: StackProfile::default(),
        }
    }

    pub fn sample_threads(&mut self) {
        let is_skipped = |sampler: &Self| {
            sampler.scope == SamplingScope::Worker && sampler.root_process.is_suspended()
        };
        if is_skipped(self) {
            return;
        }
        self.round_count += 1;
        self.update_process_tree();
        self.observe_threads();
        self.interrupt_running_threads();
        // A round that overlaps the exit has incomplete stacks.
        if self.root_process.is_alive() && !is_skipped(self) {
            self.record_round();
        }
    }

    fn update_process_tree(&mut self) {
        let mut previous_processes = std::mem::take(&mut self.processes);
        let mut previous_threads: HashMap<u32, SampledThread> = (self.threads.drain(..))
            .map(|thread| (thread.stack.thread_id, thread))
            .collect();
        for (pid, thread_ids) in list_process_tree(self.root_process.pid) {
            let Some(process) = self.refresh_process(pid, previous_processes.remove(&pid)) else {
                continue;
            };
            self.processes.insert(pid, process);
            self.threads.extend(thread_ids.into_iter().map(|thread_id| {
                previous_threads
                    .remove(&thread_id)
                    .unwrap_or_else(|| SampledThread {
                        monitor: ThreadMonitor::new(pid, thread_id),
                        activity: None,
                        stack: ThreadStack {
                            pid,
                            thread_id,
                            name: String::new(),
                            state: ThreadState::Running,
                            frames: Arc::default(),
                        },
                    })
            }));
        }
    }

    fn refresh_process(
        &mut self,
        pid: u32,
        previous: Option<SampledProcess>,
    ) -> Option<SampledProcess> {
        let is_current = |process: &SampledProcess| {
            !process.address_space.is_map_stale && process.opened_at.elapsed() < MAX_MEMORY_MAP_AGE
        };
        if previous.as_ref().is_some_and(is_current) {
            return previous;
        }
        let target = match TargetProcess::open(pid) {
            Ok(target) => target,
            Err(error) => {
                if pid == self.root_process.pid && self.root_process.is_alive() {
                    self.profile.access_error = Some(error);
                }
                return None;
            }
        };
        Some(match previous {
            Some(mut process) => {
                process.replace_target(target);
                process
            }
            None => SampledProcess {
                address_space: AddressSpace::new(MemorySource::Process(target.clone())),
                target,
                opened_at: Instant::now(),
            },
        })
    }

    fn observe_threads(&mut self) {
        for index in 0..self.threads.len() {
            self.observe_thread(index);
        }
        let is_undecided =
            |thread: &SampledThread| thread.activity == Some(ThreadActivity::RecentlyWoken);
        if self.threads.iter().any(is_undecided) {
            std::thread::sleep(SECOND_OBSERVATION_DELAY);
            for index in 0..self.threads.len() {
                if is_running(&self.threads[index]) {
                    self.observe_thread(index);
                }
            }
        }
        self.threads.retain(|thread| thread.activity.is_some());
    }

    /// Also reads the stack of a blocked thread, which needs no interrupt.
    fn observe_thread(&mut self, thread_index: usize) {
        let thread = &mut self.threads[thread_index];
        thread.activity = thread.monitor.observe_activity();
        thread.stack.name.clone_from(&thread.monitor.name);
        match &thread.activity {
            Some(ThreadActivity::StillBlocked) => {}
            Some(ThreadActivity::Blocked(call)) => {
                let target = &self.processes[&thread.stack.pid].target;
                thread.stack.state = ThreadState::Blocked(call.describe_wait(target));
                let copy = StackCopy::from_process(target, call.registers);
                self.store_stack(thread_index, &copy);
            }
            _ => {
                thread.stack.state = ThreadState::Running;
                thread.stack.frames = Arc::default();
            }
        }
    }

    fn interrupt_running_threads(&mut self) {
        let is_interruptible =
            |thread: &SampledThread| thread.activity == Some(ThreadActivity::Interruptible);
        let mut indices: Vec<usize> = (0..self.threads.len())
            .filter(|&index| is_interruptible(&self.threads[index]))
            .collect();
        let rotation = self.round_count * MAX_INTERRUPTS_PER_ROUND % indices.len().max(1);
        indices.rotate_left(rotation);
        indices.truncate(MAX_INTERRUPTS_PER_ROUND);
        let mut interrupts = Vec::new();
        for index in indices {
            let thread = &mut self.threads[index];
            // Reading other threads' stacks may have taken long enough for this one to block.
            if thread.monitor.is_still_running() {
                let target = &self.processes[&thread.stack.pid].target;
                interrupts.push((
                    index,
                    PendingInterrupt::start_interrupt(target, thread.stack.thread_id),
                ));
            }
        }
        let deadline = Instant::now() + INTERRUPT_TIMEOUT;
        for (index, interrupt) in interrupts {
            match interrupt.wait_until(deadline) {
                Ok(Some(copy)) => {
                    self.profile.access_error = None;
                    self.interrupt_duration += copy.cpu_time;
                    self.store_stack(index, &copy);
                }
                Ok(None) => {}
                Err(error) => self.profile.access_error = Some(error),
            }
        }
    }

    fn store_stack(&mut self, thread_index: usize, stack_copy: &StackCopy) {
        let stack = &mut self.threads[thread_index].stack;
        let Some(process) = self.processes.get_mut(&stack.pid) else {
            return;
        };
        let mut frames = Vec::new();
        if stack_copy.registers.program_counter != 0 {
            frames = process
                .address_space
                .walk_stack(stack_copy, &mut self.symbolizer);
            // The process may have loaded a library or started a thread.
            if process.address_space.is_map_stale
                && let Ok(target) = TargetProcess::open(stack.pid)
            {
                process.replace_target(target);
                frames = process
                    .address_space
                    .walk_stack(stack_copy, &mut self.symbolizer);
            }
            // Without a copy, a running thread's stack no longer matches its registers.
            if stack_copy.bytes.is_empty() && stack.state == ThreadState::Running {
                frames.truncate(1);
            }
        }
        if self.scope == SamplingScope::Worker && stack.pid == self.root_process.pid {
            let is_main_thread = stack.thread_id == stack.pid;
            let executable_path = &process.target.executable_path;
            if trim_worker_frames(&mut frames, executable_path, &self.symbolizer) && !is_main_thread
            {
                frames.clear();
            }
        }
        self.threads[thread_index].stack.frames = frames.into();
    }

    fn record_round(&mut self) {
        let symbolizer = &self.symbolizer;
        let mut stacks: Vec<ThreadStack> = (self.threads.iter())
            .map(|thread| thread.stack.clone())
            .filter(|stack| {
                !stack.frames.is_empty()
                    || stack.state == ThreadState::Running
                    || stack.thread_id == stack.pid
            })
            .collect();
        stacks.sort_by_cached_key(|stack| {
            let is_blocked = stack.state != ThreadState::Running;
            (find_api_frame(stack, symbolizer).is_none(), is_blocked)
        });
        let Some(primary) = stacks.first() else {
            return;
        };
        let api_frame = find_api_frame(primary, symbolizer);
        let driver_frames = api_frame.map(|(index, _)| &primary.frames[..index]);
        let running: Vec<&ThreadStack> = (stacks.iter())
            .filter(|stack| stack.state == ThreadState::Running)
            .filter(|stack| {
                self.scope == SamplingScope::Worker
                    || stack.pid != primary.pid
                    || driver_frames
                        .is_none_or(|frames| is_driver_thread(stack, frames, symbolizer))
            })
            .collect();
        // A running thread without a stack may be in any call.
        let has_unknown_call =
            api_frame.is_none() && running.iter().any(|stack| stack.frames.is_empty());
        let api_call = match api_frame {
            Some((_, name)) => Some(name.into()),
            None if has_unknown_call => self.profile.find_api_call().map(Into::into),
            None => None,
        };
        let (activity, sampled) = match &primary.state {
            _ if self.root_process.is_suspended() => (ProcessActivity::Stopped, vec![primary]),
            ThreadState::Blocked(wait) if running.is_empty() => {
                (ProcessActivity::Blocked(wait.clone()), vec![primary])
            }
            _ => (ProcessActivity::Busy, running),
        };
        let roots: Vec<_> = (sampled.iter())
            .map(|stack| {
                let label = format!("[process {}]", stack.name);
                (stack.pid != self.root_process.pid).then(|| self.symbolizer.intern_label(&label))
            })
            .collect();
        self.profile
            .functions
            .clone_from(&self.symbolizer.functions);
        for (stack, root) in sampled.into_iter().zip(roots) {
            self.profile.add_sample(&stack.frames, root);
        }
        self.profile.add_round(SamplingRound { activity, api_call });
        // A running thread keeps its previous stack in a round that could not interrupt it.
        for stack in stacks.iter_mut().filter(|stack| stack.frames.is_empty()) {
            let mut previous = self.profile.thread_stacks.iter();
            if let Some(previous) = previous.find(|previous| previous.thread_id == stack.thread_id)
                && previous.state == stack.state
            {
                stack.frames = previous.frames.clone();
            }
        }
        self.profile.thread_stacks = stacks;
    }
}

fn is_running(thread: &SampledThread) -> bool {
    thread.activity.is_some() && thread.stack.state == ThreadState::Running
}

/// The index and the name of the outermost OpenCL function.
pub(super) fn find_api_frame<'a>(
    stack: &ThreadStack,
    symbolizer: &'a Symbolizer,
) -> Option<(usize, &'a str)> {
    let mut frames = stack.frames.iter().enumerate().rev();
    frames.find_map(|(index, frame)| {
        Some((
            index,
            symbolizer.get_function(frame.function_id).get_api_name()?,
        ))
    })
}

/// Whether a thread may be working for an OpenCL call, whose callees are `driver_frames`.
fn is_driver_thread(
    stack: &ThreadStack,
    driver_frames: &[StackFrame],
    symbolizer: &Symbolizer,
) -> bool {
    let list_libraries = |frames: &[StackFrame]| {
        let libraries = (frames.iter()).filter_map(|frame| {
            symbolizer
                .get_function(frame.function_id)
                .library
                .as_deref()
        });
        let mut libraries: Vec<*const SampledLibrary> = libraries
            .filter(|library| !library.is_runtime())
            .map(std::ptr::from_ref)
            .collect();
        libraries.dedup();
        libraries
    };
    let driver_libraries = list_libraries(driver_frames);
    // A complete stack ends in the C runtime, or in the main thread's entry point.
    let is_complete = (stack.thread_id == stack.pid && !stack.frames.is_empty())
        || stack
            .frames
            .last()
            .is_some_and(|frame| list_libraries(&[*frame]).is_empty());
    !is_complete
        || find_api_frame(stack, symbolizer).is_some()
        || (list_libraries(&stack.frames).iter()).any(|library| driver_libraries.contains(library))
}

/// Removes the frames of clscope's executable and their callers, unless the innermost frame is one.
/// Returns whether there was such a frame.
pub(super) fn trim_worker_frames(
    frames: &mut Vec<StackFrame>,
    executable_path: &Path,
    symbolizer: &Symbolizer,
) -> bool {
    let own_index = frames.iter().position(|frame| {
        let library = symbolizer.get_function(frame.function_id).library.as_ref();
        library.is_some_and(|library| library.path == executable_path)
    });
    if let Some(index) = own_index {
        frames.truncate(index.max(1));
    }
    own_index.is_some()
}
