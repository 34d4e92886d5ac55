//! The text of a new spec. Sizes stay blank, which blocks a launch: a guess could write out of
//! bounds.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use crate::build::signature::{
    ImageAccess, KernelParameter, KernelSignature, ParameterKind, PointerAddressSpace,
};
use crate::build::{BuildOptions, Source, lexer};
use crate::data_type::DataType;
use crate::element::ElementType;
use crate::opencl::ImageType;
use crate::profile::spec::writer::{format_types, quote_name};
use crate::text;

const SPEC_HEADER: &str = "# Fill in each blank. A size can be an expression, such as \
    `count // 4`, of names under `constants`.\n";
const SPEC_FOOTER: &str = "\
# Without `expect`, results are unverified.
# expect: { kernel: reference_kernel }
# parameters: { GROUP: [64, 128, 256] }
# local: [GROUP]
# flops: 2 * count
# bytes: 12 * count
";

pub fn format_spec(
    source: &Source,
    kernel: &KernelSignature,
    other_kernel_names: &[String],
) -> String {
    let file_name = source
        .path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    let mut spec = format!(
        "{SPEC_HEADER}source: {}\nkernel: {}",
        quote_name(&file_name),
        quote_name(&kernel.name)
    );
    if !other_kernel_names.is_empty() {
        spec += &format_comment(&format!("or {}", other_kernel_names.join(", ")));
    }
    if source.options != BuildOptions::default() {
        let _ = write!(
            spec,
            "\noptions: {}",
            quote_name(&relocate_options(source).to_string())
        );
    }
    spec += "\nconstants: {}\nglobal:\n";
    if let Some(sizes) = &kernel.required_local_size {
        let dimension_count = sizes.iter().rposition(|size| *size > 1).unwrap_or(0) + 1;
        let _ = writeln!(
            spec,
            "local: {:?}",
            &sizes[..dimension_count.min(sizes.len())]
        );
    }
    spec += &format_types(
        kernel
            .parameters
            .iter()
            .map(|parameter| &parameter.data_type),
    );
    spec += if kernel.parameters.is_empty() {
        "args: []\n"
    } else {
        "args:\n"
    };
    let mut formatter = ArgumentFormatter {
        pixel_type: select_pixel_type(source),
        float_count: 0,
    };
    for parameter in &kernel.parameters {
        let (name, keys) = (
            quote_name(&parameter.name),
            formatter.format_keys(parameter),
        );
        let comment = describe_parameter(parameter).map_or_default(|text| format_comment(&text));
        let _ = writeln!(spec, "  - {{ name: {name}, {keys} }}{comment}");
    }
    spec + SPEC_FOOTER
}

fn format_comment(comment: &str) -> String {
    format!("  # {}", text::escape_controls(comment))
}

/// Makes the include directories, which were relative to the working directory, relative to the
/// spec's.
fn relocate_options(source: &Source) -> BuildOptions {
    let Some((spec_directory, directories)) = source.include_directories.split_first() else {
        return source.options.clone();
    };
    let relocate = |directory: &PathBuf| {
        let mut ancestors = spec_directory.ancestors().enumerate();
        let relative_path = ancestors.find_map(|(level_count, ancestor)| {
            let suffix = directory.strip_prefix(ancestor).ok()?;
            ancestor.parent()?;
            Some(
                Path::new(&"../".repeat(level_count))
                    .join(".")
                    .components()
                    .chain(suffix.components())
                    .collect(),
            )
        });
        relative_path.unwrap_or_else(|| directory.clone())
    };
    BuildOptions {
        include_directories: directories.iter().map(relocate).collect(),
        ..source.options.clone()
    }
}

/// An image's declaration has no channel type, but the functions that access it do.
fn select_pixel_type(source: &Source) -> &'static str {
    let mut names = source
        .iter_files()
        .flat_map(|(_, text)| lexer::list_identifiers(text));
    let pixel_type = names.find_map(|name| {
        match name
            .strip_prefix("read_image")
            .or(name.strip_prefix("write_image"))?
        {
            "f" => Some("float4"),
            "h" => Some("half4"),
            "i" => Some("int4"),
            "ui" => Some("uint4"),
            _ => None,
        }
    });
    pixel_type.unwrap_or("float4")
}

