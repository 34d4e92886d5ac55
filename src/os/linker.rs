//! Resolves libraries in the order of glibc's dynamic linker, without loading them. See ld.so(8).

use std::collections::{HashSet, VecDeque};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;

use super::linker_cache::parse_cache;
use super::{Architecture, Elf, SearchStep, SystemReader};
use crate::text;

const DEFAULT_DIRECTORIES: [&str; 4] = ["/lib64", "/usr/lib64", "/lib", "/usr/lib"];
/// The largest programs load a few hundred.
const MAX_LIBRARY_COUNT: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub struct ResolvedLibrary {
    pub path: PathBuf,
    /// With symbolic links resolved.
    pub canonical_path: PathBuf,
    pub search_step: SearchStep,
}

impl ResolvedLibrary {
    pub fn from_path(path: PathBuf, search_step: SearchStep) -> Option<Self> {
        Some(Self {
            canonical_path: path.canonicalize().ok()?,
            path,
            search_step,
        })
    }
}

/// The search parameters that depend on the requesting file.
#[derive(Clone, Debug, Default)]
pub struct LibrarySearchContext {
    pub architecture: Architecture,
    rpath: Vec<PathBuf>,
    runpath: Option<Vec<PathBuf>>,
    /// A set-user-ID program ignores the environment.
    is_secure: bool,
}

/// A file that a program loads, with the search context of its dependencies.
pub struct LoadedObject {
    pub location: ResolvedLibrary,
    pub elf: Elf,
    pub search_context: LibrarySearchContext,
}

pub struct DynamicLinker {
    library_path_directories: Vec<PathBuf>,
    preload_lists: [(Vec<String>, SearchStep); 2],
    cache_entries: Vec<(String, PathBuf)>,
    default_directories: Vec<PathBuf>,
}

impl LibrarySearchContext {
    /// For an executable of this architecture without RPATH or RUNPATH.
    pub fn for_current_executable() -> Self {
        Self {
            architecture: Architecture::from_current_executable(),
            ..Self::default()
        }
    }

    /// The context of the dependencies of `file`. They inherit RPATH, but not RUNPATH.
    fn create_child_context(&self, file: &Path, elf: &Elf) -> Self {
        let origin = file.parent().unwrap_or(file).to_string_lossy();
        let expand_list = |list: &String| -> Vec<PathBuf> {
            list.split(':')
                .map(|directory| {
                    directory
                        .replace("${ORIGIN}", &origin)
                        .replace("$ORIGIN", &origin)
                        .into()
                })
                .collect()
        };
        // RUNPATH disables the file's own RPATH.
        let file_rpath = match (&elf.rpath, &elf.runpath) {
            (Some(rpath), None) => expand_list(rpath),
            _ => Vec::new(),
        };
        Self {
            rpath: [file_rpath, self.rpath.clone()].concat(),
            runpath: elf.runpath.as_ref().map(expand_list),
            ..*self
        }
    }
}

impl DynamicLinker {
    pub fn new(system: &SystemReader) -> Self {
        let cache = text::read_bytes(&system.join_root("/etc/ld.so.cache"), ByteSize::mib(16))
            .unwrap_or_default();
        let split_list = |list: &str| {
            list.split([':', ' ', '\t', '\n'])
                .filter(|name| !name.is_empty())
                .map(Into::into)
                .collect()
        };
        let multiarch =
            ["/lib", "/usr/lib"].map(|base| format!("{base}/{}-linux-gnu", std::env::consts::ARCH));
        let library_path = system.get_variable("LD_LIBRARY_PATH");
        Self {
            library_path_directories: library_path
                .iter()
                .flat_map(|list| list.split([':', ';']))
                .map(Into::into)
                .collect(),
            preload_lists: [
                (
                    split_list(system.get_variable("LD_PRELOAD").unwrap_or_default()),
                    SearchStep::PreloadVariable,
                ),
                (
                    split_list(&system.read_text("/etc/ld.so.preload")),
                    SearchStep::PreloadFile,
                ),
            ],
            cache_entries: parse_cache(&cache)
                .into_iter()
                .map(|(name, path)| (name, system.join_root(path)))
                .collect(),
            default_directories: multiarch
                .iter()
                .map(String::as_str)
                .chain(DEFAULT_DIRECTORIES)
                .map(|directory| system.join_root(directory))
                .collect(),
        }
    }

