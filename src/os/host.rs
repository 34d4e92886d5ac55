//! Machine-wide CPU and memory statistics.

use sysinfo::{MemoryRefreshKind, System};

pub struct HostMonitor(System);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HostMemory {
    pub used_bytes: u64,
    pub total_bytes: u64,
}

impl HostMemory {
    pub fn used_fraction(self) -> f64 {
        self.used_bytes as f64 / self.total_bytes as f64
    }
}

impl HostMonitor {
    pub fn new() -> Option<Self> {
        System::new().ok().map(Self)
    }

    /// Reclaimable memory counts as unused.
    pub fn read_memory(&mut self) -> Option<HostMemory> {
        self.0
            .refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        let total_bytes = self.0.total_memory();
        (total_bytes > 0).then(|| HostMemory {
            used_bytes: total_bytes.saturating_sub(self.0.available_memory()),
            total_bytes,
        })
    }

    /// The memory that can be allocated without swapping, within the cgroup limit.
    pub fn read_available_bytes(&mut self) -> Option<u64> {
        let usage = self.read_memory()?;
        let cgroup_available_bytes = self
            .0
            .cgroup_limits()
            .map(|limits| limits.total_memory.saturating_sub(limits.rss));
        Some((usage.total_bytes - usage.used_bytes).min(cgroup_available_bytes.unwrap_or(u64::MAX)))
    }

    /// The one-minute load average.
    pub fn read_load_average() -> Option<f64> {
        System::load_average().ok().map(|load| load.one)
    }

    pub fn read_cpu_model(&mut self) -> Option<String> {
        if self.0.cpus().is_empty() {
            self.0.refresh_cpu_list(sysinfo::CpuRefreshKind::nothing());
        }
        Some(self.0.cpus().first()?.brand().trim().into())
    }

    /// The mean frequency of the cores.
    pub fn read_cpu_megahertz(&mut self) -> Option<f64> {
        self.0.refresh_cpu_frequency();
        let sum: u64 = self.0.cpus().iter().map(sysinfo::Cpu::frequency).sum();
        (sum > 0).then(|| sum as f64 / self.0.cpus().len() as f64)
    }

    /// The utilization of all cores since the previous call, from 0 to 1.
    pub fn read_cpu_utilization(&mut self) -> f32 {
        self.0.refresh_cpu_usage();
        self.0.global_cpu_usage() / 100.0
    }
}
