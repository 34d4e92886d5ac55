//! The warps that one multiprocessor can hold, by the rules of CUDA's occupancy calculator.

use crate::inspect::model::{Occupancy, OccupancyLimiter};

const WARP_SIZE: u64 = 32;
const REGISTER_FILE_SIZE: u64 = 65536;
const REGISTER_ALLOCATION_UNIT: u64 = 256;

/// The maximum warps, work-groups and KiB of local memory of one multiprocessor.
fn get_limits(compute_capability: (u32, u32)) -> Option<(u64, u64, u64)> {
    Some(match compute_capability {
        (3, 0 | 5) => (64, 16, 48),
        (5, 0 | 3) | (6, 0 | 2) => (64, 32, 64),
        (5, 2) | (6, 1) | (7, 0 | 2) => (64, 32, 96),
        (7, 5) => (32, 16, 64),
        (8, 0) => (64, 32, 164),
        (8, 6) => (48, 16, 100),
        (8, 7) => (48, 16, 164),
        (8, 9) | (12, 0 | 1) => (48, 24, 100),
        (9, 0) | (10, 0 | 3) => (64, 32, 228),
        (10, 1) | (11, 0) => (48, 24, 228),
        _ => return None,
    })
}

/// `None` for an unknown compute capability. `local_bytes` is per work-group.
pub fn compute_occupancy(
    compute_capability: (u32, u32),
    register_count: u64,
    local_bytes: u64,
    work_item_count: usize,
) -> Option<Occupancy> {
    let (max_warps, max_groups, local_kib) = get_limits(compute_capability)?;
    let group_warps = (work_item_count as u64).div_ceil(WARP_SIZE).max(1);
    // Each partition of the multiprocessor has its own registers.
    let partition_count = if compute_capability == (6, 0) { 2 } else { 4 };
    let warp_registers =
        (register_count.max(1) * WARP_SIZE).next_multiple_of(REGISTER_ALLOCATION_UNIT);
    let register_warps = REGISTER_FILE_SIZE / partition_count / warp_registers * partition_count;
    let (reserved_bytes, allocation_unit) = if compute_capability >= (8, 0) {
        (1024, 128)
    } else {
        (0, 256)
    };
    let group_bytes = local_bytes
        .saturating_add(reserved_bytes)
        .checked_next_multiple_of(allocation_unit)?;
    // Of equal limits the first is named, since raising the others would not help.
    let limits = [
        (
            max_groups.min(max_warps / group_warps),
            OccupancyLimiter::WorkGroupSize,
        ),
        (register_warps / group_warps, OccupancyLimiter::Registers),
        (
            (local_kib << 10)
                .checked_div(group_bytes)
                .unwrap_or(u64::MAX),
            OccupancyLimiter::LocalMemory,
        ),
    ];
    let (group_count, limiter) = limits
        .into_iter()
        .min_by_key(|(group_count, _)| *group_count)?;
    let warp_count = group_count * group_warps;
    Some(Occupancy {
        fraction: warp_count as f64 / max_warps as f64,
        limiter: (warp_count < max_warps).then_some(limiter),
        work_item_count: Some(work_item_count),
    })
}
