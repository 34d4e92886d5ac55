//! Hooks for program creation and builds. Each step is reported before it is forwarded, because the
//! driver may never return.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::call::{
    DispatchTable, GET_BUILD_INFO, GET_CONTEXT_INFO, GET_PROGRAM_INFO, HookedCall, ReturnKind,
    borrow_c_string, borrow_slice, invoke_function, read_c_string,
};
use super::fingerprints::{self, ProgramIdentity};
use super::queues::CONTEXT_DEVICES;
use super::state::{ProcessState, TracedProcess};
use super::wire::{BuildStep, CaptureRefusal, CompileStage, ProgramOrigin, TraceMessage};
use super::{system, timing};

const PROGRAM_REFERENCE_COUNT: usize = 0x1160;
const PROGRAM_DEVICES: usize = 0x1163;
const PROGRAM_BINARY_SIZES: usize = 0x1165;
const PROGRAM_BINARIES: usize = 0x1166;
const BUILD_STATUS: usize = 0x1181;
const BUILD_LOG: usize = 0x1183;
const STATUS_ERROR: i32 = -2;
const BUILD_FAILURE: i32 = -11;
const COMPILE_FAILURE: i32 = -15;
const LINK_FAILURE: i32 = -17;

/// A program's latest build, and the stages that have started since.
pub struct ProgramBuildState {
    build_id: u64,
    started_stages: BTreeSet<CompileStage>,
}

impl ProcessState {
    /// The id of the latest finished build of `program`, or 0.
    pub fn get_build_id(&self, program: usize) -> u64 {
        self.programs
            .get(&program)
            .map_or(0, |build| build.build_id)
    }
}

/// A build that ends when its call returns or its callback runs, whichever is first.
struct RunningBuild {
    process: &'static TracedProcess,
    next_table: &'static DispatchTable,
    build_id: u64,
    /// The status code that reports a compilation error in this step.
    failure_code: i32,
    device_handles: Vec<usize>,
    has_ended: AtomicBool,
    /// The program's callback and its user data.
    callback_and_user_data: [usize; 2],
}

pub unsafe fn create_program_object(call: &mut HookedCall, origin: ProgramOrigin) {
    if !unsafe { call.forward_to_driver() } {
        return;
    }
    let arguments = &call.arguments;
    let content = unsafe {
        match origin {
            ProgramOrigin::Source => {
                let lengths: &[usize] = borrow_slice(arguments[3], call.get_u32_argument(1));
                let read_fragment = |(index, pointer): (usize, &usize)| match lengths.get(index) {
                    // Drivers stop at a NUL that the length includes.
                    Some(&length @ 1..) => borrow_slice::<u8>(*pointer, length)
                        .split(|byte| *byte == 0)
                        .next()
                        .unwrap_or_default(),
                    _ => borrow_c_string(*pointer),
                };
                borrow_slice(arguments[2], call.get_u32_argument(1))
                    .iter()
                    .enumerate()
                    .map(read_fragment)
                    .collect::<Vec<_>>()
                    .concat()
            }
            ProgramOrigin::SpirV => borrow_slice(arguments[1], arguments[2]).to_vec(),
            ProgramOrigin::Binary => {
                let read_first_element = |index: usize| {
                    borrow_slice::<usize>(arguments[index], 1)
                        .first()
                        .copied()
                        .unwrap_or(0)
                };
                borrow_slice(read_first_element(4), read_first_element(3)).to_vec()
            }
            ProgramOrigin::BuiltIn | ProgramOrigin::Objects => Vec::new(),
        }
    };
    let identity = ProgramIdentity::new(origin, &content);
    let mut state = call.process.lock_state();
    state.program_identities.insert(call.return_value, identity);
    state.programs.remove(&call.return_value);
    match origin {
        ProgramOrigin::Source => state.source_programs.insert(call.return_value),
        _ => state.source_programs.remove(&call.return_value),
    };
    let refusals = &mut state.capture.program_refusals;
    match origin {
        ProgramOrigin::Source | ProgramOrigin::SpirV => refusals.remove(&call.return_value),
        _ => refusals.insert(call.return_value, CaptureRefusal::NoSource { origin }),
    };
    drop(state);
    call.process.channel.send_message(&TraceMessage::Program {
        handle: call.return_value as u64,
        origin,
        content,
    });
}

