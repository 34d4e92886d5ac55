//! Checks a spec's arguments against a kernel's declaration. A driver accepts any four bytes for an
//! `int` and any buffer for any pointer, and some accept any size for a struct.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::Xxh3;

use super::cache::{ProfileCache, compile_source};
use crate::build::lexer::{self, TokenKind};
use crate::build::signature::{find_kernel_unit, resolve_types};
use crate::build::{Source, SourceCode};
use crate::data_type::DataType;
use crate::element::{ElementType, ScalarClass};
use crate::opencl::ImageType;
use crate::outcome::Failure;
use crate::profile::plan::{ArgumentValue, KernelSequence, KernelStep, MemoryKind};
use crate::runtime::worker::DeviceSession;

const TYPE_SIZE_KERNEL_NAME: &str = "clscope_type_size";

/// A parameter, as the driver declares it.
struct Declaration<'a> {
    type_name: &'a str,
    /// `None` for a typedef or a struct.
    element: Option<ElementType>,
    is_pointer: bool,
    is_local: bool,
}

impl<'a> Declaration<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (qualified_type, name) = text.rsplit_once(' ')?;
        let qualifiers = ["global ", "constant ", "local ", "const "].iter();
        let type_name = qualifiers.fold(qualified_type, |remainder, qualifier| {
            remainder.trim_start_matches(qualifier)
        });
        Some(Self {
            type_name,
            element: ElementType::from_declared_name(type_name),
            is_pointer: name.starts_with('*'),
            is_local: qualified_type.starts_with("local "),
        })
    }

    /// A pointer to bytes is commonly cast to the real type.
    fn can_point_to(&self, data_type: &DataType) -> bool {
        match (self.element, data_type.as_element()) {
            _ if !self.is_pointer => false,
            (Some(declared), Some(actual)) => {
                declared.scalar_type == actual.scalar_type || declared.size_bytes() == 1
            }
            _ => true,
        }
    }

    /// Returns whether the argument at `index` matches, and its description.
    fn match_argument(&self, program: &KernelSequence, index: usize) -> (bool, String) {
        let match_image = |image_type| {
            let declared_type = ImageType::from_type_name(self.type_name);
            let description = match declared_type {
                Some(_) => format!("a {image_type} image"),
                None => "an image".into(),
            };
            (declared_type == Some(image_type), description)
        };
        let match_memory =
            |data_type| match program.find_memory_object(index).map(|entry| &entry.1.kind) {
                Some(MemoryKind::Image(image)) => match_image(image.image_type),
                _ => (
                    !self.is_local && self.can_point_to(data_type),
                    format!("a buffer of {data_type}"),
                ),
            };
        match &program.args[index].value {
            ArgumentValue::Scalar(data_type, bytes) => {
                let is_handle = self.type_name == "sampler_t"
                    || ImageType::from_type_name(self.type_name).is_some();
                let has_type = self.element.is_none_or(|declared| match data_type {
                    DataType::Numeric(element) => declared == *element,
                    _ => declared.size_bytes() == bytes.len(),
                });
                (
                    !self.is_pointer && !is_handle && has_type,
                    describe_value(data_type),
                )
            }
            ArgumentValue::Local(data_type, _) => (
                self.is_local && self.can_point_to(data_type),
                format!("local memory of {data_type}"),
            ),
            ArgumentValue::Sampler(_) => (self.type_name == "sampler_t", "a sampler".into()),
            ArgumentValue::NullPointer => {
                (self.is_pointer && !self.is_local, "a null pointer".into())
            }
            ArgumentValue::MemoryObject(memory) => match_memory(&memory.element_type),
            ArgumentValue::View(view) => match &view.image {
                Some(image) => match_image(image.image_type),
                None => match_memory(&view.element_type),
            },
        }
    }
}

fn describe_value(data_type: &DataType) -> String {
    match data_type {
        DataType::Numeric(element) => {
            match (
                element.scalar_type.scalar_class,
                element.scalar_type.size_bytes,
            ) {
                (ScalarClass::Signed, 4) => format!("an {element}"),
                _ => format!("a {element}"),
            }
        }
        DataType::Struct(layout) => format!("a struct {}", layout.name),
        DataType::Bytes => "a value".into(),
    }
}

