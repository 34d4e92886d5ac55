//! The registers, stack and mappings of a crashing thread. A worker's signal handler writes them,
//! and the main process unwinds them.
//!
//! The file is a header of [`HEADER_WORD_COUNT`] words, the bytes of each region, and the text of
//! `/proc/self/maps`. The header has the registers, then each region's address and length.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::IntoRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64};

use super::introspection::{MemoryMap, Registers};

/// In the worker's working directory.
const DUMP_FILE_NAME: &str = ".clscope-dump";
const REGISTER_WORD_COUNT: usize = 33;
/// The interrupted stack, and the main stack if the first is an alternate signal stack.
const REGION_COUNT: usize = 2;
const HEADER_WORD_COUNT: usize = REGISTER_WORD_COUNT + 2 * REGION_COUNT;
const HEADER_BYTES: u64 = 8 * HEADER_WORD_COUNT as u64;
/// Twice the usual limit of a stack.
const MAX_REGION_BYTES: u64 = 16 << 20;
/// After an overflow, the stack pointer is at most this far below the stack.
const MAX_OVERFLOW_BYTES: u64 = 1 << 20;
const MAX_MAPS_BYTES: u64 = 16 << 20;
const PAGE_BYTES: u64 = 4096;

static DUMP_FILE_DESCRIPTOR: AtomicI32 = AtomicI32::new(-1);

/// An address in the main thread's stack, above every frame of a driver.
static MAIN_STACK_ADDRESS: AtomicU64 = AtomicU64::new(0);

pub(super) fn create_dump_file() -> io::Result<()> {
    let file = File::create(DUMP_FILE_NAME)?;
    MAIN_STACK_ADDRESS.store(std::hint::black_box(&raw const file).addr() as u64, Relaxed);
    DUMP_FILE_DESCRIPTOR.store(file.into_raw_fd(), Relaxed);
    Ok(())
}

/// Is async-signal-safe, and needs little stack.
pub(super) fn write_dump(registers: Registers, signal_stack: &libc::stack_t) {
    let stack_pointer = registers.stack_pointer();
    let signal_stack_start = signal_stack.ss_sp.addr() as u64;
    let signal_stack_end = signal_stack_start + signal_stack.ss_size as u64;
    let mut regions = [const { 0..0 }; REGION_COUNT];
    let start = stack_pointer.saturating_sub(128);
    if (signal_stack_start..signal_stack_end).contains(&stack_pointer) {
        // A driver's handler has re-raised the signal, and the fault is on another stack.
        let main_stack_end = MAIN_STACK_ADDRESS.load(Relaxed) + PAGE_BYTES;
        regions[0] = start..signal_stack_end;
        regions[1] = find_mapped_start(main_stack_end)..main_stack_end;
    } else {
        regions[0] = start..start.saturating_add(MAX_REGION_BYTES);
    }
    let mut header = [0; HEADER_WORD_COUNT];
    header[..REGISTER_WORD_COUNT].copy_from_slice(&registers.to_words());
    let mut offset = HEADER_BYTES;
    for (index, region) in regions.into_iter().enumerate() {
        let written = write_region(region, offset);
        header[REGISTER_WORD_COUNT + 2 * index] = written.start;
        header[REGISTER_WORD_COUNT + 2 * index + 1] = written.end - written.start;
        offset += written.end - written.start;
    }
    write_memory_maps(offset);
    write_memory(header.as_ptr().expose_provenance() as u64, HEADER_BYTES, 0);
}

/// Finds the lowest address of the contiguous mapped pages below `end`, without growing a stack.
fn find_mapped_start(end_address: u64) -> u64 {
    let page_bytes = rustix::param::page_size() as u64;
    let mut start = (end_address - PAGE_BYTES) / page_bytes * page_bytes;
    // SAFETY: `MS_ASYNC` has no effect, and fails for an unmapped page.
    let is_mapped = |page: u64| unsafe { libc::msync(page as *mut c_void, 1, libc::MS_ASYNC) } == 0;
    while end_address - start < MAX_REGION_BYTES && is_mapped(start - page_bytes) {
        start -= page_bytes;
    }
    start
}