fn describe_parameter(parameter: &KernelParameter) -> Option<String> {
    let type_name = &parameter.type_name;
    Some(match (parameter.kind, parameter.size_bytes) {
        (ParameterKind::Sampler | ParameterKind::Image { .. }, _) => return None,
        (ParameterKind::Unknown, _) => "the driver reports no type".into(),
        (ParameterKind::Unsupported, _) => format!("{type_name}, which a spec cannot describe"),
        _ if parameter.data_type.has_pointers() => {
            format!("{type_name} has pointers, which a spec cannot set")
        }
        (_, Some(size)) if parameter.data_type == DataType::Bytes => {
            format!("{type_name}, of {}", text::format_count(size, "byte"))
        }
        _ if type_name.is_empty() || *type_name == parameter.data_type.to_string() => return None,
        _ => type_name.clone(),
    })
}

struct ArgumentFormatter {
    pixel_type: &'static str,
    float_count: usize,
}

impl ArgumentFormatter {
    fn format_keys(&mut self, parameter: &KernelParameter) -> String {
        let data_type = &parameter.data_type;
        let type_name = quote_name(&data_type.to_string());
        match parameter.kind {
            ParameterKind::Unknown | ParameterKind::Unsupported => "type: ".into(),
            ParameterKind::Sampler => "type: sampler, value: nearest clamp-to-edge".into(),
            ParameterKind::Value if *data_type == DataType::Bytes => "type: bytes, hex: ".into(),
            ParameterKind::Value => {
                format!("type: {type_name}, value: {}", self.format_value(data_type))
            }
            ParameterKind::Pointer {
                address_space,
                is_const,
            } => {
                let suffix = match address_space {
                    PointerAddressSpace::Local => {
                        return format!("type: {type_name}, count: , memory: local");
                    }
                    PointerAddressSpace::Constant => ", memory: constant",
                    PointerAddressSpace::Global if is_const => "",
                    PointerAddressSpace::Global => ", output: true",
                };
                format!(
                    "type: {type_name}, count: , {}{suffix}",
                    format_fill_pattern(data_type)
                )
            }
            ParameterKind::Image { image_type, access } => {
                let kind = match image_type {
                    ImageType::Image1d | ImageType::Image2d | ImageType::Image3d => String::new(),
                    _ => format!(", image_type: {image_type}"),
                };
                let data = match access {
                    ImageAccess::ReadOnly => "fill: random",
                    ImageAccess::WriteOnly => "output: true",
                    ImageAccess::ReadWrite => "fill: random, output: true",
                };
                format!("type: {}, image: []{kind}, {data}", self.pixel_type)
            }
        }
    }

    /// An integer may be a size, so it is blank. Each float differs from 1 and from the others, so
    /// that a kernel that omits or confuses them fails.
    fn format_value(&mut self, data_type: &DataType) -> String {
        if let Some(layout) = data_type.as_struct() {
            let fields = layout.fields.iter().map(|field| {
                let value = self.format_value(&field.data_type);
                // An array's list has one entry for each element, not for each component.
                let is_ambiguous = field.element_count > 1 && value.starts_with('[');
                let value = if is_ambiguous {
                    self.generate_float()
                } else {
                    value
                };
                format!("{}: {value}", quote_name(&field.name))
            });
            return format!("{{ {} }}", Vec::from_iter(fields).join(", "));
        }
        match data_type
            .as_element()
            .filter(|element| element.scalar_type.is_float())
        {
            None => String::new(),
            Some(ElementType {
                vector_width: 1, ..
            }) => self.generate_float(),
            Some(ElementType { vector_width, .. }) => {
                let lanes = (0..vector_width).map(|_| self.generate_float());
                format!("[{}]", Vec::from_iter(lanes).join(", "))
            }
        }
    }

    /// Steps through the hundredths from 0.21 to 0.93.
    fn generate_float(&mut self) -> String {
        self.float_count += 1;
        format!("0.{}", 21 + self.float_count * 46 % 73)
    }
}

/// Integers get distinct values that are still valid indices into every buffer.
fn format_fill_pattern(data_type: &DataType) -> String {
    let leaves = data_type.list_leaf_fields();
    let mut integer_leaves = leaves.clone();
    integer_leaves.retain(|leaf| !leaf.element_type.scalar_type.is_float());
    if integer_leaves.len() == leaves.len() {
        return "fill: indices".into();
    } else if integer_leaves.is_empty() {
        return "fill: random".into();
    }
    let fields = integer_leaves
        .iter()
        .map(|leaf| format!("{}: {{ fill: indices }}", quote_name(&leaf.field_path)));
    format!(
        "fill: random, fields: {{ {} }}",
        Vec::from_iter(fields).join(", ")
    )
}
