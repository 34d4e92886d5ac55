//! CPU contention for scheduling tests.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

/// Restricts the calling thread, and the threads and processes that it starts, to one core. Until
/// the guard is dropped, other callers wait, since two tests on one core would multiply each
/// other's load.
pub fn pin_to_one_core() -> MutexGuard<'static, ()> {
    static PINNED_TEST: Mutex<()> = Mutex::new(());
    let guard = PINNED_TEST.lock().unwrap_or_else(PoisonError::into_inner);
    let mut cores = CpuSet::new();
    cores.set(sched_getcpu());
    sched_setaffinity(None, &cores).unwrap();
    guard
}

/// Threads that spin until this is dropped.
pub struct CpuLoad {
    is_stopped: Arc<AtomicBool>,
}

impl CpuLoad {
    pub fn start(thread_count: usize) -> Self {
        let is_stopped = Arc::new(AtomicBool::new(false));
        for _ in 0..thread_count {
            let is_stopped = is_stopped.clone();
            std::thread::spawn(move || {
                while !is_stopped.load(Relaxed) {
                    std::hint::spin_loop();
                }
            });
        }
        Self { is_stopped }
    }
}

impl Drop for CpuLoad {
    fn drop(&mut self) {
        self.is_stopped.store(true, Relaxed);
    }
}
