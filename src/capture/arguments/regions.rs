//! Describes a region of captured memory, and the arguments that refer to it.

use std::path::PathBuf;

use super::super::destination::{DataFile, format_data_suffix};
use super::super::{CaptureError, CaptureWarning};
use super::type_detection::{detect_float_type, is_fixed_point, read_sample};
use super::{ArgumentConverter, SpecEntry, create_unsupported_error, get_address_space};
use crate::build::signature::{ImageAccess, KernelParameter, ParameterKind, PointerAddressSpace};
use crate::data_type::DataType;
use crate::element::{ElementType, ScalarClass, ScalarType};
use crate::opencl::{ImageFormat, ImageType};
use crate::profile::spec::writer::quote_name;
use crate::trace::wire::{
    CapturedRegion, ImageLayout, LaunchArgument, RegionBinding, format_data_file_name,
};

const LONG_TYPE: ScalarType = ScalarType {
    scalar_class: ScalarClass::Signed,
    size_bytes: 8,
};

/// A region whose bindings have been validated.
pub struct RegionContext<'a> {
    region: &'a CapturedRegion,
    /// Each binding with its argument and parameter. Not empty.
    bindings: Vec<(&'a RegionBinding, &'a LaunchArgument, &'a KernelParameter)>,
    initial_data_path: PathBuf,
    /// Present if the launch changed the region.
    final_data_path: Option<PathBuf>,
}

impl<'a> RegionContext<'a> {
    /// `None` if the record is corrupt.
    pub fn new(converter: &ArgumentConverter<'a>, region_index: usize) -> Option<Self> {
        let (launch, result) = (&converter.candidate.launch, &converter.candidate.result);
        let region = launch.regions.get(region_index)?;
        let resolve_binding = |binding: &'a RegionBinding| {
            let index = binding.argument_index as usize;
            Some((
                binding,
                launch.arguments.get(index)?,
                converter.parameters.get(index)?,
            ))
        };
        let bindings: Vec<_> = region
            .bindings
            .iter()
            .map(resolve_binding)
            .collect::<Option<_>>()?;
        let get_path = |is_after| {
            let name = format_data_file_name(&launch.name, region_index, is_after);
            converter.staging_directory.join(name)
        };
        let changed_bytes = result
            .as_ref()
            .and_then(|result| result.changed_bytes.get(region_index));
        (!bindings.is_empty()).then(|| Self {
            region,
            bindings,
            initial_data_path: get_path(false),
            final_data_path: (changed_bytes > Some(&0)).then(|| get_path(true)),
        })
    }

    fn iter_parameters(&self) -> impl Iterator<Item = &'a KernelParameter> {
        self.bindings.iter().map(|(.., parameter)| *parameter)
    }

    /// Whether every argument covers the whole region in the same way.
    fn is_single_object(&self) -> bool {
        let mut bindings = self.bindings.iter();
        bindings.all(|(binding, argument, _)| {
            binding.offset_bytes == 0 && *argument == self.bindings[0].1
        })
    }

    /// The part of the data that the launch changed, or else the initial data.
    fn read_sample(&self) -> Vec<u8> {
        let sample = match &self.final_data_path {
            Some(path) => read_sample(path, Some(&self.initial_data_path)),
            None => read_sample(&self.initial_data_path, None),
        };
        sample.unwrap_or_default()
    }

    fn format_memory_kind(&self) -> &'static str {
        let is_constant =
            |parameter| get_address_space(parameter) == Some(PointerAddressSpace::Constant);
        match self.bindings[0].1 {
            LaunchArgument::Svm {
                is_fine_grained: true,
                ..
            } => ", memory: svm-fine",
            LaunchArgument::Svm { .. } => ", memory: svm-coarse",
            _ if self.iter_parameters().all(is_constant) => ", memory: constant",
            _ => "",
        }
    }
}

fn is_writable(parameter: &KernelParameter) -> bool {
    match parameter.kind {
        ParameterKind::Pointer { is_const, .. } => !is_const,
        ParameterKind::Image { access, .. } => access != ImageAccess::ReadOnly,
        _ => true,
    }
}

fn format_image(layout: &ImageLayout, parameter: &KernelParameter) -> Result<String, CaptureError> {
    let format = ImageFormat {
        channel_order: layout.channel_order as u32,
        channel_type: layout.channel_type as u32,
    };
    let (Some(pixel_type), Some(order), Some(channel_type), Some(image_type)) = (
        format.get_pixel_type_name(),
        format.channel_order_name(),
        format.channel_type_name(),
        ImageType::from_code(layout.image_type as u32),
    ) else {
        return Err(create_unsupported_error(
            parameter,
            "an image with a vendor-specific format",
        ));
    };
    let mut fields = format!("type: {pixel_type}, image: {:?}", layout.sizes);
    if ![ImageType::Image1d, ImageType::Image2d, ImageType::Image3d].contains(&image_type) {
        fields += &format!(", image_type: {image_type}");
    }
    Ok(format!(
        "{fields}, channel_order: {order}, channel_type: {channel_type}"
    ))
}