/// `declaration` is the driver's, such as "global const float *x", or empty if it provides none.
pub fn check_argument(
    session: &mut DeviceSession,
    cache: &mut ProfileCache,
    program: &KernelSequence,
    step: &KernelStep,
    declaration: &str,
    argument_index: usize,
) -> Result<(), Failure> {
    let Some(parameter) = Declaration::parse(declaration) else {
        return Ok(());
    };
    let argument = &program.args[argument_index];
    let (is_compatible, description) = parameter.match_argument(program, argument_index);
    let mismatch = format!(
        "parameter `{declaration}` does not match argument `{}`, {description}",
        argument.name
    );
    if !is_compatible {
        return Err(Failure::failed(mismatch));
    }
    let (data_type, size) = match &argument.value {
        _ if parameter.element.is_some() || parameter.type_name == "void" => return Ok(()),
        ArgumentValue::Scalar(data_type, bytes) => (data_type, bytes.len()),
        ArgumentValue::MemoryObject(memory) if memory.element_type.as_struct().is_some() => {
            (&memory.element_type, memory.element_type.size_bytes())
        }
        _ => return Ok(()),
    };
    // A probe costs a build, so it is repeated only when a declaration changes.
    let type_name = parameter.type_name;
    let key = hash_declarations(&program.source, &format!("{type_name} {data_type:?}"), size);
    if cache.confirmed_type_hashes.contains(&key) {
        return Ok(());
    }
    let source = program
        .source
        .with_main_unit(find_kernel_unit(&program.source, &step.kernel_name));
    let (declared_size, declared_type) = if data_type.as_struct().is_some() {
        let context = session.context;
        let mut enter_phase = |phase| session.enter_phase(phase);
        let resolved = resolve_types(context, &source, &[type_name.into()], &mut enter_phase);
        let resolved = resolved.unwrap_or_default().pop();
        resolved
            .map(|resolved| (resolved.size_bytes, resolved.data_type))
            .unzip()
    } else {
        (probe_type_size(session, &source, type_name), None)
    };
    // A buffer of structs may be passed as a pointer to a typedef of a number.
    let is_cast = parameter.is_pointer && matches!(declared_type, Some(DataType::Numeric(_)));
    if let (Some(declared_size), false) = (declared_size, is_cast) {
        if declared_size != size {
            let sizes = format!("of {size} bytes, but sizeof({type_name}) is {declared_size}");
            return Err(Failure::failed(format!("{mismatch} {sizes}")));
        } else if let Some(difference) =
            declared_type.and_then(|declared| find_layout_difference(&declared, data_type))
        {
            return Err(Failure::failed(format!("{mismatch}: {difference}")));
        }
    }
    cache.confirmed_type_hashes.insert(key);
    Ok(())
}

/// Describes the first number of `declared` that `actual` treats as padding or as another type.
fn find_layout_difference(declared: &DataType, actual: &DataType) -> Option<String> {
    let list_numbers = |data_type: &DataType| {
        let mut numbers = BTreeMap::new();
        for leaf in data_type.list_leaf_fields() {
            let scalar = leaf.element_type.scalar_type;
            for offset in leaf.list_offsets() {
                let offsets = (0..leaf.element_type.vector_width)
                    .map(|lane| offset + lane * scalar.size_bytes);
                numbers.extend(offsets.map(|offset| (offset, (!leaf.is_opaque).then_some(scalar))));
            }
        }
        numbers
    };
    let actual_numbers = list_numbers(actual);
    list_numbers(declared)
        .into_iter()
        .find_map(|(offset, declared_scalar)| {
            let declared = declared_scalar?;
            let found = match actual_numbers.get(&offset) {
                None => "no field".into(),
                Some(Some(actual))
                    if (actual.is_float(), actual.size_bytes)
                        != (declared.is_float(), declared.size_bytes) =>
                {
                    actual.to_string()
                }
                Some(_) => return None,
            };
            Some(format!(
                "at offset {offset} the compiler has {declared}, and `types` has {found}"
            ))
        })
}

/// The compiler evaluates `sizeof` in a kernel attribute that can be queried without generating
/// code.
fn probe_type_size(session: &mut DeviceSession, source: &Source, type_name: &str) -> Option<usize> {
    let attribute = format!("__attribute__((reqd_work_group_size(sizeof({type_name}), 1, 1)))");
    let code = SourceCode::Text(
        format!(
            "{}\n\n__kernel {attribute} void {TYPE_SIZE_KERNEL_NAME}(int unused) {{}}\n",
            source.text()?
        )
        .into(),
    );
    let probe_source = Source {
        code,
        ..source.clone()
    };
    let program = compile_source(session, &probe_source).0.ok()?;
    let size = *program
        .create_kernel(TYPE_SIZE_KERNEL_NAME)
        .ok()?
        .required_work_group_size()
        .ok()?
        .first()?;
    (size > 0).then_some(size)
}

/// Covers everything outside function bodies.
fn hash_declarations(source: &Source, type_name: &str, size: usize) -> u64 {
    let mut hasher = Xxh3::with_seed(size as u64);
    hasher.update(type_name.as_bytes());
    for (_, text) in source.iter_files() {
        let mut body_depth = 0_usize;
        let mut previous = "";
        for (_, span) in lexer::tokenize(text).filter(|(token, _)| *token != TokenKind::Comment) {
            let token = &text[span];
            match token {
                "{" if body_depth > 0 || previous == ")" => body_depth += 1,
                "}" if body_depth > 0 => body_depth -= 1,
                _ if body_depth == 0 => hasher.update(token.as_bytes()),
                _ => {}
            }
            previous = token;
        }
    }
    hasher.digest()
}
