//! Describes a captured launch's arguments as the entries of a spec.

mod regions;
mod type_detection;

use std::path::Path;

use super::destination::{DataFile, sanitize_name};
use super::{CaptureError, CaptureWarning};
use crate::build::signature::{KernelParameter, ParameterKind, PointerAddressSpace};
use crate::data_type::DataType;
use crate::element::ElementType;
use crate::opencl::SamplerOptions;
use crate::profile::spec::writer::{format_value, quote_name};
use crate::trace::CaptureCandidate;
use crate::trace::wire::LaunchArgument;
use regions::RegionContext;

const ADDRESS_NONE: u64 = 0x1130;
const FILTER_LINEAR: u64 = 0x1141;

/// One item of `args` or `buffers`.
#[derive(Default)]
pub struct SpecEntry {
    pub name: String,
    /// YAML keys and values, without the name and the data.
    pub yaml_fields: String,
    /// What follows the spec's stem in the name of the file with the data before the launch.
    pub file_suffix: Option<String>,
    /// The same for the data after it. Present only for an output.
    pub expected_suffix: Option<String>,
    pub is_output: bool,
}

#[derive(Default)]
pub struct SpecArguments {
    pub arguments: Vec<SpecEntry>,
    /// The memory that arguments are views of.
    pub buffers: Vec<SpecEntry>,
    pub data_types: Vec<DataType>,
    pub data_files: Vec<DataFile>,
    /// Whether every 64-bit integer output that changed holds sums of scaled floats.
    pub has_fixed_point_outputs: bool,
    pub warnings: Vec<CaptureWarning>,
}

struct ArgumentConverter<'a> {
    candidate: &'a CaptureCandidate,
    parameters: &'a [KernelParameter],
    staging_directory: &'a Path,
    may_use_fixed_point: bool,
    has_exact_long_output: bool,
    spec_arguments: SpecArguments,
}

/// `parameters` parallels the arguments of the candidate's launch. `may_use_fixed_point` is whether
/// the source scales floats to 64-bit integers.
pub fn convert_arguments(
    candidate: &CaptureCandidate,
    parameters: &[KernelParameter],
    staging_directory: &Path,
    may_use_fixed_point: bool,
) -> Result<SpecArguments, CaptureError> {
    let launch = &candidate.launch;
    let argument_count = launch.arguments.len();
    let mut converter = ArgumentConverter {
        candidate,
        parameters,
        staging_directory,
        may_use_fixed_point,
        has_exact_long_output: false,
        spec_arguments: SpecArguments::default(),
    };
    for (argument, parameter) in launch.arguments.iter().zip(parameters) {
        let entry = SpecEntry {
            name: converter.create_unique_name(&parameter.name),
            yaml_fields: converter.format_plain_argument(argument, parameter)?,
            ..SpecEntry::default()
        };
        converter.spec_arguments.arguments.push(entry);
    }
    for region_index in 0..launch.regions.len() {
        let context = RegionContext::new(&converter, region_index);
        converter.add_region(&context.ok_or(CaptureError::CorruptRecord { argument_count })?)?;
    }
    converter.spec_arguments.has_fixed_point_outputs &= !converter.has_exact_long_output;
    if converter.spec_arguments.has_fixed_point_outputs {
        converter
            .spec_arguments
            .warnings
            .push(CaptureWarning::FixedPointOutputs);
    }
    match candidate.result {
        None => converter
            .spec_arguments
            .warnings
            .push(CaptureWarning::UnfinishedLaunch),
        Some(_) if candidate.has_changed_memory() => {}
        Some(_) => converter
            .spec_arguments
            .warnings
            .push(CaptureWarning::NoMemoryChange),
    }
    Ok(converter.spec_arguments)
}

/// The declared type if `size_bytes` is a whole number of its elements, and else a smaller one.
fn select_element_type(declared_type: &DataType, size_bytes: u64) -> DataType {
    let scalar = declared_type.as_element().map(|element| ElementType {
        vector_width: 1,
        ..element
    });
    let mut candidates = [Some(declared_type.clone()), scalar.map(DataType::from)]
        .into_iter()
        .flatten();
    let is_whole = |data_type: &DataType| size_bytes.is_multiple_of(data_type.size_bytes() as u64);
    candidates.find(is_whole).unwrap_or(DataType::Bytes)
}

