//! The samples of one process tree, aggregated.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::Hash;
use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;

use super::recursion::fold_recursion;
use super::{CompilerLocation, CompilerStage};
use crate::os::introspection::AccessError;

/// Beyond this many distinct stacks, new ones lose their inner frames.
const MAX_STACK_COUNT: usize = 5000;
/// What a process does "now" is what most of up to this many samples show.
pub(super) const RECENT_SAMPLE_COUNT: usize = 20;
/// A process that runs in at least this fraction of the recent rounds is busy.
const MIN_BUSY_FRACTION: f64 = 0.25;

/// An index into [`StackProfile::functions`].
pub type FunctionId = u32;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct SampledLibrary {
    /// The file name.
    pub name: String,
    pub path: PathBuf,
    pub build_id: Option<String>,
    /// Whether it has the entry point of an OpenCL driver or loader.
    pub is_driver: bool,
    /// Whether only its exported functions have names.
    pub is_stripped: bool,
    /// The separate debug file that supplied the names.
    pub debug_path: Option<PathBuf>,
}

impl SampledLibrary {
    /// Whether it is part of the C or C++ runtime, which a driver and a program both use.
    pub fn is_runtime(&self) -> bool {
        let stem = self.name.split(['.', '-']).next().unwrap_or_default();
        "libc libm libpthread libstdc++ libc++ libgcc_s ld [vdso]"
            .split(' ')
            .any(|name| name == stem)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct SampledFunction {
    /// Such as `llvm::Value::use_begin`, or `libpocl.so.2+0x1a2b0` without a symbol.
    pub name: String,
    pub is_named: bool,
    /// `None` for generated code and for labels such as a child process's name.
    pub library: Option<Arc<SampledLibrary>>,
    /// Of its first instruction, as the ELF file gives it.
    pub address: u64,
    pub stage: Option<CompilerStage>,
    pub pass_name: Option<String>,
}

impl SampledFunction {
    pub fn from_label(label: &str) -> Self {
        Self {
            name: label.into(),
            is_named: false,
            library: None,
            address: 0,
            stage: None,
            pass_name: None,
        }
    }

    /// The OpenCL function that this is, or that it implements in PoCL or ocl-icd.
    pub fn get_api_name(&self) -> Option<&str> {
        let name = self.name.strip_prefix("PO").unwrap_or(&self.name);
        let name = name.strip_suffix("_hid").unwrap_or(name);
        let verb = name.strip_prefix("cl")?;
        let is_api = verb.bytes().all(|byte| byte.is_ascii_alphanumeric())
            && "Build Compile Link Create Enqueue Finish Flush Wait Get Set Retain Release SVM \
                Unload Clone Command Finalize Icd"
                .split(' ')
                .any(|known| verb.starts_with(known));
        is_api.then_some(name)
    }

    pub fn library_name(&self) -> Option<&str> {
        Some(&self.library.as_ref()?.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StackFrame {
    pub function_id: FunctionId,
    /// The instruction's address as the ELF file gives it. In a caller, it is within the call.
    pub offset_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ThreadState {
    Running,
    /// With what it waits on.
    Blocked(String),
    Crashed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ThreadStack {
    pub pid: u32,
    pub thread_id: u32,
    pub name: String,
    pub state: ThreadState,
    /// From the innermost. Empty for a running thread that could not be interrupted safely.
    pub frames: Arc<[StackFrame]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ProcessActivity {
    Busy,
    /// With what it waits on.
    Blocked(String),
    /// By a signal such as SIGSTOP.
    Stopped,
    Crashed,
}

/// What one round over all threads found.
#[derive(Clone, Debug)]
pub(super) struct SamplingRound {
    pub activity: ProcessActivity,
    pub api_call: Option<String>,
}

/// The samples in which a function is on the stack.
#[derive(Clone, Debug, PartialEq)]
pub struct FunctionTime {
    pub function_id: FunctionId,
    /// Those in which it is the innermost frame.
    pub self_sample_count: u32,
    pub total_sample_count: u32,
    /// For a function without a name: its nearest named caller, in its most frequent stack.
    pub named_caller_id: Option<FunctionId>,
}

#[derive(Clone, Debug, Default)]
pub struct StackProfile {
    pub functions: Vec<Arc<SampledFunction>>,
    /// The sample count of each stack, from its outermost frame and with recursion folded.
    pub sample_counts_by_stack: BTreeMap<Vec<FunctionId>, u32>,
    pub sample_count: u32,
    /// The maximum number of frames of each recursive function in one stack.
    pub recursion_depths: HashMap<FunctionId, usize>,
    pub location_counts: IndexMap<CompilerLocation, u32>,
    /// Every thread in the latest round, the most relevant first.
    pub thread_stacks: Vec<ThreadStack>,
    /// Why some or all threads could not be sampled.
    pub access_error: Option<AccessError>,
    /// The location of each recent sample, and its innermost function outside the C runtime.
    recent_samples: VecDeque<(Option<CompilerLocation>, FunctionId)>,
    recent_rounds: VecDeque<SamplingRound>,
}

impl StackProfile {
    pub fn get_function(&self, function_id: FunctionId) -> &SampledFunction {
        &self.functions[function_id as usize]
    }

    pub fn compute_sample_fraction(&self, count: u32) -> f64 {
        f64::from(count) / f64::from(self.sample_count.max(1))
    }

    /// `frames` starts at the innermost. `root` is put before the outermost.
    pub fn add_sample(&mut self, frames: &[StackFrame], root: Option<FunctionId>) {
        let Some(innermost) = frames.first() else {
            return;
        };
        let ids = frames.iter().map(|frame| frame.function_id);
        let location = CompilerLocation::from_stack(ids.clone().map(|id| self.get_function(id)));
        let is_runtime = |id: &FunctionId| {
            (self.get_function(*id).library.as_ref()).is_some_and(|library| library.is_runtime())
        };
        let own_function = ids.clone().find(|id| !is_runtime(id));
        let mut stack = fold_recursion(root.into_iter().chain(ids.rev()), |id, depth| {
            let max_depth = self.recursion_depths.entry(id).or_default();
            *max_depth = depth.max(*max_depth);
        });
        if self.sample_counts_by_stack.len() >= MAX_STACK_COUNT {
            let has_prefix = |prefix: &Vec<FunctionId>| {
                let next = self.sample_counts_by_stack.range(prefix.clone()..).next();
                next.is_some_and(|(existing, _)| existing.starts_with(prefix))
            };
            while stack.len() > 1 && !has_prefix(&stack) {
                stack.pop();
            }
        }
        *self.sample_counts_by_stack.entry(stack).or_default() += 1;
        self.sample_count += 1;
        if let Some(location) = &location {
            *self.location_counts.entry(location.clone()).or_default() += 1;
        }
        self.recent_samples
            .push_back((location, own_function.unwrap_or(innermost.function_id)));
        // A short profile must not be dominated by the stages that have already ended.
        let window_length = (self.sample_count as usize).div_ceil(4);
        self.recent_samples
            .retain_back(window_length.min(RECENT_SAMPLE_COUNT));
    }

    pub(super) fn add_round(&mut self, round: SamplingRound) {
        self.recent_rounds.push_back(round);
        self.recent_rounds.retain_back(RECENT_SAMPLE_COUNT);
    }

    /// The stage and pass of most recent samples.
    pub fn find_compiler_location(&self) -> Option<&CompilerLocation> {
        find_most_frequent(self.recent_samples.iter().map(|(location, _)| location))?.as_ref()
    }

    /// The function outside the C runtime that most recent samples are in.
    pub fn find_current_function(&self) -> Option<FunctionId> {
        let location = self.find_compiler_location();
        let samples = self.recent_samples.iter();
        let samples = samples.filter(|(other, _)| other.as_ref() == location);
        find_most_frequent(samples.map(|(_, function)| *function))
    }

    /// The OpenCL function that most recent rounds found a thread in.
    pub fn find_api_call(&self) -> Option<&str> {
        find_most_frequent(self.recent_rounds.iter().map(|round| &round.api_call))?.as_deref()
    }

    /// `None` before the first round.
    pub fn find_activity(&self) -> Option<&ProcessActivity> {
        let activities = self.recent_rounds.iter().map(|round| &round.activity);
        let busy = activities
            .clone()
            .filter(|activity| **activity == ProcessActivity::Busy);
        match &self.recent_rounds.back()?.activity {
            ProcessActivity::Stopped => Some(&ProcessActivity::Stopped),
            _ if busy.count() as f64 >= MIN_BUSY_FRACTION * activities.len() as f64 => {
                Some(&ProcessActivity::Busy)
            }
            _ => find_most_frequent(
                activities.filter(|activity| **activity != ProcessActivity::Busy),
            ),
        }
    }

    /// Sorted by descending self count, then by descending total count, then callees first.
    pub fn list_function_times(&self) -> Vec<FunctionTime> {
        let mut stacks = Vec::from_iter(&self.sample_counts_by_stack);
        stacks.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        let mut times: IndexMap<FunctionId, FunctionTime> = IndexMap::new();
        for (stack, &count) in stacks {
            for (index, &function) in stack.iter().enumerate().rev() {
                let is_named = |id: &FunctionId| self.get_function(*id).is_named;
                let time = times.entry(function).or_insert_with(|| FunctionTime {
                    function_id: function,
                    self_sample_count: 0,
                    total_sample_count: 0,
                    named_caller_id: match is_named(&function) {
                        true => None,
                        false => stack[..index].iter().copied().rfind(is_named),
                    },
                });
                time.total_sample_count += count;
                time.self_sample_count += if index + 1 == stack.len() { count } else { 0 };
            }
        }
        let mut times = Vec::from_iter(times.into_values());
        times.sort_by_key(|time| {
            std::cmp::Reverse((time.self_sample_count, time.total_sample_count))
        });
        times
    }

    /// The libraries of the sampled stacks and of the latest threads.
    pub fn list_libraries(&self) -> Vec<&SampledLibrary> {
        let thread_frames = self
            .thread_stacks
            .iter()
            .flat_map(|thread| thread.frames.iter());
        let ids = self
            .sample_counts_by_stack
            .keys()
            .flat_map(|stack| stack.iter().rev().copied());
        let mut libraries: Vec<&SampledLibrary> = Vec::new();
        for id in ids.chain(thread_frames.map(|frame| frame.function_id)) {
            if let Some(library) = self.get_function(id).library.as_deref()
                && !libraries
                    .iter()
                    .any(|listed| std::ptr::eq(*listed, library))
            {
                libraries.push(library);
            }
        }
        libraries
    }
}

/// The most frequent item. Of several, the one that first occurs last.
fn find_most_frequent<T: Hash + Eq>(items: impl Iterator<Item = T>) -> Option<T> {
    let mut counts: IndexMap<T, usize> = IndexMap::new();
    for item in items {
        *counts.entry(item).or_default() += 1;
    }
    let (item, _) = counts.into_iter().max_by_key(|(_, count)| *count)?;
    Some(item)
}
