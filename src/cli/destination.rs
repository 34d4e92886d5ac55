//! Applies the overwrite policy to a command's output options.

use std::path::{Path, PathBuf};

use super::output::{self, OutputBuffer, PLAIN};
use super::{BuildFlags, CommonOptions};
use crate::output::{OutputError, OutputFile, OutputProducer, OverwritePolicy};
use crate::watch::LoadOptions;

impl CommonOptions {
    pub fn overwrite_policy(&self) -> OverwritePolicy {
        if self.force {
            OverwritePolicy::Force
        } else {
            OverwritePolicy::OwnOutput
        }
    }

    /// The settings file and the drivers count as inputs, besides `inputs`.
    pub fn check_output_path(
        &self,
        path: &Path,
        producer: OutputProducer,
        input_paths: &[PathBuf],
    ) -> anyhow::Result<OutputFile> {
        let settings = self.load_settings()?;
        let drivers = settings.driver_entries.iter().map(|driver| &driver.path);
        let input_paths = input_paths.iter().chain(&settings.file_path).chain(drivers);
        OutputFile::from_checked_path(path, producer, self.overwrite_policy(), input_paths)
            .map_err(add_force_hint)
    }
}

impl BuildFlags {
    /// Lists every input of a kernel file or a spec. `baseline` is the value of `--against`.
    pub fn list_inputs(&self, path: &Path, baseline_path: Option<&Path>) -> Vec<PathBuf> {
        let load_options = self.to_load_options();
        let mut inputs = load_options.list_input_paths(path, None);
        if baseline_path.is_some() {
            inputs.extend(load_options.list_input_paths(path, baseline_path));
        }
        inputs
    }

    pub fn to_load_options(&self) -> LoadOptions {
        let option_sets = self
            .list_variant_options()
            .iter()
            .map(|extra| self.to_compiler_options().merged_with(extra))
            .collect();
        LoadOptions {
            option_sets,
            parameter_values: self.parameter_overrides.clone(),
        }
    }
}

pub fn add_force_hint(error: OutputError) -> anyhow::Error {
    if error.is_forceable() {
        anyhow::anyhow!("{error} (use --force)")
    } else {
        error.into()
    }
}

/// Prints a message about `file`, on standard error if the file itself goes to standard output.
pub fn print_message(file: &OutputFile, message: &str) -> std::io::Result<()> {
    if file.is_stdout() {
        output::print_notice(message);
        return Ok(());
    }
    let mut page = OutputBuffer::default();
    page.write_line([(message, PLAIN)]);
    page.print_to_stdout()
}
