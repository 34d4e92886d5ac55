//! The diagnostic log: workers, jobs, phases and leases, appended to the file in `CLSCOPE_LOG`.

use std::fs::File;
use std::io;
use std::path::PathBuf;

const LOG_PATH_VARIABLE: &str = "CLSCOPE_LOG";

#[derive(Debug, thiserror::Error)]
#[error("cannot open {LOG_PATH_VARIABLE}={}: {reason}", path.display())]
pub struct LogFileError {
    path: PathBuf,
    reason: io::Error,
}

/// Does nothing if `CLSCOPE_LOG` is unset or empty. Call it once, in the main process.
pub fn start_logging() -> Result<(), LogFileError> {
    let path = PathBuf::from(std::env::var_os(LOG_PATH_VARIABLE).unwrap_or_default());
    if path.as_os_str().is_empty() {
        return Ok(());
    }
    let file = File::options()
        .create(true)
        .append(true)
        .open(&path)
        .map_err(|reason| LogFileError { path, reason })?;
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::DEBUG)
        .with_target(false)
        // A write error would otherwise be printed over the TUI.
        .log_internal_errors(false)
        .with_writer(file)
        .init();
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        pid = std::process::id(),
        "clscope started"
    );
    Ok(())
}
