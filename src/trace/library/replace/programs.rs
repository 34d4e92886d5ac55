//! Builds each replacement once for each context and device, and pools its kernels.

use std::ffi::CString;
use std::sync::Arc;

use super::super::arguments::TracedKernel;
use super::super::call::{
    DispatchTable, GET_BUILD_INFO, GET_PROGRAM_INFO, GET_QUEUE_INFO, HookedCall, get_address,
};
use super::super::fingerprints::ProgramIdentity;
use super::super::wire::{KernelReplacement, ReplaceOutcome, ReplacementUnit};
use super::super::{queues, timing};
use super::signature::{self, KernelParameter};

// Indices into `cl_icd_dispatch`.
const CREATE_PROGRAM_WITH_SOURCE: usize = 26;
const RELEASE_PROGRAM: usize = 29;
const BUILD_PROGRAM: usize = 30;
const CREATE_KERNEL: usize = 34;
const RELEASE_KERNEL: usize = 37;
const COMPILE_PROGRAM: usize = 98;
const LINK_PROGRAM: usize = 99;
const CREATE_PROGRAM_WITH_IL: usize = 138;

const QUEUE_CONTEXT: usize = 0x1090;
const QUEUE_DEVICE: usize = 0x1091;
const PROGRAM_SOURCE: usize = 0x1164;
const BUILD_LOG: usize = 0x1183;
const BUILD_GLOBAL_VARIABLE_TOTAL_SIZE: usize = 0x1185;
const INVALID_OPERATION: i32 = -59;
const MAX_MESSAGE_BYTES: usize = 300;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProgramKey {
    context: usize,
    device: usize,
    replacement_index: usize,
}

pub struct ReplacementProgram {
    program: Arc<ProgramHandle>,
    /// The parameters that could not be compared with the original's, if the driver reports them.
    /// Each launch's arguments are checked against these.
    unchecked_parameters: Arc<[KernelParameter]>,
    /// Threads may launch at once, and each needs a kernel of its own for the arguments.
    idle_kernels: Vec<KernelHandle>,
}

