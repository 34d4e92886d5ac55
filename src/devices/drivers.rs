//! Driver discovery, from the loaders' search paths and the user's entries. Loads no library.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use bytesize::ByteSize;

use crate::config::DriverEntry;
use crate::os::paths::{PREFIX_VENDOR_DIRECTORIES, SYSTEM_VENDOR_DIRECTORIES};
use crate::text;

const MAX_ICD_FILE_SIZE: ByteSize = ByteSize::kib(64);

#[derive(Debug, thiserror::Error)]
pub enum DriverDiscoveryError {
    #[error(
        "driver {0}: {1}. Expected an .icd file, a library, a directory of .icd files or an \
         install prefix"
    )]
    InaccessiblePath(PathBuf, io::Error),
    #[error(
        "driver {}: no .icd file in this directory or under {}",
        .0.display(),
        PREFIX_VENDOR_DIRECTORIES.join(", ")
    )]
    EmptyDirectory(PathBuf),
}

/// Why a [`Driver`] has no library path.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LibraryPathError {
    /// Holds the parts of an [`io::Error`], which is neither `Clone` nor `PartialEq`.
    #[error("cannot read the .icd file: {description}")]
    UnreadableIcdFile {
        kind: io::ErrorKind,
        description: String,
    },
    #[error("the .icd file contains no library path")]
    EmptyIcdFile,
    #[error("no driver library is specified")]
    Unspecified,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Driver {
    /// The file or environment variable that registers the driver.
    pub registration_source: String,
    /// A path or a bare soname.
    pub library_path: Result<PathBuf, LibraryPathError>,
    pub label: Option<String>,
    pub environment_variables: BTreeMap<String, String>,
}

impl Driver {
    fn new(registration_source: String, library_path: Result<PathBuf, LibraryPathError>) -> Self {
        Self {
            registration_source,
            library_path,
            label: None,
            environment_variables: BTreeMap::new(),
        }
    }

    /// A placeholder for a worker that loads only the loader.
    pub fn without_library() -> Self {
        Self::new(String::new(), Err(LibraryPathError::Unspecified))
    }

    /// `path` is an `.icd` file or a library.
    pub fn from_file(path: &Path) -> Self {
        let library = if is_icd_file(path) {
            read_icd_file(path)
        } else {
            Ok(path.to_owned())
        };
        Self::new(path.display().to_string(), library)
    }
}

/// Returns the drivers of `entries`, then the system's. `get_variable` reads the environment.
pub fn find_drivers(
    entries: &[DriverEntry],
    includes_system_drivers: bool,
    get_variable: impl Fn(&str) -> Option<OsString>,
) -> Result<Vec<Driver>, DriverDiscoveryError> {
    let mut drivers = Vec::new();
    for entry in entries {
        let entry_drivers = find_drivers_in_path(&entry.path)?;
        drivers.extend(entry_drivers.into_iter().map(|driver| Driver {
            label: entry.label.clone(),
            environment_variables: entry.environment_variables.clone(),
            ..driver
        }));
    }
    if includes_system_drivers {
        drivers.extend(find_system_drivers(|name| {
            get_variable(name).filter(|value| !value.is_empty())
        }));
    }
    // A user entry overrides the system entry for the same file, so that it can set `env`.
    let mut unique: Vec<Driver> = Vec::new();
    for driver in drivers {
        let has_no_overrides = driver.environment_variables.is_empty() && driver.label.is_none();
        let is_duplicate = |previous: &Driver| {
            *previous == driver
                || (has_no_overrides
                    && previous.registration_source == driver.registration_source
                    && previous.library_path == driver.library_path)
        };
        if !unique.iter().any(is_duplicate) {
            unique.push(driver);
        }
    }
    Ok(unique)
}

fn find_drivers_in_path(input_path: &Path) -> Result<Vec<Driver>, DriverDiscoveryError> {
    let make_error = |error| DriverDiscoveryError::InaccessiblePath(input_path.to_owned(), error);
    let path = std::path::absolute(input_path).map_err(make_error)?;
    if !path.metadata().map_err(make_error)?.is_dir() {
        return Ok(vec![Driver::from_file(&path)]);
    }
    let directories = std::iter::once(path.clone())
        .chain(PREFIX_VENDOR_DIRECTORIES.map(|directory| path.join(directory)));
    let drivers: Vec<Driver> = directories
        .flat_map(|directory| find_drivers_in_directory(&directory))
        .collect();
    if drivers.is_empty() {
        Err(DriverDiscoveryError::EmptyDirectory(input_path.to_owned()))
    } else {
        Ok(drivers)
    }
}

