//! Assembles PTX to SASS with the CUDA toolkit's programs. Runs in a worker.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs, io};

const STANDARD_DIRECTORIES: [&str; 2] = ["/usr/local/cuda/bin", "/opt/cuda/bin"];

#[derive(Debug, thiserror::Error)]
pub enum ToolkitError {
    #[error("{0} was not found on PATH or in $CUDA_HOME/bin; install the CUDA toolkit")]
    NotFound(&'static str),
    #[error("{program} failed: {message}")]
    Failed { program: PathBuf, message: String },
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct CudaToolkit {
    pub assembler_path: PathBuf,
    disassembler_path: PathBuf,
}

fn find_program(name: &'static str) -> Result<PathBuf, ToolkitError> {
    let search_path = env::var_os("PATH").unwrap_or_default();
    let home_directory = env::var_os("CUDA_HOME").map(|home| Path::new(&home).join("bin"));
    (env::split_paths(&search_path).chain(home_directory))
        .chain(STANDARD_DIRECTORIES.map(PathBuf::from))
        .map(|directory| directory.join(name))
        .find(|path| path.is_absolute() && path.is_file())
        .ok_or(ToolkitError::NotFound(name))
}

fn run_program(command: &mut Command) -> Result<Output, ToolkitError> {
    let message = match command.output() {
        Ok(output) if output.status.success() => return Ok(output),
        Ok(output) => match String::from_utf8_lossy(&output.stderr).lines().next() {
            Some(line) => line.into(),
            None => crate::os::describe_exit(output.status),
        },
        Err(error) => error.to_string(),
    };
    Err(ToolkitError::Failed {
        program: command.get_program().into(),
        message,
    })
}

impl CudaToolkit {
    pub fn find() -> Result<Self, ToolkitError> {
        Ok(Self {
            assembler_path: find_program("ptxas")?,
            disassembler_path: find_program("nvdisasm")?,
        })
    }

    /// Returns the SASS of `kernel_names` as text, with lines if the PTX has them, and the
    /// assembler's log.
    pub fn generate_sass(
        &self,
        ptx: &[u8],
        (major, minor): (u32, u32),
        kernel_names: &[&str],
        max_register_count: Option<&str>,
    ) -> Result<(String, String), ToolkitError> {
        let directory = tempfile::tempdir()?;
        let ptx = ptx.split(|byte| *byte == 0).next().unwrap_or_default();
        fs::write(directory.path().join("program.ptx"), ptx)?;
        let has_lines = memchr::memmem::find(ptx, b"\t.file\t").is_some();
        // The driver also enables the instructions that are specific to one architecture.
        let suffix = if major >= 9 { "a" } else { "" };
        let assembler_output = run_program(
            Command::new(&self.assembler_path)
                .current_dir(&directory)
                .args(["--verbose", "program.ptx", "-o", "program.cubin"])
                .arg(format!("--gpu-name=sm_{major}{minor}{suffix}"))
                .arg(format!("--entry={}", kernel_names.join(",")))
                .args(max_register_count.map(|count| format!("--maxrregcount={count}")))
                .args(has_lines.then_some("--generate-line-info")),
        )?;
        let disassembler_output = run_program(
            Command::new(&self.disassembler_path)
                .current_dir(&directory)
                .args(["--print-code", "--print-line-info-inline", "program.cubin"]),
        )?;
        let decode = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ok((
            decode(&disassembler_output.stdout),
            decode(&assembler_output.stderr),
        ))
    }
}
