//! Runs a spec's commands, once the user has allowed them.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Spec;
use super::commands::{
    CommandOutput, CommandOutputs, GENERATE_KEY, REFERENCE_KEY, SpecCommands, UserCommand,
};
use crate::build::SourceReader;
use crate::data_type::DataType;
use crate::os::{self, ScratchDirectory, ShellCommand};
use crate::outcome::Failure;
use crate::profile::npy::{format_file_name, write_array};
use crate::profile::plan::{ArgumentValue, PlanArgument};
use crate::profile::run::generate_initial_data;
use crate::runtime::CancellationCheck;
use crate::text;
use crate::yaml::{ValidationError, YamlError};

const COMMAND_TIMEOUT: Duration = Duration::from_mins(10);
const POLL_INTERVAL: Duration = Duration::from_millis(5);
const MAX_LOG_TAIL_BYTES: u64 = 2000;
const MAX_LOG_TAIL_LINE_COUNT: usize = 8;

#[derive(Debug, thiserror::Error)]
enum CommandError {
    #[error("cannot be run: {0}")]
    Io(#[from] io::Error),
    #[error("cannot be run, as input generation failed: {0}")]
    InputGeneration(#[from] Failure),
    #[error("was cancelled")]
    Cancelled,
    #[error("exceeded the timeout of {} s", COMMAND_TIMEOUT.as_secs())]
    TimedOut,
    #[error("failed with {status}{log_tail}")]
    Failed { status: String, log_tail: String },
}

impl Spec {
    /// Returns the commands if they have not run. No plan can be created until they have.
    pub fn get_pending_commands(&self) -> Option<&SpecCommands> {
        self.find_pending_key().map(|_| &self.commands)
    }

    pub fn commands(&self) -> &SpecCommands {
        &self.commands
    }

    /// A plan refers to these files, so it must not outlive them.
    pub fn command_outputs(&self) -> &CommandOutputs {
        &self.command_outputs
    }

    pub(super) fn find_pending_key(&self) -> Option<&'static str> {
        if self.commands.generate_command.is_some()
            && self.command_outputs.generator_output.is_none()
        {
            Some(GENERATE_KEY)
        } else if self.commands.reference_command.is_some()
            && self.command_outputs.reference_output.is_none()
        {
            Some(REFERENCE_KEY)
        } else {
            None
        }
    }

    /// Returns this spec with its commands' files. Those of `previous` are reused if nothing that
    /// they depend on has changed. The caller must have the user's permission.
    pub fn run_commands(
        &self,
        previous_outputs: &CommandOutputs,
        is_cancelled: CancellationCheck,
    ) -> Result<Self, YamlError> {
        let reload = |outputs: &CommandOutputs| {
            let (reader, dependencies) = (&mut SourceReader::default(), &mut BTreeSet::new());
            Self::from_text(
                &self.path,
                self.yaml_text.clone(),
                &self.overrides,
                outputs,
                reader,
                dependencies,
            )
        };
        let constants = self.parameter_space.list_numeric_constants();
        let run = |command: &UserCommand,
                   inputs: Option<&[PlanArgument]>,
                   cached: &Option<Arc<CommandOutput>>,
                   key_path| {
            let cache_key = format!("{constants:?} {inputs:?}");
            if let Some(cached) = cached
                && (&cached.command, &cached.cache_key) == (command, &cache_key)
            {
                return Ok(cached.clone());
            }
            let directory =
                run_command(command, &constants, inputs, is_cancelled).map_err(|error| {
                    let message = format!("`{}` {error}", command.command_line);
                    self.locate_error(ValidationError::new(key_path, message))
                })?;
            let command = command.clone();
            Ok(Arc::new(CommandOutput {
                cache_key,
                command,
                directory,
            }))
        };
        let mut outputs = CommandOutputs::default();
        if let Some(command) = &self.commands.generate_command {
            outputs.generator_output = Some(run(
                command,
                None,
                &previous_outputs.generator_output,
                GENERATE_KEY,
            )?);
        }
        if let Some(command) = &self.commands.reference_command {
            let inputs = reload(&outputs)?.default_configuration;
            let inputs = inputs.map(|(_, program)| program.args);
            outputs.reference_output = Some(run(
                command,
                inputs.as_deref(),
                &previous_outputs.reference_output,
                REFERENCE_KEY,
            )?);
        }
        // A script that was edited meanwhile has not been allowed.
        Ok(Self {
            commands: self.commands.clone(),
            ..reload(&outputs)?
        })
    }
}

/// Returns the directory with the command's outputs.
fn run_command(
    command: &UserCommand,
    constants: &[(String, String)],
    inputs: Option<&[PlanArgument]>,
    is_cancelled: CancellationCheck,
) -> Result<ScratchDirectory, CommandError> {
    let (input_directory, output_directory) = (ScratchDirectory::new()?, ScratchDirectory::new()?);
    let mut variables: Vec<(String, OsString)> =
        vec![("CLSCOPE_OUTPUT_DIR".into(), output_directory.path().into())];
    let to_variable =
        |(name, value): &(String, String)| (format!("CLSCOPE_CONSTANT_{name}"), value.into());
    variables.extend(constants.iter().map(to_variable));
    if let Some(args) = inputs {
        write_inputs(args, input_directory.path())?;
        variables.push(("CLSCOPE_INPUT_DIR".into(), input_directory.path().into()));
    }
    let mut log_file = tempfile::tempfile()?;
    let UserCommand {
        command_line,
        working_directory,
        ..
    } = command;
    let mut process = ShellCommand::spawn(
        command_line,
        working_directory,
        &variables,
        log_file.try_clone()?,
    )?;
    let started_at = Instant::now();
    let status = loop {
        if let Some(status) = process.poll_exit_status()? {
            break status;
        } else if is_cancelled() {
            return Err(CommandError::Cancelled);
        } else if started_at.elapsed() > COMMAND_TIMEOUT {
            return Err(CommandError::TimedOut);
        }
        std::thread::sleep(POLL_INTERVAL);
    };
    drop(process);
    if status.success() {
        return Ok(output_directory);
    }
    let tail_offset = log_file
        .metadata()?
        .len()
        .saturating_sub(MAX_LOG_TAIL_BYTES);
    log_file.seek(SeekFrom::Start(tail_offset))?;
    let mut log = Vec::new();
    log_file.take(MAX_LOG_TAIL_BYTES).read_to_end(&mut log)?;
    let log = String::from_utf8_lossy(&log);
    let lines: Vec<&str> = log.trim_end().lines().collect();
    let lines = lines[lines.len().saturating_sub(MAX_LOG_TAIL_LINE_COUNT)..].iter();
    Err(CommandError::Failed {
        status: os::describe_exit(status),
        log_tail: lines
            .map(|line| format!("\n  {}", text::escape_controls(line)))
            .collect(),
    })
}

/// Writes each value, and each memory object that has initial data.
fn write_inputs(args: &[PlanArgument], directory: &Path) -> Result<(), CommandError> {
    for argument in args {
        let path = directory.join(format_file_name(&argument.name));
        match &argument.value {
            ArgumentValue::Scalar(DataType::Bytes, bytes) => {
                write_array(&path, &DataType::Bytes, &[bytes.len()], bytes)?
            }
            ArgumentValue::Scalar(data_type, bytes) => write_array(&path, data_type, &[], bytes)?,
            ArgumentValue::MemoryObject(memory) if memory.fill_pattern.has_data() => {
                let bytes = generate_initial_data(memory)?;
                write_array(
                    &path,
                    &memory.element_type,
                    &memory.get_array_shape(),
                    &bytes,
                )?;
            }
            _ => {}
        }
    }
    Ok(())
}
