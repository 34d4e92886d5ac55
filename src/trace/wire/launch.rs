//! Describes a kernel launch.

use super::WireValue;

/// The number of distinct values that are reported for one argument of one shape. One more is sent
/// to show that there are others.
pub const MAX_VALUE_COUNT: usize = 4;
/// Launches of further shapes of a kernel are counted only in its total.
pub const MAX_SHAPES_PER_KERNEL: usize = 64;

wire_struct! {
    /// `local_size` and `global_offset` are empty if the program passed null.
    #[derive(Default)]
    LaunchGeometry { global_size: Vec<u64>, local_size: Vec<u64>, global_offset: Vec<u64> }
}

wire_struct! {
    /// The first three fields are OpenCL constants. `sizes` has the width, and the height, depth
    /// and layer count where the image type has them.
    ImageLayout {
        image_type: u64, channel_order: u64, channel_type: u64, sizes: Vec<u64>,
        pixel_bytes: u64, row_pitch_bytes: u64
    }
}

wire_enum! {
    /// A kernel argument, without the content of its memory.
    LaunchArgument {
        Unset,
        Value { bytes: Vec<u8> },
        /// Local memory, or a null buffer.
        NoValue { size_bytes: u64 },
        Buffer { size_bytes: u64 },
        Image { layout: ImageLayout },
        /// `size_bytes` is from the pointer to the end of its allocation.
        Svm { size_bytes: u64, is_fine_grained: bool },
        /// A pointer that is not from `clSVMAlloc`.
        SystemPointer,
        /// The modes are OpenCL constants.
        Sampler { is_normalized: bool, addressing_mode: u64, filter_mode: u64 },
        Pipe,
    }
}

wire_struct! {
    /// From `clGetKernelArgInfo`. The names are empty if the driver has no such information.
    #[derive(Default)]
    ParameterInfo { name: String, type_name: String, is_local: bool }
}
