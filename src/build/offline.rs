//! One build with a target's offline compiler. Runs in a worker.

use super::stage::StagedSource;
use super::{BuildArtifact, CompileEvent, CompilerOutput, KernelInfo, Source, SourceCode};
use crate::opencl::Capabilities;
use crate::outcome::{Failure, Phase};
use crate::target::metadata::KernelMetadata;
use crate::target::{CompilationUnit, OfflineCompiler, OfflineEvent};

/// The log is reported after each step, since the next can hang.
pub fn build_for_target(
    compiler: &OfflineCompiler,
    source: &Source,
    report_event: &mut dyn FnMut(CompileEvent),
) -> Result<BuildArtifact, Failure> {
    let capabilities = Capabilities {
        opencl_version: (2, 0),
        ..Capabilities::default()
    };
    report_event(CompileEvent::Phase(Phase::Compile));
    let mut output = CompilerOutput::default();
    let mut forward_event = |unit: &Source, event: OfflineEvent| match event {
        OfflineEvent::Phase(phase) => report_event(CompileEvent::Phase(phase)),
        OfflineEvent::Log(log) => {
            output.add_log(log, unit, 0);
            report_event(CompileEvent::CompilerOutput(output.clone()));
        }
    };
    let mut compiled_units = Vec::new();
    let mut main_options = None;
    for unit in source.list_units() {
        let stage = StagedSource::new(&unit, &capabilities, true)?;
        let content = match &unit.code {
            SourceCode::Text(text) => format!("{}{text}", stage.preamble).into_bytes(),
            SourceCode::SpirV(module) => module.to_vec(),
        };
        let input = CompilationUnit {
            content: &content,
            is_spirv: unit.text().is_none(),
            build_options: &stage.build_options,
        };
        compiled_units
            .push(compiler.compile_unit(&input, &mut |event| forward_event(&unit, event))?);
        main_options.get_or_insert(stage.build_options);
    }
    let binary = compiler.link_units(
        compiled_units,
        &main_options.unwrap_or_default(),
        &mut |event| forward_event(source, event),
    )?;
    let kernels = compiler.read_kernels(&binary, &output.log)?;
    Ok(BuildArtifact {
        kernels: kernels.into_iter().map(KernelInfo::from).collect(),
        binary_bytes: binary.len() as u64,
        binary,
        ..BuildArtifact::default()
    })
}

impl From<KernelMetadata> for KernelInfo {
    fn from(kernel: KernelMetadata) -> Self {
        Self {
            name: kernel.name,
            argument_declarations: kernel.argument_declarations,
            max_work_group_size: kernel.max_work_group_size,
            work_group_multiple: Some(kernel.simd_width),
            local_bytes: Some(kernel.local_bytes),
            private_bytes: kernel.private_bytes,
            register_count: Some(kernel.register_count),
            spill_bytes: Some(kernel.spill_bytes),
            required_work_group_size: kernel.required_work_group_size,
            ..Self::default()
        }
    }
}
