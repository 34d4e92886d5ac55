//! Diagnoses an empty trace, so that it is not mistaken for a program that does not use OpenCL.

use std::path::PathBuf;

use memchr::memmem;

use super::wire::DIRECTORY_VARIABLE;
use crate::os::program::UserProcess;

/// Reading a process's memory maps stalls it, so only the first calls and every nth one do.
const INITIAL_INSPECTION_COUNT: u64 = 16;
const INSPECTION_INTERVAL_CALLS: u64 = 32;

#[derive(Clone, Debug, Default, thiserror::Error)]
enum EmptyTraceReason {
    #[default]
    #[error(
        "No process called OpenCL through a loader that found a driver. A program also cannot be \
         traced if it links a driver directly, clears its environment, cannot write files, or \
         runs in a container or as another user."
    )]
    Unknown,
    #[error(
        "The program loaded {0}, but its environment was cleared, for example by sudo or \
         `env -i`. Run clscope inside that command."
    )]
    EnvironmentCleared(PathBuf),
    #[error(
        "The program loaded {0}, but made no OpenCL call, or the loader found no driver. \
         `clscope doctor` lists the installed drivers."
    )]
    NoOpenClCall(PathBuf),
    #[error(
        "The program loaded {0}, a loader that reads neither OPENCL_LAYERS nor \
         OCL_ICD_FILENAMES. Select a driver with --device, which works with this loader."
    )]
    UnsupportedLoader(PathBuf),
    #[error(
        "The program loaded {0}, which is a driver and not a loader. Put a loader such as \
         ocl-icd before it in LD_LIBRARY_PATH."
    )]
    DriverLinkedDirectly(PathBuf),
}

#[derive(PartialEq)]
struct MappedLoader {
    path: PathBuf,
    /// Whether the process that mapped it had the tracing variables in its environment.
    has_trace_variables: bool,
}

#[derive(Default)]
pub struct EmptyTraceDetector {
    latest_loader: Option<MappedLoader>,
    empty_reason: EmptyTraceReason,
    inspection_request_count: u64,
}

impl EmptyTraceDetector {
    pub fn inspect_program(&mut self, program: &UserProcess) {
        self.inspection_request_count += 1;
        if self.inspection_request_count > INITIAL_INSPECTION_COUNT
            && !self
                .inspection_request_count
                .is_multiple_of(INSPECTION_INTERVAL_CALLS)
        {
            return;
        }
        let mut mappings = program.find_mapped_files(|path| path.contains("/libOpenCL"));
        let Some((path, environment)) = mappings.pop() else {
            return;
        };
        // The environment of an exiting process reads as empty.
        if environment.is_empty() && self.latest_loader.is_some() {
            return;
        }
        let has_trace_variables =
            memmem::find(&environment, DIRECTORY_VARIABLE.as_bytes()).is_some();
        let loader = MappedLoader {
            path,
            has_trace_variables,
        };
        if self.latest_loader.as_ref() != Some(&loader) {
            self.empty_reason = diagnose_loader(&loader);
            self.latest_loader = Some(loader);
        }
    }

    pub fn describe_reason(&self) -> String {
        self.empty_reason.to_string()
    }
}

fn diagnose_loader(loader: &MappedLoader) -> EmptyTraceReason {
    let path = loader.path.clone();
    let content = std::fs::read(&path).unwrap_or_default();
    let reads_variable = |name: &str| memmem::find(&content, name.as_bytes()).is_some();
    if !loader.has_trace_variables {
        EmptyTraceReason::EnvironmentCleared(path)
    } else if reads_variable("OPENCL_LAYERS") || reads_variable("OCL_ICD_FILENAMES") {
        EmptyTraceReason::NoOpenClCall(path)
    } else if reads_variable("OCL_ICD_VENDORS") {
        EmptyTraceReason::UnsupportedLoader(path)
    } else {
        EmptyTraceReason::DriverLinkedDirectly(path)
    }
}
