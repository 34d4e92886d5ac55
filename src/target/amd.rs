//! Builds with comgr in the steps and with the options of ROCm's OpenCL runtime.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::comgr::{Action, Comgr, DataKind, Handle, Language};
use super::compiler::{CompilationUnit, CompilerDescription, OfflineEvent, VendorCompiler};
use super::metadata::{self, KernelMetadata};
use crate::outcome::{Failure, Phase};

/// The runtime refuses options that it does not know. Clang would also load plugins and write files.
const ALLOWED_OPTIONS: &str = "-w -Werror -g -gline-tables-only -O0 -O1 -O2 -O3 \
    -mcumode -mno-cumode -mwavefrontsize64 -mno-wavefrontsize64 \
    -cl-std=CL1.0 -cl-std=CL1.1 -cl-std=CL1.2 -cl-std=CL2.0 -cl-kernel-arg-info -cl-opt-disable \
    -cl-single-precision-constant -cl-denorms-are-zero -cl-fp32-correctly-rounded-divide-sqrt \
    -cl-mad-enable -cl-no-signed-zeros -cl-unsafe-math-optimizations -cl-finite-math-only \
    -cl-fast-relaxed-math -cl-uniform-work-group-size -cl-strict-aliasing";

const BUILTIN_HEADER_NAME: &str = "opencl-c-base.h";

/// A precompiled header names its source by a path on the packager's machine, and some builds open
/// that file. They need another copy of the source.
static IS_PRECOMPILED_HEADER_BROKEN: AtomicBool = AtomicBool::new(false);

pub(super) struct AmdCompiler {
    comgr: Comgr,
    library_path: PathBuf,
    architecture: String,
}

impl AmdCompiler {
    pub fn load(library_path: &Path, architecture: &str) -> Result<Self, Failure> {
        Ok(Self {
            comgr: Comgr::load(library_path)?,
            library_path: library_path.into(),
            architecture: architecture.into(),
        })
    }

    fn run_action(
        &self,
        action: Action,
        options: &[&str],
        inputs: &Handle,
        log: &mut String,
    ) -> Result<Handle, Failure> {
        let language = match action {
            Action::AddPrecompiledHeaders | Action::CompileWithDeviceLibraries => match options
                .iter()
                .rfind(|option| option.starts_with("-cl-std="))
            {
                Some(&"-cl-std=CL2.0") => Language::OpenCl20,
                _ => Language::OpenCl12,
            },
            _ => Language::None,
        };
        self.comgr
            .run_action(action, &self.architecture, language, options, inputs, log)
    }

    fn compile_source(
        &self,
        source: &Handle,
        options: &[&str],
        log: &mut String,
    ) -> Result<Handle, Failure> {
        const COMPILE: Action = Action::CompileWithDeviceLibraries;
        if !IS_PRECOMPILED_HEADER_BROKEN.load(Relaxed) {
            let inputs = self.run_action(Action::AddPrecompiledHeaders, options, source, log)?;
            let result = self.run_action(COMPILE, options, &inputs, log);
            if result.is_ok() || !log.contains("AST file") {
                return result;
            }
            log.clear();
        }
        let header_path = find_builtin_header(&self.library_path).ok_or_else(|| {
            Failure::failed(format!(
                "the precompiled header of {} is unusable, and Clang's {BUILTIN_HEADER_NAME} was \
                 not found; install clang",
                self.library_path.display()
            ))
        })?;
        IS_PRECOMPILED_HEADER_BROKEN.store(true, Relaxed);
        let header_path = header_path.to_string_lossy();
        let header_options = [
            "-Xclang",
            "-fdeclare-opencl-builtins",
            "-include",
            &header_path,
        ];
        self.run_action(COMPILE, &[options, &header_options].concat(), source, log)
    }
}

/// Searches comgr's prefix, and then the system's versions of Clang from the newest.
fn find_builtin_header(library_path: &Path) -> Option<PathBuf> {
    let list_newest_first = |directory: PathBuf, prefix: &str| {
        let entries = std::fs::read_dir(&directory)
            .into_iter()
            .flatten()
            .flatten();
        let mut names =
            Vec::from_iter(entries.filter_map(|entry| entry.file_name().into_string().ok()));
        names.retain(|name| name.starts_with(prefix));
        names.sort_by_key(|name| {
            let major_version = name[prefix.len()..].split('.').next();
            std::cmp::Reverse(major_version.and_then(|number| number.parse::<u32>().ok()))
        });
        Vec::from_iter(names.iter().map(|name| directory.join(name)))
    };
    let library_directory = library_path.parent()?;
    let mut directories = vec![library_directory.into(), library_directory.join("llvm/lib")];
    let llvm_prefixes = list_newest_first("/usr/lib".into(), "llvm-");
    directories.extend(llvm_prefixes.iter().map(|prefix| prefix.join("lib")));
    directories.extend(["/usr/lib", "/usr/lib64"].map(PathBuf::from));
    directories
        .into_iter()
        .flat_map(|directory| list_newest_first(directory.join("clang"), ""))
        .map(|directory| directory.join("include").join(BUILTIN_HEADER_NAME))
        .find(|path| path.is_file())
}

