//! A process's address space, from `/proc/PID/maps`. See proc_pid_maps(5).

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const DELETED_SUFFIX: &[u8] = b" (deleted)";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemoryMapping {
    pub address_range: Range<u64>,
    pub is_executable: bool,
    is_readable: bool,
    pub file_offset: u64,
    pub inode: u64,
    /// A file, a name such as `[vdso]`, or empty for anonymous memory.
    pub path: PathBuf,
    /// Whether the file was removed or replaced after it was mapped.
    pub is_deleted: bool,
}

impl MemoryMapping {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut take_field = || str::from_utf8(fields.next()?).ok();
        let parse_hex = |digits| u64::from_str_radix(digits, 16).ok();
        let (start, end) = take_field()?.split_once('-')?;
        let permissions = take_field()?;
        let file_offset = parse_hex(take_field()?)?;
        let _device = take_field()?;
        let inode = take_field()?.parse().ok()?;
        let name = fields.next().unwrap_or_default().trim_ascii_start();
        let deleted_name = name.strip_suffix(DELETED_SUFFIX);
        Some(Self {
            address_range: parse_hex(start)?..parse_hex(end)?,
            is_executable: permissions.contains('x'),
            is_readable: permissions.contains('r'),
            file_offset,
            inode,
            path: OsStr::from_bytes(deleted_name.unwrap_or(name)).into(),
            is_deleted: deleted_name.is_some(),
        })
    }

    /// Whether it is the code that the kernel maps into every process, which has no file.
    pub fn is_vdso(&self) -> bool {
        self.path == Path::new("[vdso]")
    }

    /// A read of a device's memory can have side effects.
    fn is_safe_to_read(&self) -> bool {
        self.is_readable && !self.path.starts_with("/dev")
    }
}

#[derive(Clone, Debug, Default)]
pub struct MemoryMap {
    /// In ascending order of address.
    pub mappings: Vec<MemoryMapping>,
}

impl MemoryMap {
    pub fn parse(maps: &[u8]) -> Self {
        let lines = maps.split(|&byte| byte == b'\n');
        Self {
            mappings: lines.filter_map(MemoryMapping::parse).collect(),
        }
    }

    /// The main thread's stack also contains the addresses below it, since it grows.
    pub fn find_mapping(&self, address: u64) -> Option<&MemoryMapping> {
        let index = self
            .mappings
            .partition_point(|mapping| mapping.address_range.end <= address);
        self.mappings.get(index).filter(|mapping| {
            mapping.address_range.start <= address
                || (mapping.path == Path::new("[stack]")
                    && mapping.address_range.start - address < 1 << 26)
        })
    }

    pub fn is_executable(&self, address: u64) -> bool {
        self.find_mapping(address)
            .is_some_and(|mapping| mapping.is_executable)
    }

    /// The number of bytes from `address` to the end of its mapping, or 0 if they must not be read.
    pub fn count_readable_bytes(&self, address: u64) -> u64 {
        self.find_mapping(address)
            .filter(|mapping| mapping.is_safe_to_read())
            .map_or(0, |mapping| mapping.address_range.end - address)
    }

    pub fn iter_executable_mappings(&self) -> impl Iterator<Item = &MemoryMapping> {
        self.mappings.iter().filter(|mapping| mapping.is_executable)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn parses_names_with_spaces_deleted_files_and_anonymous_memory() {
        let map = MemoryMap::parse(
            b"1000-3000 r-xp 00002000 fe:00 77      /opt/my driver/a.so (deleted)\n\
              4000-5000 rw-p 00000000 00:00 0 \n\
              5000-6000 rw-s 00000000 00:05 9       /dev/nvidia0\n\
              9000-a000 rw-p 00000000 00:00 0       [stack]\n",
        );
        let library = map.find_mapping(0x2fff).unwrap();
        assert_eq!(library.path, Path::new("/opt/my driver/a.so"));
        assert!(library.is_deleted && library.is_executable);
        assert_eq!((library.file_offset, library.inode), (0x2000, 77));
        assert_eq!(
            [0x3000, 0x4800, 0x5000, 0x8000].map(|address| map.count_readable_bytes(address)),
            [0, 0x800, 0, 0x2000]
        );
    }

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn finds_only_mappings_that_end_above_the_address(
            text in "([0-9a-f]{1,3}-[0-9a-f]{1,3} [rx-]{1,4} 0 0 [0-9]?( .{0,8})?\n){0,6}",
            address in 0..0x1000u64,
        ) {
            let map = MemoryMap::parse(text.as_bytes());
            prop_assert!(map.count_readable_bytes(address) < 0x1000);
        }
    }
}
