//! Accepts 8-bit and 16-bit outputs that differ by one where a float lies at a rounding boundary.
//!
//! Two correct drivers compute such a float slightly differently, and then round it to different
//! integers. The evidence is a run in which the float is shifted, and the expected integer results.

use std::collections::HashSet;
use std::fmt::Write;
use std::sync::Arc;

use super::ProfileRunner;
use super::instance::ProgramInstance;
use crate::build::format_builtin_override;
use crate::outcome::{Failure, Phase};
use crate::profile::KernelSequence;
use crate::profile::plan::{ArgumentValue, MemoryKind};
use crate::verify::{HostBuffer, MaxError, POISON_BYTE, Perturbation, Perturber, ReferenceOutputs};

/// A conversion's operand is shifted by 32 epsilons of its magnitude, or of `MIN_MAGNITUDE`, which
/// covers a small difference of pixel values.
const RELATIVE_PERTURBATION: f64 = 1.0 / (1 << 18) as f64;
const MIN_MAGNITUDE: f64 = 64.0;
/// For a program with `native_` or `half_` functions. Intel's `native_exp` has about 13 bits.
const APPROXIMATE_MATH_PERTURBATION: f64 = 1.0 / (1 << 13) as f64;
/// OpenCL allows `write_imagef` an error of 0.6 steps, which is this much more than rounding.
const IMAGE_PERTURBATION_STEPS: f64 = 0.1;
/// A run that changes more of the values shows that they are exact integers, not that they are near
/// a boundary by chance.
const MAX_CHANGED_FRACTION: f64 = 0.75;
const PERTURBATION_SEED_COUNT: u64 = 4;
const VECTOR_WIDTHS: [&str; 6] = ["", "2", "3", "4", "8", "16"];

/// An output whose values are all within one of the expected ones.
struct BoundaryCandidate<'a> {
    output_index: usize,
    expected_buffer: &'a HostBuffer,
    unexplained_indices: Vec<usize>,
}

impl<'a> BoundaryCandidate<'a> {
    fn new(
        output_index: usize,
        actual: &HostBuffer,
        reference: &'a ReferenceOutputs,
    ) -> Option<Self> {
        let scalar = actual.element_type.scalar_type;
        let expected = reference.find_expected_output(&actual.name)?;
        if scalar.is_float() || scalar.size_bytes > 2 || actual.bytes == expected.bytes {
            return None;
        }
        let mut unexplained_indices = Vec::new();
        for index in actual.iter_value_indices() {
            match (actual.get_value(index) - expected.get_value(index)).abs() {
                0.0 => {}
                1.0 => unexplained_indices.push(index),
                _ => return None,
            }
        }
        let candidate = Self {
            output_index,
            expected_buffer: expected,
            unexplained_indices,
        };
        (!candidate.unexplained_indices.is_empty()).then_some(candidate)
    }

    fn apply_perturbed_output(&mut self, actual: &HostBuffer, shifted: &HostBuffer) {
        let range = actual.element_type.scalar_type.integer_range();
        let limits = [0.0, *range.start() as f64, *range.end() as f64];
        let (mut changed_count, mut unsaturated_count) = (0, 0);
        for (value, shifted_value) in actual.iter_values().zip(shifted.iter_values()) {
            changed_count += usize::from(value != shifted_value);
            unsaturated_count += usize::from(value != shifted_value || !limits.contains(&value));
        }
        if changed_count as f64 <= MAX_CHANGED_FRACTION * unsaturated_count as f64 {
            self.unexplained_indices.retain(|index| {
                shifted.scalar_bytes(*index) != self.expected_buffer.scalar_bytes(*index)
            });
        }
    }
}