/// Returns Clang's options, and the first option that the runtime would refuse.
fn translate_options(build_options: &str) -> (Vec<&str>, Option<&str>) {
    let mut options = vec!["-O3"];
    let mut tokens = build_options.split_whitespace();
    while let Some(token) = tokens.next() {
        match token {
            "-D" | "-I" => options.extend([token, tokens.next().unwrap_or_default()]),
            "-cl-opt-disable" => options.extend([token, "-O0"]),
            _ if ALLOWED_OPTIONS.split(' ').any(|allowed| allowed == token) => options.push(token),
            _ => return (options, Some(token)),
        }
    }
    (options, None)
}

impl VendorCompiler for AmdCompiler {
    fn describe_compiler(&self) -> CompilerDescription {
        let (major, minor) = self.comgr.query_version();
        let local_kibibytes = if self.architecture.starts_with("gfx950") {
            160
        } else {
            64
        };
        CompilerDescription {
            compiler_name: "AMD comgr",
            compiler_version: format!("{major}.{minor}"),
            language_version: (2, 0),
            local_memory_bytes: local_kibibytes << 10,
            feature_names: Vec::new(),
        }
    }

    fn list_alternative_architectures(&self) -> Option<Vec<String>> {
        let processor_name = self.architecture.split(':').next()?;
        let names = self.comgr.list_architectures();
        (!names.iter().any(|name| name == processor_name)).then_some(names)
    }

    fn compile_unit(
        &self,
        unit: &CompilationUnit,
        report_event: &mut dyn FnMut(OfflineEvent),
    ) -> Result<Vec<u8>, Failure> {
        if unit.is_spirv {
            return Err(Failure::unsupported("this device does not support SPIR-V"));
        }
        let (mut options, invalid_option) = translate_options(unit.build_options);
        if let Some(option) = invalid_option {
            let message = format!("Invalid option: {option}");
            report_event(OfflineEvent::Log(&message));
            return Err(Failure::failed(message));
        }
        options.extend([
            "-D__OPENCL_VERSION__=200",
            "-D__IMAGE_SUPPORT__=1",
            "-mllvm",
            "-amdgpu-prelink",
        ]);
        // comgr rejects empty data.
        let content = [unit.content, b"\n"].concat();
        let source = self
            .comgr
            .create_inputs(DataKind::Source, &[("CompileSource".into(), &content)])?;
        let mut log = String::new();
        let result = self.compile_source(&source, &options, &mut log);
        report_event(OfflineEvent::Log(&log));
        Ok(self.comgr.read_output(&result?, DataKind::Bitcode))
    }

    fn link_units(
        &self,
        units: Vec<Vec<u8>>,
        build_options: &str,
        report_event: &mut dyn FnMut(OfflineEvent),
    ) -> Result<Vec<u8>, Failure> {
        report_event(OfflineEvent::Phase(Phase::GenerateCode));
        let (mut options, _) = translate_options(build_options);
        // With -Werror, an option that code generation does not use would be an error.
        options.retain(|option| {
            ["-O", "-m", "-g"]
                .iter()
                .any(|prefix| option.starts_with(prefix))
        });
        options.extend(["-mllvm", "-amdgpu-internalize-symbols"]);
        let named_units = units.iter().enumerate();
        let named_units =
            Vec::from_iter(named_units.map(|(index, unit)| (format!("{index}.bc"), &unit[..])));
        let inputs = self.comgr.create_inputs(DataKind::Bitcode, &named_units)?;
        let mut log = String::new();
        let result = self
            .run_action(Action::LinkBitcode, &[], &inputs, &mut log)
            .and_then(|bitcode| {
                self.run_action(Action::GenerateRelocatable, &options, &bitcode, &mut log)
            })
            .and_then(|object| self.run_action(Action::LinkExecutable, &[], &object, &mut log));
        report_event(OfflineEvent::Log(&log));
        Ok(self.comgr.read_output(&result?, DataKind::Executable))
    }

    fn read_kernels(&self, binary: &[u8], _: &str) -> Option<Vec<KernelMetadata>> {
        metadata::read_amd_metadata(binary).map(|code_object| code_object.kernels)
    }
}
