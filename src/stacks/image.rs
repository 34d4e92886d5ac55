//! The unwind tables and symbols of a 64-bit ELF file.
//!
//! Tables are read into anonymous mappings. Unlike a mapped file, those cannot raise SIGBUS when a
//! driver truncates the file, and unlike the heap they return to the system when sampling ends.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use bytemuck::{Pod, Zeroable};
use memmap2::MmapMut;
use object::elf::{FileHeader64, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{Endianness, ReadCache, ReadRef};

use crate::os::introspection::list_debug_file_paths;

const MAX_SECTION_BYTES: u64 = 512 << 20;
const DRIVER_ENTRY_POINT: &[u8] = b"clGetExtensionFunctionAddress";
const BUILD_ID_NOTE_HEADER_BYTES: usize = 16;
/// `STT_FUNC` and `STT_GNU_IFUNC`.
const FUNCTION_SYMBOL_TYPES: [u8; 2] = [2, 10];

/// `Elf64_Sym`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ElfSymbol {
    name_offset: u32,
    type_and_binding: u8,
    visibility: u8,
    section_index: u16,
    address: u64,
    size_bytes: u64,
}

#[derive(Clone, Copy)]
struct SectionLocation {
    address: u64,
    file_offset: u64,
    size_bytes: u64,
}

pub struct ElfSection {
    pub address: u64,
    pub bytes: MmapMut,
}

/// What an ELF file's headers say.
#[derive(Default)]
struct ElfLayout {
    /// The file offsets of each loaded segment, and its address.
    segments: Vec<(Range<u64>, u64)>,
    eh_frame: Option<SectionLocation>,
    eh_frame_header: Option<SectionLocation>,
    /// The symbols and their names: the full table if there is one, else the dynamic table.
    symbol_sections: Option<[SectionLocation; 2]>,
    has_full_symbols: bool,
    build_id: Option<String>,
    debug_link: Option<String>,
}

impl ElfLayout {
    fn parse<'a>(data: impl ReadRef<'a>) -> Option<Self> {
        let header = FileHeader64::<Endianness>::parse(data).ok()?;
        let endian = header.endian().ok()?;
        let sections = header.sections(endian, data).ok()?;
        let find_section = |name: &str| Some(sections.section_by_name(endian, name.as_bytes())?.1);
        let locate_section = |name: &str| {
            let section = find_section(name)?;
            let (file_offset, size) = section.file_range(endian)?;
            Some(SectionLocation {
                address: section.sh_addr(endian),
                file_offset,
                size_bytes: size,
            })
        };
        let read_section = |name: &str| find_section(name)?.data(endian, data).ok();
        let locate_table =
            |symbols, names| Some([locate_section(symbols)?, locate_section(names)?]);
        let full_symbols = locate_table(".symtab", ".strtab");
        let program_headers = header.program_headers(endian, data).ok()?.iter();
        Some(Self {
            segments: program_headers
                .filter(|segment| segment.p_type(endian) == PT_LOAD)
                .map(|segment| {
                    let (offset, size) = segment.file_range(endian);
                    (offset..offset.saturating_add(size), segment.p_vaddr(endian))
                })
                .collect(),
            eh_frame: locate_section(".eh_frame"),
            eh_frame_header: locate_section(".eh_frame_hdr"),
            symbol_sections: full_symbols.or_else(|| locate_table(".dynsym", ".dynstr")),
            has_full_symbols: full_symbols.is_some(),
            build_id: read_section(".note.gnu.build-id")
                .or_else(|| read_section(".note").filter(|note| note.get(12..16) == Some(b"GNU\0")))
                .and_then(|note| note.get(BUILD_ID_NOTE_HEADER_BYTES..))
                .map(|id| {
                    id.iter()
                        .take(32)
                        .map(|byte| format!("{byte:02x}"))
                        .collect()
                }),
            debug_link: read_section(".gnu_debuglink").map(read_c_string),
        })
    }
}

fn read_c_string(bytes: &[u8]) -> String {
    let length = memchr::memchr(0, bytes).unwrap_or(bytes.len());
    String::from_utf8_lossy(&bytes[..length]).into()
}

fn read_section(reader: &mut (impl Read + Seek), location: SectionLocation) -> Option<ElfSection> {
    if location.size_bytes > MAX_SECTION_BYTES {
        return None;
    }
    let mut bytes = MmapMut::map_anon(location.size_bytes as usize).ok()?;
    reader.seek(SeekFrom::Start(location.file_offset)).ok()?;
    reader.read_exact(&mut bytes).ok()?;
    Some(ElfSection {
        address: location.address,
        bytes,
    })
}

struct SymbolTable {
    symbol_section: ElfSection,
    string_section: ElfSection,
    /// The indices of the functions, in ascending order of address.
    function_indices: OnceLock<Vec<u32>>,
}

impl SymbolTable {
    fn from_reader(reader: &mut (impl Read + Seek), layout: &ElfLayout) -> Option<Self> {
        let [symbols, names] = layout.symbol_sections?;
        Some(Self {
            symbol_section: read_section(reader, symbols)?,
            string_section: read_section(reader, names)?,
            function_indices: OnceLock::new(),
        })
    }