/// Build, compile and link share their first four arguments, except that a link takes a context and
/// returns a new program.
pub unsafe fn build_program(call: &mut HookedCall, step: BuildStep) {
    let HookedCall {
        process,
        next_table,
        ..
    } = *call;
    let first_argument = call.arguments[0];
    let (callback_index, failure_code) = match step {
        BuildStep::Build => (4, BUILD_FAILURE),
        BuildStep::Compile => (7, COMPILE_FAILURE),
        BuildStep::Link => (6, LINK_FAILURE),
    };
    let (info_function, devices_parameter) = match step {
        BuildStep::Build | BuildStep::Compile => (GET_PROGRAM_INFO, PROGRAM_DEVICES),
        BuildStep::Link => (GET_CONTEXT_INFO, CONTEXT_DEVICES),
    };
    let build_id = process.allocate_id();
    let callback = [
        call.arguments[callback_index],
        call.arguments[callback_index + 1],
    ];
    unsafe {
        // The driver's device handles are valid to query. The program's may not be.
        let requested_devices: &[usize] = borrow_slice(call.arguments[2], call.get_u32_argument(1));
        let mut devices: Vec<usize> =
            next_table.query_list(info_function, &[first_argument, devices_parameter]);
        if devices
            .iter()
            .any(|device| requested_devices.contains(device))
        {
            devices.retain(|device| requested_devices.contains(device));
        }
        let header_count = if step == BuildStep::Compile {
            call.get_u32_argument(4)
        } else {
            0
        };
        let iter_header_argument = |index: usize| {
            borrow_slice::<usize>(*call.arguments.get(index).unwrap_or(&0), header_count).iter()
        };
        process.channel.send_message(&TraceMessage::BuildStarted {
            build_id,
            step,
            program: if step == BuildStep::Link {
                0
            } else {
                first_argument as u64
            },
            options: read_c_string(call.arguments[3]),
            directory: std::env::current_dir()
                .unwrap_or_default()
                .into_os_string()
                .into_vec(),
            devices: devices
                .iter()
                .map(|device| process.register_device(next_table, *device))
                .collect(),
            headers: iter_header_argument(5)
                .map(|header| *header as u64)
                .collect(),
            header_names: iter_header_argument(6)
                .map(|name| read_c_string(*name))
                .collect(),
            timestamp: system::read_monotonic_clock(),
        });
        let link_refusal = (step == BuildStep::Link).then(|| report_link_inputs(call, build_id));
        // A callback may create kernels before the call returns.
        if step != BuildStep::Link {
            fingerprints::record_build(call, step, first_argument);
        }

        let has_ended = AtomicBool::new(false);
        let running = Arc::new(RunningBuild {
            process,
            next_table,
            build_id,
            failure_code,
            device_handles: devices,
            has_ended,
            callback_and_user_data: callback,
        });
        if callback[0] != 0 {
            call.arguments[callback_index] = handle_build_callback as *const () as usize;
            call.arguments[callback_index + 1] = Arc::into_raw(running.clone()) as usize;
        }
        if !call.forward_to_driver() || callback[0] == 0 {
            running.report_end(
                if call.return_kind == ReturnKind::Object {
                    call.return_value
                } else {
                    first_argument
                },
                call.status_code,
            );
        }
        if step == BuildStep::Link {
            fingerprints::record_build(call, step, call.return_value);
        }
        if let Some(refusal) = link_refusal {
            let state = &mut *process.lock_state();
            state.source_programs.remove(&call.return_value);
            match refusal {
                Some(refusal) => state
                    .capture
                    .program_refusals
                    .insert(call.return_value, refusal),
                None => state.capture.program_refusals.remove(&call.return_value),
            };
        }
    }
}

