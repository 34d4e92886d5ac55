//! One build, from source to kernels. Runs in a worker.

use serde::{Deserialize, Serialize};

use super::diagnostic::LocationResolver;
use super::stage::{self, StagedSource};
use super::{Diagnostic, DiagnosticSeverity, KernelInfo, Source, SourceCode, log};
use crate::devices::catalog::PROPERTY_DEFINITIONS;
use crate::opencl::{self, Context, DeviceKind, Program};
use crate::outcome::{Failure, Phase};

const MAX_BINARY_TEXT_BYTES: usize = 4 << 20;
/// Under `-cl-kernel-arg-info`, NVIDIA 580 emits invalid PTX for a kernel without parameters.
const ARGUMENT_INFO_ERROR: &str = "Parsing error near '}'";

/// The compiler's log and the diagnostics parsed from it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CompilerOutput {
    pub log: String,
    pub diagnostics: Vec<Diagnostic>,
}

impl CompilerOutput {
    pub(super) fn add_log(&mut self, log: &str, source: &Source, line_offset: u32) {
        let mut locator = LocationResolver::new(source, line_offset);
        let messages = log::parse_log(log).into_iter();
        self.diagnostics
            .extend(messages.map(|message| locator.resolve_message(message)));
        if !self.log.is_empty() && !log.is_empty() {
            self.log.push('\n');
        }
        self.log += &stage::restore_original_paths(source, &log::truncate_log(log));
    }

    /// Whether the compiler found an error in the source.
    pub fn has_located_error(&self) -> bool {
        self.diagnostics.iter().any(|diagnostic| {
            diagnostic.severity == DiagnosticSeverity::Error && diagnostic.location.is_some()
        })
    }

    /// Parses the log of a traced program's build. `source` is a copy of what that program built.
    pub fn from_external_log(log: &str, source: Option<&Source>) -> Self {
        let placeholder_source = Source::create_placeholder();
        let mut locator = LocationResolver::new(source.unwrap_or(&placeholder_source), 0);
        let diagnostics = log::parse_log(log)
            .into_iter()
            .map(|message| locator.resolve_message(message))
            .collect();
        Self {
            log: log::truncate_log(log),
            diagnostics,
        }
    }
}

/// The result of a successful build.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BuildArtifact {
    pub kernels: Vec<KernelInfo>,
    pub binary_bytes: u64,
    /// Stays in the worker.
    #[serde(skip)]
    pub binary: Vec<u8>,
    /// A prefix of the binary, if it is text such as PTX.
    pub binary_text: Option<String>,
    /// The time of a spec's first launch, if the build included it.
    pub launch_seconds: Option<f64>,
}

pub enum CompileEvent {
    Phase(Phase),
    CompilerOutput(CompilerOutput),
}

/// Runs the compiler and reports its log. Some drivers defer code generation.
pub fn compile_program(
    context: &Context,
    source: &Source,
    mut report_event: impl FnMut(CompileEvent),
) -> Result<Program, Failure> {
    let (mut result, mut output) = compile_units(context, source, true, &mut report_event);
    if result.is_err() && output.log.contains(ARGUMENT_INFO_ERROR) {
        (result, output) = compile_units(context, source, false, &mut report_event);
    }
    report_event(CompileEvent::CompilerOutput(output));
    result
}

fn compile_units(
    context: &Context,
    source: &Source,
    has_argument_info: bool,
    report_event: &mut dyn FnMut(CompileEvent),
) -> (Result<Program, Failure>, CompilerOutput) {
    let mut output = CompilerOutput::default();
    let mut compile = |unit: &Source, run_compiler, is_first_unit| {
        let mut stage = StagedSource::new(unit, &context.capabilities, has_argument_info)?;
        if is_first_unit {
            report_event(CompileEvent::Phase(Phase::Compile));
        } else if context.capabilities.kind == DeviceKind::Simulator {
            // Its run-time reports would otherwise give every unit the main unit's name.
            stage.preamble += &format!("#line 1 {:?}\n", unit.format_name());
            stage.line_offset += 1;
        }
        compile_unit(context, unit, &stage, run_compiler, &mut output)
    };
    let result = match &source.linkage {
        None => compile(source, Program::build, true),
        Some(linkage) => {
            let units = source.list_units().into_iter().enumerate();
            let units =
                units.map(|(index, unit)| compile(&unit, Program::compile_unit, index == 0));
            units.collect::<Result<Vec<_>, _>>().and_then(|units| {
                let (result, log) =
                    Program::link_units(context, &units, &linkage.link_flags.join(" "));
                output.add_log(&log, source, 0);
                Ok(result?)
            })
        }
    };
    (result, output)
}

/// Adds the log and the diagnostics to `output`.
fn compile_unit(
    context: &Context,
    source: &Source,
    stage: &StagedSource,
    run_compiler: fn(&Program, &str) -> opencl::Result<()>,
    output: &mut CompilerOutput,
) -> Result<Program, Failure> {
    let program = match &source.code {
        SourceCode::Text(text) => {
            Program::from_source(context, &format!("{}{text}", stage.preamble))?
        }
        SourceCode::SpirV(_) if !supports_spirv(context) => {
            return Err(Failure::unsupported("this device does not support SPIR-V"));
        }
        SourceCode::SpirV(module) => Program::from_il(context, module)?,
    };
    let result = run_compiler(&program, &stage.build_options);
    let log = program.get_build_log();
    output.add_log(&log, source, stage.line_offset);
    if let Err(error) = result
        && error.error_code == opencl::CL_OUT_OF_RESOURCES
        && log.trim().is_empty()
        && context
            .capabilities
            .has_extension("cl_intel_device_attribute_query")
    {
        return Err(Failure::failed(format!(
            "{error}, as Intel's GPU driver does if a kernel needs over {} of local memory",
            crate::text::format_bytes(context.capabilities.local_memory_bytes)
        )));
    }
    result?;
    Ok(program)
}

/// PoCL generates code only when the binary is queried, and rusticl when kernels are created, so
/// a build includes both steps. The log is reported first, since either step can hang.
pub fn build_kernels(
    context: &Context,
    source: &Source,
    mut report_event: impl FnMut(CompileEvent),
) -> Result<(Program, BuildArtifact), Failure> {
    let program = compile_program(context, source, &mut report_event)?;
    report_event(CompileEvent::Phase(Phase::GenerateCode));
    let binary = program.get_binary()?;
    report_event(CompileEvent::Phase(Phase::CreateKernels));
    let kernels = KernelInfo::query_kernels(
        &program.create_kernels()?,
        &program.get_build_log(),
        source.text().is_some(),
    )?;
    let artifact = BuildArtifact {
        kernels,
        binary_bytes: binary.len() as u64,
        binary_text: decode_text_binary(&binary),
        binary,
        launch_seconds: None,
    };
    Ok((program, artifact))
}

fn supports_spirv(context: &Context) -> bool {
    let languages = PROPERTY_DEFINITIONS
        .get("CL_DEVICE_IL_VERSION")
        .and_then(|entry| context.device.query_info(entry.query_code).ok());
    languages.is_some_and(|bytes| opencl::decode_string(&bytes).contains("SPIR-V"))
}

fn decode_text_binary(binary: &[u8]) -> Option<String> {
    let text = std::str::from_utf8(binary).ok()?.trim_end_matches('\0');
    (!text.is_empty() && !text.contains('\0'))
        .then(|| text[..text.floor_char_boundary(MAX_BINARY_TEXT_BYTES)].to_owned())
}
