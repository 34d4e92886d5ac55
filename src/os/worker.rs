//! Process setup and output redirection inside a worker.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::process::{Resource, Rlimit, Signal};

pub const WORKER_NAME: &std::ffi::CStr = c"clscope-worker";

/// Moves the parent's socket off standard input, where a driver or its children could read it.
pub fn initialize_worker() -> io::Result<UnixStream> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // A worker started from a shell has no socket, and must fail here before it can kill the shell
    // job's process group.
    socket.local_addr()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    rustix::thread::set_name(WORKER_NAME)?;
    // A limit of 1 also stops dumps that are piped to a handler, which ignores a limit of 0.
    let _ = rustix::process::setrlimit(
        Resource::Core,
        Rlimit {
            current: Some(1),
            maximum: Some(1),
        },
    );
    // A stopped worker must be resumed to detect that its parent has exited.
    rustix::process::set_parent_process_death_signal(Some(Signal::CONT))?;
    // If memory runs out between two samples, the OOM killer should select a worker.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    Ok(socket)
}

/// Kills the worker and whatever its driver started, without running the driver's exit handlers.
pub fn kill_worker_group() -> ! {
    let _ = rustix::process::kill_process_group(rustix::process::getpid(), Signal::KILL);
    std::process::abort()
}

#[derive(Clone, Copy)]
pub enum StandardStream {
    Stdout,
    Stderr,
}

/// Runs `operation` with `stream` redirected to a file, and returns at most `max_bytes` of its
/// output.
pub fn capture_output<T>(
    stream: StandardStream,
    max_bytes: u64,
    operation: impl FnOnce() -> T,
) -> io::Result<(T, Vec<u8>)> {
    let mut file = tempfile::tempfile()?;
    let result = redirect_stream(stream, &file, operation)?;
    let mut output = Vec::new();
    file.rewind()?;
    file.take(max_bytes).read_to_end(&mut output)?;
    Ok((result, output))
}

pub fn discard_stdout<T>(operation: impl FnOnce() -> T) -> io::Result<T> {
    redirect_stream(
        StandardStream::Stdout,
        &File::options().write(true).open("/dev/null")?,
        operation,
    )
}

fn redirect_stream<T>(
    stream: StandardStream,
    target: &File,
    operation: impl FnOnce() -> T,
) -> io::Result<T> {
    let (original, replace_descriptor): (_, fn(BorrowedFd) -> rustix::io::Result<()>) = match stream
    {
        StandardStream::Stdout => (io::stdout().as_fd().try_clone_to_owned()?, |fd| {
            rustix::stdio::dup2_stdout(fd)
        }),
        StandardStream::Stderr => (io::stderr().as_fd().try_clone_to_owned()?, |fd| {
            rustix::stdio::dup2_stderr(fd)
        }),
    };
    replace_descriptor(target.as_fd())?;
    let result = operation();
    replace_descriptor(original.as_fd())?;
    Ok(result)
}

pub fn create_symlink(target: impl AsRef<Path>, name: impl AsRef<Path>) -> io::Result<()> {
    std::os::unix::fs::symlink(target, name)
}
