//! Maps addresses to functions, and loads each library's tables once.

use std::collections::{BTreeMap, HashMap};
use std::io::Cursor;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::image::ElfImage;
use super::target::MemorySource;
use super::unwind::UnwindRule;
use super::{FunctionId, SampledFunction, SampledLibrary, StackFrame, classify};
use crate::os::introspection::MemoryMapping;

const MAX_VDSO_BYTES: usize = 1 << 20;

/// The path and the inode of a mapped file.
type FileKey = (PathBuf, u64);

/// Concurrent samplers share their images, which are freed with the last of them.
static SHARED_IMAGES: Mutex<BTreeMap<FileKey, Weak<ElfImage>>> = Mutex::new(BTreeMap::new());

/// What is known about one instruction.
pub struct CodeLocation {
    pub frame: StackFrame,
    pub is_mapped: bool,
    pub unwind_rule: Option<(Arc<ElfImage>, UnwindRule)>,
}

impl CodeLocation {
    pub fn is_signal_frame(&self) -> bool {
        (self.unwind_rule.as_ref()).is_some_and(|(_, rule)| rule.is_signal_frame)
    }
}

#[derive(Clone)]
struct LoadedLibrary {
    index: usize,
    library: Arc<SampledLibrary>,
    image: Option<Arc<ElfImage>>,
}

#[derive(Default)]
pub struct Symbolizer {
    /// Indexed by [`FunctionId`].
    pub functions: Vec<Arc<SampledFunction>>,
    /// By library index and address.
    function_ids: HashMap<(usize, u64), FunctionId>,
    /// The entries that stand for something other than a function, by name.
    label_ids: HashMap<String, FunctionId>,
    libraries: HashMap<FileKey, LoadedLibrary>,
}

impl Symbolizer {
    pub fn get_function(&self, function_id: FunctionId) -> &SampledFunction {
        &self.functions[function_id as usize]
    }

    pub fn is_library_boundary(&self, callee: FunctionId, caller: FunctionId) -> bool {
        let get_library = |id| self.get_function(id).library.as_ref().map(Arc::as_ptr);
        get_library(callee) != get_library(caller)
    }

    /// Where the function of `frame` starts, given the `address` of the frame's instruction.
    pub fn find_start_address(&self, frame: StackFrame, address: u64) -> u64 {
        address.wrapping_sub(
            frame
                .offset_bytes
                .wrapping_sub(self.get_function(frame.function_id).address),
        )
    }

    pub fn set_function_name(&mut self, function_id: FunctionId, full_name: &str) {
        let function = self.get_function(function_id);
        if let Some(library) = function.library.clone() {
            let function = create_function(Some(full_name), library, function.address);
            self.functions[function_id as usize] = Arc::new(function);
        }
    }

    pub fn intern_label(&mut self, label: &str) -> FunctionId {
        if let Some(&id) = self.label_ids.get(label) {
            return id;
        }
        let id = self.add_function(SampledFunction::from_label(label));
        self.label_ids.insert(label.into(), id);
        id
    }

    /// The OpenCL function `name`, which `implementation` implements.
    pub fn intern_entry_point(&mut self, name: String, implementation: FunctionId) -> FunctionId {
        let implementation = self.get_function(implementation);
        let function = SampledFunction {
            is_named: true,
            library: implementation.library.clone(),
            address: implementation.address,
            ..SampledFunction::from_label(&name)
        };
        match self.functions.iter().position(|other| **other == function) {
            Some(index) => index as FunctionId,
            None => self.add_function(function),
        }
    }

    fn add_function(&mut self, function: SampledFunction) -> FunctionId {
        self.functions.push(Arc::new(function));
        (self.functions.len() - 1) as FunctionId
    }

    pub fn resolve_address(&mut self, source: &MemorySource, address: u64) -> CodeLocation {
        let mapping = source.memory_map().find_mapping(address);
        let mapping = mapping.filter(|mapping| mapping.is_executable);
        let Some(mapping) = mapping.filter(|mapping| mapping.inode != 0 || mapping.is_vdso())
        else {
            let label = match mapping {
                Some(_) => "[generated code]",
                None => "[unmapped address]",
            };
            return CodeLocation {
                frame: StackFrame {
                    function_id: self.intern_label(label),
                    offset_bytes: address,
                },
                is_mapped: mapping.is_some(),
                unwind_rule: None,
            };
        };
        let loaded = self.load_library(source, mapping);
        let image = loaded.image.as_ref();
        let file_offset = mapping.file_offset + address.saturating_sub(mapping.address_range.start);
        let offset = image
            .and_then(|image| image.convert_file_offset(file_offset))
            .unwrap_or(file_offset);
        let rule = image.and_then(|image| UnwindRule::find_rule(image, offset));
        let symbol = image.and_then(|image| image.find_symbol(offset));
        // Unwind tables delimit stripped functions. Without them, a library is one entry.
        let function_address = match (&symbol, &rule) {
            (Some(symbol), _) => symbol.address,
            (None, Some(rule)) => rule.function_address,
            (None, None) => 0,
        };
        let key = (loaded.index, function_address);
        let function = match self.function_ids.get(&key) {
            Some(&id) => id,
            None => {
                let name = symbol.map(|symbol| demangle_symbol(&symbol.name));
                let id = self.add_function(create_function(
                    name.as_deref(),
                    loaded.library,
                    function_address,
                ));
                *self.function_ids.entry(key).or_insert(id)
            }
        };
        CodeLocation {
            frame: StackFrame {
                function_id: function,
                offset_bytes: offset,
            },
            is_mapped: true,
            unwind_rule: loaded.image.zip(rule),
        }
    }

