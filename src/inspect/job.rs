//! The job that builds a source or launches a spec in a worker, and reads its machine code.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::binary::BinaryFormat;
use super::cpu::pocl::EntryPoint;
use super::gpu::{self, BuildFunction, GpuInspector};
use super::inspection::KernelDecoder;
use super::model::LineTableStatus;
use super::nvidia::CudaToolkit;
use super::program::{CompiledProgram, ProgramCode};
use super::{FileTable, Inspection, KernelCode, ReadError};
use crate::build::job::LatestBuild;
use crate::build::{self, CompileEvent, CompilerOutput, Source};
use crate::opencl::Capabilities;
use crate::outcome::{Failure, Phase};
use crate::profile::LaunchPlan;
use crate::runtime::worker::{DeviceSession, Reporter, WorkerContext};
use crate::runtime::{FailureHint, JobClass, JobKind, WorkerReuse};
use crate::target::{GpuVendor, OfflineCompiler};

/// Changes the code less than `-g`, which is all that AMD's driver documents.
const LINE_TABLES_ONLY_FLAG: &str = "-gline-tables-only";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum InspectionSubject {
    /// The code of the program binary, for any work-group size.
    Source(Arc<Source>),
    /// The code that runs for a spec at one configuration. A driver that generates code at launch
    /// runs the kernels once.
    Launch(Arc<LaunchPlan>),
}

impl InspectionSubject {
    pub fn source(&self) -> &Arc<Source> {
        match self {
            Self::Source(source) => source,
            Self::Launch(plan) => &plan.program.source,
        }
    }

