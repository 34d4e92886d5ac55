//! The hook for each entry of a dispatch table.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};

use super::call::{DispatchTable, HookedCall, ReturnKind, TABLE_LENGTH};
use super::capture::{self, deferred, gate};
use super::commands::TransferSize::{Argument, Image, Region, Unknown};
use super::commands::{enqueue_kernel, enqueue_transfer, wait_for_completion};
use super::wire::{BuildStep, ProgramOrigin};
use super::{arguments, builds, commands, memory, objects, queues, replace, state, timing};

/// A wrapper receives no context argument, so it is monomorphized once for each table.
const MAX_TABLE_COUNT: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum InjectionMode {
    Layer = 1,
    Driver = 2,
}

static DISPATCH_TABLES: [OnceLock<(DispatchTable, InjectionMode)>; MAX_TABLE_COUNT] =
    [const { OnceLock::new() }; _];
static ACTIVE_MODES: AtomicU8 = AtomicU8::new(0);

thread_local! {
    static IS_IN_HOOK: Cell<bool> = const { Cell::new(false) };
}

struct Hook {
    name: &'static str,
    return_kind: ReturnKind,
    /// Whether the call waits while another thread captures a launch.
    is_gated: bool,
    handler: unsafe fn(&mut HookedCall),
}

const fn is_gated_function(name: &str) -> bool {
    matches!(
        name.as_bytes(),
        [b'c', b'l', b'E', b'n', b'q', ..] | b"clReleaseCommandQueue" | b"clCreateUserEvent"
    )
}

/// Returns the wrappers for the table `target`, with 0 for each entry that is not hooked.
pub fn create_wrappers(target: &[usize], mode: InjectionMode) -> Option<[usize; TABLE_LENGTH]> {
    static NEXT_SLOT: AtomicUsize = AtomicUsize::new(0);
    let table_builders: [fn() -> _; MAX_TABLE_COUNT] = [
        build_wrapper_table::<0>,
        build_wrapper_table::<1>,
        build_wrapper_table::<2>,
        build_wrapper_table::<3>,
        build_wrapper_table::<4>,
        build_wrapper_table::<5>,
        build_wrapper_table::<6>,
        build_wrapper_table::<7>,
    ];
    let slot = NEXT_SLOT.fetch_add(1, Relaxed);
    let wrappers = table_builders.get(slot)?();
    let next_table =
        std::array::from_fn(|function_index| target.get(function_index).copied().unwrap_or(0));
    DISPATCH_TABLES[slot]
        .set((DispatchTable(next_table), mode))
        .ok()?;
    ACTIVE_MODES.fetch_or(mode as u8, Relaxed);
    Some(std::array::from_fn(|function_index| {
        if next_table[function_index] == 0 {
            0
        } else {
            wrappers[function_index]
        }
    }))
}

#[inline(never)]
unsafe fn dispatch_call(
    slot: usize,
    function_index: usize,
    hook: &Hook,
    arguments: &mut [usize],
) -> usize {
    let Some((next_table, mode)) = DISPATCH_TABLES[slot].get() else {
        return 0;
    };
    // With two loaders in one process, a call can pass through a layer and then a patched driver.
    // It must be counted once.
    let all_modes = InjectionMode::Layer as u8 | InjectionMode::Driver as u8;
    let has_both_modes = ACTIVE_MODES.load(Relaxed) == all_modes;
    let was_in_hook = has_both_modes && IS_IN_HOOK.replace(true);
    let is_counted = *mode == InjectionMode::Layer || !was_in_hook;
    let result = match state::get_process() {
        Some(process) if is_counted => {
            let is_gated = hook.is_gated && capture::is_requested(process);
            let _gate_pass = is_gated.then(|| process.gate.enter());
            let mut call = HookedCall {
                next_table,
                process,
                function_index,
                function_name: hook.name,
                return_kind: hook.return_kind,
                arguments,
                return_value: 0,
                status_code: 0,
                failure_detail: None,
                is_captured: false,
            };
            unsafe { (hook.handler)(&mut call) };
            if call.status_code != 0 {
                call.count_failure();
            }
            call.return_value
        }
        _ => unsafe { next_table.call_function(function_index, arguments) },
    };
    if has_both_modes {
        IS_IN_HOOK.set(was_in_hook);
    }
    result
}

