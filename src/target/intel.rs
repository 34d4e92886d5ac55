//! Builds with ocloc, which uses the same compiler as Intel's GPU driver.

use std::path::Path;

use object::{Object, ObjectSymbol};

use super::compiler::{CompilationUnit, CompilerDescription, OfflineEvent, VendorCompiler};
use super::metadata::{self, KernelMetadata};
use super::ocloc::Ocloc;
use crate::opencl;
use crate::outcome::Failure;

/// The driver defines these when it loads a program.
const RUNTIME_SYMBOL_PREFIXES: [&str; 3] = ["__INTEL_", "INTEL_PATCH_", "__SubDeviceID"];

const MIN_LOCAL_MEMORY_BYTES: u64 = 64 << 10;

pub(super) struct IntelCompiler {
    ocloc: Ocloc,
    architecture: String,
}

impl IntelCompiler {
    pub fn load(library_path: &Path, architecture: &str) -> Result<Self, Failure> {
        Ok(Self {
            ocloc: Ocloc::load(library_path)?,
            architecture: architecture.into(),
        })
    }

    /// Whether it is Xe-HPC, or Xe2 or later. Those have 64-byte registers and more local memory.
    fn has_wide_registers(&self) -> bool {
        let log = self.ocloc.run_command(&["ids", &self.architecture]).log;
        let ip_version = log
            .split_whitespace()
            .chain([&*self.architecture])
            .find_map(|token| opencl::parse_version(token.rsplit_once('.')?.0));
        matches!(ip_version, Some((12, 60..70) | (20.., _)))
    }

    /// Returns ocloc's binary if it wrote exactly one ELF file, and its log.
    fn run_compiler(&self, unit: &CompilationUnit) -> Result<(Option<Vec<u8>>, String), Failure> {
        let input_name = if unit.is_spirv {
            "input.spv"
        } else {
            "input.cl"
        };
        // ocloc rejects an empty file.
        let terminator: &[u8] = if unit.is_spirv { b"" } else { b"\n" };
        std::fs::write(input_name, [unit.content, terminator].concat())?;
        let mut args = vec![
            "compile",
            "-file",
            input_name,
            "-device",
            &self.architecture,
        ];
        args.extend([
            "--format",
            "zebin",
            "-exclude_ir",
            "-options",
            unit.build_options,
        ]);
        args.extend(unit.is_spirv.then_some("-spirv_input"));
        let output = self.ocloc.run_command(&args);
        // Without this, `#include "input.cl"` in a later build would find the file.
        std::fs::remove_file(input_name)?;
        let mut contents = output.files.into_iter().map(|(_, content)| content);
        let binary =
            contents.find(|content| output.exit_status == 0 && content.starts_with(b"\x7fELF"));
        Ok((binary, output.log))
    }
}

impl VendorCompiler for IntelCompiler {
    fn describe_compiler(&self) -> CompilerDescription {
        let output = self.ocloc.run_command(&["query", "OCL_DRIVER_VERSION"]);
        CompilerDescription {
            compiler_name: "Intel ocloc",
            compiler_version: output
                .files
                .first()
                .map_or_default(|(_, content)| opencl::decode_string(content)),
            language_version: (3, 0),
            local_memory_bytes: MIN_LOCAL_MEMORY_BYTES << u32::from(self.has_wide_registers()),
            feature_names: Vec::new(),
        }
    }

    fn list_alternative_architectures(&self) -> Option<Vec<String>> {
        // Only a build tells whether a name, an IP version or a PCI id is one device. An empty
        // program is fast, and a family's name gives an archive of binaries.
        let unit = CompilationUnit {
            content: b"kernel void k() {}",
            is_spirv: false,
            build_options: "",
        };
        let (binary, _) = self.run_compiler(&unit).ok()?;
        if binary.is_some() {
            return None;
        }
        let help_text = self.ocloc.run_command(&["disasm", "--help"]).log;
        let list = help_text
            .lines()
            .find_map(|line| line.split_once("<device_type> can be:"))?
            .1;
        let mut names = Vec::from_iter(list.split(',').map(|name| name.trim().to_owned()));
        // The help omits this name, which ocloc accepts.
        if list.contains("dg2-g10") && !names.iter().any(|name| name == "dg2") {
            names.push("dg2".into());
        }
        // For a listed name, the failure has another cause, which the caller's build reports.
        (!names.contains(&self.architecture)).then_some(names)
    }

    fn compile_unit(
        &self,
        unit: &CompilationUnit,
        report_event: &mut dyn FnMut(OfflineEvent),
    ) -> Result<Vec<u8>, Failure> {
        let (binary, log) = self.run_compiler(unit)?;
        report_event(OfflineEvent::Log(
            log.replace("Build succeeded.", "").trim(),
        ));
        binary.ok_or_else(|| Failure::failed("ocloc produced no binary"))
    }

    /// Makes the checks that ocloc leaves to the driver: of the symbols, and of local memory.
    fn link_units(
        &self,
        units: Vec<Vec<u8>>,
        _: &str,
        report_event: &mut dyn FnMut(OfflineEvent),
    ) -> Result<Vec<u8>, Failure> {
        let Ok([binary]) = <[Vec<u8>; 1]>::try_from(units) else {
            return Err(Failure::unsupported(
                "Intel targets do not link separately compiled units",
            ));
        };
        let mut log = String::new();
        if let Ok(elf) = object::File::parse(&*binary) {
            let undefined_symbols = elf.symbols().filter(|symbol| symbol.is_undefined());
            for name in undefined_symbols.filter_map(|symbol| symbol.name().ok()) {
                if !name.is_empty()
                    && !RUNTIME_SYMBOL_PREFIXES
                        .iter()
                        .any(|prefix| name.starts_with(prefix))
                {
                    log += &format!("error: undefined symbol: {name}\n");
                }
            }
        }
        let kernels = metadata::read_intel_metadata(&binary).unwrap_or_default();
        let local_bytes = kernels
            .iter()
            .map(|kernel| kernel.local_bytes)
            .max()
            .unwrap_or(0);
        // The limit of the newer GPUs depends on their driver's version.
        if local_bytes > MIN_LOCAL_MEMORY_BYTES && !self.has_wide_registers() {
            log += &format!(
                "Size of SLM ({local_bytes}) larger than available ({MIN_LOCAL_MEMORY_BYTES})\n"
            );
        }
        if log.is_empty() {
            return Ok(binary);
        }
        report_event(OfflineEvent::Log(&log));
        Err(Failure::failed("the driver would reject the binary"))
    }

    fn read_kernels(&self, binary: &[u8], log: &str) -> Option<Vec<KernelMetadata>> {
        let mut kernels = metadata::read_intel_metadata(binary)?;
        let register_bytes = if self.has_wide_registers() { 64 } else { 32 };
        // Older compilers give the size of the spills only in their log, in registers.
        for kernel in kernels.iter_mut().filter(|kernel| kernel.spill_bytes == 0) {
            let prefix = format!("warning: kernel {} ", kernel.name);
            let register_count = log.lines().rev().find_map(|line| {
                line.strip_prefix(&prefix)?
                    .split_once("spilled around ")?
                    .1
                    .trim()
                    .parse::<u64>()
                    .ok()
            });
            kernel.spill_bytes = register_count.unwrap_or(0).saturating_mul(register_bytes);
        }
        Some(kernels)
    }
}
