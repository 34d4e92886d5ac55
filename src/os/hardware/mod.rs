//! Hardware sensors and device users, read from `/sys` and `/proc` under a root directory.

mod cpu;
mod drm;
#[cfg(test)]
mod fake_system;
mod fdinfo;
mod kfd;
mod pci;
mod processes;
mod reading;
mod sysfs;

pub use cpu::CpuSensors;
pub use drm::DrmSensors;
#[cfg(test)]
pub use fake_system::FakeSystem;
pub use pci::PciDevice;
pub use processes::ProcessScanner;
pub use reading::{DeviceProcess, Gauge, Metric, Reading, SensorError, SensorSample};
