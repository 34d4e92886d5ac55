//! The protocol from a traced process to clscope. This file is also compiled into the tracing
//! library, so it depends only on `std`.
//!
//! Each process has one file: a [`SharedState`] that both sides map, followed by a log of
//! [`TraceMessage`]s. Counts are exact even if clscope lags. Spans and messages that do not fit are
//! dropped and counted, so the process never blocks.

use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};

/// The directory of the channel files.
pub const DIRECTORY_VARIABLE: &str = "CLSCOPE_TRACE";
/// Disables launch sampling when set.
pub const EVERY_LAUNCH_VARIABLE: &str = "CLSCOPE_TRACE_EVERY_LAUNCH";
/// A copy of `OCL_ICD_FILENAMES`, which CUDA's loader truncates at the first colon when it parses
/// it.
pub const DRIVERS_VARIABLE: &str = "CLSCOPE_TRACE_DRIVERS";
pub const MAX_SERIES_COUNT: usize = 1 << 14;
pub const MAX_SHAPE_COUNT: usize = 1 << 14;
pub const RING_LENGTH: usize = 1 << 17;
pub const LOG_OFFSET: u64 = size_of::<SharedState>() as u64;
/// The maximum number of unread bytes in the log.
pub const MAX_BACKLOG_BYTES: u64 = 256 << 20;
/// A command cannot take longer than the host waited for it. The margin is for coarse clocks.
pub const MAX_CLOCK_RATIO: f64 = 1.5;
/// The sentinel for a missing device, series or build.
pub const NO_INDEX: u64 = u32::MAX as u64;

/// Prevents false sharing between the writer and the reader.
#[repr(C, align(128))]
pub struct CacheAligned<T>(pub T);

#[repr(C)]
pub struct SharedState {
    /// The number of threads inside an enqueue or wait call.
    pub blocked_thread_count: CacheAligned<AtomicU32>,
    pub memory: CacheAligned<MemoryCounters>,
    pub write_position: CacheAligned<StreamPosition>,
    pub read_position: CacheAligned<StreamPosition>,
    pub dropped_event_count: CacheAligned<AtomicU64>,
    /// Changes whenever the capture request does. 0 without a request.
    pub capture_generation: CacheAligned<AtomicU32>,
    pub series: [SeriesCounters; MAX_SERIES_COUNT],
    pub shapes: [ShapeCounters; MAX_SHAPE_COUNT],
    pub span_ring: [SharedSpan; RING_LENGTH],
}

#[repr(C)]
pub struct MemoryCounters {
    pub bytes: AtomicU64,
    pub peak_bytes: AtomicU64,
    pub object_count: AtomicU64,
}

#[repr(C)]
pub struct StreamPosition {
    pub span_count: AtomicU64,
    pub log_bytes: AtomicU64,
}

/// The totals of one kernel or kind of transfer on one device, or of one failure.
#[repr(C)]
#[derive(Default)]
pub struct SeriesCounters {
    pub count: AtomicU64,
    pub bytes: AtomicU64,
    /// The number of commands whose duration is in `nanoseconds`.
    pub timed_count: AtomicU64,
    /// The number of launches that sampling skipped. The next timed launch is weighted for them.
    pub skipped_count: AtomicU64,
    pub nanoseconds: AtomicU64,
    /// The bits of an `f64`: the largest ratio of a batch's time on the device's clock to that on
    /// the host's.
    pub max_clock_ratio: AtomicU64,
    /// How long the program was blocked waiting for those batches.
    pub waited_nanoseconds: AtomicU64,
    /// The part of `waited_nanoseconds` for batches with a ratio above [`MAX_CLOCK_RATIO`].
    pub overstated_nanoseconds: AtomicU64,
}

/// The totals of one shape of launch of one kernel.
#[repr(C)]
pub struct ShapeCounters {
    pub launch_count: AtomicU64,
    pub nanoseconds: AtomicU64,
}

/// One finished command. All times are nanoseconds of the monotonic clock.
#[repr(C)]
pub struct SharedSpan {
    pub series_id: AtomicU32,
    pub queue_id: AtomicU32,
    /// Above [`MAX_SHAPE_COUNT`] unless it is a launch of a listed shape.
    pub shape_id: AtomicU16,
    /// 1 for a launch whose data was captured.
    pub is_captured: AtomicU16,
    /// The number of commands that this sample represents.
    pub weight: AtomicU32,
    pub start: AtomicU64,
    pub nanoseconds: AtomicU64,
}

/// Integers are little-endian, and lists are length-prefixed.
pub trait WireValue: Sized {
    fn encode(&self, output: &mut Vec<u8>);
    fn decode(input: &mut &[u8]) -> Option<Self>;
}

impl WireValue for u64 {
    fn encode(&self, output: &mut Vec<u8>) {
        output.extend(self.to_le_bytes());
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        Some(Self::from_le_bytes(input.split_off(..8)?.try_into().ok()?))
    }
}

impl WireValue for i32 {
    fn encode(&self, output: &mut Vec<u8>) {
        (*self as u64).encode(output);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        Some(u64::decode(input)? as Self)
    }
}

impl WireValue for bool {
    fn encode(&self, output: &mut Vec<u8>) {
        u64::from(*self).encode(output);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        Some(u64::decode(input)? != 0)
    }
}

