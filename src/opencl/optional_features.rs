//! Optional features: extension functions, pipes, device queues, and the null platform.

use std::ffi::{CString, c_void};
use std::ptr;

use cl3::command_queue::{
    CL_QUEUE_ON_DEVICE, CL_QUEUE_ON_DEVICE_DEFAULT, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE,
};
use cl3::device::CL_DEVICE_PLATFORM;
use opencl3::error_codes::DLOPEN_FUNCTION_NOT_AVAILABLE;
use opencl3::memory::{CL_MEM_HOST_NO_ACCESS, CL_MEM_READ_WRITE};

use super::error::CallContext;
use super::{Buffer, Context, Device, Error, Platform, ReleaseGuard, Result};

impl Device {
    /// Looks up the extension function `call` in this device's driver. `F` must be its signature.
    pub(super) unsafe fn find_extension_function<F>(self, call: &'static str) -> Result<F> {
        let not_available = Error {
            function_name: call,
            error_code: DLOPEN_FUNCTION_NOT_AVAILABLE,
        };
        let platform =
            super::decode_integer(&self.query_info(CL_DEVICE_PLATFORM)?).ok_or(not_available)?;
        let runtime = cl3::load_library().as_ref().map_err(|_| not_available)?;
        let name = CString::new(call).map_err(|_| not_available)?;
        let address = runtime
            .clGetExtensionFunctionAddressForPlatform(platform as *mut c_void, name.as_ptr());
        let address = address
            .filter(|address| !address.is_null())
            .ok_or(not_available)?;
        // SAFETY: The caller names the function's type.
        Ok(unsafe { std::mem::transmute_copy(&address) })
    }
}

impl Platform {
    /// The null platform, which makes the loader select a default.
    pub const NULL: Self = Self(ptr::null_mut());

    /// Creates a context for `device_type` on the default platform, and returns its devices.
    pub fn list_default_devices(device_type: u64) -> Result<Vec<Device>> {
        let context =
            opencl3::context::Context::from_device_type(device_type, &[], None, ptr::null_mut());
        Ok(
            ReleaseGuard::new(context.with_function_name("clCreateContextFromType")?)
                .devices()
                .iter()
                .copied()
                .map(Device)
                .collect(),
        )
    }
}

impl Context {
    /// A pipe of 32-bit packets. The host can only pass it to kernels.
    pub fn create_pipe(&self, packet_count: u32) -> Result<Buffer<u32>> {
        let flags = CL_MEM_READ_WRITE | CL_MEM_HOST_NO_ACCESS;
        // SAFETY: The context is valid.
        let handle = unsafe { cl3::memory::create_pipe(self.inner.get(), flags, 4, packet_count) }
            .with_function_name("clCreatePipe")?;
        Ok(Buffer {
            inner: ReleaseGuard::new(opencl3::memory::Buffer::new(handle)),
            element_count: 0,
        })
    }

    /// Creates the default on-device queue, which is never released.
    pub fn create_device_queue(&self) -> Result<()> {
        let flags = CL_QUEUE_ON_DEVICE
            | CL_QUEUE_ON_DEVICE_DEFAULT
            | CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
        let properties = [cl3::command_queue::CL_QUEUE_PROPERTIES.into(), flags, 0];
        // SAFETY: The device belongs to the context, and `properties` is zero-terminated.
        let queue = unsafe {
            cl3::command_queue::create_command_queue_with_properties(
                self.inner.get(),
                self.device.0,
                properties.as_ptr(),
            )
        };
        queue.with_function_name("clCreateCommandQueueWithProperties")?;
        Ok(())
    }
}
