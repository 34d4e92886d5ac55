//! The steps by which the dynamic linker searches for a library.

use std::fmt;

use serde::{Serialize, Serializer};

/// Serializes as its display text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SearchStep {
    /// The name contains a directory, so there is no search.
    ExplicitPath,
    PreloadVariable,
    PreloadFile,
    Rpath,
    LibraryPathVariable,
    Runpath,
    Cache,
    DefaultDirectories,
    /// A worker loaded the file, by an unknown step.
    DynamicLinker,
    /// The file was located without the dynamic linker's search.
    NotSearched,
}

impl fmt::Display for SearchStep {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::ExplicitPath => "its path",
            Self::PreloadVariable => "LD_PRELOAD",
            Self::PreloadFile => "/etc/ld.so.preload",
            Self::Rpath => "RPATH",
            Self::LibraryPathVariable => "LD_LIBRARY_PATH",
            Self::Runpath => "RUNPATH",
            Self::Cache => "ld.so.cache",
            Self::DefaultDirectories => "the default folders",
            Self::DynamicLinker => "the dynamic linker",
            Self::NotSearched => "",
        })
    }
}

impl Serialize for SearchStep {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