/// Released when dropped, which must not happen under the process's lock.
struct OwnedHandle<const RELEASE_FUNCTION: usize>(usize, &'static DispatchTable);
type ProgramHandle = OwnedHandle<RELEASE_PROGRAM>;
type KernelHandle = OwnedHandle<RELEASE_KERNEL>;

impl<const RELEASE_FUNCTION: usize> Drop for OwnedHandle<RELEASE_FUNCTION> {
    fn drop(&mut self) {
        if self.0 != 0 {
            unsafe { self.1.call_function(RELEASE_FUNCTION, &[self.0]) };
        }
    }
}

pub struct PooledKernel {
    pub handle: usize,
    pub unchecked_parameters: Arc<[KernelParameter]>,
    owner: KernelHandle,
    key: ProgramKey,
}

pub unsafe fn take_kernel(
    call: &HookedCall,
    replacement_index: usize,
    original: &TracedKernel,
) -> Result<PooledKernel, ReplaceOutcome> {
    let table = call.next_table;
    let query_queue = |name| unsafe {
        (table.query_value(GET_QUEUE_INFO, &[call.arguments[0], name])).unwrap_or(0usize)
    };
    let key = ProgramKey {
        context: query_queue(QUEUE_CONTEXT),
        device: query_queue(QUEUE_DEVICE),
        replacement_index,
    };
    let compiler = Compiler { table, key };
    let replacement = &call.process.replacements[replacement_index];
    // Holds a build that lost a race with another thread's, until the lock is released.
    let mut built = None;
    let (program, unchecked_parameters, idle_kernel) = loop {
        let mut state = call.process.lock_state();
        let programs = &mut state.replace.programs;
        if !programs.contains_key(&key) {
            programs.extend(built.take().map(|result| (key, result)));
        }
        match programs.get_mut(&key) {
            Some(Ok(entry)) => {
                let idle_kernel = entry.idle_kernels.pop();
                break (
                    entry.program.clone(),
                    entry.unchecked_parameters.clone(),
                    idle_kernel,
                );
            }
            Some(Err(outcome)) => return Err(outcome.clone()),
            None => {}
        }
        let identity = state.program_identities.get(&original.program).cloned();
        drop(state);
        let identity = identity.unwrap_or_default();
        let original_kernel = call.arguments[1];
        built =
            Some(unsafe { compiler.prepare(replacement, original, original_kernel, &identity) });
    };
    let owner = match idle_kernel {
        Some(kernel) => kernel,
        None => unsafe { compiler.create_kernel(&program, &replacement.kernel_name) }?,
    };
    Ok(PooledKernel {
        handle: owner.0,
        unchecked_parameters,
        owner,
        key,
    })
}

pub unsafe fn return_kernel(call: &HookedCall, kernel: PooledKernel) {
    let mut state = call.process.lock_state();
    if let Some(Ok(entry)) = state.replace.programs.get_mut(&kernel.key) {
        entry.idle_kernels.push(kernel.owner);
    }
}

pub unsafe fn create_context(call: &mut HookedCall) {
    unsafe { queues::create_context(call) };
    if call.status_code == 0 && !call.process.replacements.is_empty() {
        let counts = &mut call.process.lock_state().replace.context_reference_counts;
        counts.insert(call.return_value, 1);
    }
}

pub unsafe fn retain_context(call: &mut HookedCall) {
    if unsafe { call.forward_to_driver() } && !call.process.replacements.is_empty() {
        let counts = &mut call.process.lock_state().replace.context_reference_counts;
        *counts.entry(call.arguments[0]).or_default() += 1;
    }
}

/// A replacement's program would keep the context alive after the program's last release.
pub unsafe fn release_context(call: &mut HookedCall) {
    let context = call.arguments[0];
    let mut released_programs = Vec::new();
    let mut state = call.process.lock_state();
    if let Some(count) = state.replace.context_reference_counts.get_mut(&context) {
        *count -= 1;
        if *count == 0 {
            state.replace.context_reference_counts.remove(&context);
            let programs = &mut state.replace.programs;
            released_programs.extend(programs.extract_if(.., |key, _| key.context == context));
        }
    }
    drop(state);
    drop(released_programs);
    unsafe { timing::release_context(call) };
}

struct Compiler {
    table: &'static DispatchTable,
    key: ProgramKey,
}

fn to_c_string(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}

impl Compiler {
    /// Builds `replacement`, and checks that it can take the place of `original`.
    unsafe fn prepare(
        &self,
        replacement: &KernelReplacement,
        original: &TracedKernel,
        original_kernel: usize,
        identity: &ProgramIdentity,
    ) -> Result<ReplacementProgram, ReplaceOutcome> {
        unsafe {
            let query = [
                original.program,
                self.key.device,
                BUILD_GLOBAL_VARIABLE_TOTAL_SIZE,
            ];
            if identity.may_have_variables()
                && self
                    .table
                    .query_value(GET_BUILD_INFO, &query)
                    .unwrap_or(0usize)
                    > 0
            {
                return Err(ReplaceOutcome::GlobalVariables);
            }
            let program = match &replacement.units[..] {
                [unit] if !replacement.is_linked => self.build_unit(unit, BUILD_PROGRAM)?,
                units => self.link_units(units, &replacement.link_options)?,
            };
            let kernel = self.create_kernel(&program, &replacement.kernel_name)?;
            let parameter_count = signature::count_parameters(self.table, kernel.0);
            if parameter_count != original.arguments.len() {
                return Err(ReplaceOutcome::ArgumentCount {
                    original_count: original.arguments.len() as u64,
                    replacement_count: parameter_count as u64,
                });
            }
            // Some drivers crash when the arguments of a program without source are queried.
            let mut parameters = Vec::new();
            if !identity.has_spirv && !replacement.units.iter().any(|unit| unit.is_spirv) {
                parameters = signature::query_parameters(self.table, kernel.0).unwrap_or_default();
                let original_parameters = match replacement.is_linked {
                    true => signature::query_parameters(self.table, original_kernel),
                    false => {
                        self.query_original_parameters(original, original_kernel, &identity.options)
                    }
                };
                if let Some(original_parameters) = original_parameters {
                    signature::compare_parameters(&original_parameters, &parameters)?;
                    parameters.clear();
                }
            }
            Ok(ReplacementProgram {
                program: Arc::new(program),
                unchecked_parameters: parameters.into(),
                idle_kernels: vec![kernel],
            })
        }
    }

    /// If the program did not request argument information, builds a copy that does.
    unsafe fn query_original_parameters(
        &self,
        original: &TracedKernel,
        original_kernel: usize,
        options: &str,
    ) -> Option<Vec<KernelParameter>> {
        unsafe {
            let query = [original.program, PROGRAM_SOURCE];
            let source = self.table.query_string(GET_PROGRAM_INFO, &query);
            if source.is_empty() {
                return None;
            }
            signature::query_parameters(self.table, original_kernel).or_else(|| {
                let unit = ReplacementUnit {
                    code: source.into(),
                    is_spirv: false,
                    options: format!("{options} -cl-kernel-arg-info"),
                };
                let copy = self.build_unit(&unit, BUILD_PROGRAM).ok()?;
                let kernel = self.create_kernel(&copy, &original.name).ok()?;
                signature::query_parameters(self.table, kernel.0)
            })
        }
    }

    /// Calls a function whose last argument receives the status code, and returns its object.
    unsafe fn create_object(&self, function_index: usize, arguments: &[usize]) -> (usize, i32) {
        let mut code = INVALID_OPERATION;
        let arguments = [arguments, &[get_address(&mut code)]].concat();
        if self.table.0[function_index] == 0 {
            return (0, code);
        }
        let handle = unsafe { self.table.call_function(function_index, &arguments) };
        (handle, code)
    }

    /// `function_index` is that of `clBuildProgram` or of `clCompileProgram`.
    unsafe fn build_unit(
        &self,
        unit: &ReplacementUnit,
        function_index: usize,
    ) -> Result<ProgramHandle, ReplaceOutcome> {
        let ProgramKey {
            context,
            mut device,
            ..
        } = self.key;
        let terminated_code = [&unit.code[..], &[0]].concat();
        let mut pointer = terminated_code.as_ptr() as usize;
        unsafe {
            let (handle, code) = if unit.is_spirv {
                self.create_object(CREATE_PROGRAM_WITH_IL, &[context, pointer, unit.code.len()])
            } else {
                let arguments = [context, 1, get_address(&mut pointer), 0];
                self.create_object(CREATE_PROGRAM_WITH_SOURCE, &arguments)
            };
            let program = self.check_status(OwnedHandle(handle, self.table), code)?;
            let options = to_c_string(&unit.options);
            let mut arguments = vec![
                handle,
                1,
                get_address(&mut device),
                options.as_ptr() as usize,
            ];
            arguments.resize(
                if function_index == BUILD_PROGRAM {
                    6
                } else {
                    9
                },
                0,
            );
            let code = self.table.call_function(function_index, &arguments) as i32;
            self.check_status(program, code)
        }
    }

    unsafe fn link_units(
        &self,
        units: &[ReplacementUnit],
        options: &str,
    ) -> Result<ProgramHandle, ReplaceOutcome> {
        let compile = |unit| unsafe { self.build_unit(unit, COMPILE_PROGRAM) };
        let objects = units.iter().map(compile).collect::<Result<Vec<_>, _>>()?;
        let mut handles = Vec::from_iter(objects.iter().map(|object| object.0));
        let (mut device, options) = (self.key.device, to_c_string(options));
        let arguments = [
            self.key.context,
            1,
            get_address(&mut device),
            options.as_ptr() as usize,
            handles.len(),
            get_address(&mut handles[..]),
            0,
            0,
        ];
        unsafe {
            let (handle, code) = self.create_object(LINK_PROGRAM, &arguments);
            self.check_status(OwnedHandle(handle, self.table), code)
        }
    }

    /// A failure has the first error of the build log.
    unsafe fn check_status(
        &self,
        program: ProgramHandle,
        code: i32,
    ) -> Result<ProgramHandle, ReplaceOutcome> {
        if code == 0 {
            return Ok(program);
        }
        let log = match program.0 {
            0 => String::new(),
            handle => unsafe {
                (self.table).query_string(GET_BUILD_INFO, &[handle, self.key.device, BUILD_LOG])
            },
        };
        let line = log.lines().find(|line| line.contains("error"));
        let line = line.or(log.lines().next()).unwrap_or_default();
        let message = line[..line.floor_char_boundary(MAX_MESSAGE_BYTES)].into();
        Err(ReplaceOutcome::BuildFailed { code, message })
    }

    unsafe fn create_kernel(
        &self,
        program: &ProgramHandle,
        name: &str,
    ) -> Result<KernelHandle, ReplaceOutcome> {
        let c_name = to_c_string(name);
        match unsafe { self.create_object(CREATE_KERNEL, &[program.0, c_name.as_ptr() as usize]) } {
            (handle, 0) => Ok(OwnedHandle(handle, self.table)),
            (_, code) => Err(ReplaceOutcome::BuildFailed {
                code,
                message: format!("cannot create kernel {name}"),
            }),
        }
    }
}
