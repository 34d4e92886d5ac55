//! `clscope init`.

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::{ArgGroup, Args};
use serde_json::json;

use super::output::{self, OutputBuffer, PLAIN};
use super::run::CommandRunner;
use super::{BuildFlags, CommonOptions, EXIT_FAILURE, ExitStatusError};
use crate::build::SourceReader;
use crate::profile::init::{self, InitError, InitRequest};
use crate::profile::spec;
use crate::runtime::RunMode;

#[derive(Args)]
#[command(group = ArgGroup::new("mode").required(true))]
pub struct InitArguments {
    /// The kernel file. The spec is written to its directory, and never overwrites a file
    #[arg(value_name = "FILE.cl", group = "mode")]
    file: Option<PathBuf>,
    /// The kernel to describe, in FILE.NAME.yaml [default: the first, in FILE.yaml]
    #[arg(long, value_name = "NAME", requires = "file")]
    kernel: Option<String>,
    /// Write a working kernel and its spec to the current directory
    #[arg(long, value_name = "NAME", group = "mode", ignore_case = true)]
    #[arg(value_parser = init::list_examples())]
    example: Option<String>,
    /// Print the JSON schema of a spec, for editors
    #[arg(long, group = "mode", conflicts_with = "json")]
    schema: bool,
    #[command(flatten)]
    pub options: BuildFlags,
    #[command(flatten)]
    pub common: CommonOptions,
}

/// Returns the path of the new spec.
fn write_spec(
    source_path: &Path,
    kernel_name: Option<String>,
    options: &BuildFlags,
    common: &CommonOptions,
) -> anyhow::Result<PathBuf> {
    let compiler_options = options.to_compiler_options();
    let source = SourceReader::default().read_source(
        source_path,
        &compiler_options,
        &mut Default::default(),
    )?;
    let request = InitRequest {
        source: source.into(),
        kernel_name,
    };
    request.check_spec_path()?;
    let mut run = CommandRunner::start(common, options, RunMode::Build)?;
    run.load_devices()?;
    run.app_state.profiles_mut().write_new_spec(request);
    run.run_until_idle(|_| format!("compiling {}", source_path.display()))?;
    let result = run.app_state.profiles_mut().tasks.new_specs.pop();
    result
        .context("the signature query returned no result")?
        .map_err(|error| match error {
            InitError::Build { .. } => ExitStatusError {
                exit_status: run.interrupt_status.unwrap_or(EXIT_FAILURE),
                message: error.to_string(),
            }
            .into(),
            _ => error.into(),
        })
}

pub fn run_command(
    arguments: &InitArguments,
    options: &BuildFlags,
    common_options: &CommonOptions,
) -> anyhow::Result<u8> {
    let mut page = OutputBuffer::default();
    let (spec_path, next_step) = match (&arguments.file, &arguments.example) {
        (Some(file), _) => (
            write_spec(file, arguments.kernel.clone(), options, common_options)?,
            "Fill in the blank values, then run",
        ),
        (None, Some(example)) => (init::write_example(example)?, "Run"),
        (None, None) => {
            page.write_lines(
                "",
                &serde_json::to_string_pretty(&spec::generate_schema())?,
                &PLAIN,
            );
            page.print_to_stdout()?;
            return Ok(0);
        }
    };
    let path = spec_path.display().to_string();
    page.write_lines(
        "",
        &format!("Wrote {path}. {next_step}: clscope {path}"),
        &PLAIN,
    );
    if common_options.json {
        output::print_json(json!({ "output": path }))?;
    } else {
        page.print_to_stdout()?;
    }
    Ok(0)
}
