//! Another process's identity, memory and mapped files.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::access::{AccessError, explain_denial};
use super::{MemoryMap, MemoryMapping};
use crate::os::files::open_regular_file;
use crate::os::usage::{list_tree_pids, list_tree_threads};

const DEBUG_DIRECTORY: &str = "/usr/lib/debug";
/// `PF_KTHREAD` in the flags of `/proc/PID/stat`.
const KERNEL_THREAD_FLAG: u64 = 0x0020_0000;

/// One process. Its start time tells it from a later process with the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessIdentity {
    pub pid: u32,
    start_ticks: u64,
}

impl ProcessIdentity {
    /// `id` may also be that of one of the process's threads.
    pub fn from_pid(id: u32) -> Result<Self, AccessError> {
        let pid = read_status_field(id, "Tgid:").ok_or(AccessError::NotFound(id))?;
        let stat = ProcessStat::read_from_proc(pid, pid).ok_or(AccessError::NotFound(id))?;
        if pid == std::process::id() {
            Err(AccessError::OwnProcess(pid))
        } else if stat.flags & KERNEL_THREAD_FLAG != 0 {
            Err(AccessError::KernelThread(pid))
        } else if stat.has_exited() {
            Err(AccessError::NotFound(pid))
        } else {
            Ok(Self {
                pid,
                start_ticks: stat.start_ticks,
            })
        }
    }

    fn read_stat(self) -> Option<ProcessStat> {
        ProcessStat::read_from_proc(self.pid, self.pid)
            .filter(|stat| stat.start_ticks == self.start_ticks && !stat.has_exited())
    }

    pub fn is_alive(self) -> bool {
        self.read_stat().is_some()
    }

    /// Whether a signal such as SIGSTOP has suspended it.
    pub fn is_suspended(self) -> bool {
        self.read_stat().is_some_and(|stat| stat.state_code == 'T')
    }

    pub fn is_owned_by_current_user(self) -> bool {
        read_status_field(self.pid, "Uid:") == Some(rustix::process::geteuid().as_raw())
    }

    pub fn read_command_line(self) -> Vec<String> {
        let bytes = fs::read(format!("/proc/{}/cmdline", self.pid)).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        text.split_terminator('\0').map(Into::into).collect()
    }

    /// The value that a variable had when the process started.
    pub fn read_environment_variable(self, name: &str) -> Option<OsString> {
        let bytes = fs::read(format!("/proc/{}/environ", self.pid)).ok()?;
        bytes.split(|&byte| byte == 0).find_map(|assignment| {
            let value = assignment
                .strip_prefix(name.as_bytes())?
                .strip_prefix(b"=")?;
            Some(OsStr::from_bytes(value).into())
        })
    }
}

/// Fields of a thread's `stat` file. See proc_pid_stat(5).
pub(super) struct ProcessStat {
    pub name: String,
    pub state_code: char,
    flags: u64,
    pub user_ticks: u64,
    pub system_ticks: u64,
    thread_count: u64,
    start_ticks: u64,
}

impl ProcessStat {
    pub fn read_from_proc(pid: u32, thread_id: u32) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{pid}/task/{thread_id}/stat")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let (name, fields) = text.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<&str> = fields.split_whitespace().collect();
        let parse_field = |number: usize| fields.get(number - 3)?.parse().ok();
        Some(Self {
            name: name.into(),
            state_code: fields.first()?.chars().next()?,
            flags: parse_field(9)?,
            user_ticks: parse_field(14)?,
            system_ticks: parse_field(15)?,
            thread_count: parse_field(20)?,
            start_ticks: parse_field(22)?,
        })
    }

    /// The main thread is also a zombie while other threads run on after it has exited.
    fn has_exited(&self) -> bool {
        matches!(self.state_code, 'Z' | 'X') && self.thread_count <= 1
    }
}

