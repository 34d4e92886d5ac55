//! Reads the registers, memory and wait states of another process, without changing what it does.

mod access;
mod interrupt;
mod memory_map;
mod process;
mod registers;
mod thread;
mod wait;

pub use access::AccessError;
pub use interrupt::{PendingInterrupt, StackCopy};
pub(super) use interrupt::{block_interrupts, get_interrupt_count};
pub use memory_map::{MemoryMap, MemoryMapping};
pub use process::{
    ProcessIdentity, TargetProcess, list_debug_file_paths, list_process_tree, read_thread_cpu_clock,
};
pub use registers::Registers;
pub use thread::{ThreadActivity, ThreadMonitor};
pub use wait::SystemCall;
