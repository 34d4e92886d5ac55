//! Builds the benchmarks' own kernels, once for each set of options.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::Path;
use std::rc::Rc;

use crate::assets::ASSET_DIRECTORY;
use crate::opencl::{Context, Program};
use crate::outcome::Failure;

/// Specifies a directory to read instead of the embedded `assets/kernels`, for tuning without
/// rebuilding clscope.
const KERNEL_DIRECTORY_VARIABLE: &str = "CLSCOPE_KERNELS";

/// Transforms the assembly text of a built program.
pub type AssemblyPatch = fn(&str) -> String;

pub struct BuiltProgram {
    pub program: Program,
    /// Covers the options and every file in the source's directory.
    pub source_hash: String,
}

/// The programs that a worker has built for one device.
#[derive(Default)]
pub struct ProgramCache(HashMap<(String, String), Rc<BuiltProgram>>);

impl ProgramCache {
    pub(super) fn get_or_build(
        &mut self,
        context: &Context,
        source_file: &str,
        build_options: &str,
    ) -> Result<Rc<BuiltProgram>, Failure> {
        let key = (source_file.to_owned(), build_options.to_owned());
        if let Some(built) = self.0.get(&key) {
            return Ok(built.clone());
        }
        Ok(self
            .0
            .entry(key)
            .or_insert(Rc::new(compile_program(
                context,
                source_file,
                build_options,
                0,
            )?))
            .clone())
    }
}

/// A unique `cache_salt` bypasses the driver's cache.
pub(super) fn compile_program(
    context: &Context,
    source_file: &str,
    build_options: &str,
    cache_salt: u64,
) -> Result<BuiltProgram, Failure> {
    extract_kernels()?;
    let path = Path::new("kernels").join(source_file);
    let directory = path.parent().unwrap_or(&path);
    let hash = hash_sources(directory, build_options)?;
    let program = Program::from_source(context, &fs::read_to_string(&path)?)?;
    // Some drivers' caches are keyed on the source and the options only, and would miss a changed
    // header.
    if let Err(error) = program.build(&format!(
        "-I {} -D KERNELS_{hash}_{cache_salt} {build_options}",
        directory.display()
    )) {
        return Err(Failure::failed(format!(
            "failed to build {source_file}: {error}. {}",
            program.get_first_error()
        )));
    }
    Ok(BuiltProgram {
        program,
        source_hash: hash,
    })
}

/// Extracts the kernels to the worker's private working directory, where the compiler finds their
/// headers.
fn extract_kernels() -> io::Result<()> {
    if fs::symlink_metadata("kernels").is_ok() {
        return Ok(());
    }
    if let Some(directory) = std::env::var_os(KERNEL_DIRECTORY_VARIABLE) {
        return crate::os::create_symlink(directory, "kernels");
    }
    fs::create_dir("kernels")?;
    ASSET_DIRECTORY
        .get_dir("kernels")
        .ok_or(io::ErrorKind::NotFound)?
        .extract(".")
}

/// A hash of `build_options` and of every file in the directory `assets/kernels/directory_name`.
pub(super) fn hash_kernel_directory(
    directory_name: &str,
    build_options: &str,
) -> io::Result<String> {
    extract_kernels()?;
    hash_sources(&Path::new("kernels").join(directory_name), build_options)
}

fn hash_sources(directory: &Path, build_options: &str) -> io::Result<String> {
    let mut paths = fs::read_dir(directory)?
        .map(|entry| Ok(entry?.path()))
        .collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    hasher.update(build_options.as_bytes());
    for path in paths.iter().filter(|path| path.is_file()) {
        hasher.update(&fs::read(path)?);
    }
    Ok(format!("{:016x}", hasher.digest()))
}
