//! Reads `expect`, `compare` and `tolerance`, and validates them against the spec's outputs.

use super::argument_keys::Arg;
use super::commands::REFERENCE_KEY;
use super::context::SpecContext;
use super::file::{self, Expect, SpecFile};
use super::memory::count_file_elements;
use super::sequence::SequenceTemplate;
use super::{Configuration, ParameterSpace, Spec};
use crate::build::Source;
use crate::profile::plan::{Expectation, KernelSequence, MemoryObject};
use crate::text;
use crate::verify::{CompareMode, ComparisonRules, Tolerance};
use crate::yaml::{ValidationError, ensure_valid};

pub fn read_expectation(
    file: &SpecFile,
    expect: &Expect,
    reference_source: Source,
    space: &ParameterSpace,
    configuration: &Configuration,
    index_limit: usize,
    context: &mut SpecContext,
) -> Result<Expectation, ValidationError> {
    if let Some(command_output) = &context.command_outputs.reference_output {
        let outputs = file
            .args
            .iter()
            .chain(&file.buffers)
            .filter(|arg| arg.is_output);
        let open = |arg: &Arg| {
            Ok((
                arg.name.clone(),
                command_output.open_array_file(&arg.name, REFERENCE_KEY)?,
            ))
        };
        return outputs
            .map(open)
            .collect::<Result<_, _>>()
            .map(Expectation::Files);
    } else if expect.files.is_empty() {
        let mut reference = SequenceTemplate::from_expect(file, expect, reference_source, context)?;
        reference.index_limit = index_limit;
        return Ok(Expectation::Reference(
            reference.resolve_program(space, configuration)?,
        ));
    }
    let mut arrays = Vec::new();
    for (name, path) in &expect.files {
        let array = context.open_array(path, &format!("expect/files/{name}"))?;
        arrays.push((name.clone(), array));
    }
    Ok(Expectation::Files(arrays))
}

pub fn check_expectation_keys(file: &SpecFile) -> Result<(), ValidationError> {
    let Some(expect) = &file.expectation else {
        return Ok(());
    };
    let keys = [
        ("kernel", expect.kernel_name.is_some()),
        ("steps", !expect.steps.is_empty()),
        ("files", !expect.files.is_empty()),
        ("command", expect.reference_command.is_some()),
    ];
    let mut set_keys = keys.iter().filter(|(_, is_set)| *is_set);
    match (set_keys.next(), set_keys.next()) {
        (Some((first, _)), Some((second, _))) => Err(ValidationError::new(
            &format!("expect/{first}"),
            format!("`{first}` and `{second}` are mutually exclusive"),
        )),
        _ => Ok(()),
    }
}

/// Keys under `expect` take precedence over the top-level ones.
pub fn read_rules(file: &SpecFile) -> Result<ComparisonRules, ValidationError> {
    let expect = file.expectation.as_ref();
    let compare = expect.and_then(|expect| expect.compare_mode);
    let tolerance = expect.and_then(|expect| expect.tolerance);
    let fixed_point_tolerance = file.fixed_point_tolerance.unwrap_or(0.0);
    let message = format!("must be at least 0 and below 1, got {fixed_point_tolerance}");
    ensure_valid(
        (0.0..1.0).contains(&fixed_point_tolerance),
        "fixed_point_tolerance",
        message,
    )?;
    Ok(ComparisonRules {
        fixed_point_tolerance,
        compare_mode: compare.or(file.compare_mode).unwrap_or_default(),
        tolerance: read_tolerance(tolerance.or(file.tolerance))?,
    })
}

fn read_tolerance(setting: Option<file::ToleranceSetting>) -> Result<Tolerance, ValidationError> {
    let check_relative = |value: f64| {
        let message = format!("relative tolerance must be at least 0 and below 1, got {value}");
        ensure_valid((0.0..1.0).contains(&value), "tolerance", message)
    };
    match setting {
        None => Ok(Tolerance::Automatic),
        Some(file::ToleranceSetting::Scaled(fraction)) => {
            check_relative(fraction)?;
            Ok(Tolerance::Scaled(fraction))
        }
        Some(file::ToleranceSetting::Terms(terms)) => {
            check_relative(terms.relative)?;
            for (key, value) in [("absolute", terms.absolute), ("ulp", terms.ulp)] {
                let message = format!("`{key}` must be finite and non-negative, got {value}");
                ensure_valid((0.0..f64::INFINITY).contains(&value), "tolerance", message)?;
            }
            Ok(Tolerance::Explicit {
                relative: terms.relative,
                absolute: terms.absolute,
                ulp: terms.ulp,
            })
        }
    }
}

impl Spec {
    /// An output without an expected value would be reported as verified.
    pub(super) fn check_output_names(&self) -> Result<(), ValidationError> {
        let expected_names: Vec<&str> = match &self.expectation {
            Expectation::None => return Ok(()),
            Expectation::Files(files) => files.iter().map(|(name, _)| name.as_str()).collect(),
            Expectation::Reference(program) => {
                program.iter_outputs().map(|(name, _)| name).collect()
            }
        };
        ensure_valid(
            self.sequence_template.output_names().next().is_some(),
            "args",
            "`expect` needs at least one argument with `output: true`",
        )?;
        for name in self.sequence_template.output_names() {
            if !expected_names.contains(&name) {
                let choices = text::format_choices(name, &expected_names);
                let message = format!("no output named `{name}`; {choices}");
                return Err(ValidationError::new("expect", message));
            }
        }
        Ok(())
    }

    /// An expected output of another type or size is an error in the spec, not in the kernel.
    pub(super) fn check_output_sizes(
        &self,
        program: &KernelSequence,
    ) -> Result<(), ValidationError> {
        let is_sum = self.comparison_rules.compare_mode == CompareMode::Sum;
        for (name, memory) in program.iter_outputs() {
            match &self.expectation {
                Expectation::None => {}
                Expectation::Files(files) => {
                    let count = (!is_sum).then_some(memory.element_count);
                    let key_path = match self.commands.reference_command {
                        Some(_) => REFERENCE_KEY.into(),
                        None => format!("expect/files/{name}"),
                    };
                    for (_, array) in files.iter().filter(|(other, _)| other == name) {
                        count_file_elements(array, name, &memory.element_type, count, &key_path)?;
                    }
                }
                Expectation::Reference(reference) => {
                    for (_, expected) in
                        reference.iter_outputs().filter(|(other, _)| *other == name)
                    {
                        check_reference_output(name, memory, expected, is_sum)?;
                    }
                }
            }
        }
        Ok(())
    }
}

/// Vector widths may differ, except for width 3, which is padded.
fn check_reference_output(
    name: &str,
    output: &MemoryObject,
    reference: &MemoryObject,
    is_sum: bool,
) -> Result<(), ValidationError> {
    let (actual, expected) = (&output.element_type, &reference.element_type);
    let is_compatible = match (actual.as_element(), expected.as_element()) {
        (Some(actual), Some(expected)) => {
            actual.scalar_type == expected.scalar_type
                && (actual.vector_width == 3) == (expected.vector_width == 3)
        }
        _ => actual == expected,
    };
    ensure_valid(
        is_compatible,
        "expect",
        format!("output `{name}` has type {expected} in the reference, but {actual} in the spec"),
    )?;
    let [count, expected_count] = [output, reference].map(|memory| {
        let element = memory.element_type.as_element();
        memory.element_count * element.map_or(1, |element| element.vector_width)
    });
    ensure_valid(
        count == expected_count || is_sum,
        "expect",
        format!(
            "the reference has {expected_count} values for `{name}`, but the output has {count}"
        ),
    )
}
