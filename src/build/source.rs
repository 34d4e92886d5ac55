//! A kernel file with the headers that it includes, read as one snapshot.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::lexer::{self, TokenKind};
use super::{BuildOptions, Linkage};
use crate::os::paths::normalize_path;
use crate::text;

const MAX_FILE_SIZE: ByteSize = ByteSize::mib(64);
/// Above either limit, the compiler reads headers from their original directories.
const MAX_HEADER_COUNT: usize = 4096;
const MAX_TOTAL_HEADER_BYTES: usize = 64 << 20;
pub(super) const SPIRV_MAGIC: u32 = 0x0723_0203;

#[derive(Clone, Debug, thiserror::Error)]
pub enum SourceError {
    #[error("{path}: {error}")]
    Read {
        path: PathBuf,
        error: Arc<io::Error>,
    },
    #[error("{path}: the path is not UTF-8")]
    NonUtf8Path { path: PathBuf },
    #[error("{path}: neither text nor SPIR-V: contains a NUL byte")]
    NulByte { path: PathBuf },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SourceCode {
    Text(Arc<str>),
    SpirV(#[serde(with = "serde_bytes")] Vec<u8>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    /// The path as the user specified it.
    pub path: PathBuf,
    /// The user's working directory. Headers under it are displayed relative to it.
    pub working_directory: PathBuf,
    pub code: SourceCode,
    pub options: BuildOptions,
    /// The absolute include search path: the file's directory, then the `-I` directories.
    pub include_directories: Vec<PathBuf>,
    /// Keyed by absolute path.
    pub headers: BTreeMap<PathBuf, Arc<str>>,
    /// False if an include cannot be resolved without a preprocessor, or would resolve differently
    /// in a staged copy. The compiler then reads the original directories.
    pub is_self_contained: bool,
    /// Present if the program is compiled and linked, instead of built.
    #[serde(default)]
    pub linkage: Option<Linkage>,
}

impl Source {
    /// A placeholder for a program that was linked or loaded from a binary.
    pub(super) fn create_placeholder() -> Self {
        Self {
            path: "<program>".into(),
            working_directory: PathBuf::new(),
            code: SourceCode::Text("".into()),
            options: BuildOptions::default(),
            include_directories: Vec::new(),
            headers: BTreeMap::new(),
            is_self_contained: true,
            linkage: None,
        }
    }

    /// Finds the copy, in this source's directory, of a header that was compiled at another path.
    pub(super) fn find_header_copy(&self, header: &Path) -> Option<&Path> {
        let is_copy = |path: &&PathBuf| {
            self.include_directories
                .first()
                .and_then(|directory| path.strip_prefix(directory).ok())
                .is_some_and(|name| header.ends_with(name))
        };
        self.headers
            .keys()
            .filter(is_copy)
            .max_by_key(|path| path.as_os_str().len())
            .map(PathBuf::as_path)
    }

    pub fn format_name(&self) -> String {
        self.path.display().to_string()
    }

    pub fn text(&self) -> Option<&str> {
        if let SourceCode::Text(text) = &self.code {
            Some(text)
        } else {
            None
        }
    }

    /// Formats a header's absolute path for diagnostics.
    pub fn format_display_path(&self, header: &Path) -> String {
        match header.strip_prefix(&self.working_directory) {
            Ok(relative) if self.path.is_relative() => relative.display().to_string(),
            _ => header.display().to_string(),
        }
    }

    pub fn iter_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.iter_units()
            .flat_map(|unit| std::iter::once(&unit.path).chain(unit.headers.keys()))
    }

    /// Each unit's main file and then its headers, each with its display path.
    pub fn iter_files(&self) -> impl Iterator<Item = (String, &str)> {
        self.iter_units().flat_map(|unit| {
            let headers = unit
                .headers
                .iter()
                .map(|(path, text)| (unit.format_display_path(path), &**text));
            let main_file = unit.text().map(|text| (unit.format_name(), text));
            main_file.into_iter().chain(headers)
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum IncludeDirective {
    Quoted(PathBuf),
    Angled(PathBuf),
    /// Resolving the file requires a preprocessor.
    Computed,
}

impl IncludeDirective {
    pub fn parse(directive: &str) -> Option<Self> {
        let (name, operands) = lexer::split_directive(directive);
        let extract_delimited = |open, close| {
            Some(PathBuf::from(
                operands.strip_prefix(open)?.split_once(close)?.0,
            ))
        };
        let parse_file_name = || {
            extract_delimited('"', '"')
                .map(Self::Quoted)
                .or_else(|| extract_delimited('<', '>').map(Self::Angled))
        };
        match name {
            "include" => Some(parse_file_name().unwrap_or(Self::Computed)),
            _ => (name == "include_next" || operands.contains("__has_include"))
                .then_some(Self::Computed),
        }
    }

    /// Lists the directory and file name pairs that a compiler tries, in search order.
    pub fn list_search_candidates<'a>(
        &'a self,
        including_directory: &'a Path,
        include_directories: &'a [PathBuf],
    ) -> impl Iterator<Item = (&'a Path, &'a Path)> {
        let (name, local_directory) = match self {
            Self::Quoted(name) => (Some(name), Some(including_directory)),
            Self::Angled(name) => (Some(name), None),
            Self::Computed => (None, None),
        };
        local_directory
            .into_iter()
            .chain(include_directories.iter().map(PathBuf::as_path))
            .filter_map(move |directory| Some((directory, name?.as_path())))
    }
}

struct CachedHeader {
    text: Arc<str>,
    includes: Vec<IncludeDirective>,
    real_path: PathBuf,
}

/// Reads sources. Each header is cached, and shared between them.
#[derive(Default)]
pub struct SourceReader {
    header_cache: HashMap<PathBuf, Option<Arc<CachedHeader>>>,
}

impl SourceReader {
    /// Adds to `dependencies` each path, existing or not, that could affect the result.
    pub fn read_source(
        &mut self,
        path: &Path,
        options: &BuildOptions,
        dependencies: &mut BTreeSet<PathBuf>,
    ) -> Result<Source, SourceError> {
        let to_error = |error| SourceError::Read {
            path: path.into(),
            error: Arc::new(error),
        };
        let base = std::env::current_dir().map_err(to_error)?;
        let source_directory = resolve_real_path(&path.with_file_name("."));
        dependencies.extend(list_watch_paths(path));
        if path.to_str().is_none() || base.to_str().is_none() {
            return Err(SourceError::NonUtf8Path { path: path.into() });
        }
        let bytes = text::read_bytes(path, MAX_FILE_SIZE).map_err(to_error)?;
        let is_spirv = bytes.starts_with(&SPIRV_MAGIC.to_le_bytes())
            || bytes.starts_with(&SPIRV_MAGIC.to_be_bytes());
        let code = if is_spirv {
            SourceCode::SpirV(bytes)
        } else {
            SourceCode::Text(text::decode_bytes(&bytes).into())
        };
        if matches!(&code, SourceCode::Text(text) if text.contains('\0')) {
            return Err(SourceError::NulByte { path: path.into() });
        }
        let include_directories = std::iter::once(source_directory)
            .chain(
                options
                    .include_directories
                    .iter()
                    .map(|directory| resolve_real_path(directory)),
            )
            .collect();
        let mut source = Source {
            path: path.to_owned(),
            working_directory: base,
            code,
            options: options.clone(),
            include_directories,
            headers: BTreeMap::new(),
            is_self_contained: true,
            linkage: None,
        };
        self.collect_headers(&mut source, dependencies);
        Ok(source)
    }

    /// Follows every include, ignoring conditionals: an unused header has no effect.
    fn collect_headers(&mut self, source: &mut Source, dependencies: &mut BTreeSet<PathBuf>) {
        let pair_with_directory = |directory: &Path, includes: &[IncludeDirective]| -> Vec<_> {
            includes
                .iter()
                .map(|include| (directory.to_owned(), include.clone()))
                .collect()
        };
        let mut pending = pair_with_directory(
            &source.include_directories[0],
            &find_includes(source.text().unwrap_or_default()),
        );
        let mut real_paths = BTreeSet::new();
        let mut total_bytes = 0;
        while let Some((directory, include)) = pending.pop() {
            source.is_self_contained &= include != IncludeDirective::Computed;
            let mut resolved = None;
            for (search_directory, name) in
                include.list_search_candidates(&directory, &source.include_directories)
            {
                let candidate = search_directory.join(name);
                let path = normalize_path(&candidate);
                dependencies.insert(path.clone());
                if let Some(header) = self.load_header(&candidate) {
                    source.is_self_contained &= !escapes_staged_tree(search_directory, name);
                    resolved = Some((path, header));
                    break;
                }
            }
            let Some((path, header)) = resolved else {
                continue;
            };
            if source.headers.contains_key(&path) {
                continue;
            }
            total_bytes += header.text.len();
            if source.headers.len() == MAX_HEADER_COUNT || total_bytes > MAX_TOTAL_HEADER_BYTES {
                source.is_self_contained = false;
                return;
            }
            // Two copies of one file would defeat `#pragma once`.
            source.is_self_contained &= real_paths.insert(header.real_path.clone());
            dependencies.insert(header.real_path.clone());
            pending.extend(pair_with_directory(
                path.parent().unwrap_or(&path),
                &header.includes,
            ));
            source.headers.insert(path, header.text.clone());
        }
    }

    fn load_header(&mut self, path: &Path) -> Option<Arc<CachedHeader>> {
        let read = || {
            let text = text::read_text(path, MAX_FILE_SIZE).ok()?;
            let real_path = path
                .canonicalize()
                .ok()
                .filter(|path| path.to_str().is_some())?;
            Some(Arc::new(CachedHeader {
                includes: find_includes(&text),
                text: text.into(),
                real_path,
            }))
        };
        self.header_cache
            .entry(path.to_owned())
            .or_insert_with(read)
            .clone()
    }
}

/// Returns the canonical path, or the normalized absolute path if it does not exist.
fn resolve_real_path(path: &Path) -> PathBuf {
    path.canonicalize()
        .unwrap_or_else(|_| normalize_path(&std::path::absolute(path).unwrap_or_default()))
}

/// Returns the paths at which a write to the file is reported: its own, and its symlink target.
pub fn list_watch_paths(path: &Path) -> [PathBuf; 2] {
    [
        resolve_real_path(&path.with_file_name(".")).join(path.file_name().unwrap_or_default()),
        resolve_real_path(path),
    ]
}

/// Whether `name` would not resolve in a staged copy: it is absolute, or has a `..` that is not
/// leading or that reaches the root.
fn escapes_staged_tree(directory: &Path, name: &Path) -> bool {
    let count_parent_components = |path: &Path| {
        path.components()
            .filter(|part| part.as_os_str() == "..")
            .count()
    };
    name.is_absolute()
        || count_parent_components(name) != count_parent_components(&normalize_path(name))
        || count_parent_components(name) >= directory.components().count()
}

fn find_includes(text: &str) -> Vec<IncludeDirective> {
    let directives = lexer::tokenize(text).filter(|(token, _)| *token == TokenKind::Directive);
    directives
        .filter_map(|(_, span)| IncludeDirective::parse(&text[span]))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::make_source as read;

    #[test]
    fn resolves_includes_in_compiler_search_order() {
        let (root, source, dependencies) = read(&[
            (
                "src/k.cl",
                "#include \"a.h\"\n/*\n#include \"no.h\"\n*/ # include <b.h> // x\n\
                 #include \"later.h\"",
            ),
            ("src/no.h", ""),
            (
                "inc/a.h",
                "#include \"b.h\"\n#include \"../up.h\"\n#include \"a.h\"",
            ),
            ("inc/b.h", ""),
            ("up.h", ""),
        ]);
        let headers: Vec<_> = source
            .headers
            .keys()
            .map(|path| path.strip_prefix(&root).unwrap())
            .collect();
        assert_eq!(headers, ["inc/a.h", "inc/b.h", "up.h"].map(Path::new));
        assert!(source.is_self_contained);
        for missing in ["src/later.h", "inc/later.h", "src/a.h"] {
            assert!(dependencies.contains(&root.join(missing)), "{missing}");
        }
    }

    #[test]
    fn a_computed_include_is_not_self_contained() {
        assert!(!read(&[("k.cl", "#include HEADER")]).1.is_self_contained);
    }
}
