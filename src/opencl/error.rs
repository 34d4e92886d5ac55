//! OpenCL errors, always with the name of the call and of the code.

use opencl3::error_codes::{
    CL_INVALID_WORK_GROUP_SIZE, CL_INVALID_WORK_ITEM_SIZE, CL_MEM_OBJECT_ALLOCATION_FAILURE,
    CL_OUT_OF_HOST_MEMORY, CL_OUT_OF_RESOURCES, ClError, error_text,
};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{function_name} returned {}", format_error_code(*error_code))]
pub struct Error {
    pub function_name: &'static str,
    pub error_code: i32,
}

impl Error {
    /// Whether the device rejected the launch's work size, as opposed to failing during execution.
    pub fn is_launch_rejected(self) -> bool {
        let codes = [
            CL_INVALID_WORK_GROUP_SIZE,
            CL_INVALID_WORK_ITEM_SIZE,
            CL_OUT_OF_RESOURCES,
        ];
        self.function_name == "clEnqueueNDRangeKernel" && codes.contains(&self.error_code)
    }

    /// Whether a memory object could not be allocated. Drivers also return these codes for
    /// unrelated errors, such as an assertion in the compiler, so they count only from calls that
    /// allocate or first use such an object.
    pub fn is_out_of_memory(self) -> bool {
        let is_allocation = [
            "clCreateBuffer",
            "clCreateImage",
            "clCreatePipe",
            "clSVMAlloc",
        ]
        .contains(&self.function_name);
        let is_launch = self.function_name == "clEnqueueNDRangeKernel";
        let is_command = self.function_name.starts_with("clEnqueue")
            || ["clFlush", "clFinish"].contains(&self.function_name);
        match self.error_code {
            CL_MEM_OBJECT_ALLOCATION_FAILURE => is_allocation || is_command,
            // Some drivers compile at launch.
            CL_OUT_OF_HOST_MEMORY => is_allocation || (is_command && !is_launch),
            _ => false,
        }
    }
}

/// Such as "CL_INVALID_VALUE (-30)".
pub fn format_error_code(code: i32) -> String {
    format!("{} ({code})", error_text(code))
}

pub(super) fn check_status(call: &'static str, code: i32) -> Result<()> {
    if code == 0 {
        Ok(())
    } else {
        Err(Error {
            function_name: call,
            error_code: code,
        })
    }
}

/// Attaches the name of the API call to an error code.
pub(super) trait CallContext<T> {
    fn with_function_name(self, call: &'static str) -> Result<T>;
}

impl<T, E: Into<ClError>> CallContext<T> for std::result::Result<T, E> {
    fn with_function_name(self, call: &'static str) -> Result<T> {
        self.map_err(|error| Error {
            function_name: call,
            error_code: error.into().0,
        })
    }
}
