//! The request to capture launches, and the replies.
//!
//! The library writes a launch's data to files in the request's directory. It may capture a kernel
//! several times, so each capture is a candidate, and clscope selects among those that remain.

use super::{LaunchArgument, LaunchGeometry, ProgramOrigin, WireValue};

/// In the directory of the channel files. It holds a [`CaptureRequest`].
pub const REQUEST_FILE_NAME: &str = "capture.request";
/// The maximum size of a launch's data if it is captured without blocking, which buffers it twice.
pub const MAX_DEFERRED_BYTES: u64 = 256 << 20;

wire_struct! {
    /// Selects the launches whose index in their process is in `start_index..end_index`, and whose
    /// number among their kernel's launches is a multiple of `stride`. With a `stride` of 0, the
    /// library spreads the sample over the whole run.
    #[derive(Copy, Default)]
    LaunchWindow { start_index: u64, end_index: u64, stride: u64 }
}

wire_struct! {
    /// Without `kernel_names`, the `kernel_count` hottest kernels are requested. `launch_number`
    /// counts from 1, and 0 requests a typical launch. With `keeps_candidates`, the library never
    /// deletes a finished candidate, so that clscope can read it while the program runs. With
    /// `is_sampling`, it captures many launches of every kernel, as `window` specifies.
    #[derive(Default)]
    CaptureRequest {
        directory: Vec<u8>, kernel_names: Vec<String>, kernel_count: u64, launch_number: u64,
        max_bytes: u64, keeps_candidates: bool, is_sampling: bool, window: LaunchWindow
    }
}

wire_struct! {
    /// An argument that refers to a region.
    RegionBinding { argument_index: u64, offset_bytes: u64 }
}

wire_struct! {
    /// Memory that overlaps no other region. It has several bindings if arguments alias.
    CapturedRegion { size_bytes: u64, is_zero: bool, bindings: Vec<RegionBinding> }
}

wire_struct! {
    /// `name` is unique, and is the prefix of the data files. `launch_index` counts the launches
    /// of all kernels in the process, from 0.
    CapturedLaunch {
        name: String, series_id: u64, shape_id: u64, build_id: u64, launch_number: u64,
        geometry: LaunchGeometry, arguments: Vec<LaunchArgument>, regions: Vec<CapturedRegion>,
        global_variable_bytes: u64, fingerprint: u64, launch_index: u64
    }
}

wire_struct! {
    /// `changed_bytes` has an estimate for each region, which is 0 only if it is unchanged.
    /// `is_isolated` is false if another command may have run during the capture. `nanoseconds` is
    /// the launch's wall-clock time, or 0.
    CaptureResult { changed_bytes: Vec<u64>, is_isolated: bool, nanoseconds: u64 }
}

wire_enum! {
    /// Why a launch was not captured.
    CaptureRefusal {
        NoSource { origin: ProgramOrigin },
        SpecializationConstant,
        UnsetArgument { argument_index: u64 },
        Pipe { argument_index: u64 },
        SystemPointer { argument_index: u64 },
        SvmAtomics { argument_index: u64 },
        EmbeddedPointer { argument_index: u64 },
        AliasedImage { argument_index: u64 },
        SizeLimit { size_bytes: u64 },
        DeferredSizeLimit { size_bytes: u64 },
        LowDiskSpace { size_bytes: u64, available_bytes: u64 },
        WriteFailed { message: String },
        ReadFailed { argument_index: u64, code: i32 },
        LaunchFailed { code: i32 },
    }
}

/// The name of the file with a region's raw bytes before or after the launch. The second exists
/// only if the region changed.
pub fn format_data_file_name(launch_name: &str, region_index: usize, is_after: bool) -> String {
    let extension = if is_after { "after" } else { "before" };
    format!("{launch_name}.{region_index}.{extension}")
}
