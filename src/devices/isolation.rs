//! Builds an environment in which a program loads only the selected drivers, with any loader.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use indexmap::IndexMap;
use xxhash_rust::xxh3::xxh3_64;

use super::{Driver, gcc_runtime};
use crate::os::{self, DynamicLinker, ResolvedLibrary, SearchStep, SystemReader};

/// The first two would add drivers, and the last would select a platform that is not loaded.
const REMOVED_VARIABLES: [&str; 3] = [
    "OCL_ICD_FILENAMES",
    "OPENCL_VENDOR_PATH",
    "OCL_ICD_DEFAULT_PLATFORM",
];

/// Why an [`IsolatedEnvironment`] cannot be written as a shell command line.
#[derive(Debug, thiserror::Error)]
pub enum ShellLineError {
    #[error("the value of {name} is not printable text")]
    UnprintableValue { name: String },
    #[error("`{name}` is not a valid shell variable name")]
    InvalidVariableName { name: String },
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A set of changes to environment variables.
#[derive(Clone, Debug, PartialEq)]
pub struct IsolatedEnvironment {
    /// A variable without a value is removed.
    variable_values: IndexMap<String, Option<OsString>>,
    /// Paths to prepend to a dynamic linker variable, such as `LD_PRELOAD`.
    prepended_paths: Vec<(&'static str, PathBuf)>,
}

/// Populates a directory that outlives this process, since a shell's variables refer to it.
fn populate_persistent_directory<T>(
    subdirectory_name: &str,
    key_path: &Path,
    populate_directory: impl Fn(&Path) -> io::Result<T>,
) -> io::Result<T> {
    let name = format!(
        "{subdirectory_name}/{:016x}",
        xxh3_64(key_path.as_os_str().as_encoded_bytes())
    );
    match os::paths::get_data_directory().map(|data| populate_directory(&data.join(name))) {
        Some(Ok(result)) => Ok(result),
        // Containers and build nodes often have no writable home directory.
        _ => populate_directory(&tempfile::tempdir()?.keep()),
    }
}

impl Driver {
    /// Returns the shell command line that restricts a shell's programs to this driver.
    pub fn build_shell_line(&self) -> Result<String, ShellLineError> {
        self.build_isolation(None)?.to_shell_line()
    }

    /// Builds the environment for `program`, or with `None` for any program that a shell runs.
    pub fn build_isolation(&self, program: Option<&Path>) -> io::Result<IsolatedEnvironment> {
        let library = self
            .library_path
            .as_deref()
            .map_err(|error| io::Error::other(error.clone()))?;
        let base = populate_persistent_directory("vendors", library, |directory| {
            self.build_isolation_in(directory, &[library.into()])
        })?;
        base.with_runtime_libraries(std::slice::from_ref(self), program)
    }

    /// Registers `libraries` in the absolute `directory`, and adds this driver's `env`.
    pub fn build_isolation_in(
        &self,
        directory: &Path,
        libraries: &[PathBuf],
    ) -> io::Result<IsolatedEnvironment> {
        fs::create_dir_all(directory)?;
        for (number, library) in libraries.iter().enumerate() {
            let file = directory.join(format!("{number:02}.icd"));
            let line = [library.as_os_str().as_encoded_bytes(), b"\n"].concat();
            match fs::read(&file) {
                Ok(content) if content == line => {}
                // An atomic rename prevents a concurrent loader from reading a partial line.
                _ => {
                    let temporary_file = tempfile::NamedTempFile::new_in(directory)?;
                    fs::write(&temporary_file, line)?;
                    temporary_file.persist(file)?;
                }
            }
        }
        // Only a directory with a trailing slash is supported by all of ocl-icd, the Khronos loader
        // and CUDA's loader.
        let vendors = ("OCL_ICD_VENDORS".into(), Some(directory.join("").into()));
        let driver_variables = self
            .environment_variables
            .iter()
            .map(|(name, value)| (name.clone(), Some(value.into())));
        let values = driver_variables
            .chain([vendors])
            .chain(REMOVED_VARIABLES.map(|name| (name.into(), None)))
            .collect();
        Ok(IsolatedEnvironment {
            variable_values: values,
            prepended_paths: Vec::new(),
        })
    }
}

impl IsolatedEnvironment {
    /// Adds the newer GCC runtime libraries that `drivers` need to load inside `program`.
    pub fn with_runtime_libraries(
        mut self,
        drivers: &[Driver],
        program: Option<&Path>,
    ) -> io::Result<Self> {
        let mut system = SystemReader::from_environment();
        system.environment_variables.extend(
            drivers
                .iter()
                .flat_map(|driver| driver.environment_variables.clone()),
        );
        let linker = DynamicLinker::new(&system);
        let program = program.and_then(|name| {
            ResolvedLibrary::from_path(system.find_executable(name), SearchStep::NotSearched)
        });
        for library in gcc_runtime::find_outdated_runtimes(
            &linker,
            drivers,
            &program
                .map_or_default(|executable| linker.load_dependencies_without_symbols(executable)),
        ) {
            self.add_runtime_library(&library)?;
        }
        Ok(self)
    }

