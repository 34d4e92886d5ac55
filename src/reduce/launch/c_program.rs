//! Generates a C program that repeats a reproducer's launch with only the OpenCL API.

use super::Reproducer;
use super::c_literal::{format_array, format_string};
use crate::data_type::DataType;
use crate::opencl::{ImageDescription, ImageType, SamplerOptions, SvmLevel};
use crate::profile::plan::{ArgumentValue, KernelStep, MemoryKind, MemoryObject, MemoryView};
use crate::text;

const COMMON_CODE: &str = include_str!("../../../assets/reduce/common.c");
const COMPARISON_CODE: &str = include_str!("../../../assets/reduce/compare.c");
/// Of the buffers whose elements differ.
const MAX_DATA_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum CProgramError {
    #[error("a SPIR-V module cannot be embedded")]
    SpirV,
    #[error("a program with `link` or `link_options` is not supported")]
    LinkedProgram,
    #[error("the source has an include that only a preprocessor can resolve")]
    UnresolvedInclude,
    #[error(
        "the argument data exceeds {}; reduce the spec first",
        text::format_bytes(MAX_DATA_BYTES as u64)
    )]
    DataTooLarge,
}

pub struct CProgramWriter<'a> {
    pub reproducer: &'a Reproducer,
    declarations: String,
    pub statements: Vec<String>,
    data_bytes: usize,
}

impl Reproducer {
    /// `source` is the flattened text. The program prefers a device named `device_name`.
    pub fn generate_c_program(
        &self,
        source: &str,
        device_name: &str,
    ) -> Result<String, CProgramError> {
        let program = &self.program;
        if program.source.text().is_none() {
            return Err(CProgramError::SpirV);
        } else if program.source.linkage.is_some() {
            return Err(CProgramError::LinkedProgram);
        } else if !program.source.is_self_contained && source.contains("#include") {
            return Err(CProgramError::UnresolvedInclude);
        }
        let source_lines = source
            .split_inclusive('\n')
            .map(|line| format!("\n    {}", format_string(line)));
        let mut writer = CProgramWriter {
            reproducer: self,
            declarations: format!("static const char source[] ={};\n", String::from_iter(source_lines)),
            statements: vec![
                format!("if (!open_device(argc > 1 ? argv[1] : {})) {{", format_string(device_name)),
                "    fputs(\"no such device; pass a part of its name, or \\\"\\\" for the first\\n\", stderr);".into(),
                "    return 2;".into(),
                "}".into(),
                format!("build_program(source, {});", format_string(&program.source.options.flags.join(" "))),
            ],
            data_bytes: 0,
        };
        // A view may precede its parent.
        let is_view = |index: &usize| matches!(program.args[*index].value, ArgumentValue::View(_));
        let (views, others): (Vec<usize>, Vec<usize>) = (0..program.args.len()).partition(is_view);
        for index in others.into_iter().chain(views) {
            writer.create_argument(index)?;
        }
        writer.add_statement("cl_kernel kernel;".into());
        program
            .steps
            .iter()
            .for_each(|step| writer.add_kernel_launch(step));
        writer.add_call("status = clFinish(queue)".into());
        let has_comparison = writer.compare_outputs()?;
        let has_svm = program
            .iter_memory_objects()
            .any(|(_, memory)| matches!(memory.kind, MemoryKind::Svm(_)));
        Ok(format!(
            "#define CL_TARGET_OPENCL_VERSION {}\n{COMMON_CODE}\n{}{}\n\
             int main(int argc, char **argv) {{\n    {}\n}}\n",
            if has_svm { 200 } else { 120 },
            if has_comparison {
                format!("{COMPARISON_CODE}\n")
            } else {
                String::new()
            },
            writer.declarations,
            writer.statements.join("\n    ")
        ))
    }
}

impl<'a> CProgramWriter<'a> {
    pub fn add_statement(&mut self, statement: String) {
        self.statements.push(statement);
    }

    pub fn add_call(&mut self, call: String) {
        self.add_statement(format!("CHECK({call});"));
    }

