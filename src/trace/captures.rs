//! The request to capture launches, and the candidates that the traced processes have reported.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

use indexmap::IndexMap;

use super::wire::{
    CaptureRefusal, CaptureRequest, CaptureResult, CapturedLaunch, REQUEST_FILE_NAME, WireValue,
};
use crate::os;

/// These make pyopencl and OpenCV compile their sources instead of loading cached binaries.
const BINARY_CACHE_VARIABLES: [(&str, &str); 2] = [
    ("PYOPENCL_NO_CACHE", "1"),
    ("OPENCV_OPENCL_CACHE_ENABLE", "0"),
];

#[derive(Debug, Default)]
pub struct CaptureLog {
    request: Option<CaptureRequest>,
    /// Incremented at each change of `request`.
    generation: u32,
    published_generation: u32,
    /// By name.
    pub candidates: IndexMap<String, CaptureCandidate>,
    /// The latest of each kernel, by the index of its series.
    pub skip_reasons: BTreeMap<usize, CaptureRefusal>,
}

/// The indices refer to the recording.
#[derive(Clone, Debug)]
pub struct CaptureCandidate {
    pub launch: CapturedLaunch,
    /// `None` until the launch has finished.
    pub result: Option<CaptureResult>,
    pub series_index: usize,
    pub shape_index: Option<usize>,
    pub build_index: Option<usize>,
    /// In seconds since the trace started.
    pub reported_at: f64,
}

impl CaptureCandidate {
    pub fn has_changed_memory(&self) -> bool {
        let mut changed_bytes = self.result.iter().flat_map(|result| &result.changed_bytes);
        changed_bytes.any(|bytes| *bytes > 0)
    }
}

impl CaptureLog {
    /// Replaces the request, and forgets the replies to the previous one.
    pub fn set_request(&mut self, request: Option<CaptureRequest>) {
        self.request = request;
        self.generation += 1;
        self.candidates.clear();
        self.skip_reasons.clear();
    }

    /// The value for a process's shared state.
    pub(super) fn get_active_generation(&self) -> u32 {
        if self.request.is_some() {
            self.published_generation
        } else {
            0
        }
    }

    /// Writes a changed request to the directory of the channel files.
    pub(super) fn publish_request(&mut self, directory: &Path) -> io::Result<()> {
        if self.published_generation == self.generation {
            return Ok(());
        }
        let path = directory.join(REQUEST_FILE_NAME);
        if let Some(request) = &self.request {
            let mut bytes = Vec::new();
            request.encode(&mut bytes);
            os::write_atomically(&path, &bytes)?;
        } else if path.exists() {
            fs::remove_file(path)?;
        }
        self.published_generation = self.generation;
        Ok(())
    }

    pub(super) fn has_request(&self) -> bool {
        self.request.is_some()
    }
}

/// Capturing or replacing a kernel needs its source. The user's own settings take precedence.
pub(super) fn disable_binary_caches(command: &mut Command) {
    let variables = BINARY_CACHE_VARIABLES.into_iter();
    command.envs(variables.filter(|(name, _)| env::var_os(name).is_none()));
}
