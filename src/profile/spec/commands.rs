//! The shell commands that a spec names. Reading a spec never runs them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytesize::ByteSize;

use super::context::SpecContext;
use super::file::SpecFile;
use crate::build::list_watch_paths;
use crate::os::ScratchDirectory;
use crate::profile::npy::{ArrayFile, format_file_name};
use crate::text;
use crate::yaml::{ValidationError, ensure_valid};

pub const GENERATE_KEY: &str = "generate";
pub const REFERENCE_KEY: &str = "expect/command";
/// The user must be able to read all of a command before allowing it.
const MAX_COMMAND_LENGTH: usize = 400;
const MAX_SCRIPT_SIZE: ByteSize = ByteSize::mib(1);
const SCRIPT_EXTENSIONS: &str = "py sh jl m R pl rb js lua c cc cpp rs go";

/// What a user allows. Any difference needs a new permission.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SpecCommands {
    pub generate_command: Option<UserCommand>,
    pub reference_command: Option<UserCommand>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct UserCommand {
    pub command_line: String,
    pub working_directory: PathBuf,
    /// The contents of the scripts that the command line names.
    script_contents: Vec<Arc<[u8]>>,
}

/// The files that one command has written. They are deleted with the last reference to this.
pub struct CommandOutput {
    /// Everything that the files depend on.
    pub(super) cache_key: String,
    pub(super) command: UserCommand,
    pub(super) directory: ScratchDirectory,
}

#[derive(Clone, Default)]
pub struct CommandOutputs {
    pub(super) generator_output: Option<Arc<CommandOutput>>,
    pub(super) reference_output: Option<Arc<CommandOutput>>,
}

impl std::fmt::Debug for CommandOutputs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CommandOutputs").finish_non_exhaustive()
    }
}

impl SpecCommands {
    pub(super) fn from_file(
        file: &SpecFile,
        context: &mut SpecContext,
    ) -> Result<Self, ValidationError> {
        let expect = file.expectation.as_ref();
        let mut parse = |command_line: Option<&String>, key_path| {
            let command = command_line.map(|line| UserCommand::new(line, key_path, context));
            command.transpose()
        };
        Ok(Self {
            generate_command: parse(file.generate_command.as_ref(), GENERATE_KEY)?,
            reference_command: parse(
                expect.and_then(|expect| expect.reference_command.as_ref()),
                REFERENCE_KEY,
            )?,
        })
    }

    pub fn list_command_lines(&self) -> impl Iterator<Item = &str> {
        let commands = self.generate_command.iter().chain(&self.reference_command);
        commands.map(|command| command.command_line.as_str())
    }
}

impl UserCommand {
    fn new(
        command_line: &str,
        key_path: &str,
        context: &mut SpecContext,
    ) -> Result<Self, ValidationError> {
        let command_line = command_line.trim();
        ensure_valid(
            (1..=MAX_COMMAND_LENGTH).contains(&command_line.len())
                && !command_line.contains(text::is_unprintable),
            key_path,
            format!(
                "expected one line of 1 to {MAX_COMMAND_LENGTH} bytes; \
                 put a longer command in a script"
            ),
        )?;
        let working_directory = std::path::absolute(context.base_directory.join("."))
            .map_err(|error| ValidationError::new(key_path, error.to_string()))?;
        let words = shlex::split(command_line).unwrap_or_default();
        let words = words
            .iter()
            .flat_map(|word| word.split([';', '<', '&', '|', '(', ')']));
        let mut scripts = Vec::new();
        for path in words.map(|word| working_directory.join(word)) {
            let has_extension = has_script_extension(&path);
            if has_extension {
                context.dependency_paths.extend(list_watch_paths(&path));
            }
            if path.is_file()
                && let Ok(content) = text::read_bytes(&path, MAX_SCRIPT_SIZE)
                && (has_extension || content.starts_with(b"#!"))
            {
                context.dependency_paths.extend(list_watch_paths(&path));
                scripts.push(content.into());
            }
        }
        Ok(Self {
            command_line: command_line.into(),
            working_directory,
            script_contents: scripts,
        })
    }
}

fn has_script_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    SCRIPT_EXTENSIONS
        .split(' ')
        .any(|candidate| extension == candidate)
}

impl CommandOutput {
    pub(super) fn open_array_file(
        &self,
        argument_name: &str,
        key_path: &str,
    ) -> Result<ArrayFile, ValidationError> {
        let file_name = format_file_name(argument_name);
        ArrayFile::open(&self.directory.path().join(&file_name)).map_err(|error| {
            let command_line = &self.command.command_line;
            let message =
                format!("`{command_line}` must write $CLSCOPE_OUTPUT_DIR/{file_name}: {error}");
            ValidationError::new(key_path, message)
        })
    }
}