pub unsafe fn forward_call(call: &mut HookedCall) {
    unsafe { call.forward_to_driver() };
}

/// Each row has a table index, a function name, one letter for each argument, the return kind and
/// the handler.
macro_rules! define_hooks {
    ($($index:literal $name:ident($($argument:ident)*) $return_kind:ident $handler:expr;)*) => {
        fn build_wrapper_table<const SLOT: usize>() -> [usize; TABLE_LENGTH] {
            let mut table = [0; TABLE_LENGTH];
            $({
                static HOOK: Hook = Hook {
                    name: stringify!($name),
                    return_kind: ReturnKind::$return_kind,
                    is_gated: is_gated_function(stringify!($name)),
                    handler: |call| unsafe { $handler(call) },
                };
                unsafe extern "C-unwind" fn intercept_call<const SLOT: usize>(
                    $($argument: usize),*
                ) -> usize {
                    unsafe { dispatch_call(SLOT, $index, &HOOK, &mut [$($argument),*]) }
                }
                table[$index] = intercept_call::<SLOT> as *const () as usize;
            })*
            table
        }
    };
}

define_hooks! {
    1 clGetPlatformInfo(a b c d e) Code forward_call;
    2 clGetDeviceIDs(a b c d e) Code forward_call;
    3 clGetDeviceInfo(a b c d e) Code forward_call;
    4 clCreateContext(a b c d e f) Object replace::create_context;
    5 clCreateContextFromType(a b c d e) Object replace::create_context;
    6 clRetainContext(a) Code replace::retain_context;
    7 clReleaseContext(a) Code replace::release_context;
    8 clGetContextInfo(a b c d e) Code
        (|call| timing::get_object_info(call, 0x1080));
    9 clCreateCommandQueue(a b c d) Object queues::create_queue;
    10 clRetainCommandQueue(a) Code queues::retain_queue;
    11 clReleaseCommandQueue(a) Code queues::release_queue;
    12 clGetCommandQueueInfo(a b c d e) Code queues::get_queue_info;
    13 clSetCommandQueueProperty(a b c d) Code queues::set_queue_property;
    14 clCreateBuffer(a b c d e) Object memory::create_memory_object;
    15 clCreateImage2D(a b c d e f g h) Object memory::create_memory_object;
    16 clCreateImage3D(a b c d e f g h i j) Object memory::create_memory_object;
    17 clRetainMemObject(a) Code memory::retain_memory_object;
    18 clReleaseMemObject(a) Code
        (|call| memory::release_allocation(call, 0));
    19 clGetSupportedImageFormats(a b c d e f) Code forward_call;
    20 clGetMemObjectInfo(a b c d e) Code
        (|call| timing::get_object_info(call, 0x1105));
    21 clGetImageInfo(a b c d e) Code forward_call;
    22 clCreateSampler(a b c d e) Object objects::create_sampler;
    23 clRetainSampler(a) Code forward_call;
    24 clReleaseSampler(a) Code forward_call;
    25 clGetSamplerInfo(a b c d e) Code forward_call;
    26 clCreateProgramWithSource(a b c d e) Object
        (|call| builds::create_program_object(call, ProgramOrigin::Source));
    27 clCreateProgramWithBinary(a b c d e f g) Object
        (|call| builds::create_program_object(call, ProgramOrigin::Binary));
    28 clRetainProgram(a) Code forward_call;
    29 clReleaseProgram(a) Code forward_call;
    30 clBuildProgram(a b c d e f) Code
        (|call| builds::build_program(call, BuildStep::Build));
    32 clGetProgramInfo(a b c d e) Code builds::get_program_info;
    33 clGetProgramBuildInfo(a b c d e f) Code forward_call;
    34 clCreateKernel(a b c) Object arguments::create_kernels;
    35 clCreateKernelsInProgram(a b c d) Code arguments::create_kernels;
    36 clRetainKernel(a) Code arguments::retain_kernel;
    37 clReleaseKernel(a) Code arguments::release_kernel;
    38 clSetKernelArg(a b c d) Code arguments::set_kernel_argument;
    39 clGetKernelInfo(a b c d e) Code
        (|call| timing::get_object_info(call, 0x1192));
    40 clGetKernelWorkGroupInfo(a b c d e f) Code forward_call;
    41 clWaitForEvents(a b) Code wait_for_completion;
    42 clGetEventInfo(a b c d e) Code timing::get_event_info;
    43 clRetainEvent(a) Code deferred::retain_event;
    44 clReleaseEvent(a) Code deferred::release_event;
    45 clGetEventProfilingInfo(a b c d e) Code queues::get_profiling_info;
    46 clFlush(a) Code commands::flush_queue;
    47 clFinish(a) Code wait_for_completion;
    48 clEnqueueReadBuffer(a b c d e f g h i) Code
        (|call| enqueue_transfer(call, "read", Argument(4), true));
    49 clEnqueueWriteBuffer(a b c d e f g h i) Code
        (|call| enqueue_transfer(call, "write", Argument(4), true));
    50 clEnqueueCopyBuffer(a b c d e f g h i) Code
        (|call| enqueue_transfer(call, "copy", Argument(5), false));
    51 clEnqueueReadImage(a b c d e f g h i j k) Code
        (|call| enqueue_transfer(call, "read image", Image(1, 4), true));
    52 clEnqueueWriteImage(a b c d e f g h i j k) Code
        (|call| enqueue_transfer(call, "write image", Image(1, 4), true));
    53 clEnqueueCopyImage(a b c d e f g h i) Code
        (|call| enqueue_transfer(call, "copy image", Image(1, 5), false));
    54 clEnqueueCopyImageToBuffer(a b c d e f g h i) Code
        (|call| enqueue_transfer(call, "copy image", Image(1, 4), false));
    55 clEnqueueCopyBufferToImage(a b c d e f g h i) Code
        (|call| enqueue_transfer(call, "copy image", Image(2, 5), false));
    56 clEnqueueMapBuffer(a b c d e f g h i j) Object
        (|call| enqueue_transfer(call, "map", Argument(5), true));
    57 clEnqueueMapImage(a b c d e f g h i j k l) Object
        (|call| enqueue_transfer(call, "map image", Image(1, 5), true));
    58 clEnqueueUnmapMemObject(a b c d e f) Code
        (|call| enqueue_transfer(call, "unmap", Unknown, false));
    59 clEnqueueNDRangeKernel(a b c d e f g h i) Code enqueue_kernel;
    60 clEnqueueTask(a b c d e) Code enqueue_kernel;
    61 clEnqueueNativeKernel(a b c d e f g h i j) Code gate::create_host_dependency;
    62 clEnqueueMarker(a b) Code forward_call;
    63 clEnqueueWaitForEvents(a b c) Code forward_call;
    64 clEnqueueBarrier(a) Code forward_call;
    66 clCreateFromGLBuffer(a b c d) Object forward_call;
    67 clCreateFromGLTexture2D(a b c d e f) Object forward_call;
    68 clCreateFromGLTexture3D(a b c d e f) Object forward_call;
    69 clCreateFromGLRenderbuffer(a b c d) Object forward_call;
    72 clEnqueueAcquireGLObjects(a b c d e f) Code forward_call;
    73 clEnqueueReleaseGLObjects(a b c d e f) Code forward_call;
    81 clSetEventCallback(a b c d) Code gate::set_event_callback;
    82 clCreateSubBuffer(a b c d e) Object memory::create_memory_object;
    83 clSetMemObjectDestructorCallback(a b c) Code forward_call;
    84 clCreateUserEvent(a b) Object gate::create_host_dependency;
    85 clSetUserEventStatus(a b) Code gate::set_user_event_status;
    86 clEnqueueReadBufferRect(a b c d e f g h i j k l m n) Code
        (|call| enqueue_transfer(call, "read", Region(5), true));
    87 clEnqueueWriteBufferRect(a b c d e f g h i j k l m n) Code
        (|call| enqueue_transfer(call, "write", Region(5), true));
    88 clEnqueueCopyBufferRect(a b c d e f g h i j k l m) Code
        (|call| enqueue_transfer(call, "copy", Region(5), false));
    93 clCreateSubDevices(a b c d e) Code forward_call;
    94 clRetainDevice(a) Code forward_call;
    95 clReleaseDevice(a) Code forward_call;
    96 clCreateImage(a b c d e f) Object memory::create_memory_object;
    97 clCreateProgramWithBuiltInKernels(a b c d e) Object
        (|call| builds::create_program_object(call, ProgramOrigin::BuiltIn));
    98 clCompileProgram(a b c d e f g h i) Code
        (|call| builds::build_program(call, BuildStep::Compile));
    99 clLinkProgram(a b c d e f g h i) Object
        (|call| builds::build_program(call, BuildStep::Link));
    101 clGetKernelArgInfo(a b c d e f) Code forward_call;
    102 clEnqueueFillBuffer(a b c d e f g h i) Code
        (|call| enqueue_transfer(call, "fill", Argument(5), false));
    103 clEnqueueFillImage(a b c d e f g h) Code
        (|call| enqueue_transfer(call, "fill image", Image(1, 4), false));
    104 clEnqueueMigrateMemObjects(a b c d e f g) Code
        (|call| enqueue_transfer(call, "migrate", Unknown, false));
    105 clEnqueueMarkerWithWaitList(a b c d) Code forward_call;
    106 clEnqueueBarrierWithWaitList(a b c d) Code forward_call;
    108 clCreateFromGLTexture(a b c d e f) Object forward_call;
    123 clCreateCommandQueueWithProperties(a b c d) Object queues::create_queue_with_properties;
    124 clCreatePipe(a b c d e f) Object memory::create_memory_object;
    125 clGetPipeInfo(a b c d e) Code forward_call;
    126 clSVMAlloc(a b c d) Other memory::allocate_svm;
    127 clSVMFree(a b) Other
        (|call| memory::release_allocation(call, 1));
    128 clEnqueueSVMFree(a b c d e f g h) Code memory::enqueue_svm_free;
    129 clEnqueueSVMMemcpy(a b c d e f g h) Code
        (|call| enqueue_transfer(call, "copy SVM", Argument(4), true));
    130 clEnqueueSVMMemFill(a b c d e f g h) Code
        (|call| enqueue_transfer(call, "fill SVM", Argument(4), false));
    131 clEnqueueSVMMap(a b c d e f g h) Code
        (|call| enqueue_transfer(call, "map SVM", Argument(4), true));
    132 clEnqueueSVMUnmap(a b c d e) Code
        (|call| enqueue_transfer(call, "unmap SVM", Unknown, false));
    133 clCreateSamplerWithProperties(a b c) Object objects::create_sampler;
    134 clSetKernelArgSVMPointer(a b c) Code arguments::set_kernel_argument;
    135 clSetKernelExecInfo(a b c d) Code arguments::set_exec_info;
    137 clCloneKernel(a b) Object arguments::clone_kernel;
    138 clCreateProgramWithIL(a b c d) Object
        (|call| builds::create_program_object(call, ProgramOrigin::SpirV));
    139 clEnqueueSVMMigrateMem(a b c d e f g h) Code
        (|call| enqueue_transfer(call, "migrate SVM", Unknown, false));
    140 clGetDeviceAndHostTimer(a b c) Code forward_call;
    141 clGetHostTimer(a b) Code forward_call;
    142 clGetKernelSubGroupInfo(a b c d e f g h) Code forward_call;
    143 clSetDefaultDeviceCommandQueue(a b c) Code forward_call;
    144 clSetProgramReleaseCallback(a b c) Code forward_call;
    145 clSetProgramSpecializationConstant(a b c d) Code capture::set_specialization_constant;
    146 clCreateBufferWithProperties(a b c d e f) Object memory::create_memory_object;
    147 clCreateImageWithProperties(a b c d e f g) Object memory::create_memory_object;
    148 clSetContextDestructorCallback(a b c) Code forward_call;
}