    fn plan(&self) -> Option<&LaunchPlan> {
        match self {
            Self::Source(_) => None,
            Self::Launch(plan) => Some(plan),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct InspectJob {
    pub device_index: usize,
    pub subject: InspectionSubject,
    /// The kernel to decode and report before the others. An unknown name selects the first kernel.
    pub preview_kernel_name: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum InspectReport {
    Compiled(CompilerOutput),
    /// Has every kernel's name, and the code of one kernel.
    Preview(Arc<Inspection>),
    /// Replaces an earlier one, whose line table was pending.
    Inspection(Arc<Inspection>),
}

impl JobKind for InspectJob {
    type Report = InspectReport;

    fn job_class(&self) -> JobClass {
        JobClass::Compile
    }

    fn worker_reuse(&self) -> WorkerReuse {
        match self.subject {
            InspectionSubject::Source(_) => WorkerReuse::Always,
            InspectionSubject::Launch(_) => WorkerReuse::AfterSuccess,
        }
    }

    /// The code comes from a build with the user's options alone, and is reported first.
    fn run(
        &self,
        worker: &mut WorkerContext,
        reporter: Reporter<InspectReport>,
    ) -> Result<(), Failure> {
        let (source, plan) = (self.subject.source(), self.subject.plan());
        let mut report_event = |event| match event {
            CompileEvent::Phase(phase) => reporter.enter_phase(phase),
            CompileEvent::CompilerOutput(output) => {
                if output.has_located_error() {
                    reporter.send_hint(FailureHint::InvalidInput);
                }
                reporter.send_report(InspectReport::Compiled(output));
            }
        };
        let report_inspection =
            |inspection| reporter.send_report(InspectReport::Inspection(inspection));
        let artifact = (worker.state.get_or_default::<LatestBuild>())
            .find_artifact(self.device_index, source)
            .cloned();
        let mut inspect_gpu = |vendor, line_table_flag, build_source: &BuildFunction| {
            let inspector = GpuInspector {
                vendor,
                build_source,
                line_table_flag,
                report_preview: &|names, decode_kernel| {
                    self.report_preview(names, &reporter, decode_kernel)
                },
                source,
                plan,
            };
            inspector.inspect_program(artifact.as_ref(), &mut report_event, &report_inspection)
        };
        if let Some(compiler) = OfflineCompiler::load_for_worker()? {
            return inspect_gpu(
                compiler.target.vendor,
                LINE_TABLES_ONLY_FLAG,
                &|source, report_event| build::build_for_target(&compiler, source, report_event),
            );
        }
        let (context, _) = worker.open_device(self.device_index)?;
        if let Some(vendor) = gpu::detect_vendor(&context.capabilities) {
            let flag = match vendor {
                GpuVendor::Amd => "-g",
                GpuVendor::Intel => LINE_TABLES_ONLY_FLAG,
            };
            return inspect_gpu(vendor, flag, &|source, report_event| {
                Ok(build::build_kernels(context, source, report_event)?.1)
            });
        }
        let mut session = DeviceSession::with_explicit_leases(&reporter, context);
        let program = match artifact.filter(|_| plan.is_none()) {
            Some(artifact) => artifact.into(),
            None => CompiledProgram::build(&mut session, source, plan, &mut report_event)?,
        };
        let device = &context.capabilities;
        let names = program.list_kernel_names();
        self.report_preview(&names, &reporter, &|name| {
            self.decode_kernels(&program, &[name], device).ok()
        });
        let mut inspection = Arc::new(self.decode_kernels(&program, &names, device)?);
        report_inspection(inspection.clone());
        let format = program.detect_format()?;
        let mut toolkit = None;
        if format == BinaryFormat::Ptx && !names.is_empty() {
            session.enter_phase(Phase::Compile);
            toolkit = Arc::make_mut(&mut inspection).add_sass(&program, source, device);
            report_inspection(inspection.clone());
        }
        if inspection.line_table == LineTableStatus::Pending {
            Arc::make_mut(&mut inspection).add_line_table(
                source,
                format.line_table_flag(),
                |annotated| self.read_annotated_kernels(annotated, toolkit.as_ref(), &mut session),
            );
            report_inspection(inspection);
        }
        Ok(())
    }
}

impl InspectJob {
    /// Decoding all kernels of a large program takes hundreds of milliseconds, so the displayed one
    /// is reported first.
    fn report_preview(
        &self,
        kernel_names: &[&str],
        reporter: &Reporter<InspectReport>,
        decode_kernel: &KernelDecoder,
    ) {
        let (Some(requested_name), [_, _, ..]) = (&self.preview_kernel_name, kernel_names) else {
            return;
        };
        let index = (kernel_names.iter())
            .position(|name| name == requested_name)
            .unwrap_or(0);
        if let Some(mut preview) = decode_kernel(kernel_names[index])
            && let Some(decoded_kernel) = preview.kernels.pop()
        {
            preview.kernels = Vec::from_iter(kernel_names.iter().map(|name| KernelCode {
                name: name.to_string(),
                ..KernelCode::default()
            }));
            preview.kernels[index] = decoded_kernel;
            reporter.send_report(InspectReport::Preview(Arc::new(preview)));
        }
    }

    fn decode_kernels(
        &self,
        program: &CompiledProgram,
        kernel_names: &[&str],
        device: &Capabilities,
    ) -> Result<Inspection, ReadError> {
        let source = self.subject.source();
        let mut files = FileTable::new(source);
        let kernels = program.read_kernels(kernel_names, EntryPoint::Launched, &mut files)?;
        let mut inspection = Inspection::new(kernels, source);
        let sequence = self.subject.plan().map(|plan| &plan.program);
        for kernel in &mut inspection.kernels {
            let mut infos = program.kernel_infos.iter();
            if let Some(info) = infos.find(|info| info.name == kernel.name) {
                kernel.add_resources(info, sequence, device);
            }
        }
        inspection.native_vector_bits = device
            .kind
            .runs_on_host()
            .then_some(device.float_vector_width as u32 * 32);
        if program.detect_format()? == BinaryFormat::Pocl
            && matches!(program.code, ProgramCode::Binary(_))
        {
            inspection.notes.push(
                "This code is for any work-group size. PoCL specializes it at \
                each launch: inspect a spec for that code."
                    .into(),
            );
        }
        Ok(inspection)
    }

    fn read_annotated_kernels(
        &self,
        annotated_source: Source,
        toolkit: Option<&CudaToolkit>,
        session: &mut DeviceSession,
    ) -> Result<Vec<KernelCode>, Failure> {
        session.enter_phase(Phase::Compile);
        let (source, plan) = (self.subject.source(), self.subject.plan());
        let program =
            CompiledProgram::build(session, &Arc::new(annotated_source), plan, &mut |_| {})?;
        let (names, mut files) = (program.list_kernel_names(), FileTable::new(source));
        let mut kernels = program.read_kernels(&names, EntryPoint::WithLineTable, &mut files)?;
        if let Some(toolkit) = toolkit {
            session.enter_phase(Phase::Compile);
            program
                .add_sass(toolkit, &mut kernels, source, &session.context.capabilities)
                .map_err(|error| Failure::failed(error.to_string()))?;
        }
        Ok(kernels)
    }
}
