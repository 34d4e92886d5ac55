//! Builds a source, and converts the driver's argument information to signatures.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use indexmap::IndexSet;

use super::{KernelParameter, KernelSignature, ParameterKind, make_unique_name, resolve_types};
use crate::build::lexer::{self, TokenKind};
use crate::build::{CompileEvent, DiagnosticSeverity, Source, compile_program};
use crate::data_type::DataType;
use crate::element::ElementType;
use crate::opencl::{self, ArgumentInfo, Context, ImageType, Kernel, PointerAddressSpace};
use crate::outcome::{Failure, Phase};

/// Returns the kernels in the order of their first mention in the source.
pub fn query_driver_signatures(
    context: &Context,
    source: &Source,
    enter_phase: &mut dyn FnMut(Phase),
) -> Result<Vec<KernelSignature>, Failure> {
    let mut diagnostics = Vec::new();
    let build_result = compile_program(context, source, |event| match event {
        CompileEvent::Phase(phase) => enter_phase(phase),
        CompileEvent::CompilerOutput(output) => diagnostics = output.diagnostics,
    });
    diagnostics.retain(|diagnostic| diagnostic.severity == DiagnosticSeverity::Error);
    let program = build_result.map_err(|failure| match diagnostics.first() {
        Some(error) => {
            let location = error.location.as_ref();
            let prefix = location.map_or_default(|location| format!("{location}: "));
            Failure::failed(format!("{prefix}{}", error.message))
        }
        None => failure,
    })?;
    enter_phase(Phase::CreateKernels);
    let kernels = program.create_kernels()?;
    let mut signatures = kernels
        .iter()
        .map(query_kernel_signature)
        .collect::<opencl::Result<Vec<_>>>()?;
    let names: IndexSet<&str> = list_identifiers(source).collect();
    signatures.sort_by_key(|kernel| names.get_index_of(&*kernel.name).unwrap_or(usize::MAX));
    resolve_user_types(context, source, &mut signatures, enter_phase);
    Ok(signatures)
}

fn list_identifiers(source: &Source) -> impl Iterator<Item = &str> {
    source.iter_files().flat_map(|(_, text)| {
        let names = lexer::tokenize(text).filter(|(token, _)| *token == TokenKind::Name);
        names.map(|(_, span)| &text[span])
    })
}

/// Returns the index of the first unit that mentions `kernel_name`, or 0.
pub fn find_kernel_unit(source: &Source, kernel_name: &str) -> usize {
    if source.linkage.is_none() {
        return 0;
    }
    let mentions_kernel = |unit: &Source| list_identifiers(unit).any(|name| name == kernel_name);
    let units = source.list_units();
    units.iter().position(mentions_kernel).unwrap_or(0)
}

fn query_kernel_signature(kernel: &Kernel) -> opencl::Result<KernelSignature> {
    let mut parameters: Vec<KernelParameter> = Vec::new();
    for index in 0..kernel.argument_count()? {
        let mut parameter = KernelParameter::create_unknown(index as usize);
        if let Ok(info) = kernel.query_argument_info(index) {
            apply_argument_info(&mut parameter, info);
        }
        parameter.name = make_unique_name(parameter.name, |name| {
            parameters.iter().any(|other| other.name == name)
        });
        parameters.push(parameter);
    }
    let required_size = kernel.required_work_group_size().ok();
    Ok(KernelSignature {
        name: kernel.name()?,
        parameters,
        required_local_size: required_size.filter(|sizes| !sizes.contains(&0)),
    })
}

fn apply_argument_info(parameter: &mut KernelParameter, info: ArgumentInfo) {
    if !info.name.is_empty() {
        parameter.name = info.name;
    }
    let pointee_name = info.type_name.strip_suffix('*');
    let type_name = pointee_name.unwrap_or(&info.type_name).trim();
    parameter.kind = if let Some(image_type) = ImageType::from_type_name(type_name) {
        ParameterKind::Image {
            image_type,
            access: info.image_access,
        }
    } else if type_name == "sampler_t" {
        ParameterKind::Sampler
    } else if info.is_pipe || type_name == "queue_t" || type_name.contains('*') {
        ParameterKind::Unsupported
    } else if let Some(address_space) = info.address_space {
        ParameterKind::Pointer {
            address_space,
            is_const: info.is_const || address_space == PointerAddressSpace::Constant,
        }
    } else if type_name.is_empty() {
        ParameterKind::Unknown
    } else {
        ParameterKind::Value
    };
    if let Some(element) = ElementType::from_declared_name(type_name) {
        parameter.data_type = element.into();
        parameter.size_bytes = Some(element.size_bytes());
    }
    // A typedef of a pointer type names no pointee.
    let is_pointer = matches!(parameter.kind, ParameterKind::Pointer { .. });
    parameter.type_name = if is_pointer && pointee_name.is_none() {
        format!("__typeof__(*({type_name})0)")
    } else {
        type_name.into()
    };
}

fn resolve_user_types(
    context: &Context,
    source: &Source,
    signatures: &mut [KernelSignature],
    enter_phase: &mut dyn FnMut(Phase),
) {
    let needs_resolution = |parameter: &&mut KernelParameter| {
        let has_data = matches!(
            parameter.kind,
            ParameterKind::Value | ParameterKind::Pointer { .. }
        );
        // Clang prints an unnamed struct with its location.
        let is_nameable = !parameter.type_name.contains(':');
        let has_type = !["", "void"].contains(&parameter.type_name.as_str());
        has_data && has_type && is_nameable && parameter.data_type == DataType::Bytes
    };
    let mut parameters_by_unit: BTreeMap<usize, Vec<&mut KernelParameter>> = BTreeMap::new();
    for kernel in signatures {
        let unit_index = LazyCell::new(|| find_kernel_unit(source, &kernel.name));
        for parameter in kernel.parameters.iter_mut().filter(needs_resolution) {
            let parameters = parameters_by_unit.entry(*unit_index).or_default();
            parameters.push(parameter);
        }
    }
    for (unit_index, parameters) in parameters_by_unit {
        let type_names = parameters.iter().map(|parameter| &parameter.type_name);
        let type_names = Vec::from_iter(IndexSet::<String>::from_iter(type_names.cloned()));
        let unit = source.with_main_unit(unit_index);
        let types = resolve_types(context, &unit, &type_names, enter_phase).unwrap_or_default();
        for parameter in parameters {
            let mut entries = type_names.iter().zip(&types);
            if let Some((_, resolved)) = entries.find(|(name, _)| **name == parameter.type_name) {
                parameter.data_type = resolved.data_type.clone();
                parameter.size_bytes = Some(resolved.size_bytes);
            }
        }
    }
}
