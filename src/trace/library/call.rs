//! An intercepted call, and the queries that the library itself sends to the driver.

use std::ffi::CStr;
use std::mem::transmute;

use super::state::TracedProcess;
use super::wire::SeriesKey;

pub const TABLE_LENGTH: usize = 149;
pub const INVALID_VALUE: i32 = -30;
const INVALID_OPERATION: i32 = -59;

// Indices into `cl_icd_dispatch`.
pub const GET_PLATFORM_INFO: usize = 1;
pub const GET_DEVICE_IDS: usize = 2;
pub const GET_DEVICE_INFO: usize = 3;
pub const GET_CONTEXT_INFO: usize = 8;
pub const CREATE_QUEUE: usize = 9;
pub const RELEASE_QUEUE: usize = 11;
pub const GET_QUEUE_INFO: usize = 12;
pub const GET_MEMORY_INFO: usize = 20;
pub const GET_IMAGE_INFO: usize = 21;
pub const GET_PROGRAM_INFO: usize = 32;
pub const GET_BUILD_INFO: usize = 33;
pub const GET_KERNEL_INFO: usize = 39;
pub const GET_EVENT_INFO: usize = 42;
pub const RETAIN_EVENT: usize = 43;
pub const RELEASE_EVENT: usize = 44;
pub const GET_PROFILING_INFO: usize = 45;
pub const ENQUEUE_ND_RANGE: usize = 59;
pub const ENQUEUE_MARKER: usize = 62;

/// The functions that the program would call without this library.
pub struct DispatchTable(pub [usize; TABLE_LENGTH]);

/// Uses `C-unwind`, so that C++ exceptions and thread cancellation propagate.
#[inline(always)]
pub unsafe fn invoke_function(function: usize, arguments: &[usize]) -> usize {
    macro_rules! call_by_arity {
        ($([$($name:ident)*])*) => {
            match *arguments {
                $([$($name),*] => unsafe {
                    type Function = unsafe extern "C-unwind" fn($($name: usize),*) -> usize;
                    transmute::<usize, Function>(function)($($name),*)
                },)*
                _ => INVALID_OPERATION as usize,
            }
        };
    }
    call_by_arity!([a] [a b] [a b c] [a b c d] [a b c d e] [a b c d e f] [a b c d e f g]
        [a b c d e f g h] [a b c d e f g h i] [a b c d e f g h i j] [a b c d e f g h i j k]
        [a b c d e f g h i j k l] [a b c d e f g h i j k l m] [a b c d e f g h i j k l m n])
}

pub fn get_address<T: ?Sized>(value: &mut T) -> usize {
    (value as *mut T).cast::<u8>() as usize
}

/// Borrows an array that the program passed. A null `pointer` gives an empty slice.
pub unsafe fn borrow_slice<'a, T>(pointer: usize, length: usize) -> &'a [T] {
    if pointer == 0 {
        &[]
    } else {
        unsafe { std::slice::from_raw_parts(pointer as *const T, length) }
    }
}

pub unsafe fn borrow_c_string<'a>(pointer: usize) -> &'a [u8] {
    if pointer == 0 {
        &[]
    } else {
        unsafe { CStr::from_ptr(pointer as _) }.to_bytes()
    }
}

pub unsafe fn read_c_string(pointer: usize) -> String {
    String::from_utf8_lossy(unsafe { borrow_c_string(pointer) }).into()
}

impl DispatchTable {
    #[inline(always)]
    pub unsafe fn call_function(&self, function_index: usize, arguments: &[usize]) -> usize {
        match self.0[function_index] {
            0 => INVALID_OPERATION as usize,
            function => unsafe { invoke_function(function, arguments) },
        }
    }

    /// `leading_arguments` precede the size: the object handles and the parameter name.
    #[inline(always)]
    unsafe fn query_info(
        &self,
        function_index: usize,
        leading_arguments: &[usize],
        output_arguments: [usize; 3],
    ) -> bool {
        let mut arguments = [0; 6];
        arguments[..leading_arguments.len()].copy_from_slice(leading_arguments);
        arguments[leading_arguments.len()..][..3].copy_from_slice(&output_arguments);
        unsafe {
            self.call_function(function_index, &arguments[..leading_arguments.len() + 3]) as i32
                == 0
        }
    }

