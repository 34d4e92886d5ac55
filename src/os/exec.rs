//! Replaces this process with the user's command.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::program::get_ignored_signals;

/// The command inherits the signals, the terminal and the exit status. Returns only on failure.
pub fn exec_command(mut command: Command) -> io::Error {
    restore_ignored_signals(get_ignored_signals());
    command.exec()
}

/// Resets the signals in `mask` to `SIG_IGN`, as `nohup` or the shell had set them before clscope
/// installed handlers.
pub(super) fn restore_ignored_signals(signal_mask: u64) {
    for signal in (1..32).filter(|signal| signal_mask >> (signal - 1) & 1 == 1) {
        // SAFETY: Ignoring a signal runs no code, and is safe between fork and exec.
        #[allow(unsafe_code)]
        let _ = unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}