    /// All distinct files that match `name`, of any architecture, in search order.
    pub fn find_all_architectures(
        &self,
        name: &Path,
        search_context: &LibrarySearchContext,
    ) -> Vec<ResolvedLibrary> {
        if name.parent() != Some(Path::new("")) {
            return ResolvedLibrary::from_path(name.into(), SearchStep::ExplicitPath)
                .into_iter()
                .collect();
        }
        let join_name = |directories: &[PathBuf], search_step| {
            directories
                .iter()
                .map(|directory| (directory.join(name), search_step))
                .collect::<Vec<_>>()
        };
        let cached = self
            .cache_entries
            .iter()
            .filter(|(soname, _)| name == Path::new(soname));
        let candidates = [
            join_name(
                if search_context.runpath.is_none() {
                    &search_context.rpath
                } else {
                    &[]
                },
                SearchStep::Rpath,
            ),
            join_name(
                if search_context.is_secure {
                    &[]
                } else {
                    &self.library_path_directories
                },
                SearchStep::LibraryPathVariable,
            ),
            join_name(
                search_context.runpath.as_deref().unwrap_or_default(),
                SearchStep::Runpath,
            ),
            cached
                .map(|(_, path)| (path.clone(), SearchStep::Cache))
                .collect(),
            join_name(&self.default_directories, SearchStep::DefaultDirectories),
        ];
        let mut seen = HashSet::new();
        let matches = candidates
            .into_iter()
            .flatten()
            .filter_map(|(path, search_step)| ResolvedLibrary::from_path(path, search_step));
        matches
            .filter(|matches| seen.insert(matches.canonical_path.clone()))
            .collect()
    }

    /// The first match is the one that is loaded. The linker skips other architectures, but stops
    /// at a corrupted file.
    pub fn find_library(
        &self,
        name: &Path,
        search_context: &LibrarySearchContext,
    ) -> Vec<ResolvedLibrary> {
        let mut matches = self.find_all_architectures(name, search_context);
        matches.retain(|found| {
            Architecture::from_file(&found.canonical_path)
                .is_none_or(|architecture| architecture == search_context.architecture)
        });
        matches
    }

    /// The libraries that are preloaded into every program.
    pub fn list_preloaded_libraries(
        &self,
        search_context: &LibrarySearchContext,
    ) -> Vec<ResolvedLibrary> {
        let lists = self
            .preload_lists
            .iter()
            .skip(search_context.is_secure.into());
        let find_first = |name: &String, search_step| {
            Some(ResolvedLibrary {
                search_step,
                ..self
                    .find_library(name.as_ref(), search_context)
                    .into_iter()
                    .next()?
            })
        };
        lists
            .flat_map(|(names, search_step)| {
                names
                    .iter()
                    .filter_map(|name| find_first(name, *search_step))
            })
            .collect()
    }

    /// The files named `stem.so` with any version suffix, in the cache, the search path or
    /// `extra_directories`.
    pub fn find_versions(&self, stem: &str, extra_directories: &[PathBuf]) -> Vec<ResolvedLibrary> {
        let is_version = |name: &str| {
            name.strip_prefix(stem)
                .is_some_and(|suffix| suffix.starts_with(".so"))
        };
        let cached = self
            .cache_entries
            .iter()
            .filter(|(name, _)| is_version(name))
            .map(|(_, path)| path.clone());
        let default_directories = if self.cache_entries.is_empty() {
            &self.default_directories[..]
        } else {
            &[]
        };
        let entries = self
            .library_path_directories
            .iter()
            .chain(extra_directories)
            .chain(default_directories)
            .flat_map(std::fs::read_dir)
            .flatten()
            .flatten();
        let mut uncached_paths: Vec<PathBuf> = entries
            .filter(|entry| entry.file_name().to_str().is_some_and(is_version))
            .map(|entry| entry.path())
            .collect();
        uncached_paths.sort();
        let architecture = Some(Architecture::from_current_executable());
        let mut seen = HashSet::new();
        let matches = cached
            .chain(uncached_paths)
            .filter_map(|path| ResolvedLibrary::from_path(path, SearchStep::NotSearched));
        matches
            .filter(|matches| {
                Architecture::from_file(&matches.canonical_path) == architecture
                    && seen.insert(matches.canonical_path.clone())
            })
            .collect()
    }

