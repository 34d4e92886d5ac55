//! Builds and runs `sampled_program.c`.

use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStdout, Command, Stdio};

use super::{Driver, Machine};

/// Is killed when dropped.
pub struct SampledProgram {
    child: Child,
    stdout_reader: BufReader<ChildStdout>,
}

impl SampledProgram {
    /// Writes the stripped executable `program`, and its symbols to `symbols`. It has frame
    /// pointers, which the kernel does not show for a blocked thread.
    pub fn compile_program(machine: &Machine) {
        machine.write_file("program.c", include_str!("sampled_program.c"));
        let script = "cc -std=gnu17 -w -O0 -Wl,--build-id program.c -o program -pthread -ldl \
            && objcopy --only-keep-debug program program.debug \
            && objcopy --strip-all --add-gnu-debuglink=program.debug program \
            && mv program.debug symbols";
        let mut command = Command::new("sh");
        command
            .args(["-c", script])
            .current_dir(machine.resolve_path(""));
        assert!(command.status().unwrap().success());
    }

    /// Returns once the program is ready.
    pub fn spawn_program(machine: &Machine, mode: &str) -> Self {
        let mut child = Command::new(machine.resolve_path("program"))
            .arg(mode)
            .envs(machine.list_environment_variables())
            .env("OCL_ICD_VENDORS", Driver::Pocl.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut program = Self {
            child,
            stdout_reader: output,
        };
        assert_eq!(program.read_line(), "ready");
        program
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Closes its standard input, and returns its last line.
    pub fn wait_for_output(mut self) -> String {
        self.child.stdin = None;
        self.read_line()
    }

    fn read_line(&mut self) -> String {
        let mut line = String::new();
        self.stdout_reader.read_line(&mut line).unwrap();
        line.trim_end().into()
    }
}

impl Drop for SampledProgram {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
