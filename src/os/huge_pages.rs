//! Anonymous memory backed by transparent huge pages.

use std::io;

use memmap2::{Advice, MmapMut};

/// Allocates zeroed memory, in huge pages if the system supports them.
pub fn allocate_huge_pages(byte_count: usize) -> io::Result<MmapMut> {
    let pages = MmapMut::map_anon(byte_count)?;
    // The advice is optional: the mapping is valid with normal pages too.
    let _ = pages.advise(Advice::HugePage);
    Ok(pages)
}
