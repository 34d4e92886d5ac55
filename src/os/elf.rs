//! Parses the dynamic linking information of an executable or a library, without running its code.

use std::collections::BTreeSet;
use std::fmt;
use std::io::{self, Read};
use std::path::Path;

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{Endianness, ReadCache, ReadRef, StringTable};

use super::files::open_regular_file;

/// Far above the count in any valid file. It bounds the cost of parsing a corrupted one.
const MAX_ENTRY_COUNT: usize = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Architecture {
    is_64_bit: bool,
    machine_type: u16,
}

impl Architecture {
    /// `None` for anything but an ELF file.
    pub fn from_file(path: &Path) -> Option<Self> {
        let mut header = [0; 20];
        open_regular_file(path).ok()?.read_exact(&mut header).ok()?;
        Self::from_header(&header)
    }

    pub fn from_current_executable() -> Self {
        Self::from_file(Path::new("/proc/self/exe")).unwrap_or_default()
    }

    fn from_header(header: &[u8]) -> Option<Self> {
        let [b'\x7f', b'E', b'L', b'F', class, byte_order, .., low, high] =
            *header.first_chunk::<20>()?
        else {
            return None;
        };
        let machine = if byte_order == 2 {
            u16::from_be_bytes([low, high])
        } else {
            u16::from_le_bytes([low, high])
        };
        Some(Self {
            is_64_bit: class == 2,
            machine_type: machine,
        })
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-bit ", if self.is_64_bit { 64 } else { 32 })?;
        match self.machine_type {
            3 | 62 => write!(f, "x86"),
            20 | 21 => write!(f, "PowerPC"),
            40 | 183 => write!(f, "Arm"),
            243 => write!(f, "RISC-V"),
            other => write!(f, "machine {other}"),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Elf {
    pub architecture: Architecture,
    pub soname: Option<String>,
    pub needed_libraries: Vec<String>,
    /// Each is an unexpanded, colon-separated list.
    pub rpath: Option<String>,
    pub runpath: Option<String>,
    /// The non-weak OpenCL imports, each with its required symbol version.
    pub imports: Vec<(String, Option<String>)>,
    pub exports: BTreeSet<String>,
    /// The symbol versions of those exports.
    pub export_versions: BTreeSet<String>,
    /// All symbol versions that the file defines.
    pub defined_versions: BTreeSet<String>,
    /// Each required symbol version, as a library name and a version name.
    pub needed_versions: Vec<(String, String)>,
}

impl Elf {
    pub fn read(path: &Path) -> io::Result<Self> {
        Self::parse(&ReadCache::new(open_regular_file(path)?), true)
    }

    /// Omits imports and exports. The file is memory-mapped, so the megabytes of symbol names in a
    /// compiler library are never read.
    #[allow(unsafe_code)]
    pub fn read_without_symbols(path: &Path) -> io::Result<Self> {
        // SAFETY: The file must not be truncated while mapped. The dynamic linker assumes the same.
        Self::parse(
            &*unsafe { memmap2::Mmap::map(&open_regular_file(path)?) }?,
            false,
        )
    }

    fn parse<'a>(data: impl ReadRef<'a>, includes_symbols: bool) -> io::Result<Self> {
        let header = data.read_bytes_at(0, 20).unwrap_or_default();
        let architecture =
            Architecture::from_header(header).ok_or_else(|| io::Error::other("not an ELF file"))?;
        let tables = match architecture.is_64_bit {
            true => parse_tables::<FileHeader64<Endianness>>(data, includes_symbols),
            false => parse_tables::<FileHeader32<Endianness>>(data, includes_symbols),
        };
        match tables {
            Ok(Some(tables)) => Ok(Self {
                architecture,
                ..tables
            }),
            Ok(None) => Err(io::Error::other(
                "cannot read imports: the ELF section headers were stripped",
            )),
            Err(error) => Err(io::Error::other(format!("corrupted ELF file: {error}"))),
        }
    }
}

fn parse_tables<'a, H: FileHeader<Endian = Endianness>>(
    data: impl ReadRef<'a>,
    includes_symbols: bool,
) -> object::Result<Option<Elf>> {
    let header = H::parse(data)?;
    let endian = header.endian()?;
    let sections = header.sections(endian, data)?;
    if sections.is_empty() {
        return Ok(None);
    }
    let decode_string = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let mut parsed = Elf::default();
    let dynamic = sections.dynamic_table(endian, data)?;
    for entry in dynamic.iter().take(MAX_ENTRY_COUNT) {
        match entry.tag {
            elf::DT_NEEDED => parsed
                .needed_libraries
                .push(decode_string(dynamic.string(entry)?)),
            elf::DT_SONAME => parsed.soname = Some(decode_string(dynamic.string(entry)?)),
            elf::DT_RPATH => parsed.rpath = Some(decode_string(dynamic.string(entry)?)),
            elf::DT_RUNPATH => parsed.runpath = Some(decode_string(dynamic.string(entry)?)),
            _ => {}
        }
    }
    let versions = sections.versions(endian, data)?.unwrap_or_default();
    for version in (0..MAX_ENTRY_COUNT as u16)
        .filter_map(|index| versions.version(elf::VersionIndex(index)).ok()?)
    {
        match version.file() {
            Some(file) => parsed
                .needed_versions
                .push((decode_string(file), decode_string(version.name()))),
            None => parsed
                .defined_versions
                .extend([decode_string(version.name())]),
        }
    }
    if !includes_symbols {
        return Ok(Some(parsed));
    }
    let symbols = sections.symbols(endian, data, elf::SHT_DYNSYM)?;
    if symbols.is_empty() {
        return Ok(Some(parsed));
    }
    // Read the string table once, because a large library has 100,000 symbols.
    let names = sections
        .section(symbols.string_section())?
        .data(endian, data)?;
    for (index, symbol) in symbols.enumerate() {
        if !matches!(
            names.get(symbol.st_name(endian) as usize..),
            Some([b'c', b'l', b'A'..=b'Z', ..])
        ) {
            continue;
        }
        let name = decode_string(symbol.name(endian, StringTable::<&[u8]>::new(names))?);
        let version = versions
            .version(versions.version_index(endian, index).index())?
            .map(|version| decode_string(version.name()));
        if !symbol.is_undefined(endian) {
            parsed.exports.insert(name);
            parsed.export_versions.extend(version);
        } else if !symbol.is_weak() {
            parsed.imports.push((name, version));
        }
        if parsed.exports.len() + parsed.imports.len() == MAX_ENTRY_COUNT {
            break;
        }
    }
    parsed.imports.sort();
    Ok(Some(parsed))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn parses_corrupted_file_without_panic_or_unbounded_output(
            changes in prop::collection::vec((0..4096usize, any::<u8>(), any::<bool>()), 1..24),
        ) {
            let mut bytes = std::fs::read("/bin/true").unwrap();
            let original = Elf::parse(&*bytes, true).unwrap();
            prop_assert!(original.needed_libraries.iter().any(|name| name.starts_with("libc.")));
            // The tables are at the start of the file, and the section headers at its end.
            for (offset, byte, from_end) in changes {
                let index = if from_end { bytes.len() - 1 - offset } else { offset };
                bytes[index] = byte;
            }
            if let Ok(elf) = Elf::parse(&*bytes, true) {
                prop_assert!(elf.needed_libraries.len() <= MAX_ENTRY_COUNT);
            }
        }
    }
}
