//! Reads NVIDIA's PTX and SASS, and computes occupancy.

mod occupancy;
mod ptx;
mod sass;
mod toolkit;

pub use occupancy::compute_occupancy;
pub use ptx::read_ptx;
pub use sass::read_sass;
pub use toolkit::{CudaToolkit, ToolkitError};
