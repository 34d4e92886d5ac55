//! The source files of a captured spec, and the properties of a source that affect its replay.

use std::path::PathBuf;

use crate::build::lexer::{self, TokenKind};
use crate::build::signature::find_kernel_unit;
use crate::build::{BuildOptions, Source, SourceCode};

/// One compilation unit, as it is written beside the spec.
pub struct SourceUnit {
    /// What follows the spec's stem in the file's name, such as ".cl" or ".1.spv".
    pub file_suffix: String,
    pub content: Vec<u8>,
    /// Without include directories.
    pub options: BuildOptions,
    /// Empty unless the headers could not be inlined.
    pub include_directories: Vec<PathBuf>,
}

impl SourceUnit {
    /// The file suffix of the copy that stays unedited.
    pub fn format_copy_suffix(&self) -> String {
        format!("{}.orig", self.file_suffix)
    }
}

/// The unit that defines `kernel_name` is first.
pub fn list_source_units(source: &Source, kernel_name: &str) -> Vec<SourceUnit> {
    let mut units = source.list_units();
    units[..=find_kernel_unit(source, kernel_name)].rotate_right(1);
    units.into_iter().enumerate().map(convert_unit).collect()
}

fn has_token(source: &Source, is_match: impl Fn(&str) -> bool) -> bool {
    source.iter_files().any(|(_, text)| {
        let tokens = lexer::tokenize(text).filter(|(token, _)| *token != TokenKind::Comment);
        // A directive is one token.
        let mut words = tokens
            .flat_map(|(_, span)| text[span].split(|c: char| !c.is_alphanumeric() && c != '_'));
        words.any(&is_match)
    })
}

/// Whether the source mentions 2^32, by which floats are scaled to 64-bit fixed point.
pub fn has_fixed_point_scale(source: &Source) -> bool {
    has_token(source, |word| {
        matches!(
            word.trim_end_matches(['u', 'U', 'l', 'L']),
            "0x100000000" | "4294967296"
        )
    })
}

/// Whether the accuracy of the results is up to the driver.
pub fn has_approximate_functions(source: &Source) -> bool {
    let flags = source.iter_units().flat_map(|unit| &unit.options.flags);
    has_relaxed_math_flag(flags) || has_token(source, |word| word.starts_with("native_"))
}

pub fn has_relaxed_math_flag<'a>(mut flags: impl Iterator<Item = &'a String>) -> bool {
    flags.any(|flag| ["-cl-fast-relaxed-math", "-cl-unsafe-math-optimizations"].contains(&&**flag))
}

/// Headers are inlined. As separate files they could collide with each other, and with the
/// sources of other kernels in the same directory.
fn convert_unit((unit_index, mut unit): (usize, Source)) -> SourceUnit {
    let options = BuildOptions {
        include_directories: Vec::new(),
        ..std::mem::take(&mut unit.options)
    };
    let mut include_directories = Vec::new();
    let (extension, content) = match &unit.code {
        SourceCode::SpirV(module) => ("spv", module.clone()),
        SourceCode::Text(text) if unit.is_self_contained && unit.headers.is_empty() => {
            ("cl", text.as_bytes().into())
        }
        SourceCode::Text(text) => match unit.flatten_includes() {
            Ok(flattened) if unit.is_self_contained => ("cl", flattened.into()),
            _ => {
                include_directories = unit.include_directories.clone();
                ("cl", text.as_bytes().into())
            }
        },
    };
    SourceUnit {
        file_suffix: match unit_index {
            0 => format!(".{extension}"),
            _ => format!(".{unit_index}.{extension}"),
        },
        content,
        options,
        include_directories,
    }
}
