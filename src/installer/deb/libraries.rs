//! Finds the shared libraries of unpacked packages, and those that a driver needs and lacks.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;

use crate::installer::InstallError;
use crate::installer::error::{MissingLibrary, PathContext};
use crate::os::{
    self, Architecture, DynamicLinker, Elf, LibrarySearchContext, ResolvedLibrary, SearchStep,
    SystemReader,
};

/// The compilers and memory managers that Intel's and AMD's drivers open with `dlopen`. Only the
/// strings in a driver's library name them.
const DLOPENED_PREFIXES: [&str; 4] = [
    "libigc.so.",
    "libigdfcl.so.",
    "libigdgmm.so.",
    "libamd_comgr.so.",
];

pub struct LibraryTree<'a> {
    root: &'a Path,
    /// Relative to the root, like `directories`.
    library_paths: Vec<&'a PathBuf>,
    pub directories: IndexSet<PathBuf>,
}

fn get_file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

impl<'a> LibraryTree<'a> {
    pub fn new(root: &'a Path, file_paths: impl Iterator<Item = &'a PathBuf>) -> Self {
        let is_library = |path: &&PathBuf| {
            get_file_name(path).contains(".so")
                && Architecture::from_file(&root.join(path)).is_some()
        };
        let library_paths = Vec::from_iter(file_paths.filter(is_library));
        let directories = library_paths
            .iter()
            .map(|path| path.with_file_name(""))
            .collect();
        Self {
            root,
            library_paths,
            directories,
        }
    }

    /// Resolves the content of an `.icd` file: by its path, or else by its file name.
    pub fn find_driver(&self, name: &Path, package_name: &str) -> Result<PathBuf, InstallError> {
        let mut paths = self.library_paths.iter();
        let exact_match = paths.clone().find(|path| Path::new("/").join(path) == name);
        let Some(path) =
            exact_match.or_else(|| paths.find(|path| path.file_name() == name.file_name()))
        else {
            return Err(InstallError::MissingLibraries(vec![MissingLibrary {
                soname: get_file_name(name),
                dependent_name: package_name.into(),
            }]));
        };
        if Architecture::from_file(&self.root.join(path))
            != Some(Architecture::from_current_executable())
        {
            return Err(InstallError::WrongArchitecture(Path::new("/").join(path)));
        }
        Ok(path.to_path_buf())
    }

    /// Creates the links that `ldconfig` would.
    pub fn create_soname_links(&self) -> Result<(), InstallError> {
        for library_path in &self.library_paths {
            let path = self.root.join(library_path);
            let soname = Elf::read_without_symbols(&path)
                .ok()
                .and_then(|elf| elf.soname);
            if let Some(soname) = soname.filter(|soname| !soname.contains('/'))
                && let link_path = path.with_file_name(soname)
                && link_path.symlink_metadata().is_err()
            {
                os::create_symlink(path.file_name().unwrap_or_default(), &link_path)
                    .with_path(&link_path)?;
            }
        }
        Ok(())
    }

    /// Fails if a library is in neither the packages nor the system. Returns a note for each of the
    /// vendor's own libraries that only the system has, since its version may not match.
    pub fn check_dependencies(
        &self,
        driver_paths: &[PathBuf],
    ) -> Result<Vec<String>, InstallError> {
        let mut system = SystemReader::from_environment();
        let directories = (self.directories.iter())
            .map(|directory| self.root.join(directory).display().to_string())
            .chain(system.get_variable("LD_LIBRARY_PATH").map(String::from));
        let search_path = Vec::from_iter(directories).join(":");
        system
            .environment_variables
            .insert("LD_LIBRARY_PATH".into(), search_path);
        let linker = DynamicLinker::new(&system);
        let search_context = LibrarySearchContext::for_current_executable();

        let mut notes = Vec::new();
        let mut missing_libraries = BTreeSet::new();
        let mut loaded_libraries = Vec::new();
        for driver_path in driver_paths {
            let path = self.root.join(driver_path);
            for soname in find_dlopened_names(&std::fs::read(&path).with_path(&path)?) {
                let Some(library) = linker
                    .find_library(soname.as_ref(), &search_context)
                    .into_iter()
                    .next()
                else {
                    let dependent_name = get_file_name(&path);
                    missing_libraries.insert(MissingLibrary {
                        soname,
                        dependent_name,
                    });
                    continue;
                };
                if !library.path.starts_with(self.root) {
                    notes.push(format!(
                        "no package has {soname}, so the driver uses the system's {}",
                        library.canonical_path.display()
                    ));
                }
                loaded_libraries.push(library);
            }
            loaded_libraries.extend(ResolvedLibrary::from_path(path, SearchStep::ExplicitPath));
        }
        for library in loaded_libraries {
            for (soname, dependent_path) in linker.list_missing_dependencies(library) {
                let dependent_name = get_file_name(&dependent_path);
                missing_libraries.insert(MissingLibrary {
                    soname,
                    dependent_name,
                });
            }
        }
        if missing_libraries.is_empty() {
            Ok(notes)
        } else {
            Err(InstallError::MissingLibraries(Vec::from_iter(
                missing_libraries,
            )))
        }
    }
}

fn find_dlopened_names(content: &[u8]) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for prefix in DLOPENED_PREFIXES {
        for offset in memchr::memmem::find_iter(content, prefix) {
            let suffix = content[offset + prefix.len()..].iter();
            let digits = String::from_iter(
                suffix
                    .take_while(|byte| byte.is_ascii_digit())
                    .map(|&byte| char::from(byte)),
            );
            if !digits.is_empty() {
                names.insert(format!("{prefix}{digits}"));
            }
        }
    }
    names
}
