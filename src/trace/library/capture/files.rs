//! Writes a candidate's data files, within the size limit and the free disk space.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::super::system;
use super::super::wire::{CaptureRefusal, CaptureRequest, format_data_file_name};
use super::reader::list_chunks;
use super::regions::{MemoryRegion, RegionSource};

/// Left free for the program's own files, unless that is over a tenth of the file system.
const RESERVED_DISK_BYTES: u64 = 256 << 20;
/// The unit in which changes are counted.
const BLOCK_BYTES: usize = 64;

/// Fills a buffer with one chunk of a region.
pub type ChunkSource<'a> =
    &'a mut dyn FnMut(&Range<usize>, &mut Vec<u8>) -> Result<(), CaptureRefusal>;

impl From<io::Error> for CaptureRefusal {
    fn from(error: io::Error) -> Self {
        Self::WriteFailed {
            message: error.to_string(),
        }
    }
}

pub struct DataDirectory {
    path: PathBuf,
    /// `None` for a sample. It has too many files to scan at each launch, and counts its own size.
    max_bytes: Option<u64>,
}

impl DataDirectory {
    pub fn new(request: &CaptureRequest) -> Self {
        Self {
            path: Path::new(OsStr::from_bytes(&request.directory)).into(),
            max_bytes: (!request.is_sampling).then_some(request.max_bytes),
        }
    }

    /// By how much `size_bytes` more would exceed the size limit, which all processes share.
    pub fn compute_excess_bytes(&self, size_bytes: u64) -> u64 {
        self.max_bytes.map_or(0, |max_bytes| {
            (self.sum_file_bytes() + size_bytes).saturating_sub(max_bytes)
        })
    }

    pub fn sum_file_bytes(&self) -> u64 {
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        let sizes = entries.filter_map(|entry| Some(entry.metadata().ok()?.len()));
        sizes.sum()
    }

    pub fn check_capacity(&self, size_bytes: u64) -> Result<(), CaptureRefusal> {
        if self.compute_excess_bytes(size_bytes) > 0 {
            return Err(CaptureRefusal::SizeLimit { size_bytes });
        }
        let Some((total_bytes, free_bytes)) = system::query_disk_space(&self.path) else {
            return Ok(());
        };
        let available_bytes = free_bytes.saturating_sub(RESERVED_DISK_BYTES.min(total_bytes / 10));
        if size_bytes > available_bytes {
            return Err(CaptureRefusal::LowDiskSpace {
                size_bytes,
                available_bytes,
            });
        }
        Ok(())
    }

    pub fn get_path(&self, name: &str, region_index: usize, is_after: bool) -> PathBuf {
        self.path
            .join(format_data_file_name(name, region_index, is_after))
    }

    pub fn remove_files(&self, name: &str, region_count: usize) {
        for region_index in 0..region_count {
            for is_after in [false, true] {
                let _ = fs::remove_file(self.get_path(name, region_index, is_after));
            }
        }
    }

    /// Writes a region's data before the launch, and returns whether it is all zeros. SVM data must
    /// not contain an address within `svm_ranges`, which would be invalid in another process.
    pub fn write_initial_data(
        &self,
        name: &str,
        (region_index, region): (usize, &MemoryRegion),
        svm_ranges: &[Range<usize>],
        read_chunk: ChunkSource,
    ) -> Result<bool, CaptureRefusal> {
        let file = create_file(&self.get_path(name, region_index, false), region.size_bytes)?;
        let mut buffer = Vec::new();
        let mut is_zero = true;
        for chunk in list_chunks(region) {
            read_chunk(&chunk, &mut buffer)?;
            check_region_pointers(region, &buffer, svm_ranges)?;
            let is_block_zero = |block: &[u8]| block.iter().fold(0, |bits, byte| bits | byte) == 0;
            // Zeros stay a hole in the file.
            if !buffer.chunks(4096).all(is_block_zero) {
                is_zero = false;
                file.write_all_at(&buffer, chunk.start as u64)?;
            }
        }
        file.set_len(region.size_bytes as u64)?;
        Ok(is_zero)
    }

    /// Writes a region's data after the launch if it has changed. Returns the size of the blocks
    /// that differ.
    pub fn write_final_data(
        &self,
        name: &str,
        (region_index, region): (usize, &MemoryRegion),
        svm_ranges: &[Range<usize>],
        read_chunk: ChunkSource,
    ) -> Result<u64, CaptureRefusal> {
        let initial_file = File::open(self.get_path(name, region_index, false))?;
        let mut final_file = None;
        let (mut initial, mut buffer) = (Vec::new(), Vec::new());
        let mut changed_bytes = 0;
        for chunk in list_chunks(region) {
            read_chunk(&chunk, &mut buffer)?;
            initial.resize(chunk.len(), 0);
            initial_file.read_exact_at(&mut initial, chunk.start as u64)?;
            if initial != buffer {
                check_region_pointers(region, &buffer, svm_ranges)?;
                let blocks = initial.chunks(BLOCK_BYTES).zip(buffer.chunks(BLOCK_BYTES));
                let changed = blocks.filter(|(before, after)| before != after);
                changed_bytes += changed.map(|(block, _)| block.len() as u64).sum::<u64>();
            }
            if changed_bytes > 0 && final_file.is_none() {
                self.check_capacity(region.size_bytes as u64)?;
                let path = self.get_path(name, region_index, true);
                let mut file = create_file(&path, region.size_bytes)?;
                io::copy(&mut (&initial_file).take(chunk.start as u64), &mut file)?;
                final_file = Some(file);
            }
            if let Some(file) = &final_file {
                file.write_all_at(&buffer, chunk.start as u64)?;
            }
        }
        Ok(changed_bytes)
    }
}

fn create_file(path: &Path, size_bytes: usize) -> io::Result<File> {
    // Exceeding the limit would terminate the program with SIGXFSZ.
    if size_bytes as u64 > system::get_file_size_limit() {
        return Err(io::Error::other(
            "the program's file size limit (ulimit -f) is too low",
        ));
    }
    File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)
}

fn check_region_pointers(
    region: &MemoryRegion,
    bytes: &[u8],
    svm_ranges: &[Range<usize>],
) -> Result<(), CaptureRefusal> {
    match region.source {
        RegionSource::Image { .. } => Ok(()),
        _ => check_pointers(region.first_argument_index(), bytes, svm_ranges),
    }
}

/// `svm_ranges` is sorted.
pub fn check_pointers(
    argument_index: u64,
    bytes: &[u8],
    svm_ranges: &[Range<usize>],
) -> Result<(), CaptureRefusal> {
    let (Some(first), Some(last)) = (svm_ranges.first(), svm_ranges.last()) else {
        return Ok(());
    };
    let is_pointer = |word: usize| {
        (first.start..last.end).contains(&word)
            && svm_ranges[svm_ranges.partition_point(|range| range.end <= word)].contains(&word)
    };
    let (words, _) = bytes.as_chunks();
    if words
        .iter()
        .any(|word| is_pointer(usize::from_ne_bytes(*word)))
    {
        return Err(CaptureRefusal::EmbeddedPointer { argument_index });
    }
    Ok(())
}
