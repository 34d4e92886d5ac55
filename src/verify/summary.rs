//! A mismatch without its buffers, which a worker can report.

use serde::{Deserialize, Serialize};

use super::Mismatch;

const MAX_EXAMPLE_COUNT: usize = 4;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MismatchSummary {
    pub argument_name: String,
    pub affected_count: usize,
    pub value_count: usize,
    /// The label, the expected value and the actual value of the first affected values.
    pub examples: Vec<[String; 3]>,
    /// The size of an integer type whose errors are all 1.
    pub off_by_one_size_bytes: Option<usize>,
    pub may_be_contraction: bool,
}

impl Mismatch {
    pub fn to_summary(&self) -> MismatchSummary {
        let scalar = self.actual_buffer.element_type.scalar_type;
        let is_off_by_one = !scalar.is_float() && self.compute_max_error().absolute_error == 1.0;
        MismatchSummary {
            argument_name: self.actual_buffer.argument_name().into(),
            affected_count: self.iter_affected_indices().count(),
            value_count: self.actual_buffer.value_count(),
            examples: self.format_values().take(MAX_EXAMPLE_COUNT).collect(),
            off_by_one_size_bytes: is_off_by_one.then_some(scalar.size_bytes),
            may_be_contraction: self.may_be_contraction(),
        }
    }
}
