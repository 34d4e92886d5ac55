//! Formats a reproducer as a spec with its data files.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Reproducer;
use super::reproducer::BufferContents;
use crate::data_type::DataType;
use crate::opencl::{ImageDescription, SamplerOptions, SvmLevel};
use crate::profile::plan::{
    ArgumentValue, FillPattern, KernelStep, MemoryKind, MemoryObject, MemoryView,
};
use crate::profile::spec::writer::{format_types, format_value, quote_name};
use crate::verify::{CompareMode, Tolerance};

type SpecFiles = Vec<(PathBuf, Arc<[u8]>)>;

struct SpecWriter<'a> {
    reproducer: &'a Reproducer,
    spec_path: &'a Path,
    data_files: SpecFiles,
    /// The entries of `expect.files`.
    expected_entries: Vec<String>,
}

impl Reproducer {
    /// Returns the data files, and last the spec. All are in the directory of `source_path`.
    pub fn create_spec_files(&self, source_path: &Path, spec_path: &Path) -> SpecFiles {
        let mut writer = SpecWriter {
            reproducer: self,
            spec_path,
            data_files: Vec::new(),
            expected_entries: Vec::new(),
        };
        let text = writer.format_spec(source_path);
        writer
            .data_files
            .push((spec_path.into(), text.as_bytes().into()));
        writer.data_files
    }
}

fn format_file_name(path: &Path) -> String {
    quote_name(&path.file_name().unwrap_or_default().to_string_lossy())
}

