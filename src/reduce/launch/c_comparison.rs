//! Generates the part of a C program that reads the outputs and compares them.

use super::c_literal::format_string;
use super::c_program::{CProgramError, CProgramWriter, format_sizes, get_image_region};
use crate::data_type::{LeafField, join_field_path};
use crate::element::ScalarClass;
use crate::opencl::SvmLevel;
use crate::profile::plan::{ArgumentValue, MemoryKind, MemoryObject};
use crate::verify::{CompareMode, Tolerance};

/// A float's tolerance, as a fraction of its output's largest magnitude.
const FLOAT_TOLERANCE: f64 = 1e-3;

impl CProgramWriter<'_> {
    /// Returns whether any output has expected values.
    pub fn compare_outputs(&mut self) -> Result<bool, CProgramError> {
        let previous_count = self.statements.len();
        for (index, contents) in self.reproducer.buffers.iter().enumerate() {
            let expected_bytes = contents
                .as_ref()
                .and_then(|contents| contents.expected_bytes.as_ref());
            let (ArgumentValue::MemoryObject(memory), Some(expected_bytes)) =
                (self.get_argument_value(index), expected_bytes)
            else {
                continue;
            };
            let (name, data, size) = (
                format!("argument_{index}"),
                format!("data_{index}"),
                memory.size_bytes(),
            );
            match &memory.kind {
                MemoryKind::Svm(SvmLevel::System) => {}
                MemoryKind::Svm(_) => self.add_call(format!("status = clEnqueueSVMMemcpy(queue, CL_TRUE, {data}, {name}, {size}, 0, NULL, NULL)")),
                MemoryKind::Image(image) => self.add_call(format!(
                    "status = clEnqueueReadImage(queue, {name}, CL_TRUE, {}, {}, 0, 0, {data}, 0, NULL, NULL)",
                    format_sizes(&[0; 3]),
                    format_sizes(&get_image_region(image))
                )),
                _ => self.add_call(format!("status = clEnqueueReadBuffer(queue, {name}, CL_TRUE, 0, {size}, {data}, 0, NULL, NULL)")),
            }
            let expected = self.embed_data(
                &format!("expected_{index}"),
                &memory.element_type,
                expected_bytes,
            )?;
            self.add_statement(format!("void *expected_data_{index} = {expected};"));
            for field in self.format_fields(index, memory, expected_bytes) {
                self.add_statement(format!("wrong_count += compare_field((struct field){{{field}}}, {data}, expected_data_{index});"));
            }
        }
        let has_comparison = self.statements.len() > previous_count;
        if has_comparison {
            self.statements
                .insert(previous_count, "size_t wrong_count = 0;".into());
            self.add_statement("printf(\"wrong values: %zu\\n\", wrong_count);".into());
            self.add_statement("return wrong_count > 0;".into());
        } else {
            self.add_statement("puts(\"the launch completed\");".into());
        }
        Ok(has_comparison)
    }

    /// Returns the initializer of each field. Its tolerance stays below the error that was seen.
    fn format_fields(
        &self,
        index: usize,
        memory: &MemoryObject,
        expected_bytes: &[u8],
    ) -> Vec<String> {
        let reproducer = self.reproducer;
        let compares_sum = reproducer.comparison_rules.compare_mode == CompareMode::Sum;
        let (fraction, absolute_tolerance) = match reproducer.comparison_rules.tolerance {
            Tolerance::Automatic => (FLOAT_TOLERANCE, 0.0),
            Tolerance::Scaled(fraction) => (fraction.max(FLOAT_TOLERANCE), 0.0),
            Tolerance::Explicit {
                relative, absolute, ..
            } => (relative.max(FLOAT_TOLERANCE), absolute),
        };
        let has_floats = reproducer.program.uses_floats();
        let format_field = |leaf: &LeafField| {
            let name = join_field_path(&reproducer.program.args[index].name, &leaf.field_path);
            let scalar = leaf.element_type.scalar_type;
            let values = leaf.gather_values(expected_bytes);
            let magnitudes = values
                .chunks(scalar.size_bytes)
                .map(|bytes| scalar.decode_float(bytes).abs())
                .filter(|value| value.is_finite());
            let magnitude = if compares_sum {
                magnitudes.sum()
            } else {
                magnitudes.fold(0.0, f64::max)
            };
            // A small integer that was converted from a float may round either way.
            let may_round = has_floats && scalar.size_bytes <= 2 && !leaf.is_opaque;
            let mut tolerance = absolute_tolerance
                + if scalar.is_float() {
                    fraction * magnitude
                } else {
                    f64::from(may_round)
                };
            if let Some((wrong_name, max_error)) = &reproducer.max_error
                && *wrong_name == name
            {
                tolerance = tolerance.min(max_error / 2.0);
            }
            let list_lanes = |offset: usize| {
                (0..leaf.element_type.vector_width)
                    .map(move |lane| offset + lane * scalar.size_bytes)
            };
            let offsets = Vec::from_iter(leaf.list_offsets().into_iter().flat_map(list_lanes));
            let kind = match scalar.scalar_class {
                ScalarClass::Signed => 'i',
                ScalarClass::Unsigned => 'u',
                ScalarClass::Float => 'f',
            };
            format!(
                "{}, '{kind}', {}, {}, {}, {}, {}, {tolerance:?}, {}",
                format_string(&name),
                scalar.size_bytes,
                memory.element_type.size_bytes(),
                memory.element_count,
                format_sizes(&offsets),
                offsets.len(),
                u8::from(compares_sum)
            )
        };
        memory
            .element_type
            .list_leaf_fields()
            .iter()
            .map(format_field)
            .collect()
    }
}
