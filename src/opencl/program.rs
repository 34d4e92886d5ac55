//! Programs and their kernels.

use std::ffi::CString;
use std::ptr;

use cl3::program;
use opencl3::error_codes::{
    CL_INVALID_BUILD_OPTIONS, CL_INVALID_KERNEL_NAME, CL_INVALID_OPERATION,
};
use opencl3::types::{cl_device_id, cl_kernel, cl_program};

use super::error::{CallContext, check_status};
use super::{Context, Error, ReleaseGuard, Result};

/// Owns a raw handle, since `opencl3`'s type cannot wrap the result of `clLinkProgram`.
pub struct Program {
    handle: cl_program,
    device_id: cl_device_id,
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: This owns one reference to the program.
        let _ = unsafe { program::release_program(self.handle) };
    }
}

fn encode_options(options: &str, function_name: &'static str) -> Result<CString> {
    CString::new(options).map_err(|_| Error {
        function_name,
        error_code: CL_INVALID_BUILD_OPTIONS,
    })
}

impl Program {
    fn from_handle(context: &Context, handle: cl_program) -> Self {
        Self {
            handle,
            device_id: context.device.0,
        }
    }

    pub fn from_source(context: &Context, source: &str) -> Result<Self> {
        // A length of zero means NUL-terminated, and some drivers search for a NUL regardless of
        // the length.
        let terminated_source = format!("{source}\n\0");
        let sources = [&terminated_source[..=source.len()]];
        let handle = program::create_program_with_source(context.inner.get(), &sources)
            .with_function_name("clCreateProgramWithSource")?;
        Ok(Self::from_handle(context, handle))
    }

    pub fn from_il(context: &Context, il: &[u8]) -> Result<Self> {
        let handle = program::create_program_with_il(context.inner.get(), il)
            .with_function_name("clCreateProgramWithIL")?;
        Ok(Self::from_handle(context, handle))
    }

    pub fn from_binary(context: &Context, bytes: &[u8]) -> Result<Self> {
        // SAFETY: The device belongs to the context, and there is exactly one binary, as `cl3`'s
        // cast requires.
        let handle = unsafe {
            program::create_program_with_binary(context.inner.get(), &[context.device.0], &[bytes])
        }
        .with_function_name("clCreateProgramWithBinary")?;
        Ok(Self::from_handle(context, handle))
    }

    /// Runs the compiler. Some drivers defer code generation to [`Self::get_binary`] or
    /// [`Self::create_kernels`].
    pub fn build(&self, options: &str) -> Result<()> {
        let call = "clBuildProgram";
        let options = encode_options(options, call)?;
        program::build_program(
            self.handle,
            &[self.device_id],
            &options,
            None,
            ptr::null_mut(),
        )
        .with_function_name(call)
    }

    /// Compiles one unit for [`Self::link_units`].
    pub fn compile_unit(&self, options: &str) -> Result<()> {
        let call = "clCompileProgram";
        let options = encode_options(options, call)?;
        let devices = [self.device_id];
        program::compile_program(
            self.handle,
            &devices,
            &options,
            &[],
            &[],
            None,
            ptr::null_mut(),
        )
        .with_function_name(call)
    }

    /// Also returns the linker's log. `cl3`'s wrapper drops the program that has a failure's log.
    pub fn link_units(context: &Context, units: &[Self], options: &str) -> (Result<Self>, String) {
        let call = "clLinkProgram";
        let options = match encode_options(options, call) {
            Ok(options) => options,
            Err(error) => return (Err(error), String::new()),
        };
        let handles: Vec<cl_program> = units.iter().map(|unit| unit.handle).collect();
        let mut status = CL_INVALID_OPERATION;
        let handle = cl3::load_library().as_ref().ok().and_then(|runtime| {
            runtime.clLinkProgram(
                context.inner.get(),
                1,
                &raw const context.device.0,
                options.as_ptr(),
                handles.len() as u32,
                handles.as_ptr(),
                None,
                ptr::null_mut(),
                &raw mut status,
            )
        });
        let handle = handle.filter(|handle| !handle.is_null());
        let linked = handle.map(|handle| Self::from_handle(context, handle));
        let log = linked.as_ref().map_or_default(Self::get_build_log);
        let no_program = Error {
            function_name: call,
            error_code: CL_INVALID_OPERATION,
        };
        (
            check_status(call, status).and(linked.ok_or(no_program)),
            log,
        )
    }