/// The first number of a line of `/proc/ID/status`.
pub(super) fn read_status_field(id: u32, name: &str) -> Option<u32> {
    let status = fs::read(format!("/proc/{id}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let value = status.lines().find_map(|line| line.strip_prefix(name))?;
    value.split_whitespace().next()?.parse().ok()
}

/// A process's memory, and its mappings as they were when it was opened. After an `exec`, reads
/// fail until it is opened again.
#[derive(Clone)]
pub struct TargetProcess {
    pub pid: u32,
    pub memory_map: Arc<MemoryMap>,
    pub executable_path: PathBuf,
    /// A thread that has not exited, whose directory in `/proc` describes the address space.
    thread_id: u32,
    memory_file: Arc<File>,
}

impl TargetProcess {
    /// Needs the same permission as ptrace.
    pub fn open(pid: u32) -> Result<Self, AccessError> {
        let thread_ids = list_tree_threads(pid).next();
        for thread_id in thread_ids.map_or_default(|(_, thread_ids)| thread_ids) {
            let memory_file = match File::open(format!("/proc/{thread_id}/mem")) {
                Ok(file) => file,
                Err(error)
                    if error.kind() == io::ErrorKind::PermissionDenied
                        && ProcessStat::read_from_proc(pid, thread_id).is_some_and(|stat| {
                            matches!(stat.state_code, 'R' | 'S' | 'D' | 'T' | 't')
                        }) =>
                {
                    return Err(explain_denial(pid));
                }
                Err(_) => continue,
            };
            let maps = fs::read(format!("/proc/{thread_id}/maps")).unwrap_or_default();
            if maps.is_empty() {
                continue;
            }
            let executable = fs::read_link(format!("/proc/{thread_id}/exe")).unwrap_or_default();
            let name = executable.as_os_str().as_bytes();
            return Ok(Self {
                pid,
                memory_map: Arc::new(MemoryMap::parse(&maps)),
                executable_path: OsStr::from_bytes(
                    name.strip_suffix(b" (deleted)").unwrap_or(name),
                )
                .into(),
                thread_id,
                memory_file: Arc::new(memory_file),
            });
        }
        Err(AccessError::NotFound(pid))
    }

    /// Reads at most `max_length` bytes, up to the end of the mapping.
    pub fn read_memory(&self, address: u64, max_length: usize) -> Vec<u8> {
        let readable_length = self.memory_map.count_readable_bytes(address);
        if readable_length == 0 {
            return Vec::new();
        }
        let mut bytes = vec![0; readable_length.min(max_length as u64) as usize];
        let length = self.memory_file.read_at(&mut bytes, address).unwrap_or(0);
        bytes.truncate(length);
        bytes
    }

    /// Opens the file behind `mapping`, also if the process is in another mount namespace.
    pub fn open_mapped_file(&self, mapping: &MemoryMapping) -> Option<File> {
        let directory = PathBuf::from(format!("/proc/{}", self.thread_id));
        let path = if mapping.path == self.executable_path {
            directory.join("exe")
        } else if mapping.is_deleted {
            // This needs CAP_CHECKPOINT_RESTORE.
            let std::ops::Range { start, end } = mapping.address_range;
            directory.join(format!("map_files/{start:x}-{end:x}"))
        } else {
            directory
                .join("root")
                .join(mapping.path.strip_prefix("/").ok()?)
        };
        open_regular_file(&path)
            .ok()
            .or_else(|| mapping.open_file())
    }
}

impl MemoryMapping {
    /// Opens the file by its path in this process's namespace.
    pub fn open_file(&self) -> Option<File> {
        if self.is_deleted || !self.path.is_absolute() {
            return None;
        }
        open_regular_file(&self.path).ok()
    }
}

/// A process and its descendants, each with the ids of its threads. If this process is one of them,
/// it and its workers are omitted.
pub fn list_process_tree(root_pid: u32) -> impl Iterator<Item = (u32, Vec<u32>)> {
    let mut processes = Vec::from_iter(list_tree_threads(root_pid));
    if processes.iter().any(|(pid, _)| *pid == std::process::id()) {
        let own_pids = Vec::from_iter(list_tree_pids(std::process::id()));
        processes.retain(|(pid, _)| !own_pids.contains(pid));
    }
    processes.into_iter()
}

/// The CPU time of the calling thread.
pub fn read_thread_cpu_clock() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime)
        .try_into()
        .unwrap_or_default()
}

/// The existing files that may hold a library's debug information. See "Separate Debug Files" in
/// GDB's manual. `link_name` is from the `.gnu_debuglink` section.
pub fn list_debug_file_paths(
    library_path: &Path,
    build_id: &str,
    link_name: Option<&str>,
) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    if let Some((prefix, suffix)) = build_id.split_at_checked(2) {
        paths.push(format!("{DEBUG_DIRECTORY}/.build-id/{prefix}/{suffix}.debug").into());
        let cache_directory = crate::os::paths::get_cache_directory();
        paths.extend(cache_directory.map(|directory| {
            directory.with_file_name(format!("debuginfod_client/{build_id}/debuginfo"))
        }));
    }
    if let (Some(name), Some(directory)) = (link_name, library_path.parent()) {
        let relative_directory = directory.strip_prefix("/").unwrap_or(directory);
        paths.extend([
            directory.join(name),
            directory.join(".debug").join(name),
            Path::new(DEBUG_DIRECTORY)
                .join(relative_directory)
                .join(name),
        ]);
    }
    paths.retain(|path| path.is_file());
    paths
}
