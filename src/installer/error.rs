//! Why a driver could not be listed, installed or removed.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum InstallError {
    #[error("there is no data directory; set HOME or XDG_DATA_HOME to an absolute path")]
    NoDataDirectory,
    #[error(
        "micromamba is not on PATH, and conda-forge's drivers need it. Install it with your \
         package manager, or see \
         https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
    )]
    NoMicromamba,
    #[error("dpkg-deb is not on PATH, and .deb files need it. Install the package `dpkg`")]
    NoDpkgDeb,
    #[error("{program} failed with {status}{log_tail}")]
    ToolFailed {
        program: &'static str,
        status: String,
        log_tail: String,
    },
    #[error("`micromamba search {0} --json` printed no package list")]
    InvalidSearchOutput(&'static str),
    #[error(
        "`{0}` is neither a .deb file nor a driver release; expected pocl[=VERSION], \
         intel[=VERSION] or FILE.deb"
    )]
    InvalidOperand(String),
    #[error("conda-forge has no version of {request} for this machine; it has: {}", format_list(.versions))]
    UnknownVersion {
        request: String,
        versions: Vec<String>,
    },
    #[error("clscope has not installed `{id}`; it has installed: {}", format_list(.installed_ids))]
    NotInstalled {
        id: String,
        installed_ids: Vec<String>,
    },
    #[error("refusing to replace {}: clscope did not install it", .0.display())]
    ForeignDirectory(PathBuf),
    #[error("{0} contains no OpenCL driver: no .icd file names one of its libraries")]
    NoDriver(String),
    #[error("{0} and {1} are both drivers; install each with its own command")]
    SeveralDrivers(String, String),
    #[error("{0} is installed from another set of packages; remove it first")]
    DifferentPackages(String),
    #[error("package {0} is specified twice; install each version with its own command")]
    DuplicatePackage(String),
    #[error("{} is not a library for this machine's architecture", .0.display())]
    WrongArchitecture(PathBuf),
    #[error("{package} has /{}, which another package has with a different file type", .path.display())]
    FileConflict { package: String, path: PathBuf },
    #[error("{}. Add the .deb file of each to the command", format_missing_libraries(.0))]
    MissingLibraries(Vec<MissingLibrary>),
    #[error("cancelled")]
    Cancelled,
    #[error("{}: {error}", .path.display())]
    Io { path: PathBuf, error: io::Error },
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MissingLibrary {
    pub soname: String,
    /// The file name of the library that needs it.
    pub dependent_name: String,
}

fn format_list(items: &[String]) -> String {
    if items.is_empty() {
        "none".into()
    } else {
        items.join(", ")
    }
}

fn format_missing_libraries(libraries: &[MissingLibrary]) -> String {
    let descriptions = libraries
        .iter()
        .map(|library| format!("{} (needed by {})", library.soname, library.dependent_name));
    format!(
        "missing libraries: {}",
        Vec::from_iter(descriptions).join(", ")
    )
}

pub(super) trait PathContext<T> {
    fn with_path(self, path: impl Into<PathBuf>) -> Result<T, InstallError>;
}

impl<T> PathContext<T> for io::Result<T> {
    fn with_path(self, path: impl Into<PathBuf>) -> Result<T, InstallError> {
        self.map_err(|error| InstallError::Io {
            path: path.into(),
            error,
        })
    }
}
