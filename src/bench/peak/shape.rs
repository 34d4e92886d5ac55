//! The distribution of work over vector lanes and work-items.

use std::fmt;

use crate::opencl::{Capabilities, DeviceKind};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LaunchShape {
    /// The OpenCL C name of a lane's type.
    pub element_type: &'static str,
    pub vector_width: usize,
    pub work_group_size: usize,
}

impl LaunchShape {
    /// The candidate shapes for elements of `element_bytes`. GPUs use the vector widths
    /// `gpu_vector_widths`.
    ///
    /// A CPU compiler either uses explicit vectors or vectorizes across adjacent work-items.
    pub fn list_candidates(
        capabilities: &Capabilities,
        element_type: &'static str,
        element_bytes: usize,
        gpu_vector_widths: &[usize],
    ) -> Vec<Self> {
        // The kernels require a power-of-two work-group size.
        let make_shape = |vector_width, work_group_size: usize| Self {
            element_type,
            vector_width,
            work_group_size: 1
                << work_group_size
                    .min(capabilities.max_work_group_size)
                    .ilog2(),
        };
        let native_width = (capabilities.float_vector_width * 4 / element_bytes)
            .next_power_of_two()
            .clamp(2, 16);
        match capabilities.kind {
            DeviceKind::Simulator => vec![make_shape(2, 4)],
            DeviceKind::Cpu if capabilities.float_vector_width >= 4 => {
                // Some drivers report a wider vector than they generate code for, and then spill
                // registers.
                let mut shapes = vec![
                    make_shape(native_width, 1),
                    make_shape(16 / element_bytes, 1),
                    make_shape(1, 64),
                ];
                shapes.dedup();
                shapes
            }
            DeviceKind::Cpu => vec![make_shape(1, 64), make_shape(4, 64)],
            _ => gpu_vector_widths
                .iter()
                .map(|&vector_width| make_shape(vector_width, 256))
                .collect(),
        }
    }

    pub fn format_build_options(&self) -> String {
        format!(
            "-D WIDTH={} -D GROUP={}",
            self.vector_width, self.work_group_size
        )
    }
}

impl fmt::Display for LaunchShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let vector_width = if self.vector_width > 1 {
            self.vector_width.to_string()
        } else {
            String::new()
        };
        write!(
            f,
            "{}{vector_width}-group{}",
            self.element_type, self.work_group_size
        )
    }
}
