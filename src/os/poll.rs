//! Polling of file descriptors, and clocks.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

/// Lets another thread interrupt [`poll_descriptors`].
pub struct Waker(OwnedFd);

impl Waker {
    pub fn new() -> io::Result<Self> {
        Ok(Self(eventfd(
            0,
            EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK,
        )?))
    }

    pub fn wake(&self) {
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn reset(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Reads the monotonic clock, which is comparable between processes.
pub fn read_monotonic_clock() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::Monotonic)
        .try_into()
        .unwrap_or_default()
}

/// The CPU time of all threads of this process.
pub fn read_process_cpu_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime)
        .try_into()
        .unwrap_or_default()
}

/// Returns when a descriptor is ready, at the timeout, or at a signal.
pub fn poll_descriptors(
    read_descriptors: &[BorrowedFd],
    write_descriptors: &[BorrowedFd],
    timeout: Duration,
) {
    let readers = read_descriptors
        .iter()
        .map(|fd| PollFd::new(fd, PollFlags::IN));
    let mut descriptors: Vec<PollFd> = readers
        .chain(
            write_descriptors
                .iter()
                .map(|fd| PollFd::new(fd, PollFlags::OUT)),
        )
        .collect();
    let _ = poll(&mut descriptors, timeout.try_into().ok().as_ref());
}

/// A handle that [`poll_descriptors`] can wait on.
pub type PollSource<'a> = BorrowedFd<'a>;

pub fn to_poll_source(handle: &impl AsFd) -> PollSource<'_> {
    handle.as_fd()
}
