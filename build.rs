//! Compiles the tracing library that the binary embeds, and tracks the embedded directories.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // `include_dir` does not trigger a rebuild when a file is added.
    for path in [
        "assets",
        "config",
        "src/trace/library",
        "src/trace/wire",
        "src/trace/wire.rs",
    ] {
        println!("cargo::rerun-if-changed={path}");
    }
    let source_directory = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("src/trace");
    let output_directory = PathBuf::from(env::var("OUT_DIR")?);
    let crate_root = output_directory.join("clscope_trace.rs");
    let wire = source_directory.join("wire.rs");
    let library = source_directory.join("library/mod.rs");
    fs::write(
        &crate_root,
        format!("#[path = {wire:?}] pub mod wire;\n#[path = {library:?}] mod library;\n"),
    )?;

    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc
        .arg(&crate_root)
        .arg("--out-dir")
        .arg(output_directory);
    rustc.args(["--target", &env::var("TARGET")?]);
    rustc.args(["--edition=2024", "--crate-type=cdylib"]);
    rustc.args(["-Copt-level=3", "-Clto", "-Ccodegen-units=1"]);
    // A loader unloads a driver that has no platform, and the hooks must remain mapped after that.
    rustc.args(["-Cstrip=symbols", "-Clink-arg=-Wl,-z,nodelete"]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    // Loading the system's libgcc_s first would break a driver that ships a newer one. Not every
    // toolchain has a static unwinder, so dynamic linking is the fallback.
    let mut static_rustc = Command::new(rustc.get_program());
    static_rustc
        .args(rustc.get_args())
        .arg("-lstatic:-bundle=gcc_eh");
    if static_rustc.status()?.success() || rustc.status()?.success() {
        Ok(())
    } else {
        Err(format!("rustc failed to compile {}", crate_root.display()).into())
    }
}
