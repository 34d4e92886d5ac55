//! One device's context and in-order queue, with buffers and launches.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr;

use bytemuck::Pod;
use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use opencl3::error_codes::{CL_INVALID_WORK_DIMENSION, CL_SUCCESS, DLOPEN_FUNCTION_NOT_AVAILABLE};
use opencl3::event::Event;
use opencl3::memory::ClMem;
use opencl3::types::{CL_BLOCKING, cl_event};

use super::error::CallContext;
use super::memory_objects::get_access_flags;
use super::{Capabilities, Device, Error, Kernel, ReleaseGuard, Result};

pub struct Context {
    pub(super) queue: ReleaseGuard<CommandQueue>,
    pub(super) inner: ReleaseGuard<opencl3::context::Context>,
    pub device: Device,
    pub capabilities: Capabilities,
}

pub struct Buffer<T> {
    pub(super) inner: ReleaseGuard<opencl3::memory::Buffer<T>>,
    pub(super) element_count: usize,
}

impl<T> Buffer<T> {
    pub fn as_arg(&self) -> Arg<'_> {
        Arg::new(ArgValue::Handle(self.inner.get()))
    }
}

/// A kernel argument: a buffer, a value or an amount of local memory.
#[derive(Clone)]
pub struct Arg<'a>(ArgValue, PhantomData<&'a ()>);

#[derive(Clone)]
pub(super) enum ArgValue {
    /// A buffer, an image or a sampler.
    Handle(*mut c_void),
    Svm(*const c_void),
    Bytes(Vec<u8>),
    Local(usize),
}

impl Arg<'_> {
    pub(super) fn new(argument: ArgValue) -> Self {
        Self(argument, PhantomData)
    }

    pub fn from_value<T: Pod>(scalar: T) -> Self {
        Self::from_bytes(bytemuck::bytes_of(&scalar))
    }

    pub fn from_bytes(data: &[u8]) -> Self {
        Self::new(ArgValue::Bytes(data.to_vec()))
    }

    pub fn create_null_pointer() -> Self {
        Self::new(ArgValue::Handle(ptr::null_mut()))
    }

    pub fn from_local_size(size_bytes: usize) -> Self {
        Self::new(ArgValue::Local(size_bytes))
    }
}

/// A command that has been enqueued.
pub struct CommandEvent(pub(super) ReleaseGuard<Event>);

impl CommandEvent {
    /// Whether the command has completed or failed.
    pub fn is_complete(&self) -> Result<bool> {
        Ok(self
            .0
            .command_execution_status()
            .with_function_name("clGetEventInfo")?
            .0
            <= opencl3::event::CL_COMPLETE)
    }

    /// The queued, submit, start and end timestamps, in nanoseconds on the device's clock.
    pub fn get_timestamps(&self) -> Result<[u64; 4]> {
        let call = "clGetEventProfilingInfo";
        let (start, end) = self.get_execution_interval()?;
        Ok([
            self.0.profiling_command_queued().with_function_name(call)?,
            self.0.profiling_command_submit().with_function_name(call)?,
            start,
            end,
        ])
    }

    /// Start and end on the device's clock, in nanoseconds, once the launch has finished.
    pub fn get_execution_interval(&self) -> Result<(u64, u64)> {
        let call = "clGetEventProfilingInfo";
        Ok((
            self.0.profiling_command_start().with_function_name(call)?,
            self.0.profiling_command_end().with_function_name(call)?,
        ))
    }
}

impl Context {
    pub fn new(device: Device) -> Result<Self> {
        let inner = opencl3::context::Context::from_device(&opencl3::device::Device::new(device.0));
        let inner = ReleaseGuard::new(inner.with_function_name("clCreateContext")?);
        // Its replacement needs OpenCL 2.0.
        #[allow(deprecated)]
        let queue = CommandQueue::create_default(&inner, CL_QUEUE_PROFILING_ENABLE)
            .with_function_name("clCreateCommandQueue")?;
        Ok(Self {
            queue: ReleaseGuard::new(queue),
            inner,
            device,
            capabilities: device.query_capabilities(),
        })
    }

    /// A buffer of `length` elements with undefined contents.
    pub fn create_buffer<T: Pod>(&self, length: usize) -> Result<Buffer<T>> {
        self.create_buffer_with_access(length, false)
    }

