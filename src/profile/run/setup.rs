//! Creates the kernels of a program, and validates its arguments and sizes before any launch.

use std::collections::HashMap;
use std::rc::Rc;

use super::ProfileCache;
use super::declaration::check_argument;
use crate::opencl::{self, Kernel};
use crate::outcome::{Failure, Outcome, Phase};
use crate::profile::KernelSequence;
use crate::runtime::worker::DeviceSession;
use crate::text;

/// Returns the kernel of each step, and whether any of them may write each argument.
pub fn create_kernels(
    session: &mut DeviceSession,
    cache: &mut ProfileCache,
    compiled_program: &opencl::Program,
    program: &KernelSequence,
) -> Result<(Vec<Rc<Kernel>>, Vec<bool>), Failure> {
    session.enter_phase(Phase::CreateKernels);
    let mut kernels = Vec::new();
    let mut is_writable = vec![false; program.args.len()];
    let mut checked_kernels: HashMap<_, Rc<Kernel>> = HashMap::new();
    for step in &program.steps {
        let key = (&step.kernel_name, &step.arg_indices);
        if let Some(kernel) = checked_kernels.get(&key) {
            kernels.push(kernel.clone());
            continue;
        }
        let kernel = compiled_program
            .create_kernel(&step.kernel_name)
            .map_err(|error| explain_kernel_error(compiled_program, &step.kernel_name, error))?;
        let declared_count = kernel.argument_count()? as usize;
        if declared_count != step.arg_indices.len() {
            let declared = text::format_count(declared_count, "argument");
            let message = format!(
                "kernel {} has {declared}, but the spec passes {}",
                step.kernel_name,
                step.arg_indices.len()
            );
            return Err(Failure::failed(message));
        }
        for (index, &argument_index) in (0..).zip(&step.arg_indices) {
            let declaration = program
                .source
                .text()
                .and_then(|_| kernel.get_argument_declaration(index).ok())
                .unwrap_or_default();
            check_argument(session, cache, program, step, &declaration, argument_index)
                .map_err(|failure| failure.with_context(&step.kernel_name))?;
            if let Some((memory_index, _)) = program.find_memory_object(argument_index) {
                is_writable[memory_index] |= !declaration.starts_with("global const")
                    && !declaration.starts_with("constant");
            }
        }
        let kernel = kernels.push_mut(Rc::new(kernel));
        checked_kernels.insert(key, kernel.clone());
    }

    Ok((kernels, is_writable))
}

fn explain_kernel_error(
    compiled_program: &opencl::Program,
    name: &str,
    error: opencl::Error,
) -> Failure {
    let names: Vec<String> = compiled_program
        .create_kernels()
        .unwrap_or_default()
        .iter()
        .filter_map(|kernel| kernel.name().ok())
        .collect();
    if names.iter().any(|kernel_name| kernel_name == name) {
        error.into()
    } else {
        Failure::failed(format!(
            "unknown kernel `{name}`; {}",
            text::format_choices(name, &names)
        ))
    }
}

pub fn check_memory_limits(
    session: &DeviceSession,
    program: &KernelSequence,
) -> Result<(), Failure> {
    let device = &session.context.capabilities;
    let check = |subject: &str, required_bytes: usize, limit: u64| {
        if required_bytes as u64 <= limit {
            return Ok(());
        }
        let required = text::format_bytes(required_bytes as u64);
        let limit = text::format_bytes(limit);
        Err(Failure::new(
            Outcome::OutOfMemory,
            format!("{subject} {required}, exceeding the limit of {limit}"),
        ))
    };
    for (name, memory) in program.iter_memory_objects() {
        check(
            &format!("buffer `{name}` needs"),
            memory.size_bytes(),
            device.max_buffer_bytes,
        )?;
    }
    check(
        "the device buffers need",
        program.estimate_device_bytes(),
        device.global_memory_bytes,
    )?;
    check(
        "--memory-limit: the host buffers and their copies need",
        program.estimate_host_bytes(device.uses_host_memory()),
        session.memory_limit_bytes,
    )
}