/// The union of what ocl-icd, the Khronos loader and CUDA's loader would load.
fn find_system_drivers(get_variable: impl Fn(&str) -> Option<OsString>) -> Vec<Driver> {
    let directories: Vec<PathBuf> = match get_variable("OPENCL_VENDOR_PATH") {
        Some(directory) => vec![directory.into()],
        None => {
            let mut directories = Vec::from(SYSTEM_VENDOR_DIRECTORIES.map(PathBuf::from));
            directories.extend(super::loader_directory::find_vendor_directory(
                &get_variable,
            ));
            directories
        }
    };
    let mut drivers = match get_variable("OCL_ICD_VENDORS").map(PathBuf::from) {
        None => directories
            .iter()
            .flat_map(|directory| find_drivers_in_directory(&make_absolute_path(directory)))
            .collect(),
        Some(path) if path.is_dir() => find_drivers_in_directory(&make_absolute_path(&path)),
        // ocl-icd resolves a bare file name against the vendor directory.
        Some(path) if is_icd_file(&path) && is_bare_file_name(&path) => {
            vec![Driver::from_file(&make_absolute_path(
                &directories[0].join(path),
            ))]
        }
        Some(path) => vec![resolve_variable_entry("OCL_ICD_VENDORS", path)],
    };
    let libraries = get_variable("OCL_ICD_FILENAMES").unwrap_or_default();
    let library_paths =
        std::env::split_paths(&libraries).filter(|path| !path.as_os_str().is_empty());
    drivers.extend(library_paths.map(|path| resolve_variable_entry("OCL_ICD_FILENAMES", path)));
    drivers
}

fn resolve_variable_entry(variable_name: &str, path: PathBuf) -> Driver {
    if is_icd_file(&path) {
        return Driver::from_file(&make_absolute_path(&path));
    }
    Driver::new(
        variable_name.into(),
        Ok(if is_bare_file_name(&path) {
            path
        } else {
            make_absolute_path(&path)
        }),
    )
}

fn find_drivers_in_directory(directory: &Path) -> Vec<Driver> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut files: Vec<PathBuf> = entries
        .map(|entry| entry.path())
        .filter(|path| is_icd_file(path))
        .collect();
    files.sort();
    files.iter().map(|file| Driver::from_file(file)).collect()
}

fn read_icd_file(path: &Path) -> Result<PathBuf, LibraryPathError> {
    let content = text::read_text(path, MAX_ICD_FILE_SIZE).map_err(|error| {
        LibraryPathError::UnreadableIcdFile {
            kind: error.kind(),
            description: error.to_string(),
        }
    })?;
    let library = Path::new(parse_library_path(&content).ok_or(LibraryPathError::EmptyIcdFile)?);
    // Unlike a loader, never resolve a relative path against the working directory.
    Ok(if is_bare_file_name(library) {
        library.to_owned()
    } else {
        path.with_file_name("").join(library)
    })
}

fn parse_library_path(content: &str) -> Option<&str> {
    content
        .split(['\n', '\r', '\0'])
        .map(str::trim)
        .find(|line| !line.is_empty() && !line.starts_with('#'))
}

pub fn is_icd_file(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("icd"))
}

fn is_bare_file_name(path: &Path) -> bool {
    path.parent() == Some(Path::new(""))
}

fn make_absolute_path(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn list_libraries(entries: &[DriverEntry], variables: &[(&str, &Path)]) -> Vec<String> {
        let get_variable = |name: &str| {
            variables
                .iter()
                .find(|(key, _)| *key == name)
                .map(|(_, value)| value.into())
        };
        let format_library = |driver: Driver| {
            driver
                .library_path
                .map_or_else(|error| error.to_string(), |path| path.display().to_string())
        };
        find_drivers(entries, true, get_variable)
            .unwrap()
            .into_iter()
            .map(format_library)
            .collect()
    }

    #[test]
    fn interprets_environment_variables_like_loaders() {
        let temporary = tempfile::tempdir().unwrap();
        let directory = temporary.path();
        fs::write(directory.join("a.icd"), "\u{feff}liba.so.1\r\n").unwrap();
        fs::write(directory.join("b.icd"), "lib/libb.so").unwrap();
        fs::write(directory.join("c.icd"), "\n").unwrap();
        fs::write(directory.join("d.icd.off"), "libd.so").unwrap();
        let resolved_path = directory.join("lib/libb.so").display().to_string();

        let both_variables = [
            ("OCL_ICD_VENDORS", directory),
            ("OCL_ICD_FILENAMES", Path::new("libx.so::/opt/liby.so")),
        ];
        assert_eq!(
            list_libraries(&[], &both_variables),
            [
                "liba.so.1",
                &resolved_path,
                "the .icd file contains no library path",
                "libx.so",
                "/opt/liby.so"
            ]
        );
        assert_eq!(
            list_libraries(&[], &[("OCL_ICD_VENDORS", &directory.join("a.icd"))]),
            ["liba.so.1"]
        );
        assert_eq!(
            list_libraries(&[], &[("OCL_ICD_VENDORS", Path::new("libz.so"))]),
            ["libz.so"]
        );
        let by_name = [
            ("OPENCL_VENDOR_PATH", directory),
            ("OCL_ICD_VENDORS", Path::new("b.icd")),
        ];
        assert_eq!(list_libraries(&[], &by_name), [resolved_path]);
    }

    #[test]
    fn user_entry_overrides_system_entry_for_same_file() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("a.icd");
        fs::write(&path, "liba.so").unwrap();
        let entry = DriverEntry {
            path,
            label: None,
            environment_variables: [("A".into(), "1".into())].into(),
        };
        assert_eq!(
            list_libraries(&[entry], &[("OCL_ICD_VENDORS", directory.path())]),
            ["liba.so"]
        );
    }

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn ignores_whitespace_around_library_path(
            prefix in "[ \t\r\n]*",
            name in "[a-z/][a-z/. ]*[a-z]",
            suffix in "[ \t\r\n\0]*",
        ) {
            let content = format!("{prefix}{name}{suffix}");
            prop_assert_eq!(parse_library_path(&content), Some(name.as_str()));
        }
    }
}
