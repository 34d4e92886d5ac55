//! The interface to the operating system. All Linux-specific code outside the tracing library is
//! here.

mod child;
mod cpu_demand;
mod crash_dump;
mod elf;
mod exec;
mod external_load;
mod fault;
mod files;
pub mod gpu_kernel;
pub mod hardware;
mod host;
mod huge_pages;
mod identity;
pub mod introspection;
mod linker;
mod linker_cache;
mod machine_lock;
pub mod owner_only;
pub mod paths;
mod poll;
pub mod program;
mod scratch;
mod search_step;
mod shared_library;
mod shell;
mod signals;
pub mod sparse_file;
mod staging;
mod storage;
pub mod system;
mod temporary_file;
mod usage;
mod worker;

pub use std::os::unix::net::UnixStream as Socket;

pub use child::{WorkerProcess, describe_exit, is_termination_request};
pub use cpu_demand::{CpuDemand, CpuMonitor, get_core_count};
pub use crash_dump::CrashDump;
pub use elf::{Architecture, Elf};
pub use exec::exec_command;
pub use external_load::ExternalCpuLoad;
pub use fault::{FAULT_FILE_NAME, install_fault_handler};
pub use files::{
    FileId, is_descriptor_path, is_stream, resolve_symlinks, write_atomically, write_new_file,
};
pub use host::{HostMemory, HostMonitor};
pub use huge_pages::allocate_huge_pages;
pub use identity::SystemIdentity;
pub use linker::{DynamicLinker, LibrarySearchContext, LoadedObject, ResolvedLibrary};
pub use machine_lock::{LockMode, MachineLock};
pub use poll::{
    PollSource, Waker, poll_descriptors, read_monotonic_clock, read_process_cpu_time,
    to_poll_source,
};
pub use scratch::ScratchDirectory;
pub use search_step::SearchStep;
pub use shared_library::{SharedLibrary, flush_printf};
pub use shell::ShellCommand;
pub use signals::{
    BROKEN_PIPE_STATUS, ControlSignal, INTERRUPTED_STATUS, acknowledge_quit, dismiss_quit,
    forward_signals, set_exit_hook, start_interrupt_watchdog, suspend_process,
};
pub use staging::StagingDirectory;
pub use storage::{StorageError, check_storage, is_mounted_noexec};
pub use system::{SystemReader, is_executable};
pub use temporary_file::{create_private_temporary_file, remove_stale_temporary_files};
pub use usage::ResourceUsage;
pub use worker::{
    StandardStream, WORKER_NAME, capture_output, create_symlink, discard_stdout, initialize_worker,
    kill_worker_group,
};
