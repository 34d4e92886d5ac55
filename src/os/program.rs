//! Runs the user's program so that it survives the exit of clscope.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, Signal, kill_process, kill_process_group, pidfd_open};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcgetpgrp, tcsetwinsize};

/// Requests termination. The program can handle it.
pub const TERMINATE_SIGNAL: i32 = libc::SIGTERM;
/// Forces termination.
pub const KILL_SIGNAL: i32 = libc::SIGKILL;
/// The shell status of a process that [`TERMINATE_SIGNAL`] has ended.
pub const TERMINATED_EXIT_STATUS: u8 = 128 + TERMINATE_SIGNAL as u8;

/// Bounds one read, so that a program with continuous output cannot starve the caller.
const MAX_READ_BYTES: u64 = 1 << 18;
/// Blocks until its standard input closes, which happens when clscope exits for any reason, and
/// then discards the program's output.
const DRAIN_SCRIPT: &str = "read -r _; exec cat <&2 >/dev/null 2>&1";

pub struct UserProcess {
    process: Child,
    pidfd: Option<OwnedFd>,
    has_own_session: bool,
    /// Of the program and its reaped children, once it has exited.
    pub cpu_time: Option<Duration>,
    /// The master side of its pseudoterminal, until all writers have closed it.
    pty_master: Option<File>,
    drain_process: Option<Child>,
}

/// The mask of signals that were ignored at startup, as under `nohup`. The first call must precede
/// the installation of any handler.
pub fn get_ignored_signals() -> u64 {
    static IGNORED_SIGNAL_MASK: OnceLock<u64> = OnceLock::new();
    *IGNORED_SIGNAL_MASK.get_or_init(|| {
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let mask = status
            .lines()
            .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
        // Rust itself ignores SIGPIPE.
        mask.unwrap_or(0) & !(1 << (libc::SIGPIPE - 1))
    })
}

impl UserProcess {
    /// With `is_captured`, the program writes to a new pseudoterminal, so its output is
    /// line-buffered.
    pub fn spawn(command: Command, is_captured: bool) -> io::Result<Self> {
        Self::spawn_process(command, is_captured, is_captured)
    }

    /// The program has no controlling terminal, and signals reach its whole process group.
    pub fn spawn_in_session(command: Command) -> io::Result<Self> {
        Self::spawn_process(command, false, true)
    }

    fn spawn_process(
        mut command: Command,
        is_captured: bool,
        has_own_session: bool,
    ) -> io::Result<Self> {
        let mut terminal = None;
        let mut drain_process = None;
        if is_captured {
            let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
            let master = openpt(flags)?;
            unlockpt(&master)?;
            tcsetwinsize(
                &master,
                Winsize {
                    ws_row: 24,
                    ws_col: 80,
                    ws_xpixel: 0,
                    ws_ypixel: 0,
                },
            )?;
            let slave = ioctl_tiocgptpeer(&master, flags)?;
            command.stdout(slave.try_clone()?).stderr(slave);
            if io::stdin().is_terminal() {
                command.stdin(Stdio::null());
            }
            let mut shell = Command::new("/bin/sh");
            shell
                .args(["-c", DRAIN_SCRIPT])
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(master.try_clone()?);
            drain_process = Some(shell.current_dir("/").process_group(0).spawn()?);
            terminal = Some(File::from(master));
        }
        let ignored = get_ignored_signals();
        let prepare_child = move || {
            super::exec::restore_ignored_signals(ignored);
            if has_own_session {
                rustix::process::setsid()?;
            }
            Ok(())
        };
        // SAFETY: `prepare_child` makes only system calls that are safe between fork and exec.
        #[allow(unsafe_code)]
        let process = unsafe { command.pre_exec(prepare_child) }.spawn()?;
        let pidfd = pidfd_open(Pid::from_child(&process), PidfdFlags::empty()).ok();
        Ok(Self {
            process,
            pidfd,
            has_own_session,
            cpu_time: None,
            pty_master: terminal,
            drain_process,
        })
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// The descriptors that become readable when the program writes output or exits.
    pub fn list_descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.pty_master
            .iter()
            .map(AsFd::as_fd)
            .chain(self.pidfd.iter().map(AsFd::as_fd))
            .collect()
    }

    /// Returns the output since the previous call. The terminal stays in blocking mode, because the
    /// drain process shares it.
    pub fn take_output(&mut self) -> Vec<u8> {
        let mut output = Vec::new();
        let mut chunk = [0; 1 << 12];
        while (output.len() as u64) < MAX_READ_BYTES
            && let Some(terminal) = &mut self.pty_master
        {
            let mut descriptors = [rustix::event::PollFd::new(
                terminal,
                rustix::event::PollFlags::IN,
            )];
            if rustix::event::poll(&mut descriptors, Some(&Default::default())) != Ok(1) {
                break;
            }
            match terminal.read(&mut chunk) {
                Ok(length @ 1..) => output.extend(&chunk[..length]),
                _ => self.pty_master = None,
            }
        }
        output
    }

