//! Inspects a program for an AMD or Intel GPU, on a target or on that vendor's driver.

mod amd;
mod amd_instruction;
mod intel;
mod intel_instruction;
mod occupancy;

use std::sync::Arc;

pub use intel::enable_assembly_dumps;

use super::inspection::{KernelDecoder, check_launched_names};
use super::model::LineTableStatus;
use super::{FileTable, Inspection, KernelCode, ReadError};
use crate::build::{BuildArtifact, CompileEvent, Source};
use crate::opencl::{Capabilities, DeviceKind};
use crate::outcome::Failure;
use crate::profile::LaunchPlan;
use crate::target::GpuVendor;
use occupancy::UnitLimits;

/// Has `None` for an architecture whose limits are unknown.
type GpuKernel = (KernelCode, Option<UnitLimits>);

pub type BuildFunction<'a> =
    dyn Fn(&Source, &mut dyn FnMut(CompileEvent)) -> Result<BuildArtifact, Failure> + 'a;

/// Recognizes AMD's and Intel's own GPU drivers.
pub fn detect_vendor(device: &Capabilities) -> Option<GpuVendor> {
    match device.kind {
        DeviceKind::Gpu if device.has_extension("cl_amd_device_attribute_query") => {
            Some(GpuVendor::Amd)
        }
        DeviceKind::Gpu if device.has_extension("cl_intel_device_attribute_query") => {
            Some(GpuVendor::Intel)
        }
        _ => None,
    }
}

pub struct GpuInspector<'a> {
    pub vendor: GpuVendor,
    pub build_source: &'a BuildFunction<'a>,
    pub line_table_flag: &'static str,
    /// Receives the names of all kernels.
    pub report_preview: &'a dyn Fn(&[&str], &KernelDecoder),
    pub source: &'a Source,
    /// These compilers generate no code at launch, so it only selects kernels and sizes.
    pub plan: Option<&'a LaunchPlan>,
}

impl GpuInspector<'_> {
    /// Reports the code of a build with the user's options, and then that code with its lines.
    /// `latest_artifact` is from an earlier build of the source in this worker.
    pub fn inspect_program(
        &self,
        latest_artifact: Option<&BuildArtifact>,
        report_event: &mut dyn FnMut(CompileEvent),
        report_inspection: &dyn Fn(Arc<Inspection>),
    ) -> Result<(), Failure> {
        // Intel's assembly is in files that only an inspection's build dumps, and that are read once.
        let is_amd = self.vendor == GpuVendor::Amd;
        let artifact = match latest_artifact.filter(|_| is_amd) {
            Some(artifact) => artifact,
            None => &(self.build_source)(self.source, report_event)?,
        };
        let names = self.list_kernel_names(artifact)?;
        if is_amd {
            (self.report_preview)(&names, &|name| {
                Some(Inspection::new(
                    self.read_kernels(artifact, &[name]).ok()?,
                    self.source,
                ))
            });
        }
        let kernels = self.read_kernels(artifact, &names)?;
        let mut inspection = Arc::new(Inspection::new(kernels, self.source));
        if self.vendor == GpuVendor::Intel {
            let note = "Registers and spills are per hardware thread, which runs one work-item in each SIMD lane.";
            Arc::make_mut(&mut inspection).notes.push(note.into());
        }
        report_inspection(inspection.clone());
        if inspection.line_table != LineTableStatus::Pending {
            return Ok(());
        }
        let mut report_phase = |event| {
            if matches!(event, CompileEvent::Phase(_)) {
                report_event(event)
            }
        };
        Arc::make_mut(&mut inspection).add_line_table(
            self.source,
            self.line_table_flag,
            |annotated| {
                self.read_kernels(&(self.build_source)(&annotated, &mut report_phase)?, &names)
            },
        );
        report_inspection(inspection);
        Ok(())
    }

    /// For a spec, only the kernels that it launches.
    fn list_kernel_names<'b>(&self, artifact: &'b BuildArtifact) -> Result<Vec<&'b str>, Failure> {
        let mut names = Vec::from_iter(artifact.kernels.iter().map(|info| info.name.as_str()));
        if let Some(LaunchPlan { program, .. }) = self.plan {
            check_launched_names(program, &names)?;
            let launched_names = program.list_kernel_names();
            names.retain(|name| launched_names.contains(name));
        }
        Ok(names)
    }

    fn read_kernels(
        &self,
        artifact: &BuildArtifact,
        names: &[&str],
    ) -> Result<Vec<KernelCode>, Failure> {
        let program = self.plan.map(|plan| &plan.program);
        let mut files = FileTable::new(self.source);
        let kernels = match self.vendor {
            GpuVendor::Amd => amd::read_code_object(&artifact.binary, names, &mut files)?,
            GpuVendor::Intel => intel::take_dumped_kernels(&artifact.binary, names, &mut files)?,
        };
        if kernels.is_empty() && !names.is_empty() {
            return Err(ReadError::NoMachineCode.into());
        }
        let add_resources = |(mut kernel, limits): GpuKernel| {
            kernel.add_resources(
                artifact.find_kernel(&kernel.name)?,
                program,
                &Capabilities::default(),
            );
            if let Some(limits) = limits {
                limits.set_occupancy(&mut kernel.resources);
            }
            Some(kernel)
        };
        Ok(kernels.into_iter().filter_map(add_resources).collect())
    }
}
