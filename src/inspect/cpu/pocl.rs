//! Finds the libraries that PoCL compiles kernels to: in a program binary, and in its cache.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use memchr::memmem;
use rayon::prelude::*;

use super::elf::ElfObject;
use super::{ELF_MAGIC, read_kernels};
use crate::inspect::{FileTable, KernelCode, ReadError};

pub const FUNCTION_PREFIX: &str = "_pocl_kernel_";

#[derive(Clone, Copy, PartialEq)]
pub enum EntryPoint {
    /// The function that PoCL calls for each work-group.
    Launched,
    /// The function that the launched one was inlined from, where a library has it. PoCL 3.1 gives
    /// only that one a line table.
    WithLineTable,
}

/// Each file in a binary is stored as its path, its size in 32 bits, and its content.
pub fn list_libraries(binary: &[u8]) -> Vec<&[u8]> {
    let read_library = |offset: usize| {
        let (before_size, size) = binary[..offset].split_last_chunk()?;
        let library = binary[offset..].get(..u32::from_le_bytes(*size) as usize);
        library.filter(|_| before_size.ends_with(b".so"))
    };
    memmem::find_iter(binary, ELF_MAGIC)
        .filter_map(read_library)
        .collect()
}

/// Reads each of `kernel_names` from the first library that has it.
pub fn read_libraries(
    libraries: &[&[u8]],
    kernel_names: &[&str],
    entry_point: EntryPoint,
    files: &mut FileTable,
) -> Result<Vec<KernelCode>, ReadError> {
    let mut unread_names: HashSet<&str> = kernel_names.iter().copied().collect();
    let mut objects = Vec::new();
    for library in libraries {
        if unread_names.is_empty() {
            break;
        }
        let object = ElfObject::parse(library)?;
        let entry_points = Vec::from_iter(object.functions.iter().filter_map(|function| {
            let inlined_name = function.name.strip_suffix("_workgroup")?;
            let kernel_name = unread_names.take(inlined_name.strip_prefix(FUNCTION_PREFIX)?)?;
            let inlined = object
                .find_function(inlined_name)
                .filter(|_| entry_point == EntryPoint::WithLineTable);
            Some((kernel_name, inlined.unwrap_or(*function)))
        }));
        objects.push((object, entry_points));
    }
    let results = objects
        .par_iter()
        .map(|(object, entry_points)| read_kernels(object, entry_points, files));
    let mut kernels = Vec::new();
    for result in results.collect::<Vec<_>>() {
        kernels.extend(result?);
    }
    kernels.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(kernels)
}

/// A library that PoCL generated for a launch.
pub struct LaunchedLibrary {
    pub kernel_name: String,
    pub work_group_size: [usize; 3],
    pub content: Vec<u8>,
}

fn list_entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

/// With its cache disabled, PoCL creates one directory for each build.
pub fn list_program_directories() -> HashSet<PathBuf> {
    let root = std::env::var_os("POCL_CACHE_DIR").unwrap_or_default();
    list_entries(Path::new(&root))
        .filter(|directory| directory.join("program.bc").is_file())
        .collect()
}

/// The paths are like `KERNEL/64-1-1-goffs0-smallgrid/KERNEL.so`. The size is zeros for a library
/// that runs any work-group size.
pub fn read_launched_libraries(
    program_directory: &Path,
    kernel_name: &str,
) -> Vec<LaunchedLibrary> {
    let read_library = |directory: PathBuf| {
        let mut sizes = directory
            .file_name()?
            .to_str()?
            .split('-')
            .map(|size| size.parse().ok());
        Some(LaunchedLibrary {
            kernel_name: kernel_name.into(),
            work_group_size: [sizes.next()??, sizes.next()??, sizes.next()??],
            content: fs::read(directory.join(format!("{kernel_name}.so"))).ok()?,
        })
    };
    list_entries(&program_directory.join(kernel_name))
        .filter_map(read_library)
        .collect()
}