    pub fn poll_exit_status(&mut self) -> Option<ExitStatus> {
        if !super::child::has_exited(&self.process) {
            return None;
        }
        // The usage is readable until the process is reaped.
        let pid = self.pid();
        self.cpu_time
            .get_or_insert_with(|| super::ResourceUsage::from_pid(pid).cpu_time);
        self.process.try_wait().ok()?
    }

    /// Forwards a signal, unless the shared terminal has already delivered it to the program.
    pub fn send_signal(&mut self, signal_number: i32) {
        let is_foreground = || {
            File::open("/dev/tty")
                .is_ok_and(|terminal| tcgetpgrp(terminal) == Ok(rustix::process::getpgrp()))
        };
        if self.poll_exit_status().is_some() {
            return;
        }
        let pid = Pid::from_child(&self.process);
        let _ = match Signal::from_named_raw(signal_number) {
            Some(named) if self.has_own_session => kill_process_group(pid, named),
            Some(Signal::INT | Signal::QUIT) if is_foreground() => Ok(()),
            Some(named) => kill_process(pid, named),
            None => Ok(()),
        };
    }

    /// The matching files that the program or a descendant has mapped, each with that process's
    /// environment.
    pub fn find_mapped_files(&self, is_match: impl Fn(&str) -> bool) -> Vec<(PathBuf, Vec<u8>)> {
        let mut mappings = Vec::new();
        for pid in super::usage::list_tree_pids(self.pid()) {
            let read_proc_file =
                |name: &str| fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default();
            let maps = String::from_utf8_lossy_owned(read_proc_file("maps"));
            let mut paths: Vec<&str> = maps
                .lines()
                .filter_map(|line| Some(&line[line.find('/')?..]))
                .collect();
            paths.dedup();
            mappings.extend(
                paths
                    .into_iter()
                    .filter(|path| is_match(path))
                    .map(|path| (path.into(), read_proc_file("environ"))),
            );
        }
        mappings
    }
}

impl Drop for UserProcess {
    fn drop(&mut self) {
        // `wait` closes the drain's input, and blocks until the terminal has no writer.
        if let Some(mut drain_process) = self.drain_process.take() {
            std::thread::spawn(move || drain_process.wait());
        }
    }
}

/// Reopens this process's standard input from its start if it is a regular file, so that several
/// runs of a program read the same data. Any other input is replaced by the null device.
pub fn reopen_standard_input() -> Stdio {
    const STDIN_PATH: &str = "/proc/self/fd/0";
    match fs::metadata(STDIN_PATH) {
        Ok(metadata) if metadata.is_file() => {
            File::open(STDIN_PATH).map_or(Stdio::null(), Stdio::from)
        }
        _ => Stdio::null(),
    }
}

/// The exit code, or 128 plus the signal number.
pub fn to_shell_status(status: ExitStatus) -> u8 {
    status
        .code()
        .or(status.signal().map(|signal| 128 + signal))
        .unwrap_or(1) as u8
}

/// Whether a shell status means success or a termination request, rather than a failure.
pub fn is_success_or_stop_status(status: u8) -> bool {
    Termination::from_shell_status(status) <= Termination::Stopped
}

/// How a process ended, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Termination {
    Success,
    /// Terminated on request, as by Ctrl-C. This is the normal exit of a traced program that runs
    /// indefinitely.
    Stopped,
    Error,
    Crash,
}

impl Termination {
    pub fn from_shell_status(status: u8) -> Self {
        use libc::{
            SIGABRT, SIGALRM, SIGBUS, SIGFPE, SIGHUP, SIGILL, SIGINT, SIGKILL, SIGQUIT, SIGSEGV,
            SIGTERM, SIGTRAP,
        };
        match (status, i32::from(status) - 128) {
            (0, _) => Self::Success,
            // 124 is the status of `timeout`.
            (124, _) | (_, SIGHUP | SIGINT | SIGQUIT | SIGKILL | SIGTERM | SIGALRM) => {
                Self::Stopped
            }
            (_, SIGABRT | SIGBUS | SIGFPE | SIGILL | SIGSEGV | SIGTRAP) => Self::Crash,
            _ => Self::Error,
        }
    }
}

/// Such as "exit status 1" or "exit status 134 (SIGABRT)".
pub fn describe_shell_status(status: u8) -> String {
    let signal = signal_hook::low_level::signal_name(i32::from(status) - 128);
    format!(
        "exit status {status}{}",
        signal.map_or_default(|name| format!(" ({name})"))
    )
}
