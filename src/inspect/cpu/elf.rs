//! The functions and relocations of an ELF object file or library.

use object::read::elf::ElfFile64;
use object::{
    Architecture, Endianness, Object, ObjectKind, ObjectSection, ObjectSymbol, ObjectSymbolTable,
    Relocation, RelocationFlags, RelocationKind, RelocationTarget, SectionIndex, SectionKind,
    SymbolKind, elf,
};

const PLT_ENTRY_BYTES: u64 = 16;

#[derive(Clone, Copy)]
pub struct ElfFunction<'a> {
    pub name: &'a str,
    pub address: u64,
    pub code: &'a [u8],
}

pub struct ElfObject<'a> {
    file: ElfFile64<'a, Endianness>,
    /// In order of address.
    pub functions: Vec<ElfFunction<'a>>,
    /// The name that each relocated address in the code, and each PLT entry, refers to, in order.
    references: Vec<(u64, &'a str)>,
}

impl<'a> ElfObject<'a> {
    pub fn parse(bytes: &'a [u8]) -> object::Result<Self> {
        let mut object = Self {
            file: ElfFile64::parse(bytes)?,
            functions: Vec::new(),
            references: Vec::new(),
        };
        // A stripped library has only dynamic symbols.
        let symbols = object.file.symbols().chain(object.file.dynamic_symbols());
        let function_symbols = symbols.filter(|symbol| symbol.kind() == SymbolKind::Text);
        object.functions = Vec::from_iter(function_symbols.filter_map(|symbol| {
            let section = object.file.section_by_index(symbol.section_index()?).ok()?;
            Some(ElfFunction {
                name: symbol.name().ok()?,
                address: object
                    .get_section_base(section.index())
                    .wrapping_add(symbol.address()),
                code: section.data_range(symbol.address(), symbol.size()).ok()??,
            })
        }));
        object.functions.sort_by_key(|function| function.address);
        object.references = object.list_references();
        Ok(object)
    }

    pub fn architecture(&self) -> Architecture {
        self.file.architecture()
    }

    /// Every section of an object file is at address 0, so each text section gets its own range.
    fn get_section_base(&self, index: SectionIndex) -> u64 {
        let is_text = self
            .file
            .section_by_index(index)
            .is_ok_and(|section| section.kind() == SectionKind::Text);
        if is_text && self.file.kind() == ObjectKind::Relocatable {
            (index.0 as u64) << 32
        } else {
            0
        }
    }

    /// Returns the address that `relocation` refers to, and the name of its symbol or section.
    fn resolve_relocation(&self, relocation: &Relocation) -> Option<(u64, &'a str)> {
        let RelocationTarget::Symbol(index) = relocation.target() else {
            return None;
        };
        let symbol = self.file.symbol_by_index(index).ok()?;
        let Some(section_index) = symbol.section_index() else {
            return Some((0, symbol.name().ok()?));
        };
        let address = self
            .get_section_base(section_index)
            .wrapping_add(symbol.address());
        let mut address = address.wrapping_add_signed(relocation.addend());
        // An x86 displacement is relative to its end.
        if self.architecture() == Architecture::X86_64
            && relocation.kind() != RelocationKind::Absolute
        {
            address = address.wrapping_add(4);
        }
        let name = match self.find_function_at(address) {
            Some(function) => function.name,
            None => self
                .file
                .section_by_index(section_index)
                .ok()?
                .name()
                .ok()?,
        };
        Some((address, name))
    }

    fn list_references(&self) -> Vec<(u64, &'a str)> {
        let mut references = self.list_plt_entries().unwrap_or_default();
        for section in self
            .file
            .sections()
            .filter(|section| section.kind() == SectionKind::Text)
        {
            let base = self.get_section_base(section.index());
            references.extend(section.relocations().filter_map(|(offset, relocation)| {
                Some((
                    base.wrapping_add(offset),
                    self.resolve_relocation(&relocation)?.1,
                ))
            }));
        }
        references.sort_by_key(|(address, _)| *address);
        references
    }

    /// The entries are in the order of their relocations, and end with their section.
    fn list_plt_entries(&self) -> Option<Vec<(u64, &'a str)>> {
        let section = self
            .file
            .section_by_name(".plt.sec")
            .or_else(|| self.file.section_by_name(".plt"))?;
        let symbols = self.file.dynamic_symbol_table()?;
        let names = self
            .file
            .dynamic_relocations()?
            .filter_map(
                |(_, relocation)| match (relocation.flags(), relocation.target()) {
                    (
                        RelocationFlags::Elf {
                            r_type: elf::R_X86_64_JUMP_SLOT | elf::R_AARCH64_JUMP_SLOT,
                        },
                        RelocationTarget::Symbol(index),
                    ) => symbols.symbol_by_index(index).ok()?.name().ok(),
                    _ => None,
                },
            );
        let end_address = section.address().wrapping_add(section.size());
        let addresses = (1..).map(|index| end_address.wrapping_sub(index * PLT_ENTRY_BYTES));
        Some(
            addresses
                .zip(Vec::from_iter(names).into_iter().rev())
                .collect(),
        )
    }

    pub fn find_function(&self, name: &str) -> Option<ElfFunction<'a>> {
        self.functions
            .iter()
            .find(|function| function.name == name)
            .copied()
    }

    fn find_function_at(&self, address: u64) -> Option<&ElfFunction<'a>> {
        let index = self
            .functions
            .binary_search_by_key(&address, |function| function.address);
        Some(&self.functions[index.ok()?])
    }

    /// The name that a relocation in the `length` bytes at `address` refers to.
    pub fn find_reference(&self, address: u64, length: usize) -> Option<&'a str> {
        let index = self
            .references
            .partition_point(|(other, _)| *other < address);
        let (reference_address, name) = self.references.get(index)?;
        (reference_address - address < length as u64).then_some(name)
    }

    /// The name of the function or the PLT entry that starts at `address`.
    pub fn find_callee_name(&self, address: u64) -> Option<&'a str> {
        let function = self.find_function_at(address);
        function
            .map(|function| function.name)
            .or_else(|| self.find_reference(address, 1))
    }

    pub fn find_section_name(&self, address: u64) -> Option<&'a str> {
        let mut sections = self.file.sections().filter(|section| section.address() > 0);
        sections
            .find(|section| address.wrapping_sub(section.address()) < section.size())?
            .name()
            .ok()
    }

    /// Returns a section's content with its relocations applied, or nothing if it is absent.
    pub fn read_relocated_section(&self, name: &str) -> Vec<u8> {
        let Some(section) = self.file.section_by_name(name) else {
            return Vec::new();
        };
        let mut content = section.data().unwrap_or_default().to_vec();
        for (offset, relocation) in section.relocations() {
            let byte_count = usize::from(relocation.size() / 8).min(8);
            if let Some((address, _)) = self.resolve_relocation(&relocation)
                && let Some(field) = content
                    .get_mut(offset as usize..)
                    .and_then(|rest| rest.get_mut(..byte_count))
            {
                field.copy_from_slice(&address.to_le_bytes()[..byte_count]);
            }
        }
        content
    }
}
