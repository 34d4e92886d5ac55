//! The values of an output that failed a check, as a message and as a map.

use super::{HostBuffer, MaxError, POISON_BYTE};

const MAX_EXAMPLE_COUNT: usize = 4;
const MAP_COLUMN_COUNT: usize = 32;
const MAP_ROW_COUNT: usize = 8;
/// For cells with no wrong value, with up to a half, with more, and with all of them.
const MAP_SYMBOLS: [char; 4] = ['·', '▒', '▓', '█'];
/// Fused multiply-adds can explain errors up to this multiple of the median magnitude, or any error
/// in this fraction of the values.
const MAX_FMA_SCALED_ERROR: f64 = 1.0 / 64.0;
const MAX_FMA_FRACTION: f64 = 0.02;
/// Twice the error that OpenCL allows the `half_` functions.
const MAX_APPROXIMATION_SCALED_ERROR: f64 = 1.0 / 512.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MismatchKind {
    Values,
    Sum,
    /// The reference kernel's own results change as much when its inputs change slightly.
    Unstable,
    Unwritten,
    Nan,
}

#[derive(Clone, Debug)]
pub struct Mismatch {
    pub kind: MismatchKind,
    pub actual_buffer: HostBuffer,
    pub(super) expected_buffer: Option<HostBuffer>,
    /// Whether each scalar is affected.
    pub(super) mismatch_mask: Vec<bool>,
    pub(super) max_scaled_error: f64,
}

impl MaxError {
    /// The error of the scalar at `index`.
    pub fn from_values(actual: &HostBuffer, expected: &HostBuffer, scalar_index: usize) -> Self {
        Self {
            absolute_error: (actual.get_value(scalar_index) - expected.get_value(scalar_index))
                .abs(),
            expected_value: expected.get_value(scalar_index),
            scalar_index,
            value_label: format_value_label(actual, scalar_index),
        }
    }
}

impl Mismatch {
    /// The values that kept their initial bytes in both runs. `second` started from zeros, since a
    /// kernel may write the value of the poison.
    pub fn find_unwritten_values(first: &HostBuffer, second: &HostBuffer) -> Option<Self> {
        Self::from_predicate(MismatchKind::Unwritten, first, |index| {
            first.is_filled_with(index, POISON_BYTE) && second.is_filled_with(index, 0)
        })
    }

    pub fn find_nan_values(output: &HostBuffer) -> Option<Self> {
        if !output.element_type.scalar_type.is_float() {
            return None;
        }
        Self::from_predicate(MismatchKind::Nan, output, |index| {
            output.get_value(index).is_nan()
        })
    }

    /// The NaNs of `output` whose bits differ from those in `initial`, which has the same layout.
    pub fn find_new_nan_values(initial: &HostBuffer, output: &HostBuffer) -> Option<Self> {
        Self::from_predicate(MismatchKind::Nan, output, |index| {
            output.get_value(index).is_nan()
                && output.scalar_bytes(index) != initial.scalar_bytes(index)
        })
    }

    fn from_predicate(
        kind: MismatchKind,
        output: &HostBuffer,
        is_affected: impl Fn(usize) -> bool,
    ) -> Option<Self> {
        let first = output
            .iter_value_indices()
            .find(|index| is_affected(*index))?;
        let mut mask = vec![false; output.scalar_count()];
        for index in output
            .iter_value_indices()
            .skip_while(|index| *index < first)
        {
            mask[index] = is_affected(index);
        }
        Some(Self {
            kind,
            actual_buffer: output.clone(),
            expected_buffer: None,
            mismatch_mask: mask,
            max_scaled_error: f64::INFINITY,
        })
    }

    /// The scalar index of each affected value.
    pub fn iter_affected_indices(&self) -> impl Iterator<Item = usize> {
        self.mismatch_mask
            .iter()
            .enumerate()
            .filter_map(|(index, is_affected)| is_affected.then_some(index))
    }

    /// The label, the expected value and the actual value of each affected value.
    pub fn format_values(&self) -> impl Iterator<Item = [String; 3]> {
        self.iter_affected_indices().map(|index| {
            let expected = self
                .expected_buffer
                .as_ref()
                .map_or_default(|expected| expected.format_value(index));
            [
                format_value_label(&self.actual_buffer, index),
                expected,
                self.actual_buffer.format_value(index),
            ]
        })
    }

    /// The largest finite error among the affected values.
    pub fn compute_max_error(&self) -> MaxError {
        let Some(expected) = &self.expected_buffer else {
            return MaxError::default();
        };
        let errors = self.iter_affected_indices().map(|index| {
            (
                index,
                (self.actual_buffer.get_value(index) - expected.get_value(index)).abs(),
            )
        });
        let largest = errors
            .filter(|(_, error)| error.is_finite())
            .max_by(|a, b| a.1.total_cmp(&b.1));
        largest.map_or_default(|(index, _)| {
            MaxError::from_values(&self.actual_buffer, expected, index)
        })
    }

    /// With the two sides exchanged.
    pub fn to_reversed(&self) -> Self {
        let actual = self
            .expected_buffer
            .clone()
            .unwrap_or_else(|| self.actual_buffer.clone());
        Self {
            actual_buffer: actual,
            expected_buffer: Some(self.actual_buffer.clone()),
            ..self.clone()
        }
    }

    /// Whether the errors are small enough to come from a function such as `native_exp`.
    pub fn may_be_approximation(&self) -> bool {
        let is_finite = |buffer: &HostBuffer| {
            self.iter_affected_indices()
                .all(|index| buffer.get_value(index).is_finite())
        };
        self.actual_buffer.element_type.scalar_type.is_float()
            && self.max_scaled_error <= MAX_APPROXIMATION_SCALED_ERROR
            && is_finite(&self.actual_buffer)
            && self.expected_buffer.as_ref().is_some_and(is_finite)
    }

