//! A scratch directory that is removed even if this process is killed.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{ChildStdin, Command, Stdio};

use super::ScratchDirectory;

/// Waits until its standard input closes. The second removal catches the last writes of a child
/// that was being killed during the first.
const CLEANUP_SCRIPT: &str = r#"read -r _
chmod -R u+rwX -- "$1"; rm -rf -- "$1"; sleep 1; rm -rf -- "$1""#;

pub struct StagingDirectory {
    directory: ScratchDirectory,
    _cleanup_pipe: Option<ChildStdin>,
}

impl StagingDirectory {
    /// `parent` must be absolute.
    pub fn create_in(parent: &Path) -> io::Result<Self> {
        let directory = ScratchDirectory::create_in(parent)?;
        let mut cleanup_process = Command::new("/bin/sh")
            .args(["-c", CLEANUP_SCRIPT, "sh"])
            .arg(directory.path())
            .current_dir("/")
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let cleanup_pipe = cleanup_process.stdin.take();
        std::thread::spawn(move || cleanup_process.wait());
        Ok(Self {
            directory,
            _cleanup_pipe: cleanup_pipe,
        })
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }
}