    fn load_library(&mut self, source: &MemorySource, mapping: &MemoryMapping) -> LoadedLibrary {
        let index = self.libraries.len();
        let entry = self.libraries.entry((mapping.path.clone(), mapping.inode));
        let loaded = entry.or_insert_with_key(|key| {
            let image = load_shared_image(key, source, mapping);
            let name = mapping.path.file_name().unwrap_or_default();
            let library = SampledLibrary {
                name: name.to_string_lossy().into(),
                path: mapping.path.clone(),
                build_id: image.as_ref().and_then(|image| image.build_id.clone()),
                is_driver: image.as_ref().is_some_and(|image| image.is_driver),
                is_stripped: image.as_ref().is_none_or(|image| image.is_stripped),
                debug_path: image.as_ref().and_then(|image| image.debug_path.clone()),
            };
            LoadedLibrary {
                index,
                library: Arc::new(library),
                image,
            }
        });
        loaded.clone()
    }
}

fn load_shared_image(
    key: &FileKey,
    source: &MemorySource,
    mapping: &MemoryMapping,
) -> Option<Arc<ElfImage>> {
    let lock_images = || SHARED_IMAGES.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(image) = lock_images().get(key).and_then(Weak::upgrade) {
        return Some(image);
    }
    let image = Arc::new(if mapping.is_vdso() {
        let bytes = source.read_memory(mapping.address_range.start, MAX_VDSO_BYTES);
        ElfImage::from_reader(Cursor::new(bytes), &mapping.path)?
    } else {
        ElfImage::from_reader(source.open_mapped_file(mapping)?, &mapping.path)?
    });
    let mut images = lock_images();
    images.retain(|_, image| image.strong_count() > 0);
    images.insert(key.clone(), Arc::downgrade(&image));
    Some(image)
}

fn create_function(
    full_name: Option<&str>,
    library: Arc<SampledLibrary>,
    address: u64,
) -> SampledFunction {
    SampledFunction {
        name: match (full_name, address) {
            (Some(full_name), _) => classify::abbreviate_name(full_name),
            (None, 0) => format!("[{}]", library.name.trim_matches(['[', ']'])),
            (None, _) => format!("{}+{address:#x}", library.name),
        },
        is_named: full_name.is_some(),
        stage: classify::find_stage(full_name.unwrap_or_default(), &library.name),
        pass_name: full_name.and_then(classify::find_pass_name),
        library: Some(library),
        address,
    }
}

/// Omits parameters, return types, symbol versions and the suffixes of compiler-made clones.
fn demangle_symbol(symbol: &str) -> String {
    if let Ok(name) = rustc_demangle::try_demangle(symbol)
        && (symbol.starts_with("_R") || symbol.contains("17h"))
    {
        return format!("{name:#}");
    }
    let symbol = symbol.split(['.', '@']).find(|part| !part.is_empty());
    let symbol = symbol.unwrap_or_default();
    if !symbol.starts_with("_Z") {
        return symbol.into();
    }
    let options = cpp_demangle::DemangleOptions::new()
        .no_params()
        .no_return_type();
    let parsed = cpp_demangle::Symbol::new(symbol).ok();
    parsed
        .and_then(|parsed| parsed.demangle_with_options(&options).ok())
        .unwrap_or_else(|| symbol.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn demangles_cpp_rust_and_c_symbols() {
        for (symbol, expected) in [
            (
                "_ZN4llvm13FPPassManager13runOnFunctionERNS_8FunctionE.cold",
                "llvm::FPPassManager::runOnFunction",
            ),
            (
                "_ZN3std6thread4park17h0123456789abcdefE",
                "std::thread::park",
            ),
            ("read@GLIBC_2.2.5", "read"),
            ("f", "f"),
        ] {
            assert_eq!(demangle_symbol(symbol), expected);
        }
    }
}
