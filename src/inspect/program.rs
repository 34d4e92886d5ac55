//! Gets a program's machine code from its driver. Runs in a worker.

use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;

use super::binary::BinaryFormat;
use super::cpu::pocl::{self, EntryPoint, LaunchedLibrary};
use super::inspection::{check_launched_names, find_largest_step};
use super::nvidia::{self, CudaToolkit, ToolkitError};
use super::{FileTable, KernelCode, ReadError, read_program_binary};
use crate::build::{self, BuildArtifact, CompileEvent, KernelInfo, Source};
use crate::opencl::Capabilities;
use crate::outcome::{Failure, Phase};
use crate::profile::run::{self, ProfileCache};
use crate::profile::{LaunchPlan, ProfileMode, ProfileRequest};
use crate::runtime::worker::DeviceSession;

pub struct CompiledProgram {
    /// In order of name. For a spec, only the kernels that it launches.
    pub kernel_infos: Vec<KernelInfo>,
    pub code: ProgramCode,
}

pub enum ProgramCode {
    Binary(Vec<u8>),
    /// One for each kernel.
    Launched(Vec<LaunchedLibrary>),
}

impl From<ReadError> for Failure {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::InvalidElf(_) => Self::failed(error.to_string()),
            _ => Self::unsupported(error.to_string()),
        }
    }
}

impl From<BuildArtifact> for CompiledProgram {
    fn from(artifact: BuildArtifact) -> Self {
        Self {
            kernel_infos: artifact.kernels,
            code: ProgramCode::Binary(artifact.binary),
        }
    }
}

impl CompiledProgram {
    /// Builds `source`. PoCL also runs `plan` once with that source, since it generates code then.
    pub fn build(
        session: &mut DeviceSession,
        source: &Arc<Source>,
        plan: Option<&LaunchPlan>,
        report_event: &mut dyn FnMut(CompileEvent),
    ) -> Result<Self, Failure> {
        let Some(plan) = plan else {
            let (_, artifact) = build::build_kernels(session.context, source, report_event)?;
            return Ok(artifact.into());
        };
        let previous_directories = pocl::list_program_directories();
        let program = build::compile_program(session.context, source, report_event)?;
        session.enter_phase(Phase::CreateKernels);
        let mut kernel_infos =
            KernelInfo::query_kernels(&program.create_kernels()?, &program.get_build_log(), false)?;
        let launched_names = plan.program.list_kernel_names();
        let defined_names = Vec::from_iter(kernel_infos.iter().map(|info| info.name.as_str()));
        check_launched_names(&plan.program, &defined_names)?;
        kernel_infos.retain(|info| launched_names.contains(&info.name.as_str()));
        let directories = &pocl::list_program_directories() - &previous_directories;
        if directories.is_empty() || !session.context.capabilities.kind.runs_on_host() {
            session.enter_phase(Phase::GenerateCode);
            return Ok(Self {
                kernel_infos,
                code: ProgramCode::Binary(program.get_binary()?),
            });
        }
        let mut request = ProfileRequest::new(plan.clone(), ProfileMode::Launch);
        request.plan.program.source = source.clone();
        // PoCL removes the libraries when the cache releases the program.
        let mut cache = ProfileCache::with_program(source.clone(), program);
        let (run_result, _) = run::run_profile(session, &mut cache, &request);
        run_result.failure.map_or(Ok(()), Err)?;
        // A source whose headers are not staged is built again for the launch.
        let directories = &pocl::list_program_directories() - &previous_directories;
        let find_library = |name: &&str| {
            directories
                .iter()
                .find_map(|directory| select_library(directory, plan, name))
        };
        let libraries = launched_names
            .iter()
            .map(find_library)
            .collect::<Option<_>>();
        Ok(Self {
            kernel_infos,
            code: ProgramCode::Launched(libraries.ok_or(ReadError::NoMachineCode)?),
        })
    }