impl<'a> ProfileRunner<'_, 'a> {
    /// Returns `outputs` with the values that a rounding boundary explains replaced by the expected
    /// ones, and the error of such a value if there is one.
    pub(super) fn correct_boundary_values(
        &mut self,
        instance: &mut ProgramInstance<'a>,
        outputs: &[HostBuffer],
        reference: &ReferenceOutputs,
    ) -> Result<(Vec<HostBuffer>, MaxError), Failure> {
        let create_candidate = |(index, output)| BoundaryCandidate::new(index, output, reference);
        let mut candidates: Vec<_> = outputs
            .iter()
            .enumerate()
            .filter_map(create_candidate)
            .collect();
        let (mut corrected, mut max_error) = (outputs.to_vec(), MaxError::default());
        let is_automatic = self.request.plan.comparison_rules.is_automatic();
        if candidates.is_empty() || !is_automatic || !instance.program.uses_floats() {
            return Ok((corrected, max_error));
        }
        let first_indices = Vec::from_iter(
            candidates
                .iter()
                .map(|candidate| candidate.unexplained_indices[0]),
        );
        self.collect_perturbed_outputs(instance, outputs, &mut candidates)?;
        for (candidate, first_index) in candidates.iter().zip(first_indices) {
            let actual = &outputs[candidate.output_index];
            let size = actual.element_type.scalar_type.size_bytes;
            let mut bytes = candidate.expected_buffer.bytes.to_vec();
            for index in &candidate.unexplained_indices {
                bytes[index * size..][..size].copy_from_slice(actual.scalar_bytes(*index));
            }
            corrected[candidate.output_index] = actual.with_bytes(bytes);
            max_error = MaxError::from_values(actual, candidate.expected_buffer, first_index);
        }
        Ok((corrected, max_error))
    }

    fn collect_perturbed_outputs(
        &mut self,
        instance: &mut ProgramInstance<'a>,
        outputs: &[HostBuffer],
        candidates: &mut [BoundaryCandidate],
    ) -> Result<(), Failure> {
        if !self.is_reproducible(instance, outputs)? {
            return Ok(());
        }
        let mut is_explained_by = |shifted_outputs: &[HostBuffer]| {
            for candidate in candidates.iter_mut() {
                let index = candidate.output_index;
                candidate.apply_perturbed_output(&outputs[index], &shifted_outputs[index]);
            }
            candidates
                .iter()
                .all(|candidate| candidate.unexplained_indices.is_empty())
        };
        let program = instance.program.clone();
        let shifted_programs = [1.0, -1.0]
            .into_iter()
            .map(|sign| perturb_conversions(&program, sign));
        for variant in shifted_programs
            .chain([program.disable_contraction()])
            .flatten()
        {
            if self
                .run_variant(&variant)
                .is_ok_and(|shifted| is_explained_by(&shifted))
            {
                return Ok(());
            }
        }
        // A cast cannot be redefined, but its operand shifts with the inputs. One ULP of a `half`
        // would shift it too far.
        let inputs = instance.list_inputs();
        let scalars = inputs.iter().map(|input| input.element_type.scalar_type);
        let float_sizes = scalars
            .filter(|scalar| scalar.is_float())
            .map(|scalar| scalar.size_bytes);
        let Some(min_size @ 4..) = float_sizes.min() else {
            return Ok(());
        };
        let mut perturber = Perturber::default();
        for perturbation in (0..PERTURBATION_SEED_COUNT)
            .flat_map(|seed| Perturbation::create_fine_pair(seed, min_size))
        {
            self.session.enter_phase(Phase::Check);
            if is_explained_by(
                &self.run_untimed(|| instance.run_perturbed(perturbation, &mut perturber))?,
            ) {
                break;
            }
        }
        Ok(())
    }

    /// Whether another run gives `outputs` again. Otherwise a variant could pass by chance, as with
    /// a data race.
    pub(super) fn is_reproducible(
        &mut self,
        instance: &mut ProgramInstance<'a>,
        outputs: &[HostBuffer],
    ) -> Result<bool, Failure> {
        Ok(self.run_once(instance, Phase::Check, POISON_BYTE)?.1 == outputs)
    }

    /// Builds and runs a modified program. Its diagnostics are not the user's.
    pub(super) fn run_variant(
        &mut self,
        program: &KernelSequence,
    ) -> Result<Vec<HostBuffer>, Failure> {
        let built = self.cache.build_program(self.session, &program.source).0?;
        let mut instance = ProgramInstance::new(self.session, self.cache, &built, program)?;
        Ok(self.run_once(&mut instance, Phase::Check, POISON_BYTE)?.1)
    }
}