    /// The build log, or an empty string if the query fails.
    pub fn get_build_log(&self) -> String {
        cl3::program::get_program_build_data(
            self.handle,
            self.device_id,
            cl3::program::CL_PROGRAM_BUILD_LOG,
        )
        .map_or_default(|bytes| super::decode_string(&bytes))
    }

    /// The first line of the build log that contains "error", or else its first line.
    pub fn get_first_error(&self) -> String {
        let build_log = self.get_build_log();
        build_log
            .lines()
            .find(|line| line.contains("error"))
            .or(build_log.lines().next())
            .unwrap_or_default()
            .into()
    }

    pub fn get_binary(&self) -> Result<Vec<u8>> {
        let binaries = program::get_program_info(self.handle, program::CL_PROGRAM_BINARIES)
            .with_function_name("clGetProgramInfo")?;
        let binaries = Vec::<Vec<u8>>::from(binaries);
        Ok(binaries.into_iter().next().unwrap_or_default())
    }

    pub fn create_kernel(&self, name: &str) -> Result<Kernel> {
        let call = "clCreateKernel";
        let name = CString::new(name).map_err(|_| Error {
            function_name: call,
            error_code: CL_INVALID_KERNEL_NAME,
        })?;
        let handle = cl3::kernel::create_kernel(self.handle, &name).with_function_name(call)?;
        Ok(self.wrap_kernel(handle))
    }

    pub fn create_kernels(&self) -> Result<Vec<Kernel>> {
        // Some drivers treat a program without kernels as an error here.
        let count = program::get_program_data(self.handle, program::CL_PROGRAM_NUM_KERNELS);
        if count.is_ok_and(|bytes| super::decode_integer(&bytes) == Some(0)) {
            return Ok(Vec::new());
        }
        let handles = cl3::kernel::create_kernels_in_program(self.handle)
            .with_function_name("clCreateKernelsInProgram")?;
        Ok(handles
            .into_iter()
            .map(|handle| self.wrap_kernel(handle))
            .collect())
    }

    fn wrap_kernel(&self, handle: cl_kernel) -> Kernel {
        Kernel {
            inner: ReleaseGuard::new(opencl3::kernel::Kernel::new(handle)),
            device_id: self.device_id,
        }
    }
}

pub struct Kernel {
    pub(super) inner: ReleaseGuard<opencl3::kernel::Kernel>,
    device_id: cl_device_id,
}

impl Kernel {
    pub fn name(&self) -> Result<String> {
        self.inner
            .function_name()
            .with_function_name("clGetKernelInfo")
    }

    pub fn argument_count(&self) -> Result<u32> {
        self.inner.num_args().with_function_name("clGetKernelInfo")
    }

    pub fn max_work_group_size(&self) -> Result<usize> {
        self.inner
            .get_work_group_size(self.device_id)
            .with_function_name("clGetKernelWorkGroupInfo")
    }

    /// The kernel's `reqd_work_group_size`, or zeros.
    pub fn required_work_group_size(&self) -> Result<Vec<usize>> {
        self.inner
            .get_compile_work_group_size(self.device_id)
            .with_function_name("clGetKernelWorkGroupInfo")
    }

    pub fn preferred_work_group_multiple(&self) -> Result<usize> {
        self.inner
            .get_work_group_size_multiple(self.device_id)
            .with_function_name("clGetKernelWorkGroupInfo")
    }

    pub fn local_memory_bytes(&self) -> Result<u64> {
        self.inner
            .get_local_mem_size(self.device_id)
            .with_function_name("clGetKernelWorkGroupInfo")
    }

    pub fn private_memory_bytes(&self) -> Result<u64> {
        self.inner
            .get_private_mem_size(self.device_id)
            .with_function_name("clGetKernelWorkGroupInfo")
    }
}