impl SpecWriter<'_> {
    fn format_spec(&mut self, source_path: &Path) -> String {
        let program = &self.reproducer.program;
        let mut text = format!("source: {}\n", format_file_name(source_path));
        let mut options = program.source.options.clone();
        options.include_directories = match program.source.is_self_contained {
            true => Vec::new(),
            false => program.source.include_directories.clone(),
        };
        if options != Default::default() {
            let _ = writeln!(text, "options: {}", quote_name(&options.to_string()));
        }
        if let Some(linkage) = &program.source.linkage {
            let _ = writeln!(
                text,
                "source_options: {}",
                quote_name(&linkage.source_options.to_string())
            );
            let _ = writeln!(
                text,
                "link_options: {}",
                quote_name(&linkage.link_flags.join(" "))
            );
        }
        text += &format_types(program.args.iter().filter_map(|arg| match &arg.value {
            ArgumentValue::Scalar(data_type, _) | ArgumentValue::Local(data_type, _) => {
                Some(data_type)
            }
            ArgumentValue::MemoryObject(memory) => Some(&memory.element_type),
            ArgumentValue::View(view) => Some(&view.element_type),
            ArgumentValue::Sampler(_) | ArgumentValue::NullPointer => None,
        }));
        text += &self.format_steps();
        text += if program.args.is_empty() {
            "args: []\n"
        } else {
            "args:\n"
        };
        for (index, arg) in program.args.iter().enumerate() {
            let keys = self.format_argument(index);
            let _ = writeln!(text, "  - {{ name: {}, {keys} }}", quote_name(&arg.name));
        }
        if !self.expected_entries.is_empty() {
            let _ = writeln!(
                text,
                "expect: {{ files: {{ {} }} }}",
                self.expected_entries.join(", ")
            );
        }
        let rules = self.reproducer.comparison_rules;
        if rules.compare_mode == CompareMode::Sum {
            text += "compare: sum\n";
        }
        text + &match rules.tolerance {
            Tolerance::Automatic => String::new(),
            Tolerance::Scaled(fraction) => format!("tolerance: {fraction}\n"),
            Tolerance::Explicit {
                relative,
                absolute,
                ulp,
            } => {
                format!("tolerance: {{ relative: {relative}, absolute: {absolute}, ulp: {ulp} }}\n")
            }
        }
    }

    fn format_steps(&self) -> String {
        let program = &self.reproducer.program;
        let list_keys = |step: &KernelStep| {
            let mut keys = vec![
                format!("kernel: {}", quote_name(&step.kernel_name)),
                format!("global: {:?}", step.global_size),
            ];
            keys.extend(
                step.local_size
                    .iter()
                    .map(|sizes| format!("local: {sizes:?}")),
            );
            keys.extend(
                step.global_offset
                    .iter()
                    .map(|offsets| format!("offset: {offsets:?}")),
            );
            keys
        };
        if let [step] = &program.steps[..]
            && step.arg_indices.iter().copied().eq(0..program.args.len())
        {
            return list_keys(step).join("\n") + "\n";
        }
        let mut text = String::from("steps:\n");
        for step in &program.steps {
            let names = step
                .arg_indices
                .iter()
                .map(|index| quote_name(&program.args[*index].name));
            let (keys, names) = (list_keys(step).join(", "), Vec::from_iter(names).join(", "));
            let _ = writeln!(text, "  - {{ {keys}, args: [{names}] }}");
        }
        text
    }

    fn format_argument(&mut self, index: usize) -> String {
        let reproducer = self.reproducer;
        match (
            &reproducer.program.args[index].value,
            &reproducer.buffers[index],
        ) {
            (ArgumentValue::Scalar(data_type, bytes), _) => format_value(data_type, bytes),
            (ArgumentValue::Local(data_type, count), _) => {
                format!("{}, count: {count}, memory: local", format_type(data_type))
            }
            (ArgumentValue::Sampler(sampler), _) => format!(
                "type: sampler, value: {} {}{}",
                if sampler.is_linear {
                    "linear"
                } else {
                    "nearest"
                },
                SamplerOptions::ADDRESSING_MODES[sampler.addressing_mode as usize],
                if sampler.is_normalized {
                    " normalized"
                } else {
                    ""
                }
            ),
            (ArgumentValue::View(view), _) => self.format_view(view),
            (ArgumentValue::MemoryObject(memory), Some(contents)) => {
                self.format_memory(index, memory, contents)
            }
            (ArgumentValue::MemoryObject(_) | ArgumentValue::NullPointer, _) => {
                "null_pointer: true".into()
            }
        }
    }

    fn format_view(&self, view: &MemoryView) -> String {
        let parent_name = quote_name(&self.reproducer.program.args[view.parent_index].name);
        let size = view
            .image
            .as_ref()
            .map_or(format!("count: {}", view.element_count), format_image);
        let data_type = format_type(&view.element_type);
        format!(
            "buffer: {parent_name}, byte_offset: {}, {data_type}, {size}",
            view.offset_bytes
        )
    }

    fn format_memory(
        &mut self,
        index: usize,
        memory: &MemoryObject,
        contents: &BufferContents,
    ) -> String {
        let count = format!("count: {}", memory.element_count);
        let size = match &memory.kind {
            MemoryKind::Global => count,
            MemoryKind::Constant => format!("{count}, memory: constant"),
            MemoryKind::Svm(SvmLevel::Coarse) => format!("{count}, memory: svm-coarse"),
            MemoryKind::Svm(SvmLevel::Fine) => format!("{count}, memory: svm-fine"),
            MemoryKind::Svm(SvmLevel::System) => format!("{count}, memory: svm-system"),
            MemoryKind::Image(image) => format_image(image),
        };
        let data = match (&memory.fill_pattern, &memory.element_type) {
            (FillPattern::Constant(0.0), _) => "fill: zeros".into(),
            (FillPattern::Constant(value), DataType::Numeric(_)) if value.abs() < 1e15 => {
                format!("fill: {value}")
            }
            (FillPattern::Ramp, DataType::Numeric(_)) => "fill: ramp".into(),
            _ => format!(
                "file: {}",
                self.add_data_file(index, "bin", &contents.initial_bytes)
            ),
        };
        if let Some(bytes) = &contents.expected_bytes {
            let name = quote_name(&self.reproducer.program.args[index].name);
            let file_name = self.add_data_file(index, "expected.bin", bytes);
            self.expected_entries.push(format!("{name}: {file_name}"));
        }
        let access = match (memory.is_output, memory.is_read_only) {
            (true, _) => ", output: true",
            (_, true) => ", read_only: true",
            _ => "",
        };
        format!(
            "{}, {size}, {data}{access}",
            format_type(&memory.element_type)
        )
    }

    /// Returns the file's name. An argument whose name is no identifier is named by its index.
    fn add_data_file(&mut self, index: usize, extension: &str, bytes: &Arc<[u8]>) -> String {
        let name = &self.reproducer.program.args[index].name;
        let name = if quote_name(name) == *name {
            name.clone()
        } else {
            index.to_string()
        };
        let path = self.spec_path.with_extension(format!("{name}.{extension}"));
        let file_name = format_file_name(&path);
        self.data_files.push((path, bytes.clone()));
        file_name
    }
}

fn format_type(data_type: &DataType) -> String {
    format!("type: {}", quote_name(&data_type.to_string()))
}

fn format_image(image: &ImageDescription) -> String {
    let mut keys = format!(
        "image: {:?}, image_type: {}, channel_order: {}, channel_type: {}",
        image.dimension_sizes,
        image.image_type,
        image.format.channel_order_name().unwrap_or_default(),
        image.format.channel_type_name().unwrap_or_default()
    );
    if image.row_pitch_bytes > 0 {
        let _ = write!(keys, ", row_pitch: {}", image.row_pitch_bytes);
    }
    keys
}