/// Writes the first readable part of `region`, and returns its addresses.
fn write_region(region: Range<u64>, offset: u64) -> Range<u64> {
    let mut written = region.start..region.start;
    while written.end < region.end {
        let page_end = (written.end | (PAGE_BYTES - 1)).saturating_add(1);
        let length = page_end.min(region.end) - written.end;
        if write_memory(written.end, length, offset + (written.end - written.start)) {
            written.end += length;
        } else if written.is_empty() && page_end - region.start < MAX_OVERFLOW_BYTES {
            written = page_end..page_end;
        } else {
            break;
        }
    }
    written
}

fn write_memory(address: u64, length: u64, offset: u64) -> bool {
    let descriptor = DUMP_FILE_DESCRIPTOR.load(Relaxed);
    let source = address as *const c_void;
    // SAFETY: The kernel checks the addresses, and fails with EFAULT if they are not readable.
    unsafe { libc::pwrite(descriptor, source, length as usize, offset as _) == length as isize }
}

fn write_memory_maps(mut offset: u64) {
    let mut buffer = [0u8; 512];
    // SAFETY: The path is NUL-terminated, and `read` writes at most the buffer's length.
    unsafe {
        let maps = libc::open(c"/proc/self/maps".as_ptr(), libc::O_RDONLY);
        while let length @ 1.. = libc::read(maps, buffer.as_mut_ptr().cast(), buffer.len()) {
            write_memory(
                buffer.as_ptr().expose_provenance() as u64,
                length as u64,
                offset,
            );
            offset += length as u64;
        }
    }
}

/// An open dump, which outlives the worker's directory.
#[derive(Debug)]
pub struct CrashDump {
    file: File,
    pub registers: Registers,
    /// The addresses of each region, and its offset in the file.
    memory_regions: Vec<(Range<u64>, u64)>,
    maps_offset: u64,
}

/// Dumps are equal only if they are the same object.
impl PartialEq for CrashDump {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for CrashDump {}

impl CrashDump {
    /// `None` if the worker ended without running its handler to completion.
    pub fn open(working_directory: &Path) -> Option<Self> {
        let file = File::open(working_directory.join(DUMP_FILE_NAME)).ok()?;
        let mut header = [0u64; HEADER_WORD_COUNT];
        file.read_exact_at(bytemuck::cast_slice_mut(&mut header[..]), 0)
            .ok()?;
        let (register_words, region_words) = header.split_at(REGISTER_WORD_COUNT);
        let registers = Registers::from_values(register_words[0], &register_words[1..]);
        let mut offset = HEADER_BYTES;
        let mut regions = Vec::new();
        for &[address, length] in region_words.as_chunks().0 {
            regions.push((address..address.checked_add(length)?, offset));
            offset = offset.checked_add(length)?;
        }
        (registers.stack_pointer() != 0).then_some(Self {
            file,
            registers,
            memory_regions: regions,
            maps_offset: offset,
        })
    }

    pub fn read_memory_map(&self) -> MemoryMap {
        let file_length = self.file.metadata().map_or(0, |metadata| metadata.len());
        let length = file_length.saturating_sub(self.maps_offset);
        MemoryMap::parse(&read_bytes_at(
            &self.file,
            self.maps_offset,
            length.min(MAX_MAPS_BYTES),
        ))
    }

    /// Reads at most `max_length` bytes of a stack, or else of the file that `memory_map` has at
    /// `address`.
    pub fn read_memory(&self, memory_map: &MemoryMap, address: u64, max_length: usize) -> Vec<u8> {
        let mut regions = self.memory_regions.iter();
        if let Some((region, offset)) = regions.find(|(region, _)| region.contains(&address)) {
            let length = (region.end - address).min(max_length as u64);
            return read_bytes_at(&self.file, offset + (address - region.start), length);
        }
        let mapping = memory_map.find_mapping(address);
        match mapping.and_then(|mapping| Some((mapping, mapping.open_file()?))) {
            Some((mapping, file)) => {
                let offset = mapping.file_offset + (address - mapping.address_range.start);
                read_bytes_at(&file, offset, max_length as u64)
            }
            None => Vec::new(),
        }
    }
}

fn read_bytes_at(file: &File, offset: u64, max_length: u64) -> Vec<u8> {
    let mut bytes = vec![0; max_length as usize];
    let length = file.read_at(&mut bytes, offset).unwrap_or(0);
    bytes.truncate(length);
    bytes
}
