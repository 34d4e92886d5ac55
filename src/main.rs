use std::process::ExitCode;

fn main() -> ExitCode {
    clscope::cli::main()
}
