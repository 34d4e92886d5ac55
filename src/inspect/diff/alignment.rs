//! Pairs the lines of two sources, and the items of two sequences.

use std::time::Instant;

use similar::{Algorithm, capture_diff_slices_deadline};

use super::DiffSide;

/// An index on each side, or `None` where the item has no counterpart.
pub type IndexPair = [Option<usize>; 2];

/// Lists every index of both sequences once, in order. A replaced item is paired with its
/// replacement.
pub fn align_sequences(baseline: &[&str], current: &[&str], deadline: Instant) -> Vec<IndexPair> {
    if baseline == current {
        return (0..baseline.len()).map(|index| [Some(index); 2]).collect();
    }
    let mut pairs = Vec::new();
    let mut next_indices = [0, 0];
    for operation in
        capture_diff_slices_deadline(Algorithm::Myers, baseline, current, Some(deadline))
    {
        let lengths = [operation.old_range().len(), operation.new_range().len()];
        for offset in 0..lengths[0].max(lengths[1]) {
            pairs.push(
                [0, 1].map(|side| (offset < lengths[side]).then(|| next_indices[side] + offset)),
            );
        }
        next_indices = [0, 1].map(|side| next_indices[side] + lengths[side]);
    }
    pairs
}

/// Returns indices into each side's source rows. The main files are paired whatever their names,
/// and headers by name.
pub fn align_sources(sides: &[DiffSide; 2], deadline: Instant) -> Vec<IndexPair> {
    let [baseline_names, current_names] = sides.each_ref().map(|side| &side.inspection.file_names);
    let mut file_pairs = vec![[Some(0), Some(0)]];
    for (index, name) in current_names.iter().enumerate().skip(1) {
        let counterpart = (1..baseline_names.len()).find(|other| baseline_names[*other] == *name);
        file_pairs.push([counterpart, Some(index)]);
    }
    for index in 1..baseline_names.len() {
        if !file_pairs.iter().any(|pair| pair[0] == Some(index)) {
            file_pairs.push([Some(index), None]);
        }
    }
    let mut line_pairs = Vec::new();
    for file_pair in file_pairs {
        let rows = [0, 1].map(|side| {
            file_pair[side].map_or(&[][..], |index| {
                sides[side].source_rows.get_file_rows(index as u32)
            })
        });
        // A change of indentation is no edit.
        let [baseline, current] =
            rows.map(|rows| Vec::from_iter(rows.iter().map(|row| row.text.trim())));
        for pair in align_sequences(&baseline, &current, deadline) {
            let find_row = |side: usize| {
                sides[side]
                    .source_rows
                    .find_row_index(rows[side][pair[side]?].line)
            };
            line_pairs.push([0, 1].map(find_row));
        }
    }
    line_pairs
}