/// Returns `program` with the float operands of `write_imagef` and of conversions to 8-bit and
/// 16-bit integers shifted in the direction of `sign`. Wider integers may be indices.
fn perturb_conversions(program: &KernelSequence, sign: f64) -> Option<KernelSequence> {
    let mut preamble = String::new();
    let relative_shift = match program.find_approximate_function() {
        Some(_) => APPROXIMATE_MATH_PERTURBATION,
        None => RELATIVE_PERTURBATION,
    };
    for extension in ["cl_khr_fp16", "cl_khr_fp64"] {
        let _ = writeln!(
            preamble,
            "#ifdef {extension}\n#pragma OPENCL EXTENSION {extension} : enable\n#endif"
        );
    }
    preamble += &format_conversion_wrappers(program, sign, relative_shift);
    if let Some(step) = find_normalized_step(program) {
        let shift = sign * (IMAGE_PERTURBATION_STEPS * step).max(relative_shift);
        let format_body =
            |function: &str| format!("{function}(image, position, (color) + {shift:e}f)");
        preamble +=
            &format_builtin_override("write_imagef", "image, position, color", &format_body);
    }
    Some(KernelSequence {
        source: Arc::new(program.source.with_preamble(&preamble)?),
        ..program.clone()
    })
}

/// Redefines each conversion as an overloaded function that calls the original. A driver may define
/// the original as a macro, which another macro of the same name could not expand.
fn format_conversion_wrappers(program: &KernelSequence, sign: f64, relative_shift: f64) -> String {
    let float_shift = sign * relative_shift;
    let float_operand = format!("x + fmax(fabs(x), {MIN_MAGNITUDE:?}f) * {float_shift:e}f");
    let double_operand = format!("x + fabs(x) * (64 * DBL_EPSILON * {sign})");
    let integer_types = "char uchar short ushort int uint long ulong".split(' ');
    let overloads = integer_types.map(|name| (name, "1", "x")).chain([
        ("half", "defined(cl_khr_fp16)", "x"),
        ("float", "1", &float_operand),
        ("double", "defined(cl_khr_fp64)", &double_operand),
    ]);
    let mut code = String::new();
    let mut all_overloads = String::new();
    for (scalar_name, condition, operand) in overloads {
        let invocation = format!("CLSCOPE_WRAP_{scalar_name}(wrapper, name, result, width)");
        let _ = writeln!(
            code,
            "#if {condition}\n#define {invocation} static result \
             __attribute__((overloadable, unused)) wrapper({scalar_name}##width x) \
             {{ return name({operand}); }}\n#else\n#define {invocation}\n#endif"
        );
        let _ = write!(all_overloads, " {invocation}");
    }
    let _ = writeln!(
        code,
        "#define CLSCOPE_WRAP(wrapper, name, result, width){all_overloads}"
    );
    // Wrapping every conversion takes seconds on NVIDIA. A prefix of a name may be pasted into it.
    let used_names = HashSet::<&str>::from_iter(program.list_identifiers());
    let has_pasting = (program.source.iter_files()).any(|(_, text)| text.contains("##"));
    let is_used = |name: &str| {
        let mut prefixes = ("convert".len()..name.len()).map(|length| &name[..length]);
        used_names.contains(name)
            || has_pasting && prefixes.any(|prefix| used_names.contains(prefix))
    };
    // NVIDIA defines one conversion in terms of another, so all wrappers come first.
    let mut redefinitions = String::new();
    for scalar_name in ["char", "uchar", "short", "ushort"] {
        for width in VECTOR_WIDTHS {
            for rounding in ["", "_rte", "_rtz", "_rtp", "_rtn"] {
                for saturation in ["", "_sat"] {
                    let name = format!("convert_{scalar_name}{width}{saturation}{rounding}");
                    if is_used(&name) {
                        let result = format!("{scalar_name}{width}");
                        code +=
                            &format!("CLSCOPE_WRAP(clscope_{name}, {name}, {result}, {width})\n");
                        redefinitions += &format!("#undef {name}\n#define {name} clscope_{name}\n");
                    }
                }
            }
        }
    }
    code + &redefinitions
}

/// Returns the smallest distance between two values of a normalized image that may be written.
fn find_normalized_step(program: &KernelSequence) -> Option<f64> {
    let steps = program.args.iter().filter_map(|argument| {
        let (image, pixel_type) = match &argument.value {
            ArgumentValue::MemoryObject(memory) if memory.is_output => match &memory.kind {
                MemoryKind::Image(image) => (image, &memory.element_type),
                _ => return None,
            },
            ArgumentValue::View(view) => (view.image.as_ref()?, &view.element_type),
            _ => return None,
        };
        let max_value = *pixel_type.as_element()?.scalar_type.integer_range().end();
        image.format.is_normalized().then(|| 1.0 / max_value as f64)
    });
    steps.min_by(f64::total_cmp)
}
