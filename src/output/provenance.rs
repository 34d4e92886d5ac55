//! Recognizes a command's previous output.
//!
//! Users edit reduced sources, reports and tables, so those match only while their content hash
//! equals the one recorded at write time. Snapshots and traces are also identified by their header.

use std::fs;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_128;

use super::OutputProducer;
use crate::format_version::FORMAT_VERSION;
use crate::os::paths;
use crate::text;

/// Larger than the timeline of a million commands.
const MAX_OUTPUT_FILE_SIZE: ByteSize = ByteSize::mib(512);
/// Above this number of checksum files, the older half is removed.
const MAX_CHECKSUM_FILE_COUNT: usize = 4096;

fn get_checksum_path(output_path: &Path) -> Option<PathBuf> {
    let path_hash = xxh3_128(output_path.as_os_str().as_encoded_bytes());
    Some(
        paths::get_cache_directory()?
            .join("outputs")
            .join(format!("{path_hash:032x}")),
    )
}

fn format_checksum_line(producer: OutputProducer, content: &[u8]) -> String {
    format!("{producer} {:032x}\n", xxh3_128(content))
}

/// Errors are ignored: without a checksum file, replacing `output_path` needs `--force`.
pub(super) fn record_output(output_path: &Path, producer: OutputProducer, content: &[u8]) {
    let Some(checksum_path) = get_checksum_path(output_path) else {
        return;
    };
    let Some(directory) = checksum_path.parent() else {
        return;
    };
    let _ = fs::create_dir_all(directory)
        .and_then(|()| fs::write(&checksum_path, format_checksum_line(producer, content)));
    let mut checksum_files: Vec<_> = fs::read_dir(directory)
        .into_iter()
        .flatten()
        .flatten()
        .collect();
    if checksum_files.len() > MAX_CHECKSUM_FILE_COUNT {
        checksum_files.sort_by_cached_key(|entry| {
            entry
                .metadata()
                .and_then(|metadata| metadata.modified())
                .ok()
        });
        for entry in &checksum_files[..MAX_CHECKSUM_FILE_COUNT / 2] {
            let _ = fs::remove_file(entry.path());
        }
    }
}

pub(super) fn is_previous_output(output_path: &Path, producer: OutputProducer) -> bool {
    let Ok(content) = text::read_bytes(output_path, MAX_OUTPUT_FILE_SIZE) else {
        return false;
    };
    let checksum_line =
        get_checksum_path(output_path).and_then(|path| fs::read_to_string(path).ok());
    checksum_line == Some(format_checksum_line(producer, &content))
        || has_signature(&content, producer)
}

fn has_signature(content: &[u8], producer: OutputProducer) -> bool {
    #[derive(Deserialize)]
    struct RecordHeader {
        #[serde(rename = "format")]
        format_version: u64,
        kind: String,
    }
    match producer {
        OutputProducer::Capture | OutputProducer::Snapshot | OutputProducer::Trace => {
            serde_json::from_str::<RecordHeader>(&text::decode_bytes(content)).is_ok_and(|header| {
                (1..=FORMAT_VERSION).contains(&header.format_version)
                    && header.kind == producer.to_string()
            })
        }
        OutputProducer::Man => text::decode_bytes(content)
            .lines()
            .take(5)
            .any(|line| line.starts_with(".TH clscope")),
        OutputProducer::Attach
        | OutputProducer::Build
        | OutputProducer::Compare
        | OutputProducer::Profile
        | OutputProducer::Reduce
        | OutputProducer::Report
        | OutputProducer::Tune => false,
    }
}
