//! The tracking algorithms, and the selection of a kernel variant for a device.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::opencl::{Capabilities, DeviceKind};

/// Above either limit, a CPU's cores share one tally instead of having a copy each. Contention is
/// rare in a large grid, and summing the copies would cost more than the atomics.
const MAX_PRIVATE_TALLY_VOXEL_COUNT: usize = 1 << 22;
const MAX_PRIVATE_TALLY_BYTES: u64 = 1 << 30;
/// Mirrored by `MAX_GROUP_SIZE` in the kernels, which size their local memory for it.
const MAX_WORK_GROUP_SIZE: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum TrackingAlgorithm {
    Woodcock,
    Stepping,
}

impl fmt::Display for TrackingAlgorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Woodcock => "woodcock",
            Self::Stepping => "stepping",
        })
    }
}

#[derive(Clone, Debug)]
pub struct TransportVariant {
    pub tracker: TrackingAlgorithm,
    /// The number of photons that one work-item tracks in vector lanes.
    pub lane_count: usize,
    pub work_item_count: usize,
    pub work_group_size: usize,
    /// Whether each work-item has its own copy of the tallies, and so needs no atomics.
    pub has_private_tallies: bool,
    /// Whether the kernel uses inline PTX.
    pub uses_ptx: bool,
}

impl TransportVariant {
    pub fn select_for_device(
        tracker: TrackingAlgorithm,
        capabilities: &Capabilities,
        voxel_count: usize,
    ) -> Self {
        let uses_ptx = capabilities.nvidia_compute_capability.is_some();
        let work_group_size = 1
            << capabilities
                .max_work_group_size
                .clamp(1, MAX_WORK_GROUP_SIZE)
                .ilog2();
        // Several times a GPU's resident capacity, so that groups which finish early are replaced.
        let work_item_count = capabilities.compute_unit_count * 32 * work_group_size;
        let baseline = Self {
            tracker,
            lane_count: 1,
            work_item_count,
            work_group_size,
            has_private_tallies: false,
            uses_ptx,
        };
        match capabilities.kind {
            DeviceKind::Simulator => Self {
                work_item_count: 4 * capabilities.compute_unit_count,
                work_group_size: 1,
                ..baseline
            },
            // A CPU driver that reports a vector width of 1 vectorizes across work-items, like a
            // GPU.
            DeviceKind::Cpu if capabilities.float_vector_width > 1 => {
                let tally_bytes =
                    (capabilities.compute_unit_count * voxel_count * size_of::<u32>()) as u64;
                Self {
                    lane_count: if tracker == TrackingAlgorithm::Woodcock {
                        16
                    } else {
                        1
                    },
                    work_item_count: capabilities.compute_unit_count,
                    work_group_size: 1,
                    has_private_tallies: voxel_count <= MAX_PRIVATE_TALLY_VOXEL_COUNT
                        && tally_bytes
                            <= MAX_PRIVATE_TALLY_BYTES.min(capabilities.max_buffer_bytes),
                    ..baseline
                }
            }
            DeviceKind::Cpu => Self {
                work_item_count: work_item_count / 4,
                ..baseline
            },
            _ => baseline,
        }
    }

    pub fn get_source_path(&self) -> String {
        format!("transport/{}.cl", self.tracker)
    }

    pub fn format_build_options(&self) -> String {
        let tally_option = if self.has_private_tallies {
            " -D PRIVATE_TALLIES"
        } else {
            ""
        };
        // By default the compiler allocates 80 registers, which leaves too few warps to hide a
        // large grid's cache misses.
        let ptx_options = if self.uses_ptx {
            " -D PTX -cl-nv-maxrregcount=64"
        } else {
            ""
        };
        format!("-D LANES={}{tally_option}{ptx_options}", self.lane_count)
    }

    pub(super) fn count_tally_copies(&self) -> usize {
        if self.has_private_tallies {
            self.work_item_count
        } else {
            1
        }
    }
}

impl fmt::Display for TransportVariant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.lane_count {
            1 if self.uses_ptx => f.write_str("ptx")?,
            1 => f.write_str("scalar")?,
            lane_count => write!(f, "x{lane_count}")?,
        }
        f.write_str(if self.has_private_tallies {
            "-private"
        } else {
            "-atomic"
        })
    }
}
