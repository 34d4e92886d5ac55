//! Resolves typedefs and struct layouts by running a kernel that stores the compiler's `sizeof`,
//! `offsetof` and type comparisons. No OpenCL query gives those.

use std::collections::HashMap;
use std::fmt::Write;

use super::definitions::{StructDefinition, instrument_source};
use super::make_unique_name;
use crate::build::{CompileEvent, Source, SourceCode, compile_program};
use crate::data_type::{DataType, StructField, StructType};
use crate::element::{ElementType, SCALAR_TYPES};
use crate::opencl::Context;
use crate::outcome::{Failure, Phase};

const PROBE_KERNEL_NAME: &str = "clscope_describe_types";
/// A type's code is 0 if it is unknown. Numeric types follow, and structs start here.
const FIRST_STRUCT_TYPE_CODE: usize = 1000;
/// Each type, struct and member has one record: a type code, the size of that type, and for a
/// member its offset and its total size. The record of an inactive definition stays zero.
const RECORD_WORD_COUNT: usize = 4;

type LayoutRecord = [usize; RECORD_WORD_COUNT];

#[derive(Clone, Debug)]
pub struct ResolvedType {
    pub data_type: DataType,
    pub size_bytes: usize,
}

/// Resolves each of `type_names` at the end of the main unit of `source`.
pub fn resolve_types(
    context: &Context,
    source: &Source,
    type_names: &[String],
    enter_phase: &mut dyn FnMut(Phase),
) -> Result<Vec<ResolvedType>, Failure> {
    let mut resolve = |source: &Source, definitions: &[StructDefinition]| {
        let (code, record_count) = generate_probe(type_names, definitions);
        let records = run_probe(context, source, &code, record_count, enter_phase)?;
        let (type_records, struct_records) = records.split_at(type_names.len());
        let mut decoder = TypeDecoder::new(definitions, struct_records);
        let decode = |&[code, size_bytes, ..]: &LayoutRecord| ResolvedType {
            data_type: decoder.decode_type(code, size_bytes),
            size_bytes,
        };
        Ok(type_records.iter().map(decode).collect())
    };
    // The scan for definitions is a heuristic. If it misread one, structs are opaque.
    let (instrumented, definitions) = instrument_source(source);
    resolve(&instrumented, &definitions).or_else(|_: Failure| resolve(source, &[]))
}

fn run_probe(
    context: &Context,
    source: &Source,
    probe_code: &str,
    record_count: usize,
    enter_phase: &mut dyn FnMut(Phase),
) -> Result<Vec<LayoutRecord>, Failure> {
    let mut source = source.clone();
    let text = source.text().unwrap_or_default();
    source.code = SourceCode::Text(format!("{text}\n\n{probe_code}").into());
    source.options.flags.retain(|flag| flag != "-Werror");
    let program = compile_program(context, &source, |event| {
        if let CompileEvent::Phase(phase) = event {
            enter_phase(phase);
        }
    })?;
    let kernel = program.create_kernel(PROBE_KERNEL_NAME)?;
    let buffer = context.upload_buffer(&vec![0_u32; record_count * RECORD_WORD_COUNT])?;
    context.launch_kernel(&kernel, &[buffer.as_arg()], &[1], None)?;
    let values = context.read_buffer(&buffer)?;
    let records = values.as_chunks::<RECORD_WORD_COUNT>().0.iter();
    Ok(records
        .map(|record| record.map(|value| value as usize))
        .collect())
}

/// The numeric types in the order of their codes, each with its spelling in OpenCL C.
fn list_numeric_types() -> Vec<(String, ElementType)> {
    let widths = ["", "2", "3", "4", "8", "16"];
    let names = SCALAR_TYPES.iter();
    let names = names.flat_map(|(name, ..)| widths.map(|width| format!("{name}{width}")));
    let aliases = [("signed char", "char"), ("bool", "uchar")];
    let aliases = aliases.map(|(spelling, name)| (spelling.to_owned(), name.to_owned()));
    names
        .map(|name| (name.clone(), name))
        .chain(aliases)
        .filter_map(|(spelling, name)| Some((spelling, ElementType::parse(&name)?)))
        .collect()
}

