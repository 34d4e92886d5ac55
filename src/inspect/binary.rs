//! Recognizes the format of a program binary, and passes it to that format's reader.

use memchr::memmem;

use super::cpu::{self, ELF_MAGIC, pocl};
use super::{FileTable, KernelCode, nvidia};

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("this driver's program binary contains no machine code")]
    NoMachineCode,
    #[error("no disassembler for the architecture {0:?}")]
    UnknownArchitecture(object::Architecture),
    #[error("invalid ELF file in the program binary: {0}")]
    InvalidElf(#[from] object::Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryFormat {
    Pocl,
    IntelCpu,
    /// An object file or a library with a symbol for each kernel.
    Elf,
    Ptx,
}

impl BinaryFormat {
    pub fn detect(binary: &[u8]) -> Result<Self, ReadError> {
        if binary.starts_with(b"poclbin") {
            Ok(Self::Pocl)
        } else if binary.starts_with(ELF_MAGIC) {
            let is_intel = memmem::rfind(binary, b"\0.ocl.obj\0").is_some();
            Ok(if is_intel { Self::IntelCpu } else { Self::Elf })
        } else if binary.starts_with(b"//") && memmem::find(binary, b"\n.target sm_").is_some() {
            Ok(Self::Ptx)
        } else {
            Err(ReadError::NoMachineCode)
        }
    }

    /// The build option that adds line tables, and changes the code the least.
    pub fn line_table_flag(self) -> &'static str {
        match self {
            Self::Pocl | Self::Elf => "-g",
            Self::IntelCpu => "-gline-tables-only",
            Self::Ptx => "-nv-line-info",
        }
    }
}

/// Reads the kernels of a PoCL binary, an ELF file or PTX. Runs in a worker. A kernel without code
/// is omitted.
pub fn read_program_binary(
    binary: &[u8],
    kernel_names: &[&str],
    files: &mut FileTable,
) -> Result<Vec<KernelCode>, ReadError> {
    let kernels = match BinaryFormat::detect(binary)? {
        BinaryFormat::Pocl => pocl::read_libraries(
            &pocl::list_libraries(binary),
            kernel_names,
            pocl::EntryPoint::Launched,
            files,
        )?,
        BinaryFormat::IntelCpu => {
            // The outer file has version 0, which ELF parsers reject. Its `.ocl.obj` section
            // follows the bitcode, and an ELF file may have trailing bytes.
            let offset = memmem::rfind(&binary[1..], ELF_MAGIC).ok_or(ReadError::NoMachineCode)?;
            cpu::read_object(&binary[offset + 1..], kernel_names, files)?
        }
        BinaryFormat::Elf => cpu::read_object(binary, kernel_names, files)?,
        BinaryFormat::Ptx => {
            nvidia::read_ptx(&String::from_utf8_lossy(binary), kernel_names, files)
        }
    };
    if kernels.is_empty() && !kernel_names.is_empty() {
        return Err(ReadError::NoMachineCode);
    }
    Ok(kernels)
}