    /// Uses a directory with one symlink, since the driver's directory would shadow other
    /// libraries.
    fn add_runtime_library(&mut self, library: &gcc_runtime::OutdatedRuntime) -> io::Result<()> {
        let target = std::path::absolute(&library.driver_copy.path)?;
        let directory = populate_persistent_directory("runtimes", &target, |directory| {
            fs::create_dir_all(directory)?;
            match os::create_symlink(&target, directory.join(library.soname)) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
                _ => Ok(directory.to_owned()),
            }
        })?;
        match library.program_copy.search_step {
            // Only a preload overrides an RPATH. It is not the default, since AddressSanitizer
            // rejects any preload.
            SearchStep::Rpath => self.prepend_path("LD_PRELOAD", directory.join(library.soname)),
            _ => self.prepend_path("LD_LIBRARY_PATH", directory),
        }
        Ok(())
    }

    pub fn prepend_path(&mut self, variable_name: &'static str, path: PathBuf) {
        self.prepended_paths.push((variable_name, path));
    }

    /// Returns each changed variable with its value for a child of this process.
    pub fn resolve_variables(&self) -> Vec<(OsString, Option<OsString>)> {
        let mut values = self.variable_values.clone();
        for (name, path) in &self.prepended_paths {
            let value = values
                .entry(name.to_string())
                .or_insert_with(|| env::var_os(name));
            let mut paths = OsString::from(path);
            // An empty entry would mean the working directory.
            if let Some(previous) = value.take().filter(|previous| !previous.is_empty()) {
                paths.push(":");
                paths.push(previous);
            }
            *value = Some(paths);
        }
        values
            .into_iter()
            .map(|(name, value)| (name.into(), value))
            .collect()
    }

    pub fn apply_to_command(&self, command: &mut Command) {
        for (name, value) in self.resolve_variables() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
    }

    /// Formats the changes as one POSIX shell command line.
    pub fn to_shell_line(&self) -> Result<String, ShellLineError> {
        let to_printable = |name: &str, value: &OsStr| {
            let text = value
                .to_str()
                .filter(|text| !text.contains(crate::text::is_unprintable));
            text.map(String::from)
                .ok_or_else(|| ShellLineError::UnprintableValue { name: name.into() })
        };
        let mut assignments = Vec::new();
        let mut removed = Vec::new();
        for (name, value) in &self.variable_values {
            let is_identifier = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            if !is_identifier || !name.starts_with(|c: char| !c.is_ascii_digit()) {
                return Err(ShellLineError::InvalidVariableName { name: name.clone() });
            }
            match value {
                None => removed.push(name.as_str()),
                Some(value) => assignments.push(format!(
                    "{name}={}",
                    quote_for_shell(to_printable(name, value)?)
                )),
            }
        }
        let mut commands = vec![
            format!("export {}", assignments.join(" ")),
            format!("unset {}", removed.join(" ")),
        ];
        for (name, path) in &self.prepended_paths {
            commands.push(format_prepend_command(
                name,
                to_printable(name, path.as_ref())?,
            ));
        }
        Ok(commands.join("; "))
    }
}

/// Returns the shell command that prepends `path` to the colon-separated `variable_name`.
pub fn format_prepend_command(variable_name: &str, path: impl AsRef<Path>) -> String {
    format!(
        "export {variable_name}={}\"${{{variable_name}:+:${variable_name}}}\"",
        quote_for_shell(path)
    )
}

/// Quotes `argument` for a POSIX shell.
pub fn quote_for_shell(argument: impl AsRef<Path>) -> String {
    let argument = argument.as_ref().to_string_lossy().replace('\0', "");
    shlex::try_quote(&argument).unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shell_line_quotes_every_value() {
        let temporary = tempfile::tempdir().unwrap();
        let directory = temporary.path().join("it's $HOME");
        let value = "a b; `touch x` $(y) \"z\" !";
        let env = [
            ("MODE".into(), value.into()),
            ("LIST".into(), "rest".into()),
        ]
        .into();
        let mut driver = Driver {
            environment_variables: env,
            ..crate::testing::make_driver("a")
        };
        let mut isolation = driver
            .build_isolation_in(&directory, &["liba.so".into()])
            .unwrap();
        isolation.prepend_path("LIST", value.into());
        isolation.prepend_path("EMPTY", "alone".into());

        let script =
            "cat \"$OCL_ICD_VENDORS\"*; echo \"$MODE|${OCL_ICD_FILENAMES-unset}|$LIST|$EMPTY\"";
        let mut evaluated = Command::new("sh");
        let mut applied = Command::new("sh");
        evaluated.args([
            "-c",
            &format!("{}; {script}", isolation.to_shell_line().unwrap()),
        ]);
        evaluated.env("OCL_ICD_FILENAMES", "libb.so");
        isolation.apply_to_command(
            applied
                .args(["-c", script])
                .env("OCL_ICD_FILENAMES", "libb.so"),
        );
        for mut command in [evaluated, applied] {
            let printed = String::from_utf8(command.output().unwrap().stdout).unwrap();
            assert_eq!(
                printed,
                format!("liba.so\n{value}|unset|{value}:rest|alone\n")
            );
        }

        driver
            .environment_variables
            .insert("A;B".into(), String::new());
        assert!(
            driver
                .build_isolation_in(&directory, &[])
                .unwrap()
                .to_shell_line()
                .unwrap_err()
                .to_string()
                .contains("`A;B`")
        );
    }
}
