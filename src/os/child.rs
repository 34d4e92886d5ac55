//! The parent's handle to a worker process: a process group, a socket and captured output.

use std::ffi::OsString;
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};

use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, kill_process_group, pidfd_open, waitid,
};

use super::{CpuDemand, CpuMonitor, ResourceUsage};

pub struct WorkerProcess {
    process: std::process::Child,
    /// Becomes readable when the worker exits, even if its children keep its pipes open. Linux
    /// before 5.3 has no pidfd, and the exit is then detected at the next sample.
    pidfd: Option<OwnedFd>,
    pub socket: UnixStream,
    /// Standard output and standard error together.
    pub output_pipe: PipeReader,
    cpu_monitor: CpuMonitor,
    is_reaped: bool,
}

impl WorkerProcess {
    /// Spawns the current executable with `argument`. A variable whose value is `None` is removed.
    /// The socket and the pipe are nonblocking.
    pub fn spawn(
        argument: &str,
        working_directory: &Path,
        variables: &[(OsString, Option<OsString>)],
    ) -> io::Result<Self> {
        let (socket, child_socket) = UnixStream::pair()?;
        let (output, child_output) = io::pipe()?;
        socket.set_nonblocking(true)?;
        rustix::io::ioctl_fionbio(&output, true)?;
        // Unlike the executable's path, this remains valid after an upgrade has replaced the file.
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("clscope")
            .arg(argument)
            .current_dir(working_directory)
            .process_group(0);
        command
            .stdin(OwnedFd::from(child_socket))
            .stdout(child_output.try_clone()?)
            .stderr(child_output);
        for (name, value) in variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let process = command.spawn()?;
        let pidfd = pidfd_open(Pid::from_child(&process), PidfdFlags::empty()).ok();
        let monitor = CpuMonitor::new(process.id());
        Ok(Self {
            process,
            pidfd,
            socket,
            output_pipe: output,
            cpu_monitor: monitor,
            is_reaped: false,
        })
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Becomes readable when the process ends.
    pub fn exit_descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.pidfd.as_ref().map(AsFd::as_fd)
    }

    /// Returns the exit status if the process has exited, and then kills the rest of its process
    /// group.
    pub fn try_reap(&mut self) -> Option<ExitStatus> {
        if !self.is_reaped {
            // The zombie prevents reuse of the process group id before the kill.
            if !has_exited(&self.process) {
                return None;
            }
            self.kill();
            self.is_reaped = true;
        }
        self.process.try_wait().ok()?
    }

    /// Does not wait, because a process blocked in a kernel driver may never exit.
    pub fn kill(&self) {
        self.send_signal(Signal::KILL);
    }

    pub fn set_suspended(&self, is_suspended: bool) {
        self.send_signal(if is_suspended {
            Signal::STOP
        } else {
            Signal::CONT
        });
    }

    /// The usage of the process and its descendants, and their demand for cores since the last
    /// call.
    pub fn sample_usage(&mut self) -> (ResourceUsage, CpuDemand) {
        self.cpu_monitor.sample_usage()
    }

    fn send_signal(&self, signal_number: Signal) {
        if !self.is_reaped {
            // This fails only if the process group no longer exists.
            let _ = kill_process_group(Pid::from_child(&self.process), signal_number);
        }
    }
}

impl Drop for WorkerProcess {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Does not reap `child`. A wait also reports the stops of a child that this process samples with
/// ptrace, which `Child::try_wait` would return as an exit.
pub(super) fn has_exited(child: &std::process::Child) -> bool {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    match waitid(WaitId::Pid(Pid::from_child(child)), options) {
        Ok(status) => status.is_some_and(|status| !status.trapped() && !status.stopped()),
        Err(error) => error == rustix::io::Errno::CHILD,
    }
}

/// Whether a signal that only another process or the out-of-memory killer sends has ended the
/// process.
pub fn is_termination_request(status: ExitStatus) -> bool {
    matches!(
        status.signal(),
        Some(libc::SIGKILL | libc::SIGTERM | libc::SIGINT | libc::SIGHUP | libc::SIGQUIT)
    )
}

/// Such as "SIGSEGV" or "exit status 3".
pub fn describe_exit(status: ExitStatus) -> String {
    match (status.signal(), status.code()) {
        (Some(signal), _) => signal_hook::low_level::signal_name(signal)
            .map_or(format!("signal {signal}"), Into::into),
        (None, code) => format!("exit status {}", code.unwrap_or_default()),
    }
}