    /// Returns the program and its dependencies in load order, and each missing library with the
    /// file that needs it.
    pub fn load_dependencies(
        &self,
        program: ResolvedLibrary,
        elf: Elf,
    ) -> (Vec<LoadedObject>, Vec<(String, PathBuf)>) {
        self.walk_dependencies(program, elf, Elf::read)
    }

    /// Like [`Self::load_dependencies`], but without symbols. Empty for a script.
    pub fn load_dependencies_without_symbols(&self, program: ResolvedLibrary) -> Vec<LoadedObject> {
        Elf::read_without_symbols(&program.canonical_path).map_or_default(|elf| {
            self.walk_dependencies(program, elf, Elf::read_without_symbols)
                .0
        })
    }

    /// Each library that `library` needs and the linker cannot find, with the file that needs it.
    pub fn list_missing_dependencies(&self, library: ResolvedLibrary) -> Vec<(String, PathBuf)> {
        Elf::read_without_symbols(&library.canonical_path).map_or_default(|elf| {
            self.walk_dependencies(library, elf, Elf::read_without_symbols)
                .1
        })
    }

    fn walk_dependencies(
        &self,
        program: ResolvedLibrary,
        elf: Elf,
        read_elf: fn(&Path) -> io::Result<Elf>,
    ) -> (Vec<LoadedObject>, Vec<(String, PathBuf)>) {
        let is_secure = program
            .canonical_path
            .metadata()
            .is_ok_and(|metadata| metadata.permissions().mode() & 0o6000 != 0);
        let search = LibrarySearchContext {
            architecture: elf.architecture,
            is_secure,
            ..LibrarySearchContext::default()
        };
        // Symbolic links are resolved only in the `$ORIGIN` of the executable.
        let search = search.create_child_context(&program.canonical_path, &elf);
        let mut pending: VecDeque<(ResolvedLibrary, usize)> = self
            .list_preloaded_libraries(&search)
            .into_iter()
            .map(|library| (library, 0))
            .collect();
        let mut loaded = vec![LoadedObject {
            location: program,
            elf,
            search_context: search,
        }];
        let mut missing = Vec::new();
        let mut names = HashSet::new();
        for file_index in 0..MAX_LIBRARY_COUNT {
            let mut needed_names = loaded
                .get(file_index)
                .map_or_default(|file| file.elf.needed_libraries.clone())
                .into_iter();
            loop {
                while let Some((library, parent)) = pending.pop_front() {
                    let is_new = loaded
                        .iter()
                        .all(|file| file.location.canonical_path != library.canonical_path);
                    if is_new && let Ok(elf) = read_elf(&library.canonical_path) {
                        names.extend(elf.soname.clone());
                        loaded.push(LoadedObject {
                            search_context: loaded[parent]
                                .search_context
                                .create_child_context(&library.path, &elf),
                            location: library,
                            elf,
                        });
                    }
                }
                let Some(name) = needed_names.find(|name| names.insert(name.clone())) else {
                    break;
                };
                match self
                    .find_library(name.as_ref(), &loaded[file_index].search_context)
                    .into_iter()
                    .next()
                {
                    Some(library) => pending.push_back((library, file_index)),
                    None => missing.push((name, loaded[file_index].location.path.clone())),
                }
            }
        }
        (loaded, missing)
    }
}
