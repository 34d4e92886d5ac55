//! The interface that both vendors' compilers have. Runs in a worker.

use std::fmt::Write;
use std::path::Path;

use super::amd::AmdCompiler;
use super::intel::IntelCompiler;
use super::metadata::KernelMetadata;
use super::{GpuVendor, LIBRARY_VARIABLE, TARGET_VARIABLE, Target};
use crate::outcome::{Failure, Phase};
use crate::text;

/// The extensions and features that a build failure can be attributed to.
const PROBED_FEATURE_NAMES: &str = "
    cl_khr_fp64 cl_khr_fp16 cl_khr_int64_base_atomics cl_khr_int64_extended_atomics
    cl_khr_3d_image_writes cl_khr_subgroups cl_intel_subgroups cl_khr_subgroup_shuffle
    cl_khr_subgroup_ballot __opencl_c_subgroups __opencl_c_work_group_collective_functions
    __opencl_c_pipes __opencl_c_device_enqueue __opencl_c_generic_address_space";

pub struct CompilationUnit<'a> {
    /// OpenCL C, or a SPIR-V module.
    pub content: &'a [u8],
    pub is_spirv: bool,
    /// As for `clBuildProgram`, without quotes.
    pub build_options: &'a str,
}

pub enum OfflineEvent<'a> {
    Phase(Phase),
    Log(&'a str),
}

/// What the vendor's driver would report about the device.
pub struct CompilerDescription {
    pub compiler_name: &'static str,
    pub compiler_version: String,
    /// The newest OpenCL C version.
    pub language_version: (u32, u32),
    pub local_memory_bytes: u64,
    pub feature_names: Vec<String>,
}

pub(super) trait VendorCompiler {
    /// Has no `feature_names`.
    fn describe_compiler(&self) -> CompilerDescription;

    /// `None` if the compiler has the architecture.
    fn list_alternative_architectures(&self) -> Option<Vec<String>>;

    /// Returns an input for [`Self::link_units`].
    fn compile_unit(
        &self,
        unit: &CompilationUnit,
        report_event: &mut dyn FnMut(OfflineEvent),
    ) -> Result<Vec<u8>, Failure>;

    fn link_units(
        &self,
        units: Vec<Vec<u8>>,
        build_options: &str,
        report_event: &mut dyn FnMut(OfflineEvent),
    ) -> Result<Vec<u8>, Failure>;

    fn read_kernels(&self, binary: &[u8], log: &str) -> Option<Vec<KernelMetadata>>;
}

pub struct OfflineCompiler {
    pub target: Target,
    vendor_compiler: Box<dyn VendorCompiler>,
}

impl OfflineCompiler {
    /// Loads this worker's compiler. Returns `None` in a driver's worker.
    pub fn load_for_worker() -> Result<Option<Self>, Failure> {
        let target = std::env::var(TARGET_VARIABLE)
            .ok()
            .and_then(|name| name.parse::<Target>().ok());
        let (Some(target), Some(library_path)) = (target, std::env::var_os(LIBRARY_VARIABLE))
        else {
            return Ok(None);
        };
        let (library_path, architecture) = (Path::new(&library_path), &target.architecture);
        let vendor_compiler: Box<dyn VendorCompiler> = match target.vendor {
            GpuVendor::Amd => Box::new(AmdCompiler::load(library_path, architecture)?),
            GpuVendor::Intel => Box::new(IntelCompiler::load(library_path, architecture)?),
        };
        Ok(Some(Self {
            target,
            vendor_compiler,
        }))
    }

    pub fn compile_unit(
        &self,
        unit: &CompilationUnit,
        report_event: &mut dyn FnMut(OfflineEvent),
    ) -> Result<Vec<u8>, Failure> {
        self.vendor_compiler.compile_unit(unit, report_event)
    }

    /// Returns the program's binary, an ELF file. `build_options` are those of the first unit.
    pub fn link_units(
        &self,
        units: Vec<Vec<u8>>,
        build_options: &str,
        report_event: &mut dyn FnMut(OfflineEvent),
    ) -> Result<Vec<u8>, Failure> {
        self.vendor_compiler
            .link_units(units, build_options, report_event)
    }

    /// Returns the kernels in order of name. `log` is that of the build.
    pub fn read_kernels(&self, binary: &[u8], log: &str) -> Result<Vec<KernelMetadata>, Failure> {
        let mut kernels = self
            .vendor_compiler
            .read_kernels(binary, log)
            .ok_or_else(|| {
                Failure::failed(format!(
                    "the binary for {} has no readable kernel metadata",
                    self.target
                ))
            })?;
        kernels.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(kernels)
    }

    /// Builds a trivial kernel, which verifies the installation and leaves the compiler warm.
    pub fn probe_target(&self) -> Result<CompilerDescription, Failure> {
        let mut description = self.vendor_compiler.describe_compiler();
        if let Some(names) = self.vendor_compiler.list_alternative_architectures() {
            return Err(Failure::failed(format!(
                "{} {} has no GPU architecture `{}`; {}",
                description.compiler_name,
                description.compiler_version,
                self.target.architecture,
                text::format_choices(&self.target.architecture, &names)
            )));
        }
        let mut source = String::from("kernel void probe(global int *x) { *x = 1; }\n");
        for name in PROBED_FEATURE_NAMES.split_whitespace() {
            let _ = writeln!(source, "#ifdef {name}\n#warning has:{name}:\n#endif");
        }
        let (major, minor) = description.language_version;
        let unit = CompilationUnit {
            content: source.as_bytes(),
            is_spirv: false,
            build_options: &format!("-cl-std=CL{major}.{minor}"),
        };
        let mut log = String::new();
        let mut append_log = |event: OfflineEvent| {
            if let OfflineEvent::Log(text) = event {
                log += text;
            }
        };
        self.compile_unit(&unit, &mut append_log)
            .and_then(|output| self.link_units(vec![output], unit.build_options, &mut append_log))
            .map_err(|failure| {
                let error_line = log
                    .lines()
                    .find(|line| line.to_lowercase().contains("error"));
                Failure::failed(format!(
                    "cannot build a test kernel: {}",
                    error_line.unwrap_or(&failure.message)
                ))
            })?;
        description.feature_names = PROBED_FEATURE_NAMES
            .split_whitespace()
            .filter(|name| log.contains(&format!("has:{name}:")))
            .map(Into::into)
            .collect();
        Ok(description)
    }
}
