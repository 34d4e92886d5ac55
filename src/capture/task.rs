//! Queries the signatures of the selected kernels and writes their specs, on a background thread.

use std::sync::Arc;

use rayon::prelude::*;

use super::arguments::convert_arguments;
use super::declarations::remove_function_bodies;
use super::destination::SpecFiles;
use super::selection::SelectedLaunch;
use super::sources::{self, list_source_units};
use super::spec_text::SpecContent;
use super::{CaptureDirectory, CaptureError, CaptureWarning, CapturedSpec, KernelCapture};
use crate::build::Source;
use crate::build::signature::{
    KernelParameter, KernelSignature, ParameterKind, PointerAddressSpace, SignatureJob,
    query_signatures,
};
use crate::data_type::DataType;
use crate::element::ElementType;
use crate::outcome::Failure;
use crate::runtime::{
    BackgroundTask, CancellationCheck, CancellationToken, EventSink, Job, JobClient,
};
use crate::trace::wire::ParameterInfo;

/// A job template for a device, and the device's index within its driver.
pub type CompilerTemplate = (Job<()>, usize);

#[derive(Debug)]
pub struct PendingKernel {
    pub kernel_name: String,
    pub launch: Result<SelectedLaunch, CaptureError>,
    /// The compilers to ask for the signature, in order.
    pub compiler_templates: Vec<CompilerTemplate>,
}

#[derive(Debug)]
pub struct CaptureTask {
    pub pending_kernels: Vec<PendingKernel>,
    pub directory: CaptureDirectory,
    pub program_name: String,
    pub cancellation_token: CancellationToken,
}

/// The task's only event.
#[derive(Debug)]
pub struct SpecsWrittenEvent(pub Vec<KernelCapture>);

pub(super) type SignatureResult = Result<Vec<KernelSignature>, Failure>;

impl BackgroundTask for CaptureTask {
    type Event = SpecsWrittenEvent;

    fn run(mut self, job_client: &JobClient, event_sink: &EventSink<SpecsWrittenEvent>) {
        let kernels = std::mem::take(&mut self.pending_kernels);
        // Kernels often share a program, which is then compiled once.
        let mut programs: Vec<(Arc<Source>, Vec<CompilerTemplate>)> = Vec::new();
        let mut launches = Vec::new();
        for kernel in kernels {
            let launch = kernel.launch.and_then(|launch| {
                let source = launch.source.read_source()?;
                let known_index = programs.iter().position(|(other, _)| **other == source);
                let program_index = known_index.unwrap_or_else(|| {
                    programs.push((Arc::new(source), kernel.compiler_templates));
                    programs.len() - 1
                });
                Ok((launch, program_index))
            });
            launches.push((kernel.kernel_name, launch));
        }
        let is_cancelled =
            || self.cancellation_token.is_cancelled() || job_client.is_shutting_down();
        let signatures: Vec<SignatureResult> = programs
            .par_iter()
            .map(|(source, compilers)| {
                query_compilers(job_client, source, compilers, &is_cancelled)
            })
            .collect();
        let mut used_stems = Vec::new();
        let mut captures = Vec::new();
        for (kernel_name, launch) in launches {
            let result = launch.and_then(|(launch, index)| {
                let program = (&*programs[index].0, &signatures[index]);
                self.write_spec(&kernel_name, launch, program, &mut used_stems)
            });
            captures.push(KernelCapture {
                kernel_name,
                result,
            });
        }
        // This removes the staging directory, before the front end can exit.
        drop(self);
        event_sink.send(SpecsWrittenEvent(captures));
    }
}

/// Returns the first answer that has argument information. The full source is compiled only if
/// its declarations alone fail to build.
pub(super) fn query_compilers(
    job_client: &JobClient,
    source: &Arc<Source>,
    compilers: &[CompilerTemplate],
    is_cancelled: CancellationCheck,
) -> SignatureResult {
    let declarations = Arc::new(remove_function_bodies(source));
    let mut first_failure = None;
    for (template, device_index) in compilers {
        let query_source = |source: &Arc<Source>| {
            let job = template.clone().with_work(SignatureJob {
                device_index: *device_index,
                source: source.clone(),
            });
            query_signatures(job_client, job, is_cancelled)
        };
        let failure = match query_source(&declarations).or_else(|_| query_source(source)) {
            Ok(signatures) => {
                let mut parameters = signatures.iter().flat_map(|kernel| &kernel.parameters);
                if !parameters.any(|parameter| parameter.kind == ParameterKind::Unknown) {
                    return Ok(signatures);
                }
                Failure::failed("the driver has no argument information")
            }
            Err(failure) => failure,
        };
        first_failure.get_or_insert(failure);
    }
    Err(first_failure.unwrap_or_else(|| Failure::failed("no OpenCL device was found")))
}

