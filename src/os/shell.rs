//! Runs a user's shell command so that neither it nor its children outlive this process.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

/// Starts a watcher that kills the process group when standard input closes, which also happens if
/// this process is killed. The command itself reads from /dev/null.
const WRAPPER_SCRIPT: &str = r#"exec 3<&0 </dev/null
( (read -r line <&3; kill -s KILL 0) & )
exec "$@" 3<&-"#;

/// Dropping it kills the command's process group.
pub struct ShellCommand(Child);

impl ShellCommand {
    /// Standard output and standard error both go to `log_file`.
    pub fn spawn(
        command_line: &str,
        working_directory: &Path,
        environment_variables: &[(String, OsString)],
        log_file: File,
    ) -> io::Result<Self> {
        let args = ["/bin/sh", "-c", command_line].map(OsStr::new);
        let stdout_file = log_file.try_clone()?;
        Self::spawn_program(
            &args,
            working_directory,
            environment_variables,
            stdout_file,
            log_file,
        )
    }

    /// `args` starts with the program. No shell expands them.
    pub fn spawn_program(
        args: &[&OsStr],
        working_directory: &Path,
        environment_variables: &[(String, OsString)],
        stdout_file: File,
        stderr_file: File,
    ) -> io::Result<Self> {
        Command::new("/bin/sh")
            .args(["-c", WRAPPER_SCRIPT, "sh"])
            .args(args)
            .current_dir(working_directory)
            .envs(environment_variables.iter().cloned())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(stdout_file)
            .stderr(stderr_file)
            .spawn()
            .map(Self)
    }

    pub fn poll_exit_status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.0.try_wait()
    }
}

impl Drop for ShellCommand {
    fn drop(&mut self) {
        let _ = self.0.kill();
        // This closes standard input first.
        let _ = self.0.wait();
    }
}