    pub fn get_argument_value(&self, index: usize) -> &'a ArgumentValue {
        &self.reproducer.program.args[index].value
    }

    /// Declares the array `name`, and returns an expression for a copy of `bytes`.
    pub fn embed_data(
        &mut self,
        name: &str,
        data_type: &DataType,
        bytes: &[u8],
    ) -> Result<String, CProgramError> {
        let first_element = &bytes[..data_type.size_bytes().min(bytes.len())];
        let is_constant = bytes
            .chunks(first_element.len())
            .all(|element| element == first_element);
        let pattern = if is_constant { first_element } else { bytes };
        self.data_bytes += pattern.len();
        if self.data_bytes > MAX_DATA_BYTES {
            return Err(CProgramError::DataTooLarge);
        }
        self.declarations += &format_array(name, data_type, pattern);
        Ok(format!(
            "repeat_data({name}, sizeof {name}, {})",
            bytes.len()
        ))
    }

    /// Defines `argument_INDEX`, unless the kernel's parameter takes no value.
    fn create_argument(&mut self, index: usize) -> Result<(), CProgramError> {
        let name = format!("argument_{index}");
        match (
            self.get_argument_value(index),
            &self.reproducer.buffers[index],
        ) {
            (ArgumentValue::Scalar(data_type, bytes), _) => {
                self.declarations += &format_array(&name, data_type, bytes)
            }
            (ArgumentValue::Sampler(sampler), _) => {
                let addressing_mode =
                    SamplerOptions::ADDRESSING_MODES[sampler.addressing_mode as usize];
                self.add_statement(format!("cl_sampler {name};"));
                self.add_call(format!(
                    "{name} = clCreateSampler(context, {}, CL_ADDRESS_{}, CL_FILTER_{}, &status)",
                    if sampler.is_normalized {
                        "CL_TRUE"
                    } else {
                        "CL_FALSE"
                    },
                    addressing_mode.to_uppercase().replace('-', "_"),
                    if sampler.is_linear {
                        "LINEAR"
                    } else {
                        "NEAREST"
                    }
                ));
            }
            (ArgumentValue::MemoryObject(memory), Some(contents)) => {
                let data = self.embed_data(
                    &format!("initial_{index}"),
                    &memory.element_type,
                    &contents.initial_bytes,
                )?;
                self.add_statement(format!("void *data_{index} = {data};"));
                self.create_memory_object(index, memory);
            }
            (ArgumentValue::View(view), _) => self.create_view(&name, view),
            (
                ArgumentValue::Local(..)
                | ArgumentValue::NullPointer
                | ArgumentValue::MemoryObject(_),
                _,
            ) => {}
        }
        Ok(())
    }

    fn create_memory_object(&mut self, index: usize, memory: &MemoryObject) {
        let (name, data, size) = (
            format!("argument_{index}"),
            format!("data_{index}"),
            memory.size_bytes(),
        );
        let flags = if memory.is_read_only {
            "CL_MEM_READ_ONLY"
        } else {
            "CL_MEM_READ_WRITE"
        };
        let create_buffer = |writer: &mut Self, name: &str| {
            writer.add_statement(format!("cl_mem {name};"));
            writer.add_call(format!("{name} = clCreateBuffer(context, {flags} | CL_MEM_COPY_HOST_PTR, {size}, {data}, &status)"));
        };
        match &memory.kind {
            MemoryKind::Global | MemoryKind::Constant => create_buffer(self, &name),
            MemoryKind::Image(image) if image.image_type == ImageType::Image1dBuffer => {
                create_buffer(self, &format!("buffer_{index}"));
                self.create_image(&name, image, flags, &format!("buffer_{index}"), "NULL");
            }
            MemoryKind::Image(image) => self.create_image(
                &name,
                image,
                &format!("{flags} | CL_MEM_COPY_HOST_PTR"),
                "NULL",
                &data,
            ),
            MemoryKind::Svm(SvmLevel::System) => {
                self.add_statement(format!("char *{name} = {data};"))
            }
            MemoryKind::Svm(level) => {
                let grain = if *level == SvmLevel::Fine {
                    " | CL_MEM_SVM_FINE_GRAIN_BUFFER"
                } else {
                    ""
                };
                self.add_statement(format!(
                    "char *{name} = clSVMAlloc(context, CL_MEM_READ_WRITE{grain}, {size}, 0);"
                ));
                self.add_call(format!("status = clEnqueueSVMMemcpy(queue, CL_TRUE, {name}, {data}, {size}, 0, NULL, NULL)"));
            }
        }
    }

    fn create_view(&mut self, name: &str, view: &MemoryView) {
        let ArgumentValue::MemoryObject(parent) = self.get_argument_value(view.parent_index) else {
            return;
        };
        let (parent_name, offset) = (format!("argument_{}", view.parent_index), view.offset_bytes);
        if matches!(parent.kind, MemoryKind::Svm(_)) {
            return self.add_statement(format!("char *{name} = {parent_name} + {offset};"));
        }
        let buffer_name = if view.image.is_some() {
            format!("{name}_buffer")
        } else {
            name.into()
        };
        self.add_statement(format!("cl_mem {buffer_name} = {parent_name};"));
        if !view.covers(parent) {
            self.add_statement(format!(
                "cl_buffer_region {name}_region = {{{offset}, {}}};",
                view.size_bytes()
            ));
            self.add_call(format!("{buffer_name} = clCreateSubBuffer({parent_name}, 0, CL_BUFFER_CREATE_TYPE_REGION, &{name}_region, &status)"));
        }
        if let Some(image) = &view.image {
            self.create_image(name, image, "0", &buffer_name, "NULL");
        }
    }

    fn create_image(
        &mut self,
        name: &str,
        image: &ImageDescription,
        flags: &str,
        buffer: &str,
        data: &str,
    ) {
        let [width, height, depth] = get_image_region(image);
        let sizes = match image.image_type {
            ImageType::Image1dArray => [width, 1, 1, height],
            ImageType::Image2dArray => [width, height, 1, depth],
            _ => [width, height, depth, 0],
        };
        let sizes = sizes.map(|size| size.to_string()).join(", ");
        let format = image.format;
        // The codes are numbers, since older headers lack some of the names.
        self.add_statement(format!(
            "cl_image_format {name}_format = {{{:#x}, {:#x}}}; /* {}, {} */",
            format.channel_order,
            format.channel_type,
            format.channel_order_name().unwrap_or_default(),
            format.channel_type_name().unwrap_or_default()
        ));
        self.add_statement(format!(
            "cl_image_desc {name}_description = {{{:#x}, {sizes}, {}}}; /* {} */",
            image.image_type.opencl_code(),
            image.row_pitch_bytes,
            image.image_type
        ));
        self.add_statement(format!("{name}_description.buffer = {buffer};"));
        self.add_statement(format!("cl_mem {name};"));
        self.add_call(format!("{name} = clCreateImage(context, {flags}, &{name}_format, &{name}_description, {data}, &status)"));
    }

    fn is_svm(&self, index: usize) -> bool {
        match self.get_argument_value(index) {
            ArgumentValue::MemoryObject(memory) => matches!(memory.kind, MemoryKind::Svm(_)),
            ArgumentValue::View(view) => self.is_svm(view.parent_index),
            _ => false,
        }
    }

    fn add_kernel_launch(&mut self, step: &KernelStep) {
        self.add_call(format!(
            "kernel = clCreateKernel(program, {}, &status)",
            format_string(&step.kernel_name)
        ));
        for (position, &index) in step.arg_indices.iter().enumerate() {
            let name = format!("argument_{index}");
            let (function, value) = match self.get_argument_value(index) {
                _ if self.is_svm(index) => ("clSetKernelArgSVMPointer", name),
                ArgumentValue::Local(data_type, count) => (
                    "clSetKernelArg",
                    format!("{}, NULL", count * data_type.size_bytes()),
                ),
                ArgumentValue::NullPointer => ("clSetKernelArg", "sizeof(cl_mem), NULL".into()),
                _ => ("clSetKernelArg", format!("sizeof {name}, &{name}")),
            };
            self.add_call(format!("status = {function}(kernel, {position}, {value})"));
        }
        let sizes = [
            step.global_offset.as_deref(),
            Some(&step.global_size[..]),
            step.local_size.as_deref(),
        ];
        let sizes = sizes
            .map(|sizes| sizes.map_or("NULL".into(), format_sizes))
            .join(", ");
        let dimension_count = step.global_size.len();
        self.add_call(format!("status = clEnqueueNDRangeKernel(queue, kernel, {dimension_count}, {sizes}, 0, NULL, NULL)"));
    }
}

pub fn get_image_region(image: &ImageDescription) -> [usize; 3] {
    [0, 1, 2].map(|axis| image.dimension_sizes.get(axis).copied().unwrap_or(1))
}

pub fn format_sizes(sizes: &[usize]) -> String {
    format!(
        "(size_t[]){{{}}}",
        Vec::from_iter(sizes.iter().map(usize::to_string)).join(", ")
    )
}