impl WireValue for Vec<u8> {
    fn encode(&self, output: &mut Vec<u8>) {
        (self.len() as u64).encode(output);
        output.extend(self);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        let length = usize::try_from(u64::decode(input)?).ok()?;
        Some(input.split_off(..length)?.to_vec())
    }
}

impl WireValue for String {
    fn encode(&self, output: &mut Vec<u8>) {
        self.as_bytes().to_vec().encode(output);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        Self::from_utf8(WireValue::decode(input)?).ok()
    }
}

impl<T: WireValue> WireValue for Vec<T> {
    fn encode(&self, output: &mut Vec<u8>) {
        (self.len() as u64).encode(output);
        for item in self {
            item.encode(output);
        }
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        (0..u64::decode(input)?).map(|_| T::decode(input)).collect()
    }
}

/// Defines an enum that is encoded as its variant's name followed by its fields.
macro_rules! wire_enum {
    (
        $(#[$meta:meta])*
        $name:ident {
            $($(#[$doc:meta])* $variant:ident $({ $($field:ident: $type:ty),* })?),* $(,)?
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($(#[$doc])* $variant $({ $($field: $type),* })?),* }

        impl WireValue for $name {
            fn encode(&self, output: &mut Vec<u8>) {
                match self {
                    $(Self::$variant $({ $($field),* })? => {
                        stringify!($variant).to_owned().encode(output);
                        $($($field.encode(output);)*)?
                    })*
                }
            }

            fn decode(input: &mut &[u8]) -> Option<Self> {
                match String::decode(input)?.as_str() {
                    $(stringify!($variant) => {
                        Some(Self::$variant $({ $($field: WireValue::decode(input)?),* })?)
                    })*
                    _ => None,
                }
            }
        }
    };
}

/// Defines a struct that is encoded as its fields.
macro_rules! wire_struct {
    ($(#[$meta:meta])* $name:ident { $($field:ident: $type:ty),* }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name { $(pub $field: $type),* }

        impl WireValue for $name {
            fn encode(&self, output: &mut Vec<u8>) {
                $(self.$field.encode(output);)*
            }

            fn decode(input: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: WireValue::decode(input)?),* })
            }
        }
    };
}

// The library includes this file by its path, which changes the default location of submodules.
#[path = "wire/capture.rs"]
mod capture;
#[path = "wire/launch.rs"]
mod launch;
#[path = "wire/replace.rs"]
mod replace;

pub use capture::*;
pub use launch::*;
pub use replace::*;

wire_enum! {
    /// What a program was created from.
    #[derive(Copy)]
    ProgramOrigin { Source, SpirV, Binary, BuiltIn, Objects }
}

wire_enum! {
    #[derive(Copy)]
    BuildStep { Build, Compile, Link }
}

wire_enum! {
    /// The calls in which some drivers continue to compile after the build has returned.
    CompileStage { GenerateCode, CreateKernels, FirstLaunch { kernel: String } }
}

wire_enum! {
    /// Identifies one set of [`SeriesCounters`].
    SeriesKey {
        Kernel { name: String, device: u64 },
        Transfer { name: String, device: u64 },
        Failure { call: String, code: i32, detail: String },
        Replacement { replacement_index: u64, device: u64, outcome: ReplaceOutcome },
    }
}

wire_enum! {
    /// Ids of devices, series, builds and stages are local to a process. Programs are identified
    /// by their handles.
    TraceMessage {
        /// Always the first message.
        Process { pid: u64 },
        Loader { library: String },
        /// `index` is the device's index within its platform.
        Device {
            name: String, platform: String, driver_version: String, library: String,
            type_bits: u64, index: u64
        },
        Series { key: SeriesKey },
        Program { handle: u64, origin: ProgramOrigin, content: Vec<u8> },
        /// `headers` are program handles, which the source includes by their `header_names`.
        BuildStarted {
            build_id: u64, step: BuildStep, program: u64, options: String, directory: Vec<u8>,
            devices: Vec<u64>, headers: Vec<u64>, header_names: Vec<String>, timestamp: u64
        },
        /// Follows the start of a link. An input that was not compiled in this process has id 0.
        LinkInputs { build_id: u64, input_build_ids: Vec<u64> },
        /// Has one status code and one log for each device of the build.
        BuildEnded { build_id: u64, codes: Vec<i32>, logs: Vec<String>, timestamp: u64 },
        StageStarted { stage_id: u64, build_id: u64, stage: CompileStage, timestamp: u64 },
        StageEnded { stage_id: u64, timestamp: u64 },
        /// Defines the next shape id. `arguments` are those of the shape's first launch.
        Shape {
            series_id: u64, build_id: u64, fingerprint: u64, geometry: LaunchGeometry,
            arguments: Vec<LaunchArgument>, parameters: Vec<ParameterInfo>
        },
        /// Another value of a by-value argument.
        ShapeValue { shape_id: u64, argument_index: u64, bytes: Vec<u8> },
        /// The data before the launch has been written.
        CaptureStarted { launch: CapturedLaunch },
        CaptureFinished { name: String, result: CaptureResult },
        /// The candidate's files are deleted.
        CaptureDiscarded { name: String },
        CaptureRefused { series_id: u64, reason: CaptureRefusal },
    }
}