fn get_address_space(parameter: &KernelParameter) -> Option<PointerAddressSpace> {
    match parameter.kind {
        ParameterKind::Pointer { address_space, .. } => Some(address_space),
        _ => None,
    }
}

fn create_unsupported_error(
    parameter: &KernelParameter,
    description: &'static str,
) -> CaptureError {
    CaptureError::UnsupportedArgument {
        name: parameter.name.clone(),
        description,
    }
}

impl ArgumentConverter<'_> {
    /// A name is also part of file names, which some file systems compare without case.
    fn create_unique_name(&self, name: &str) -> String {
        let mut name = sanitize_name(name);
        let entries = self
            .spec_arguments
            .arguments
            .iter()
            .chain(&self.spec_arguments.buffers);
        while entries
            .clone()
            .any(|entry| entry.name.eq_ignore_ascii_case(&name))
        {
            name.push('_');
        }
        name
    }

    fn format_array(&mut self, declared_type: &DataType, size_bytes: u64) -> String {
        let data_type = select_element_type(declared_type, size_bytes);
        let count = size_bytes / data_type.size_bytes() as u64;
        let fields = format!(
            "type: {}, count: {count}",
            quote_name(&data_type.to_string())
        );
        self.spec_arguments.data_types.push(data_type);
        fields
    }

    /// Returns no fields for an argument that refers to a region.
    fn format_plain_argument(
        &mut self,
        argument: &LaunchArgument,
        parameter: &KernelParameter,
    ) -> Result<String, CaptureError> {
        const NULL_POINTER_FIELDS: &str = "null_pointer: true";
        let reject = |description| Err(create_unsupported_error(parameter, description));
        let is_local = get_address_space(parameter) == Some(PointerAddressSpace::Local);
        match (argument, parameter.kind) {
            (_, ParameterKind::Unsupported) => reject("a queue, a pipe or a pointer to pointers"),
            (LaunchArgument::Value { .. }, _) if parameter.data_type.has_pointers() => {
                reject("a struct with pointers")
            }
            (LaunchArgument::Value { bytes }, ParameterKind::Value | ParameterKind::Unknown) => {
                let mut data_type = parameter.data_type.clone();
                if data_type.size_bytes() != bytes.len() {
                    data_type = DataType::Bytes;
                }
                let fields = format_value(&data_type, bytes);
                self.spec_arguments.data_types.push(data_type);
                Ok(fields)
            }
            (LaunchArgument::Value { bytes }, ParameterKind::Pointer { .. })
                if bytes.iter().all(|byte| *byte == 0) =>
            {
                Ok(NULL_POINTER_FIELDS.into())
            }
            (LaunchArgument::Value { .. }, _) => reject("an object from OpenGL or an extension"),
            (LaunchArgument::NoValue { size_bytes }, _)
                if is_local || *size_bytes != size_of::<usize>() as u64 =>
            {
                Ok(self.format_array(&parameter.data_type, *size_bytes) + ", memory: local")
            }
            (LaunchArgument::NoValue { .. }, _) => Ok(NULL_POINTER_FIELDS.into()),
            (
                LaunchArgument::Sampler {
                    is_normalized,
                    addressing_mode,
                    filter_mode,
                },
                _,
            ) => {
                let mode_index = addressing_mode.wrapping_sub(ADDRESS_NONE) as usize;
                let Some(addressing) = SamplerOptions::ADDRESSING_MODES.get(mode_index) else {
                    return reject("a sampler with a vendor-specific addressing mode");
                };
                let filter = if *filter_mode == FILTER_LINEAR {
                    "linear"
                } else {
                    "nearest"
                };
                let coordinates = if *is_normalized { " normalized" } else { "" };
                Ok(format!(
                    "type: sampler, value: {filter} {addressing}{coordinates}"
                ))
            }
            _ => Ok(String::new()),
        }
    }
}