    /// With `is_read_only`, kernels must not write the buffer.
    pub fn create_buffer_with_access<T: Pod>(
        &self,
        length: usize,
        is_read_only: bool,
    ) -> Result<Buffer<T>> {
        let flags = get_access_flags(is_read_only);
        // SAFETY: There is no host pointer.
        let inner =
            unsafe { opencl3::memory::Buffer::create(&self.inner, flags, length, ptr::null_mut()) };
        Ok(Buffer {
            inner: ReleaseGuard::new(inner.with_function_name("clCreateBuffer")?),
            element_count: length,
        })
    }

    /// A new buffer holding `data`.
    pub fn upload_buffer<T: Pod>(&self, data: &[T]) -> Result<Buffer<T>> {
        let mut device_buffer = self.create_buffer(data.len())?;
        self.write_buffer(&mut device_buffer, 0, data)?;
        Ok(device_buffer)
    }

    /// Blocking write of `data` at element index `offset`.
    pub fn write_buffer<T: Pod>(
        &self,
        device_buffer: &mut Buffer<T>,
        offset: usize,
        data: &[T],
    ) -> Result<()> {
        self.write_buffer_profiled(device_buffer, offset, data)?;
        Ok(())
    }

    /// Like [`Self::write_buffer`], but returns the command for profiling.
    pub fn write_buffer_profiled<T: Pod>(
        &self,
        device_buffer: &mut Buffer<T>,
        offset: usize,
        data: &[T],
    ) -> Result<CommandEvent> {
        // SAFETY: The write blocks, so `data` outlives it, and the driver checks the range.
        let event = unsafe {
            self.queue.enqueue_write_buffer(
                &mut device_buffer.inner,
                CL_BLOCKING,
                offset * size_of::<T>(),
                data,
                &[],
            )
        };
        event
            .map(ReleaseGuard::new)
            .map(CommandEvent)
            .with_function_name("clEnqueueWriteBuffer")
    }

    /// Copies all of `source` to the start of `destination`, in queue order.
    pub fn copy_buffer<T: Pod>(
        &self,
        source: &Buffer<T>,
        destination: &mut Buffer<T>,
    ) -> Result<()> {
        let size_bytes = source.element_count * size_of::<T>();
        // SAFETY: No host memory is involved, and the driver checks the range.
        let event = unsafe {
            self.queue.enqueue_copy_buffer(
                &source.inner,
                &mut destination.inner,
                0,
                0,
                size_bytes,
                &[],
            )
        };
        ReleaseGuard::release_event(event.with_function_name("clEnqueueCopyBuffer")?);
        Ok(())
    }

    /// Sets every element, in queue order. The element's size must be a power of two.
    pub fn fill_buffer<T: Pod>(&self, device_buffer: &mut Buffer<T>, value: T) -> Result<()> {
        let size_bytes = device_buffer.element_count * size_of::<T>();
        // SAFETY: The driver copies the pattern before it returns.
        let event = unsafe {
            self.queue
                .enqueue_fill_buffer(&mut device_buffer.inner, &[value], 0, size_bytes, &[])
        };
        ReleaseGuard::release_event(event.with_function_name("clEnqueueFillBuffer")?);
        Ok(())
    }

    /// Blocking read of the whole buffer, after all previous commands.
    pub fn read_buffer<T: Pod>(&self, device_buffer: &Buffer<T>) -> Result<Vec<T>> {
        let mut data = vec![T::zeroed(); device_buffer.element_count];
        self.read_buffer_into(device_buffer, 0, &mut data)?;
        Ok(data)
    }

    /// Blocking read into `data` from element index `offset`, after all previous commands.
    pub fn read_buffer_into<T: Pod>(
        &self,
        device_buffer: &Buffer<T>,
        offset: usize,
        data: &mut [T],
    ) -> Result<()> {
        self.read_buffer_profiled(device_buffer, offset, data)?;
        Ok(())
    }

    /// Like [`Self::read_buffer_into`], but returns the command for profiling.
    pub fn read_buffer_profiled<T: Pod>(
        &self,
        device_buffer: &Buffer<T>,
        offset: usize,
        data: &mut [T],
    ) -> Result<CommandEvent> {
        // SAFETY: The read blocks, the driver checks the range, and any bits are a valid `T`.
        let event = unsafe {
            self.queue.enqueue_read_buffer(
                &device_buffer.inner,
                CL_BLOCKING,
                offset * size_of::<T>(),
                data,
                &[],
            )
        };
        event
            .map(ReleaseGuard::new)
            .map(CommandEvent)
            .with_function_name("clEnqueueReadBuffer")
    }