/// Returns the reason for which the linked program's launches cannot be captured, if any.
unsafe fn report_link_inputs(call: &HookedCall, build_id: u64) -> Option<CaptureRefusal> {
    let inputs: &[usize] = unsafe { borrow_slice(call.arguments[5], call.get_u32_argument(4)) };
    let state = call.process.lock_state();
    call.process
        .channel
        .send_message(&TraceMessage::LinkInputs {
            build_id,
            input_build_ids: inputs
                .iter()
                .map(|input| state.get_build_id(*input))
                .collect(),
        });
    let refusals = &state.capture.program_refusals;
    inputs.iter().find_map(|input| refusals.get(input).cloned())
}

/// `running` is never freed, because a driver may call back once for each device.
unsafe extern "C-unwind" fn handle_build_callback(program: usize, running: &RunningBuild) {
    unsafe {
        running.report_end(program, 0);
        invoke_function(
            running.callback_and_user_data[0],
            &[program, running.callback_and_user_data[1]],
        );
    }
}

impl RunningBuild {
    unsafe fn report_end(&self, program: usize, code: i32) {
        if self.has_ended.swap(true, Relaxed) {
            return;
        }
        let timestamp = system::read_monotonic_clock();
        let query_result = |device: &usize| unsafe {
            let status = (program != 0).then(|| {
                self.next_table
                    .query_value(GET_BUILD_INFO, &[program, *device, BUILD_STATUS])
            });
            let log = status.map(|_| {
                self.next_table
                    .query_string(GET_BUILD_INFO, &[program, *device, BUILD_LOG])
            });
            let code = match status.flatten() {
                Some(STATUS_ERROR) if code == 0 => self.failure_code,
                Some(0) if code == self.failure_code && self.device_handles.len() > 1 => 0,
                _ => code,
            };
            (code, log.unwrap_or_default())
        };
        let (codes, logs) = self.device_handles.iter().map(query_result).unzip();
        self.process.lock_state().programs.insert(
            program,
            ProgramBuildState {
                build_id: self.build_id,
                started_stages: BTreeSet::new(),
            },
        );
        self.process
            .channel
            .send_message(&TraceMessage::BuildEnded {
                build_id: self.build_id,
                codes,
                logs,
                timestamp,
            });
    }
}

/// Returns the stage id, or 0 if `stage` has already started for the latest build of `program`.
pub fn begin_stage(process: &TracedProcess, program: usize, stage: CompileStage) -> u64 {
    let insert_stage = |build_state: &mut ProgramBuildState| {
        build_state
            .started_stages
            .insert(stage.clone())
            .then_some(build_state.build_id)
    };
    let Some(build_id) = process
        .lock_state()
        .programs
        .get_mut(&program)
        .and_then(insert_stage)
    else {
        return 0;
    };
    let stage_id = process.allocate_id();
    process.channel.send_message(&TraceMessage::StageStarted {
        stage_id,
        build_id,
        stage,
        timestamp: system::read_monotonic_clock(),
    });
    stage_id
}

pub fn end_stage(process: &TracedProcess, stage_id: u64) {
    if stage_id != 0 {
        process.channel.send_message(&TraceMessage::StageEnded {
            stage_id,
            timestamp: system::read_monotonic_clock(),
        });
    }
}

unsafe fn forward_in_stage(call: &mut HookedCall, stage: CompileStage) {
    let stage_id = begin_stage(call.process, call.arguments[0], stage);
    unsafe { call.forward_to_driver() };
    end_stage(call.process, stage_id);
}

/// PoCL generates code when the binary is queried.
pub unsafe fn get_program_info(call: &mut HookedCall) {
    match call.get_u32_argument(1) {
        PROGRAM_BINARY_SIZES | PROGRAM_BINARIES if call.arguments[3] != 0 => unsafe {
            forward_in_stage(call, CompileStage::GenerateCode);
        },
        _ => unsafe { timing::get_object_info(call, PROGRAM_REFERENCE_COUNT) },
    }
}

pub unsafe fn create_kernels(call: &mut HookedCall) {
    unsafe { forward_in_stage(call, CompileStage::CreateKernels) };
    if call.status_code != 0 && call.return_kind == ReturnKind::Object {
        call.failure_detail = Some(unsafe { read_c_string(call.arguments[1]) });
    }
}
