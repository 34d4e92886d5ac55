//! Finds the source line of each address in DWARF, through inlined calls.

use gimli::{DwarfSections, EndianSlice, LittleEndian};

use super::elf::ElfObject;
use crate::inspect::FileTable;
use crate::inspect::model::SourceLine;

pub struct DebugSections(DwarfSections<Vec<u8>>);

impl DebugSections {
    pub fn read(object: &ElfObject) -> Self {
        let Ok(sections) = DwarfSections::load(|id| {
            Ok::<_, std::convert::Infallible>(object.read_relocated_section(id.name()))
        });
        Self(sections)
    }
}

pub struct LineTable<'a>(addr2line::Context<EndianSlice<'a, LittleEndian>>);

impl<'a> LineTable<'a> {
    /// `None` if the DWARF is invalid.
    pub fn parse(sections: &'a DebugSections) -> Option<Self> {
        let dwarf = sections
            .0
            .borrow(|content| EndianSlice::new(content, LittleEndian));
        addr2line::Context::from_dwarf(dwarf).ok().map(Self)
    }

    /// The line in each inlined function at `address`, innermost first.
    pub fn list_frames(
        &self,
        address: u64,
        kernel_name: &str,
        files: &mut FileTable,
    ) -> Vec<Option<SourceLine>> {
        let mut lines = Vec::new();
        let Ok(mut frames) = self.0.find_frames(address).skip_all_loads() else {
            return lines;
        };
        while let Ok(Some(frame)) = frames.next() {
            lines.push(
                frame
                    .location
                    .and_then(|location| files.resolve_line(location.file?, location.line?)),
            );
            // The frames around the kernel's are the driver's wrappers, at the kernel's first line.
            if frame
                .function
                .is_some_and(|function| is_kernel_function(function.name.slice(), kernel_name))
            {
                break;
            }
        }
        lines
    }
}

fn is_kernel_function(function_name: &[u8], kernel_name: &str) -> bool {
    let prefix = function_name.strip_suffix(kernel_name.as_bytes());
    // `_ZGV` starts the name of a vectorized function.
    prefix.is_some_and(|prefix| {
        prefix.is_empty()
            || prefix == super::pocl::FUNCTION_PREFIX.as_bytes()
            || prefix.starts_with(b"_ZGV")
    })
}