/// Returns the probe's code and the number of its records.
fn generate_probe(type_names: &[String], definitions: &[StructDefinition]) -> (String, usize) {
    let mut code = String::new();
    for extension in ["cl_khr_fp16", "cl_khr_fp64"] {
        let pragma = format!("#pragma OPENCL EXTENSION {extension} : enable");
        let _ = writeln!(code, "#ifdef {extension}\n{pragma}\n#endif");
    }
    // Each case of the type code's conditional expression is a macro, empty if its type is absent.
    let mut cases = String::new();
    let mut add_case = |type_code: usize, spelling: &str, required_macro: Option<&str>| {
        let condition = required_macro.map_or("1".into(), |name| format!("defined({name})"));
        let definition = format!("#define CLSCOPE_CASE_{type_code}(T)");
        let case = format!("__builtin_types_compatible_p(T, {spelling}) ? {type_code} :");
        let _ = writeln!(
            code,
            "#if {condition}\n{definition} {case}\n#else\n{definition}\n#endif"
        );
        let _ = write!(cases, "CLSCOPE_CASE_{type_code}(T) ");
    };
    for (type_code, (spelling, _)) in (1..).zip(list_numeric_types()) {
        let extension = match spelling.as_str() {
            name if name.starts_with("double") => Some("cl_khr_fp64"),
            name if name.starts_with("half") && name != "half" => Some("cl_khr_fp16"),
            _ => None,
        };
        add_case(type_code, &spelling, extension);
    }
    for (type_code, definition) in (FIRST_STRUCT_TYPE_CODE..).zip(definitions) {
        let spelling = format!("struct {}", definition.tag);
        add_case(type_code, &spelling, Some(&definition.marker_macro));
    }
    let _ = writeln!(code, "#define CLSCOPE_TYPE_CODE(T) ({cases}0)");
    let _ = writeln!(
        code,
        "__kernel void {PROBE_KERNEL_NAME}(__global unsigned *clscope_out) {{"
    );

    let mut record_count = 0;
    let mut add_record = |marker: &str, spelling: &str, extra_values: &[String]| {
        let _ = writeln!(code, "#ifdef {marker}");
        let values = [
            format!("CLSCOPE_TYPE_CODE({spelling})"),
            format!("sizeof({spelling})"),
        ];
        for (index, value) in
            (record_count * RECORD_WORD_COUNT..).zip(values.iter().chain(extra_values))
        {
            let _ = writeln!(code, "clscope_out[{index}] = {value};");
        }
        code += "#endif\n";
        record_count += 1;
    };
    for type_name in type_names {
        add_record("CLSCOPE_TYPE_CODE", type_name, &[]);
    }
    for definition in definitions {
        let parent = format!("struct {}", definition.tag);
        add_record(&definition.marker_macro, &parent, &[]);
        for member in &definition.members {
            let access = format!("(({parent} *)0)->{}", member.name);
            let spelling = format!("__typeof__({access}{})", "[0]".repeat(member.array_rank));
            let offset = format!("__builtin_offsetof({parent}, {})", member.name);
            add_record(
                &member.marker_macro,
                &spelling,
                &[offset, format!("sizeof({access})")],
            );
        }
    }
    (code + "}\n", record_count)
}

struct TypeDecoder<'a> {
    /// Each definition with the records of its members.
    definitions: Vec<(&'a StructDefinition, &'a [LayoutRecord])>,
    numeric_types: Vec<(String, ElementType)>,
    structs_by_code: HashMap<usize, DataType>,
}

impl<'a> TypeDecoder<'a> {
    fn new(definitions: &'a [StructDefinition], mut records: &'a [LayoutRecord]) -> Self {
        let attach_records = |definition: &'a StructDefinition| {
            let (own_records, remainder) = records.split_at(1 + definition.members.len());
            records = remainder;
            (definition, &own_records[1..])
        };
        Self {
            definitions: definitions.iter().map(attach_records).collect(),
            numeric_types: list_numeric_types(),
            structs_by_code: HashMap::new(),
        }
    }

    fn decode_type(&mut self, type_code: usize, size_bytes: usize) -> DataType {
        if let Some((_, element)) = self.numeric_types.get(type_code.wrapping_sub(1))
            && element.size_bytes() == size_bytes
        {
            return DataType::Numeric(*element);
        }
        if let Some(data_type) = self.structs_by_code.get(&type_code) {
            return data_type.clone();
        }
        let index = type_code.wrapping_sub(FIRST_STRUCT_TYPE_CODE);
        let Some(&(definition, records)) = self.definitions.get(index) else {
            return DataType::Bytes;
        };
        self.structs_by_code.insert(type_code, DataType::Bytes);
        let layout = self.decode_struct(definition, records, size_bytes);
        let data_type = layout.into_data_type().unwrap_or(DataType::Bytes);
        self.structs_by_code.insert(type_code, data_type.clone());
        data_type
    }

    fn decode_struct(
        &mut self,
        definition: &StructDefinition,
        records: &[LayoutRecord],
        size_bytes: usize,
    ) -> StructType {
        let mut fields: Vec<StructField> = Vec::new();
        let mut has_pointers = false;
        // A gap may hold a member that the scan missed, so it is not padding.
        let fill_gap = |fields: &mut Vec<StructField>, end: usize| {
            let start = fields.last().map_or(0, StructField::end_offset);
            if definition.has_unknown_members && start < end {
                fields.push(StructField {
                    name: format!("unknown_at_{start}"),
                    data_type: DataType::Bytes,
                    element_count: end - start,
                    offset_bytes: start,
                });
            }
        };
        for (member, record) in definition.members.iter().zip(records) {
            let [code, element_bytes, offset_bytes, total_bytes @ (1..)] = *record else {
                continue;
            };
            has_pointers |= member.is_pointer;
            fill_gap(&mut fields, offset_bytes);
            let data_type = self.decode_type(code, element_bytes);
            fields.push(StructField {
                name: member.name.clone(),
                element_count: total_bytes / data_type.size_bytes(),
                data_type,
                offset_bytes,
            });
        }
        fill_gap(&mut fields, size_bytes);
        let name = make_unique_name(definition.name.clone(), |name| {
            let mut known_types = self.structs_by_code.values();
            super::is_reserved_type_name(name) || known_types.any(|other| other.to_string() == name)
        });
        StructType {
            name,
            size_bytes,
            fields,
            has_pointers,
        }
    }
}