impl ArgumentConverter<'_> {
    /// The first argument owns the region if it covers it with the right type. Otherwise the region
    /// is an entry of `buffers`. All other arguments are views.
    pub(super) fn add_region(&mut self, context: &RegionContext) -> Result<(), CaptureError> {
        let (first_binding, first_argument, first_parameter) = context.bindings[0];
        let first_index = first_binding.argument_index as usize;
        let first_name = self.spec_arguments.arguments[first_index].name.clone();
        let mut size_bytes = context.region.size_bytes;
        let mut is_first_owner = context.is_single_object();
        let fields = match first_argument {
            LaunchArgument::Image { layout } if is_first_owner => {
                format_image(layout, first_parameter)?
            }
            _ => {
                let data_type = self.select_region_type(context, &first_name);
                let unit_bytes = data_type
                    .as_element()
                    .map_or(data_type.size_bytes(), |element| {
                        element.scalar_type.size_bytes
                    }) as u64;
                // An allocator may round a size up. A partial element is dropped, so that the
                // others keep their type.
                if is_first_owner && size_bytes > unit_bytes {
                    size_bytes -= size_bytes % unit_bytes;
                }
                is_first_owner &= data_type == first_parameter.data_type;
                self.format_array(&data_type, size_bytes) + context.format_memory_kind()
            }
        };
        let name = match is_first_owner {
            true => first_name,
            false => self.create_unique_name(&format!("{first_name}_data")),
        };
        for (binding, argument, parameter) in &context.bindings[is_first_owner.into()..] {
            let mut view = format!("buffer: {}", quote_name(&name));
            if binding.offset_bytes > 0 {
                view += &format!(", byte_offset: {}", binding.offset_bytes);
            }
            match argument {
                LaunchArgument::Image { .. } if context.is_single_object() => {}
                LaunchArgument::Image { layout } => {
                    view += &format!(", {}", format_image(layout, parameter)?);
                    if layout.sizes.len() > 1 {
                        view += &format!(", row_pitch: {}", layout.row_pitch_bytes);
                    }
                }
                LaunchArgument::Buffer {
                    size_bytes: view_bytes,
                }
                | LaunchArgument::Svm {
                    size_bytes: view_bytes,
                    ..
                } => {
                    view += &format!(
                        ", {}",
                        self.format_array(&parameter.data_type, size_bytes.min(*view_bytes))
                    );
                }
                _ => {}
            }
            self.spec_arguments.arguments[binding.argument_index as usize].yaml_fields = view;
        }
        let entry = self.create_owner_entry(context, name, fields, size_bytes);
        match is_first_owner {
            true => self.spec_arguments.arguments[first_index] = entry,
            false => self.spec_arguments.buffers.push(entry),
        }
        Ok(())
    }

    /// Prefers the type of an argument that writes the region, since outputs are judged by it.
    fn select_region_type(&mut self, context: &RegionContext, name: &str) -> DataType {
        let get_rank =
            |found: &&KernelParameter| (found.data_type.size_bytes() == 1, !is_writable(found));
        let best = context.iter_parameters().min_by_key(get_rank);
        let declared = best.map_or(DataType::Bytes, |parameter| parameter.data_type.clone());
        let is_changed = context.final_data_path.is_some();
        if let Some(element) = declared.as_element()
            && is_changed
            && element.scalar_type.size_bytes == LONG_TYPE.size_bytes
            && !element.scalar_type.is_float()
        {
            if !self.may_use_fixed_point || !is_fixed_point(&context.read_sample()) {
                self.has_exact_long_output = true;
                return declared;
            }
            self.spec_arguments.has_fixed_point_outputs = true;
            return DataType::from(ElementType {
                scalar_type: LONG_TYPE,
                ..element
            });
        }
        if declared.size_bytes() > 1 {
            return declared;
        }
        let Some(scalar) = detect_float_type(&context.read_sample()) else {
            return declared;
        };
        if is_changed {
            self.spec_arguments
                .warnings
                .push(CaptureWarning::ReinterpretedType {
                    name: name.into(),
                    type_name: scalar.to_string(),
                });
        }
        DataType::from(ElementType {
            scalar_type: scalar,
            vector_width: 1,
        })
    }

    /// Memory that the kernel may write is an output even if it is unchanged, because it may have
    /// held the results already.
    fn create_owner_entry(
        &mut self,
        context: &RegionContext,
        name: String,
        mut yaml_fields: String,
        size_bytes: u64,
    ) -> SpecEntry {
        let is_output =
            context.final_data_path.is_some() || context.iter_parameters().any(is_writable);
        let is_expected_unchanged =
            is_output && context.final_data_path.is_none() && self.candidate.result.is_some();
        let mut add_file = |staged_path: &PathBuf, is_expected| {
            let suffix = format_data_suffix(&name, is_expected);
            self.spec_arguments.data_files.push(DataFile {
                file_suffix: suffix.clone(),
                staged_path: staged_path.clone(),
                size_bytes,
            });
            suffix
        };
        let has_file = !context.region.is_zero || is_expected_unchanged;
        let file_suffix = has_file.then(|| add_file(&context.initial_data_path, false));
        let expected_suffix = match &context.final_data_path {
            Some(path) => Some(add_file(path, true)),
            None if is_expected_unchanged => file_suffix.clone(),
            None => None,
        };
        if !has_file {
            yaml_fields += ", fill: zeros";
        }
        SpecEntry {
            name,
            yaml_fields,
            file_suffix,
            expected_suffix,
            is_output,
        }
    }
}
