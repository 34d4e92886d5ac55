//! The waves or hardware threads that one compute unit of an AMD or Intel GPU can hold.

use crate::inspect::inspection::ASSUMED_WORK_ITEM_COUNT;
use crate::inspect::model::{KernelResources, Occupancy, OccupancyLimiter};
use crate::target::metadata::KernelMetadata;

/// The limits for one kernel on the unit that shares a local memory: AMD's compute unit or
/// work-group processor, or Intel's subslice. An Intel hardware thread counts as a wave.
#[derive(Clone, Copy, Debug)]
pub struct UnitLimits {
    simd_count: u64,
    /// Per SIMD.
    max_wave_count: u64,
    /// Per SIMD, as the kernel's registers allow.
    register_wave_count: u64,
    local_memory_bytes: u64,
    /// For work-groups of several waves, each of which takes a barrier.
    max_group_count: u64,
    /// Whether a work-group's local memory is rounded up to a power of two.
    rounds_local_memory: bool,
}

impl UnitLimits {
    /// Follows LLVM's AMDGPU back end. `architecture` is such as "gfx90a:xnack-".
    pub fn for_amd(architecture: &str, kernel: &KernelMetadata) -> Option<Self> {
        let name = architecture.split(':').next()?.strip_prefix("gfx")?;
        // The waves of a SIMD, then its registers per lane and their allocation unit. From gfx10
        // on, both are for waves of 32.
        let (max_wave_count, register_count, allocation_unit) = match (name, name.len()) {
            ("90a" | "940" | "941" | "942" | "950", _) => (8, 512, 8),
            (_, 3) => (10, 256, 4),
            ("1010" | "1011" | "1012" | "1013", _) => (20, 1024, 8),
            ("1100" | "1101" | "1151" | "1200" | "1201", _) => (16, 1536, 24),
            (_, 4) if name < "1200" => (16, 1024, 16),
            _ => return None,
        };
        let is_rdna = name.len() == 4;
        let divisor = if is_rdna && kernel.simd_width == 64 {
            2
        } else {
            1
        };
        let allocated_count = kernel
            .register_count
            .max(1)
            .checked_next_multiple_of(allocation_unit / divisor)?;
        let scalar_register_count = if is_rdna {
            u64::MAX
        } else if name < "800" {
            512
        } else {
            800
        };
        let scalar_wave_count = scalar_register_count / kernel.scalar_register_count.max(1);
        let (simd_count, local_kibibytes, max_group_count) = match name {
            _ if kernel.uses_work_group_processor => (4, 128, 32),
            _ if is_rdna => (2, 64, 16),
            "950" => (4, 160, 16),
            _ => (4, 64, 16),
        };
        Some(Self {
            simd_count,
            max_wave_count,
            register_wave_count: (register_count / divisor / allocated_count)
                .min(scalar_wave_count),
            local_memory_bytes: local_kibibytes << 10,
            max_group_count,
            rounds_local_memory: false,
        })
    }

    /// `platform_name` is that in the compiler's assembly. Doubled registers halve the threads.
    pub fn for_intel(platform_name: &str, register_count: u64) -> Option<Self> {
        let (simd_count, max_wave_count, local_kibibytes, max_group_count) = match platform_name {
            "BDW" | "SKL" => (8, 7, 64, 16),
            "BXT" => (6, 6, 64, 16),
            "ICLLP" => (8, 7, 64, 32),
            "TGLLP" => (16, 7, 128, 32),
            "DG2" | "MTL" | "ARL" => (16, 8, 128, 32),
            "PVC" | "PVCXT" | "XE2" => (8, 8, 128, 32),
            _ => return None,
        };
        Some(Self {
            simd_count,
            max_wave_count,
            register_wave_count: max_wave_count * 128 / register_count.max(128),
            local_memory_bytes: local_kibibytes << 10,
            max_group_count,
            rounds_local_memory: true,
        })
    }

