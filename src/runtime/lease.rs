//! Exclusive leases on hardware, within this process and between clscope processes.
//!
//! Each GPU is leased by itself. The host's cores are leased with all other workers suspended,
//! since every driver and compiler uses them.

use std::io;
use std::time::{Duration, Instant};

use crate::os::{LockMode, MachineLock};

/// A physical GPU. Names and UUIDs differ between drivers for one GPU, and ROCm reports no PCI
/// domain. Only the bus and device numbers can show that two GPUs are different.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuId {
    Pci {
        bus_number: u8,
        device_number: u8,
    },
    /// It may be any of the machine's GPUs.
    Unknown,
}

impl GpuId {
    pub fn may_equal(&self, other: &Self) -> bool {
        *self == Self::Unknown || *other == Self::Unknown || self == other
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseState {
    None,
    /// Holds the time of the request.
    Requested(Instant),
    Held,
}

/// A job's lease, and its GPU or `None` for the host.
pub type LeaseRequest<'a> = (LeaseState, Option<&'a GpuId>);

/// The indices of the requests to grant, in FIFO order. A new build has priority over a timing on
/// the host, so that a benchmark does not delay the build of a saved file.
pub fn select_grants(requests: &[LeaseRequest], has_new_builds: bool) -> Vec<usize> {
    // Hardware that is leased, or that an earlier request waits for. Reordering could starve a
    // request for several GPUs.
    let mut reserved = Vec::new();
    let mut waiting = Vec::new();
    for (index, &(lease, hardware)) in requests.iter().enumerate() {
        match lease {
            LeaseState::None => {}
            LeaseState::Requested(requested_at) => waiting.push((requested_at, index)),
            LeaseState::Held => reserved.push(hardware),
        }
    }
    waiting.sort();
    let mut granted = Vec::new();
    for (_, index) in waiting {
        let hardware = requests[index].1;
        let is_available = match hardware {
            None => reserved.is_empty() && !has_new_builds,
            Some(gpu) => reserved
                .iter()
                .all(|other| other.is_some_and(|other| !gpu.may_equal(other))),
        };
        if is_available {
            granted.push(index);
        }
        reserved.push(hardware);
    }
    granted
}

/// The same exclusion between clscope processes.
pub struct HardwareLock {
    /// In the order of acquisition.
    locks: Vec<MachineLock>,
    requested_at: Instant,
    has_reported_wait: bool,
}

impl HardwareLock {
    pub fn open(hardware: Option<&GpuId>) -> io::Result<Self> {
        let locks = match hardware {
            None => vec![MachineLock::open("host", LockMode::Exclusive)?],
            Some(GpuId::Unknown) => vec![MachineLock::open("gpus", LockMode::Exclusive)?],
            Some(GpuId::Pci {
                bus_number: bus,
                device_number: device,
            }) => vec![
                MachineLock::open("gpus", LockMode::Shared)?,
                MachineLock::open(&format!("gpu-{bus:02x}-{device:02x}"), LockMode::Exclusive)?,
            ],
        };
        Ok(Self {
            locks,
            ..Self::new_disabled()
        })
    }

    /// Is always acquired, for a machine on which the lock files cannot be used.
    pub fn new_disabled() -> Self {
        Self {
            locks: Vec::new(),
            requested_at: Instant::now(),
            has_reported_wait: false,
        }
    }

    pub fn try_acquire(&mut self) -> io::Result<bool> {
        for lock in &mut self.locks {
            if !lock.try_acquire()? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns true once, at the first call after `delay` has passed since the request.
    pub fn should_report_wait(&mut self, delay: Duration) -> bool {
        self.requested_at.elapsed() >= delay
            && !std::mem::replace(&mut self.has_reported_wait, true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST_GPU: Option<&GpuId> = Some(&GpuId::Pci {
        bus_number: 1,
        device_number: 0,
    });
    const SECOND_GPU: Option<&GpuId> = Some(&GpuId::Pci {
        bus_number: 2,
        device_number: 0,
    });
    const UNKNOWN_GPU: Option<&GpuId> = Some(&GpuId::Unknown);
    const HOST_HARDWARE: Option<&GpuId> = None;

    fn make_request(order: u64, hardware: Option<&GpuId>) -> LeaseRequest<'_> {
        (
            LeaseState::Requested(Instant::now() + Duration::from_hours(order)),
            hardware,
        )
    }

    #[test]
    fn grants_distinct_gpus_concurrently_and_host_exclusively() {
        assert_eq!(
            select_grants(
                &[
                    make_request(1, FIRST_GPU),
                    make_request(0, FIRST_GPU),
                    make_request(2, SECOND_GPU)
                ],
                true
            ),
            [1, 2]
        );
        assert_eq!(
            select_grants(
                &[
                    make_request(1, HOST_HARDWARE),
                    make_request(0, HOST_HARDWARE),
                    make_request(2, FIRST_GPU)
                ],
                false
            ),
            [1]
        );
        assert!(
            select_grants(
                &[
                    (LeaseState::Held, FIRST_GPU),
                    make_request(0, HOST_HARDWARE),
                    make_request(1, SECOND_GPU)
                ],
                false
            )
            .is_empty()
        );
        assert!(
            select_grants(
                &[
                    (LeaseState::Held, HOST_HARDWARE),
                    make_request(0, FIRST_GPU)
                ],
                false
            )
            .is_empty()
        );
        assert!(select_grants(&[make_request(0, HOST_HARDWARE)], true).is_empty());
    }

    #[test]
    fn unknown_gpu_excludes_all_gpus_in_fifo_order() {
        assert_eq!(
            select_grants(
                &[
                    make_request(0, UNKNOWN_GPU),
                    make_request(1, FIRST_GPU),
                    make_request(2, UNKNOWN_GPU)
                ],
                false
            ),
            [0]
        );
        assert!(
            select_grants(
                &[
                    (LeaseState::Held, FIRST_GPU),
                    make_request(0, UNKNOWN_GPU),
                    make_request(1, SECOND_GPU)
                ],
                false
            )
            .is_empty()
        );
    }
}