    /// Enqueues a kernel without waiting. If `local_size` is `None`, the driver chooses the
    /// work-group size.
    pub fn launch_kernel(
        &self,
        kernel: &Kernel,
        args: &[Arg],
        global_size: &[usize],
        local_size: Option<&[usize]>,
    ) -> Result<CommandEvent> {
        self.launch_kernel_at(kernel, args, None, global_size, local_size)
    }

    /// Like [`Self::launch_kernel`], with the global id of the first work-item.
    pub fn launch_kernel_at(
        &self,
        kernel: &Kernel,
        args: &[Arg],
        global_offset: Option<&[usize]>,
        global_size: &[usize],
        local_size: Option<&[usize]>,
    ) -> Result<CommandEvent> {
        let mut event = ptr::null_mut();
        self.enqueue_kernel(
            kernel,
            args,
            global_offset,
            global_size,
            local_size,
            Some(&mut event),
        )?;
        Ok(CommandEvent(ReleaseGuard::new(Event::new(event))))
    }

    /// Like [`Self::launch_kernel`]. An event's timestamps delay the next launch by microseconds.
    pub fn launch_kernel_without_event(
        &self,
        kernel: &Kernel,
        args: &[Arg],
        global_size: &[usize],
        local_size: Option<&[usize]>,
    ) -> Result<()> {
        self.enqueue_kernel(kernel, args, None, global_size, local_size, None)
    }

    fn enqueue_kernel(
        &self,
        kernel: &Kernel,
        args: &[Arg],
        global_offset: Option<&[usize]>,
        global_size: &[usize],
        local_size: Option<&[usize]>,
        event: Option<&mut cl_event>,
    ) -> Result<()> {
        let call = "clEnqueueNDRangeKernel";
        let mut optional_arrays = [global_offset, local_size].into_iter().flatten();
        if optional_arrays.any(|array| array.len() != global_size.len()) {
            return Err(Error {
                function_name: call,
                error_code: CL_INVALID_WORK_DIMENSION,
            });
        }
        let kernel = kernel.inner.get();
        for (index, Arg(arg, _)) in (0..).zip(args) {
            let (size, value) = match arg {
                ArgValue::Svm(pointer) => {
                    // SAFETY: The argument borrows the allocation that the pointer is in.
                    unsafe { cl3::kernel::set_kernel_arg_svm_pointer(kernel, index, *pointer) }
                        .with_function_name("clSetKernelArgSVMPointer")?;
                    continue;
                }
                ArgValue::Handle(handle) => (size_of_val(handle), ptr::from_ref(handle).cast()),
                ArgValue::Bytes(bytes) => (bytes.len(), bytes.as_ptr().cast()),
                ArgValue::Local(bytes) => (*bytes, ptr::null()),
            };
            // SAFETY: `value` is null or points to `size` bytes, which the driver copies.
            unsafe { cl3::kernel::set_kernel_arg(kernel, index, size, value) }
                .with_function_name("clSetKernelArg")?;
        }
        // `opencl3` always requests an event, so this calls the loader directly.
        let status = cl3::load_library().as_ref().ok().and_then(|runtime| {
            runtime.clEnqueueNDRangeKernel(
                self.queue.get(),
                kernel,
                global_size.len() as u32,
                global_offset.map_or(ptr::null(), <[usize]>::as_ptr),
                global_size.as_ptr(),
                local_size.map_or(ptr::null(), <[usize]>::as_ptr),
                0,
                ptr::null(),
                event.map_or(ptr::null_mut(), ptr::from_mut),
            )
        });
        match status.unwrap_or(DLOPEN_FUNCTION_NOT_AVAILABLE) {
            CL_SUCCESS => Ok(()),
            error_code => Err(Error {
                function_name: call,
                error_code,
            }),
        }
    }

    /// Submits the queued commands to the device without waiting.
    pub fn flush_queue(&self) -> Result<()> {
        self.queue.flush().with_function_name("clFlush")
    }

    pub fn finish_queue(&self) -> Result<()> {
        self.queue.finish().with_function_name("clFinish")
    }
}