    #[inline(always)]
    pub unsafe fn query_value<T: Default>(
        &self,
        function_index: usize,
        leading_arguments: &[usize],
    ) -> Option<T> {
        let mut value = T::default();
        unsafe {
            self.query_info(
                function_index,
                leading_arguments,
                [size_of::<T>(), get_address(&mut value), 0],
            )
        }
        .then_some(value)
    }

    pub unsafe fn query_list<T: Default + Clone>(
        &self,
        function_index: usize,
        leading_arguments: &[usize],
    ) -> Vec<T> {
        let mut size = 0usize;
        if !unsafe {
            self.query_info(
                function_index,
                leading_arguments,
                [0, 0, get_address(&mut size)],
            )
        } || size == 0
        {
            return Vec::new();
        }
        let mut values = vec![T::default(); size.div_ceil(size_of::<T>())];
        if unsafe {
            self.query_info(
                function_index,
                leading_arguments,
                [size, get_address(&mut values[..]), 0],
            )
        } {
            values
        } else {
            Vec::new()
        }
    }

    pub unsafe fn query_string(
        &self,
        function_index: usize,
        leading_arguments: &[usize],
    ) -> String {
        let bytes: Vec<u8> = unsafe { self.query_list(function_index, leading_arguments) };
        String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default()).into()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum ReturnKind {
    Code,
    /// The last argument receives the status code.
    Object,
    /// There is no status code.
    Other,
}

pub struct HookedCall<'a> {
    pub next_table: &'static DispatchTable,
    pub process: &'static TracedProcess,
    pub function_index: usize,
    pub function_name: &'static str,
    pub return_kind: ReturnKind,
    pub arguments: &'a mut [usize],
    /// Both are set by [`Self::forward`].
    pub return_value: usize,
    pub status_code: i32,
    /// The context of a failure, such as the kernel's name.
    pub failure_detail: Option<String>,
    /// Whether the data of this launch is being captured.
    pub is_captured: bool,
}

impl HookedCall<'_> {
    /// The upper half of the argument's register is undefined.
    pub fn get_u32_argument(&self, index: usize) -> usize {
        self.arguments[index] as u32 as usize
    }

    /// Calls the driver. Returns whether the call succeeded.
    pub unsafe fn forward_to_driver(&mut self) -> bool {
        let last_index = self.arguments.len() - 1;
        let caller_argument = self.arguments[last_index];
        let mut local_code = 0i32;
        if self.return_kind == ReturnKind::Object && caller_argument == 0 {
            self.arguments[last_index] = get_address(&mut local_code);
        }
        self.return_value =
            unsafe { invoke_function(self.next_table.0[self.function_index], self.arguments) };
        self.status_code = match self.return_kind {
            ReturnKind::Code => self.return_value as i32,
            ReturnKind::Object => unsafe { *(self.arguments[last_index] as *const i32) },
            ReturnKind::Other => 0,
        };
        self.arguments[last_index] = caller_argument;
        self.status_code == 0
    }

    /// Sets the result without calling the driver.
    pub fn set_status(&mut self, code: i32) {
        self.status_code = code;
        self.return_value = code as usize;
    }

    #[cold]
    pub fn count_failure(&mut self) {
        let is_query = self.function_name.ends_with("Info")
            && self.function_name != "clSetKernelExecInfo"
            && !self.function_name.contains("SubGroup");
        let detail = match self.failure_detail.take() {
            Some(detail) => detail,
            // The parameter name of a query is its fourth argument from the end.
            None if is_query => {
                format!(
                    "query {:#06X}",
                    self.get_u32_argument(self.arguments.len() - 4)
                )
            }
            None => String::new(),
        };
        let key = SeriesKey::Failure {
            call: self.function_name.into(),
            code: self.status_code,
            detail,
        };
        let series_id = self
            .process
            .lock_state()
            .register_series(&self.process.channel, key);
        self.process.channel.count_command(series_id, 0);
    }
}