    /// Sets the occupancy and the waves of `resources` from its other fields.
    pub fn set_occupancy(self, resources: &mut KernelResources) {
        let group_bytes = match resources.local_bytes.unwrap_or(0) {
            bytes @ 1.. if self.rounds_local_memory => bytes.max(1024).checked_next_power_of_two(),
            bytes => bytes.checked_next_multiple_of(512),
        };
        let group_bytes = group_bytes.unwrap_or(u64::MAX);
        // Without local memory, no size needs to be assumed: waves are counted singly.
        let work_item_count = (resources.work_group_size.map(|size| size.iter().product()))
            .or((group_bytes > 0).then_some(ASSUMED_WORK_ITEM_COUNT));
        let simd_width = resources.simd_width.unwrap_or(1).max(1);
        let group_waves = (work_item_count.unwrap_or(1) as u64)
            .div_ceil(simd_width)
            .max(1);
        let unit_waves = self.max_wave_count * self.simd_count;
        let max_group_count = if group_waves > 1 {
            self.max_group_count
        } else {
            u64::MAX
        };
        // Of equal limits the first is named, since raising the others would not help.
        let limits = [
            (
                max_group_count.min(unit_waves / group_waves),
                OccupancyLimiter::WorkGroupSize,
            ),
            (
                self.register_wave_count * self.simd_count / group_waves,
                OccupancyLimiter::Registers,
            ),
            (
                self.local_memory_bytes
                    .checked_div(group_bytes)
                    .unwrap_or(u64::MAX),
                OccupancyLimiter::LocalMemory,
            ),
        ];
        let (group_count, limiter) = limits
            .into_iter()
            .min_by_key(|(count, _)| *count)
            .unwrap_or(limits[0]);
        let wave_count = group_count * group_waves;
        resources.waves_per_simd = Some((wave_count * 100 / self.simd_count) as f64 / 100.0);
        resources.occupancy = Some(Occupancy {
            fraction: wave_count as f64 / unit_waves as f64,
            limiter: (wave_count < unit_waves).then_some(limiter),
            work_item_count,
        });
    }
}

#[cfg(test)]
mod tests {
    use OccupancyLimiter::{LocalMemory, Registers};

    use super::*;

    fn compute_waves(
        limits: Option<UnitLimits>,
        simd_width: u64,
        local_bytes: u64,
    ) -> (f64, Option<OccupancyLimiter>) {
        let mut resources = KernelResources {
            simd_width: Some(simd_width),
            local_bytes: Some(local_bytes),
            ..KernelResources::default()
        };
        limits.unwrap().set_occupancy(&mut resources);
        (
            resources.waves_per_simd.unwrap(),
            resources.occupancy.unwrap().limiter,
        )
    }

    #[test]
    fn amd_waves_follow_registers_and_local_memory() {
        for (
            architecture,
            simd_width,
            register_count,
            scalar_register_count,
            local_bytes,
            expected,
        ) in [
            ("gfx906", 64, 24, 80, 0, (10.0, None)),
            ("gfx906", 64, 24, 96, 0, (8.0, Some(Registers))),
            ("gfx906", 64, 129, 20, 0, (1.0, Some(Registers))),
            ("gfx906", 64, 24, 20, 20_000, (3.0, Some(LocalMemory))),
            ("gfx90a:xnack-", 64, 129, 20, 0, (3.0, Some(Registers))),
            ("gfx1030", 32, 65, 100, 0, (12.0, Some(Registers))),
            ("gfx1100", 32, 96, 100, 1024, (16.0, None)),
            ("gfx1100", 32, 256, 20, 0, (5.0, Some(Registers))),
            ("gfx1100", 64, 128, 20, 0, (5.0, Some(Registers))),
        ] {
            let kernel = KernelMetadata {
                simd_width,
                register_count,
                scalar_register_count,
                uses_work_group_processor: architecture.starts_with("gfx1"),
                ..KernelMetadata::default()
            };
            let limits = UnitLimits::for_amd(architecture, &kernel);
            assert_eq!(
                compute_waves(limits, simd_width, local_bytes),
                expected,
                "{architecture} {register_count}"
            );
        }
    }

    #[test]
    fn intel_threads_follow_register_mode_and_rounded_local_memory() {
        assert_eq!(
            compute_waves(UnitLimits::for_intel("TGLLP", 128), 8, 0),
            (7.0, None)
        );
        assert_eq!(
            compute_waves(UnitLimits::for_intel("DG2", 256), 8, 0),
            (4.0, Some(Registers))
        );
        assert_eq!(
            compute_waves(UnitLimits::for_intel("DG2", 128), 16, 33 << 10),
            (2.0, Some(LocalMemory))
        );
    }
}
