//! The library's per-process state.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use super::arguments::TracedKernel;
use super::builds::ProgramBuildState;
use super::call::{DispatchTable, GET_DEVICE_IDS, GET_DEVICE_INFO, GET_PLATFORM_INFO, get_address};
use super::capture::CaptureState;
use super::capture::gate::CommandGate;
use super::channel::ChannelWriter;
use super::fingerprints::ProgramIdentity;
use super::memory::Allocation;
use super::queues::{HiddenProfiling, TracedQueue};
use super::replace::{self, ReplaceState};
use super::shapes::ShapeTable;
use super::system;
use super::wire::{
    KernelReplacement, LaunchArgument, MAX_SERIES_COUNT, NO_INDEX, SeriesKey, TraceMessage,
};

const PLATFORM_NAME: usize = 0x0902;
const DEVICE_TYPE: usize = 0x1000;
const DEVICE_NAME: usize = 0x102B;
const DRIVER_VERSION: usize = 0x102D;
const DEVICE_PLATFORM: usize = 0x1031;
/// An index into `cl_icd_dispatch`.
const GET_EXTENSION_FUNCTION_ADDRESS: usize = 65;
const ALL_DEVICES: usize = 0xFFFF_FFFF;

static PROCESS: AtomicPtr<OnceLock<Option<TracedProcess>>> = AtomicPtr::new(std::ptr::null_mut());

pub struct TracedProcess {
    pub channel: ChannelWriter,
    pub replacements: Vec<KernelReplacement>,
    pub gate: CommandGate,
    /// Whether a launch has ever been captured without blocking.
    pub has_deferred_captures: AtomicBool,
    state: Mutex<ProcessState>,
    next_id: AtomicU64,
}

/// OpenCL objects are keyed by their handles.
#[derive(Default)]
pub struct ProcessState {
    pub queues: BTreeMap<usize, TracedQueue>,
    /// The queues on which the library, not the program, enabled profiling. Entries are kept
    /// because events outlive their queue.
    pub hidden_profiling: BTreeMap<usize, HiddenProfiling>,
    /// Maps a kernel handle or a function index, and a device, to a series id.
    pub series_cache: BTreeMap<(usize, u64), u32>,
    /// By series id.
    pub launch_samplers: BTreeMap<u32, super::launch_sampler::LaunchSampler>,
    pub programs: BTreeMap<usize, ProgramBuildState>,
    /// The programs that were created from source text.
    pub source_programs: BTreeSet<usize>,
    pub kernels: BTreeMap<usize, TracedKernel>,
    pub allocations: BTreeMap<usize, Allocation>,
    pub samplers: BTreeMap<usize, LaunchArgument>,
    pub shapes: ShapeTable,
    pub capture: CaptureState,
    pub program_identities: BTreeMap<usize, ProgramIdentity>,
    pub replace: ReplaceState,
    device_ids: BTreeMap<TraceMessage, u64>,
    series_ids: BTreeMap<SeriesKey, u32>,
}

/// `None` if the channel file cannot be created.
pub fn get_process() -> Option<&'static TracedProcess> {
    /// Discards the state in the child, because threads that do not exist there may hold its locks.
    extern "C" fn reset_after_fork() {
        PROCESS.store(std::ptr::null_mut(), Release);
    }
    static HAS_FORK_HANDLER: AtomicBool = AtomicBool::new(false);

    if PROCESS.load(Acquire).is_null() {
        if !HAS_FORK_HANDLER.swap(true, Relaxed) {
            system::pthread_atfork(0, 0, reset_after_fork);
        }
        let _ = PROCESS.compare_exchange(
            std::ptr::null_mut(),
            Box::leak(Box::default()),
            AcqRel,
            Acquire,
        );
    }
    let create_process = || {
        let channel = ChannelWriter::open()?;
        Some(TracedProcess {
            replacements: replace::read_replacements(&channel),
            channel,
            gate: CommandGate::default(),
            has_deferred_captures: AtomicBool::new(false),
            state: Mutex::default(),
            next_id: AtomicU64::new(1),
        })
    };
    unsafe { PROCESS.load(Acquire).as_ref() }?
        .get_or_init(create_process)
        .as_ref()
}

impl TracedProcess {
    pub fn lock_state(&self) -> MutexGuard<'_, ProcessState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns a new id for a build, a stage or a queue.
    pub fn allocate_id(&self) -> u64 {
        self.next_id.fetch_add(1, Relaxed)
    }

    /// Returns the device's id. Handles are not cached, because a sub-device's handle can be
    /// reused.
    pub unsafe fn register_device(&self, next_table: &DispatchTable, device: usize) -> u64 {
        let description = unsafe {
            let Some(platform) =
                next_table.query_value::<usize>(GET_DEVICE_INFO, &[device, DEVICE_PLATFORM])
            else {
                return NO_INDEX;
            };
            let mut siblings = [0usize; 64];
            next_table.call_function(
                GET_DEVICE_IDS,
                &[
                    platform,
                    ALL_DEVICES,
                    siblings.len(),
                    get_address(&mut siblings),
                    0,
                ],
            );
            // An object starts with a pointer to its driver's table. The entry for
            // `clGetExtensionFunctionAddress` is never hooked.
            let table = *(device as *const usize);
            let library = system::find_object_path(table).or_else(|| {
                system::find_object_path(
                    *(table as *const usize).add(GET_EXTENSION_FUNCTION_ADDRESS),
                )
            });
            TraceMessage::Device {
                name: next_table.query_string(GET_DEVICE_INFO, &[device, DEVICE_NAME]),
                platform: next_table.query_string(GET_PLATFORM_INFO, &[platform, PLATFORM_NAME]),
                driver_version: next_table.query_string(GET_DEVICE_INFO, &[device, DRIVER_VERSION]),
                library: library.unwrap_or_default(),
                type_bits: next_table
                    .query_value(GET_DEVICE_INFO, &[device, DEVICE_TYPE])
                    .unwrap_or(0),
                index: siblings
                    .iter()
                    .position(|sibling| *sibling == device)
                    .unwrap_or(0) as u64,
            }
        };
        let devices = &mut self.lock_state().device_ids;
        if !devices.contains_key(&description) && self.channel.send_message(&description) {
            devices.insert(description.clone(), devices.len() as u64);
        }
        devices.get(&description).copied().unwrap_or(NO_INDEX)
    }
}

impl ProcessState {
    pub fn register_series(&mut self, channel: &ChannelWriter, key: SeriesKey) -> u32 {
        if let Some(series_id) = self.series_ids.get(&key) {
            return *series_id;
        }
        let next_id = self.series_ids.len();
        // Distinct failures are unbounded, and must leave capacity for kernels.
        let max_count = if matches!(key, SeriesKey::Failure { .. }) {
            MAX_SERIES_COUNT / 2
        } else {
            MAX_SERIES_COUNT
        };
        if next_id >= max_count || !channel.send_message(&TraceMessage::Series { key: key.clone() })
        {
            return NO_INDEX as u32;
        }
        self.series_ids.insert(key, next_id as u32);
        next_id as u32
    }
}