    fn find_symbol(&self, address: u64) -> Option<FunctionSymbol> {
        let symbols: &[ElfSymbol] = bytemuck::try_cast_slice(&self.symbol_section.bytes).ok()?;
        let indices = self.function_indices.get_or_init(|| {
            let is_function = |symbol: &ElfSymbol| {
                FUNCTION_SYMBOL_TYPES.contains(&(symbol.type_and_binding & 0xf))
                    && symbol.section_index != 0
            };
            let entries = (0..).zip(symbols).filter(|(_, symbol)| is_function(symbol));
            let mut indices: Vec<u32> = entries.map(|(index, _)| index).collect();
            indices.sort_unstable_by_key(|&index| symbols[index as usize].address);
            indices
        });
        let end = indices.partition_point(|&index| symbols[index as usize].address <= address);
        let preceding = indices[..end].iter().rev();
        let mut preceding = preceding.map(|&index| &symbols[index as usize]).peekable();
        let start = preceding.peek()?.address;
        // A stripped function must not take the name of the exported one before it.
        preceding
            .take_while(|symbol| symbol.address == start)
            .filter(|symbol| address - start < symbol.size_bytes.max(1))
            .filter_map(|symbol| self.string_section.bytes.get(symbol.name_offset as usize..))
            .map(read_c_string)
            // Of several aliases, the public one is the shortest.
            .min_by_key(String::len)
            .map(|name| FunctionSymbol {
                name,
                address: start,
            })
    }
}

pub struct FunctionSymbol {
    /// Mangled.
    pub name: String,
    pub address: u64,
}

pub struct ElfImage {
    segments: Vec<(Range<u64>, u64)>,
    /// `.eh_frame` and `.eh_frame_hdr`.
    pub eh_frame: Option<ElfSection>,
    pub eh_frame_header: Option<ElfSection>,
    symbol_table: Option<SymbolTable>,
    pub build_id: Option<String>,
    pub is_driver: bool,
    /// Whether only exported functions have names.
    pub is_stripped: bool,
    pub debug_path: Option<PathBuf>,
}

impl ElfImage {
    /// `path` locates debug files. `None` if `reader` is not a 64-bit ELF file.
    pub fn from_reader(reader: impl Read + Seek, path: &Path) -> Option<Self> {
        let (layout, mut reader) = read_layout(reader)?;
        let (symbol_table, debug_path) = match read_debug_symbols(&layout, path) {
            Some((table, debug_path)) => (Some(table), Some(debug_path)),
            None => (SymbolTable::from_reader(&mut reader, &layout), None),
        };
        let mut read_optional = |location: Option<_>| read_section(&mut reader, location?);
        Some(Self {
            eh_frame: read_optional(layout.eh_frame),
            eh_frame_header: read_optional(layout.eh_frame_header),
            segments: layout.segments,
            is_driver: symbol_table.as_ref().is_some_and(|table| {
                memchr::memmem::find(&table.string_section.bytes, DRIVER_ENTRY_POINT).is_some()
            }),
            symbol_table,
            build_id: layout.build_id,
            is_stripped: !layout.has_full_symbols && debug_path.is_none(),
            debug_path,
        })
    }

    /// Converts a file offset to the address that `addr2line` and `objdump` use.
    pub fn convert_file_offset(&self, offset: u64) -> Option<u64> {
        let mut segments = self.segments.iter();
        let (offsets, address) = segments.find(|(offsets, _)| offsets.contains(&offset))?;
        address.checked_add(offset - offsets.start)
    }

    pub fn find_symbol(&self, address: u64) -> Option<FunctionSymbol> {
        self.symbol_table.as_ref()?.find_symbol(address)
    }
}

fn read_layout<R: Read + Seek>(reader: R) -> Option<(ElfLayout, R)> {
    let cache = ReadCache::new(reader);
    let layout = ElfLayout::parse(&cache)?;
    Some((layout, cache.into_inner()))
}

/// A debug file counts only if its build id is the library's.
fn read_debug_symbols(layout: &ElfLayout, path: &Path) -> Option<(SymbolTable, PathBuf)> {
    if layout.has_full_symbols {
        return None;
    }
    let build_id = layout.build_id.as_deref()?;
    let candidates = list_debug_file_paths(path, build_id, layout.debug_link.as_deref());
    candidates.into_iter().find_map(|debug_path| {
        let (debug_layout, mut file) = read_layout(File::open(&debug_path).ok()?)?;
        if !debug_layout.has_full_symbols || debug_layout.build_id != layout.build_id {
            return None;
        }
        Some((
            SymbolTable::from_reader(&mut file, &debug_layout)?,
            debug_path,
        ))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::stacks::unwind::UnwindRule;

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn reads_corrupted_file_without_panic(
            changes in prop::collection::vec((0..1usize << 20, any::<u8>(), any::<bool>()), 0..48),
        ) {
            let mut bytes = std::fs::read("/bin/true").unwrap();
            let is_intact = changes.is_empty();
            for (offset, byte, is_section_header) in changes {
                let length = bytes.len();
                let index = if is_section_header { length - 1 - offset % 2048 } else { offset };
                bytes[index % length] = byte;
            }
            let mut rule_count = 0;
            if let Some(image) = ElfImage::from_reader(std::io::Cursor::new(bytes), Path::new("")) {
                for address in (0..0x8000).step_by(0x401) {
                    image.find_symbol(address);
                    rule_count += usize::from(UnwindRule::find_rule(&image, address).is_some());
                }
            }
            prop_assert!(!is_intact || rule_count > 0);
        }
    }
}