impl CaptureTask {
    pub(super) fn write_spec(
        &self,
        kernel_name: &str,
        launch: SelectedLaunch,
        (source, signatures): (&Source, &SignatureResult),
        used_stems: &mut Vec<String>,
    ) -> Result<CapturedSpec, CaptureError> {
        let candidate = &launch.candidate;
        let mut warnings = Vec::new();
        let parameters = find_parameters(signatures, kernel_name, candidate.launch.arguments.len())
            .unwrap_or_else(|warning| {
                warnings.push(warning);
                let indices = 0..candidate.launch.arguments.len();
                indices
                    .map(|index| convert_parameter(index, launch.parameters.get(index)))
                    .collect()
            });
        let arguments = convert_arguments(
            candidate,
            &parameters,
            self.directory.staging_path(),
            sources::has_fixed_point_scale(source),
        )?;
        warnings.extend(arguments.warnings.iter().cloned());
        if candidate
            .result
            .as_ref()
            .is_some_and(|result| !result.is_isolated)
        {
            warnings.push(CaptureWarning::ConcurrentCommands);
        }
        if let size_bytes @ 1.. = candidate.launch.global_variable_bytes {
            warnings.push(CaptureWarning::GlobalVariables { size_bytes });
        }
        if sources::has_approximate_functions(source) {
            warnings.push(CaptureWarning::ApproximateFunctions);
        }
        let units = list_source_units(source, kernel_name);
        if units
            .iter()
            .any(|unit| !unit.include_directories.is_empty())
        {
            warnings.push(CaptureWarning::ExternalHeaders);
        }
        let original_copy =
            (units.first()).map(|unit| (unit.format_copy_suffix(), unit.content.clone()));
        let files = SpecFiles {
            source_files: units
                .iter()
                .map(|unit| (unit.file_suffix.clone(), unit.content.clone()))
                .chain(original_copy)
                .collect(),
            data_files: arguments.data_files.clone(),
        };
        let destination = self
            .directory
            .find_destination(kernel_name, &files, used_stems)?;
        used_stems.push(destination.file_stem.clone());
        let content = SpecContent {
            kernel_name,
            file_stem: &destination.file_stem,
            program_name: &self.program_name,
            origin: &launch.origin,
            program_fingerprint: candidate.launch.fingerprint,
            geometry: &candidate.launch.geometry,
            source_units: &units,
            link_flags: source
                .linkage
                .as_ref()
                .map(|linkage| &linkage.link_flags[..]),
            arguments: &arguments,
            warnings: &warnings,
        };
        let path = self
            .directory
            .write_spec(&destination, &files, &content.format_yaml())?;
        warnings.extend(
            destination
                .conflict_error
                .map(|error| CaptureWarning::RenamedSpec {
                    reason: error.to_string(),
                }),
        );
        Ok(CapturedSpec {
            path,
            geometry: candidate.launch.geometry.clone(),
            origin: launch.origin,
            data_bytes: files.data_files.iter().map(|file| file.size_bytes).sum(),
            warnings,
        })
    }
}

fn find_parameters(
    signatures: &SignatureResult,
    kernel_name: &str,
    parameter_count: usize,
) -> Result<Vec<KernelParameter>, CaptureWarning> {
    let create_warning = |message| CaptureWarning::NoSignature { message };
    let signatures = signatures
        .as_ref()
        .map_err(|failure| create_warning(failure.message.clone()))?;
    let signature = signatures
        .iter()
        .find(|found| found.name == kernel_name && found.parameters.len() == parameter_count);
    signature
        .map(|found| found.parameters.clone())
        .ok_or_else(|| {
            create_warning(format!(
                "the build has no kernel `{kernel_name}` with {parameter_count} parameters"
            ))
        })
}

/// Uses what the trace saw, which resolves no typedef or struct.
fn convert_parameter(index: usize, info: Option<&ParameterInfo>) -> KernelParameter {
    let info = info.cloned().unwrap_or_default();
    let type_name = info.type_name.trim_end_matches('*');
    KernelParameter {
        name: match info.name.as_str() {
            "" => format!("arg{index}"),
            name => name.into(),
        },
        type_name: type_name.into(),
        kind: match info.type_name.ends_with('*') {
            true => ParameterKind::Pointer {
                address_space: if info.is_local {
                    PointerAddressSpace::Local
                } else {
                    PointerAddressSpace::Global
                },
                is_const: false,
            },
            false => ParameterKind::Unknown,
        },
        data_type: ElementType::parse(type_name).map_or(DataType::Bytes, DataType::from),
        size_bytes: None,
    }
}
