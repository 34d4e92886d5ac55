//! Run ids increase monotonically, so that an id in a script never refers to a different run.
//!
//! An empty marker file records the highest id, and remains when that run is removed. Each writer
//! creates its own marker before it removes lower ones, so no lock is needed.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use super::{HistoryStore, RunId};

const ID_MARKER_PREFIX: &str = "last-id-";

impl HistoryStore {
    fn list_id_markers(&self) -> Vec<(RunId, PathBuf)> {
        let parse_marker = |entry: fs::DirEntry| {
            Some((
                RunId::parse(entry.file_name().to_str()?.strip_prefix(ID_MARKER_PREFIX)?)?,
                entry.path(),
            ))
        };
        fs::read_dir(&self.directory)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(parse_marker)
            .collect()
    }

    /// `run_ids` must be listed before this call, since a removal writes its marker first.
    pub(super) fn compute_next_id(&self, run_ids: &[RunId]) -> RunId {
        let marked_ids = self.list_id_markers().into_iter().map(|(run, _)| run);
        RunId(
            marked_ids
                .chain(run_ids.iter().copied())
                .max()
                .map_or(1, |last| last.0.saturating_add(1)),
        )
    }

    pub(super) fn mark_id_used(&self, run_id: RunId) -> io::Result<()> {
        File::create(self.directory.join(format!("{ID_MARKER_PREFIX}{run_id}")))?;
        let markers = self.list_id_markers();
        let max_id = markers.iter().map(|(run_id, _)| *run_id).max();
        for (_, path) in markers.iter().filter(|(run_id, _)| Some(*run_id) < max_id) {
            let _ = fs::remove_file(path);
        }
        Ok(())
    }
}