    pub fn detect_format(&self) -> Result<BinaryFormat, ReadError> {
        match &self.code {
            ProgramCode::Binary(binary) => BinaryFormat::detect(binary),
            ProgramCode::Launched(_) => Ok(BinaryFormat::Pocl),
        }
    }

    pub fn list_kernel_names(&self) -> Vec<&str> {
        self.kernel_infos
            .iter()
            .map(|info| info.name.as_str())
            .collect()
    }

    pub fn read_kernels(
        &self,
        names: &[&str],
        entry_point: EntryPoint,
        files: &mut FileTable,
    ) -> Result<Vec<KernelCode>, ReadError> {
        match &self.code {
            ProgramCode::Binary(binary)
                if entry_point == EntryPoint::WithLineTable
                    && self.detect_format()? == BinaryFormat::Pocl =>
            {
                pocl::read_libraries(&pocl::list_libraries(binary), names, entry_point, files)
            }
            ProgramCode::Binary(binary) => read_program_binary(binary, names, files),
            ProgramCode::Launched(libraries) => {
                let contents = Vec::from_iter(libraries.iter().map(|library| &library.content[..]));
                let mut kernels = pocl::read_libraries(&contents, names, entry_point, files)?;
                for kernel in &mut kernels {
                    let library = libraries
                        .iter()
                        .find(|library| library.kernel_name == kernel.name);
                    kernel.resources.work_group_size = library
                        .map(|library| library.work_group_size)
                        .filter(|size| *size != [0; 3]);
                }
                Ok(kernels)
            }
        }
    }

    /// Assembles the program's PTX, and replaces each kernel's listing with the SASS.
    pub fn add_sass(
        &self,
        toolkit: &CudaToolkit,
        kernels: &mut [KernelCode],
        source: &Source,
        device: &Capabilities,
    ) -> Result<(), ToolkitError> {
        let (ProgramCode::Binary(ptx), Some(compute_capability)) =
            (&self.code, device.nvidia_compute_capability)
        else {
            return Ok(());
        };
        let mut flags = source.options.flags.iter().rev();
        let max_register_count = flags.find_map(|flag| flag.strip_prefix("-cl-nv-maxrregcount="));
        // `ptxas` uses one core, so each thread assembles some of the kernels.
        let chunk_length = kernels.len().div_ceil(rayon::current_num_threads()).max(1);
        kernels
            .par_chunks_mut(chunk_length)
            .try_for_each(|kernels| {
                let names = Vec::from_iter(kernels.iter().map(|kernel| kernel.name.as_str()));
                let (sass, log) =
                    toolkit.generate_sass(ptx, compute_capability, &names, max_register_count)?;
                let assembler_infos = build::parse_log_metrics(&log);
                let mut files = FileTable::new(source);
                for kernel in kernels {
                    // The driver truncates its assembler's log at 4 KiB, which is about 13 kernels.
                    if let (None, Some(info)) = (
                        kernel.resources.register_count,
                        assembler_infos.get(kernel.name.as_str()),
                    ) {
                        kernel.resources.register_count = info.register_count;
                        kernel.resources.spill_bytes = info.spill_bytes;
                        kernel.resources.update_occupancy(device);
                    }
                    let has_spills = kernel.resources.spill_bytes > Some(0);
                    if let Some(listing) =
                        nvidia::read_sass(&sass, &kernel.name, has_spills, &mut files)
                    {
                        kernel.intermediate_listing =
                            Some(std::mem::replace(&mut kernel.listing, listing));
                    }
                }
                Ok(())
            })
    }
}

/// Of the libraries for several work-group sizes, selects that of the largest launch.
fn select_library(
    program_directory: &Path,
    plan: &LaunchPlan,
    kernel_name: &str,
) -> Option<LaunchedLibrary> {
    let requested_size = find_largest_step(&plan.program, kernel_name)?.get_padded_local_size();
    pocl::read_launched_libraries(program_directory, kernel_name)
        .into_iter()
        .max_by_key(|library| {
            (
                Some(library.work_group_size) == requested_size,
                library.work_group_size.iter().product::<usize>(),
            )
        })
}
