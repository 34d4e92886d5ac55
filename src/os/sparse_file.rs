//! Positional reads and space reclamation for a log that another process appends to.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::fs::{FallocateFlags, fallocate};

/// Fills `buffer` from `offset` without moving the file's cursor.
pub fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(buffer, offset)
}

/// Deallocates `byte_count` bytes at `offset`. The file keeps its length.
pub fn punch_hole(file: &File, offset: u64, byte_count: u64) -> io::Result<()> {
    let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    Ok(fallocate(file, flags, offset, byte_count)?)
}
