//! Why a kernel has no spec, and what limits a spec that was written.

use std::io;
use std::path::PathBuf;

use crate::build::SourceError;
use crate::output::OutputError;
use crate::trace::TracedSourceError;
use crate::trace::wire::{CaptureRefusal, MAX_DEFERRED_BYTES, ProgramOrigin};
use crate::{opencl, text};

const BINARY_PROGRAM_MESSAGE: &str = "the program loaded this kernel from a binary, which has no source. \
     To force a source build, \
     delete or disable its kernel cache (PYOPENCL_NO_CACHE=1 for pyopencl, \
     OPENCV_OPENCL_CACHE_ENABLE=0 for OpenCV; many other libraries use a directory under \
     ~/.cache)";

#[derive(Debug, thiserror::Error)]
pub enum CaptureError {
    #[error("the program launched no kernel named `{name}`; {choices}")]
    UnknownKernel { name: String, choices: String },
    #[error("the kernel was not launched while the capture was requested")]
    NotLaunched,
    #[error(
        "no process reached launch {launch_number}; the kernel's launch count is {launch_count}"
    )]
    LaunchNotReached {
        launch_number: u64,
        launch_count: u64,
    },
    #[error("no capture of a launch finished before the program ended; try --kernel or --launch")]
    NoCandidate,
    #[error("{}", describe_skip_reason(.0))]
    Skipped(CaptureRefusal),
    #[error("argument `{name}` is {description}, which a spec cannot describe")]
    UnsupportedArgument {
        name: String,
        description: &'static str,
    },
    #[error("the capture record is inconsistent with its {argument_count} arguments")]
    CorruptRecord { argument_count: usize },
    #[error(transparent)]
    NoSource(#[from] TracedSourceError),
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error(transparent)]
    Output(#[from] OutputError),
    #[error(transparent)]
    Directory(#[from] super::DirectoryError),
    #[error("{}: {error}", path.display())]
    Io { path: PathBuf, error: io::Error },
}

fn describe_skip_reason(refusal: &CaptureRefusal) -> String {
    match refusal {
        CaptureRefusal::NoSource {
            origin: ProgramOrigin::BuiltIn,
        } => "a built-in kernel has no source".into(),
        CaptureRefusal::NoSource { .. } => BINARY_PROGRAM_MESSAGE.into(),
        CaptureRefusal::SpecializationConstant => {
            "the program sets SPIR-V specialization constants, which a spec cannot describe".into()
        }
        CaptureRefusal::UnsetArgument { argument_index } => format!(
            "argument {argument_index} is unset, was released, or was set by an extension \
             function such as Intel's USM"
        ),
        CaptureRefusal::Pipe { argument_index } => {
            format!("argument {argument_index} is a pipe, whose content the host cannot read")
        }
        CaptureRefusal::SystemPointer { argument_index } => format!(
            "argument {argument_index} is a pointer that is not from clSVMAlloc, so its size is \
             unknown"
        ),
        CaptureRefusal::SvmAtomics { argument_index } => format!(
            "argument {argument_index} is SVM with atomics, so the kernel may depend on the \
             host's concurrent accesses"
        ),
        CaptureRefusal::EmbeddedPointer { argument_index } => format!(
            "the data of argument {argument_index} contains SVM pointers, which are invalid in \
             another process"
        ),
        CaptureRefusal::AliasedImage { argument_index } => format!(
            "argument {argument_index} is an image that shares its storage with another image"
        ),
        CaptureRefusal::SizeLimit { size_bytes } => format!(
            "{} more data would exceed the size limit; raise it with --max-size, or select one \
             kernel with --kernel",
            text::format_bytes(*size_bytes)
        ),
        CaptureRefusal::DeferredSizeLimit { size_bytes } => format!(
            "the launch has {} of data, and the limit is {} while the program has pending user \
             events or callbacks, or fine-grained SVM",
            text::format_bytes(*size_bytes),
            text::format_bytes(MAX_DEFERRED_BYTES)
        ),
        CaptureRefusal::LowDiskSpace {
            size_bytes,
            available_bytes,
        } => format!(
            "not enough disk space: {} needed, {} available",
            text::format_bytes(*size_bytes),
            text::format_bytes(*available_bytes)
        ),
        CaptureRefusal::WriteFailed { message } => {
            format!("cannot write the captured argument data: {message}")
        }
        CaptureRefusal::ReadFailed {
            argument_index,
            code,
        } => format!(
            "cannot read argument {argument_index} from the device: {}",
            opencl::format_error_code(*code)
        ),
        CaptureRefusal::LaunchFailed { code } => {
            format!(
                "the launch failed with {}",
                opencl::format_error_code(*code)
            )
        }
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CaptureWarning {
    #[error("The program ended during this launch, so the spec has no expected outputs.")]
    UnfinishedLaunch,
    #[error("The launch changed no memory, so an empty kernel would pass verification.")]
    NoMemoryChange,
    #[error(
        "Other commands may have run during the capture. If they wrote to these buffers, the \
         expected outputs include their writes."
    )]
    ConcurrentCommands,
    #[error(
        "The program has {size_bytes} bytes of program-scope variables, whose values are not \
         captured."
    )]
    GlobalVariables { size_bytes: u64 },
    #[error("Some includes need a preprocessor to resolve, so headers are read from `include`.")]
    ExternalHeaders,
    #[error(
        "No compiler reported the argument types, so typedefs are compared as bytes: {message}"
    )]
    NoSignature { message: String },
    #[error(
        "`{name}` is declared as bytes, but holds {type_name} values, and is compared as that \
         type."
    )]
    ReinterpretedType { name: String, type_name: String },
    #[error(
        "The 64-bit integer outputs were detected as fixed-point sums, so the spec sets a \
         tolerance."
    )]
    FixedPointOutputs,
    #[error(
        "The source has native functions or relaxed math, whose accuracy differs between drivers. \
         Another device may need a `tolerance`."
    )]
    ApproximateFunctions,
    #[error("{reason}. The capture was saved under a numbered name; --force replaces files.")]
    RenamedSpec { reason: String },
}