    /// Whether the errors are small or rare enough to come from multiply-adds that only one side
    /// fused.
    pub fn may_be_contraction(&self) -> bool {
        let is_small = self.actual_buffer.element_type.scalar_type.is_float()
            && self.max_scaled_error <= MAX_FMA_SCALED_ERROR;
        let is_rare = self.iter_affected_indices().count() as f64
            <= MAX_FMA_FRACTION * self.actual_buffer.value_count() as f64;
        self.kind == MismatchKind::Unstable
            || (self.expected_buffer.is_some() && (is_small || is_rare))
    }

    /// `shape` has the output's size in each dimension, the fastest first. `expected_label`
    /// introduces each expected value, such as "expected" or "against".
    pub fn format_description(&self, shape: &[usize], expected_label: &str) -> String {
        let name = &self.actual_buffer.name;
        let total = self.actual_buffer.value_count();
        let count = self.iter_affected_indices().count();
        let locate = |index| self.format_location(index, shape);
        let first = self.iter_affected_indices().next().map_or_default(locate);
        let compare = |label: String, index| {
            let expected = self
                .expected_buffer
                .as_ref()
                .map_or_default(|expected| expected.format_value(index));
            format!(
                "{label} = {}, {expected_label} {expected}",
                self.actual_buffer.format_value(index)
            )
        };
        let examples = || {
            let examples = self
                .iter_affected_indices()
                .take(MAX_EXAMPLE_COUNT)
                .map(|index| compare(locate(index), index));
            examples.collect::<Vec<_>>().join("; ")
        };
        match self.kind {
            MismatchKind::Values => format!(
                "{count} of the {total} values of {name} differ: {}",
                examples()
            ),
            MismatchKind::Sum => compare(format!("the sum of {name}"), 0),
            MismatchKind::Unstable => format!(
                "{count} of the {total} values of {name} differ, within the reference kernel's \
                 sensitivity to perturbed inputs: {}; set a `tolerance`, or use \
                 better-conditioned inputs",
                examples()
            ),
            MismatchKind::Unwritten => {
                format!(
                    "{count} of the {total} values of {name} were never written, \
                     starting at {first}"
                )
            }
            MismatchKind::Nan if count > 1 => {
                format!("{first} is NaN ({count} NaN values in total)")
            }
            MismatchKind::Nan => format!("{first} is NaN"),
        }
    }

    /// Such as "y[37] at (5, 2)".
    fn format_location(&self, index: usize, shape: &[usize]) -> String {
        let label = format_value_label(&self.actual_buffer, index);
        if shape.len() < 2 {
            return label;
        }
        let mut remainder = index / self.actual_buffer.element_type.lane_count();
        let coordinates = shape.iter().map(|size| {
            let coordinate = remainder % size;
            remainder /= size;
            coordinate.to_string()
        });
        format!(
            "{label} at ({})",
            coordinates.collect::<Vec<_>>().join(", ")
        )
    }

    /// A caption, then rows of cells that show the locations of the affected values. Planes of a 3D
    /// output are overlaid. Empty for a single value.
    pub fn draw_error_map(&self, shape: &[usize]) -> Vec<String> {
        let lanes = self.actual_buffer.element_type.lane_count();
        let element_count = self.mismatch_mask.len() / lanes;
        let (width, height) = match *shape {
            _ if element_count < 2 => return Vec::new(),
            [width, height, ..] => (width, height),
            _ => (element_count, 1),
        };
        let (cell_width, cell_height) = (
            width.div_ceil(MAP_COLUMN_COUNT),
            height.div_ceil(MAP_ROW_COUNT),
        );
        let column_count = width.div_ceil(cell_width);
        // The affected elements and all elements of each cell.
        let mut cells = vec![(0_usize, 0_usize); column_count * height.div_ceil(cell_height)];
        for (index, element) in self.mismatch_mask.chunks(lanes).enumerate() {
            let (x, y) = (index % width, index / width % height);
            let cell = &mut cells[y / cell_height * column_count + x / cell_width];
            cell.0 += usize::from(element.contains(&true));
            cell.1 += 1;
        }
        let draw_cell = |&(affected, total): &(usize, usize)| {
            MAP_SYMBOLS[if affected == total {
                3
            } else {
                (2 * affected).div_ceil(total)
            }]
        };
        let caption = match height {
            1 => format!(
                "errors in {}, {cell_width} per cell",
                self.actual_buffer.name
            ),
            _ => format!(
                "errors in {}, x → y ↓, {cell_width}×{cell_height} per cell",
                self.actual_buffer.name
            ),
        };
        let rows = cells
            .chunks(column_count)
            .map(|row| row.iter().map(draw_cell).collect());
        std::iter::once(caption).chain(rows).collect()
    }
}

/// Such as "y[12]", "y[3].s2" or "particles[7].mass".
pub(super) fn format_value_label(buffer: &HostBuffer, index: usize) -> String {
    let lane_count = buffer.element_type.lane_count();
    let subscripts = match &buffer.field {
        Some(field) => field.format_subscripts(index / lane_count),
        None => format!("[{}]", index / lane_count),
    };
    match lane_count {
        1 => format!("{}{subscripts}", buffer.argument_name()),
        _ => format!(
            "{}{subscripts}.s{:x}",
            buffer.argument_name(),
            index % lane_count
        ),
    }
}
