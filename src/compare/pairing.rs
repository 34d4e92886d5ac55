//! Matches each device with its counterpart in the other columns.

use std::cmp::Reverse;

use super::ComparisonColumn;
use crate::history::StoredDevice;
use crate::history::stored_device::compute_similarity;

/// The minimum similarity of two devices with the same driver family and type.
const MIN_SAME_FAMILY_SCORE: u32 = 16;

struct MatchCandidate {
    similarity_score: u32,
    row_index: usize,
    device_index: usize,
}

/// Returns a row for each device, with its counterpart in each column.
pub fn match_devices(columns: &[ComparisonColumn]) -> Vec<Vec<Option<&StoredDevice>>> {
    let selected_device = columns
        .iter()
        .filter(|column| !column.is_entire_machine)
        .find_map(|column| column.iter_devices().next());
    if let Some(selected) = selected_device {
        // Ties go to the first device.
        let find_best_match = |column| {
            ComparisonColumn::iter_devices(column)
                .min_by_key(|device| Reverse(compute_similarity(selected, device)))
        };
        return vec![columns.iter().map(find_best_match).collect()];
    }
    let mut rows: Vec<Vec<Option<&StoredDevice>>> = Vec::new();
    for (column_index, column) in columns.iter().enumerate() {
        let devices: Vec<&StoredDevice> = column.iter_devices().collect();
        let mut candidates = rank_candidates(&rows, &devices);
        // Machines without a common driver family are matched on the remaining criteria.
        if candidates
            .first()
            .is_some_and(|best| best.similarity_score >= MIN_SAME_FAMILY_SCORE)
        {
            candidates.retain(|candidate| candidate.similarity_score >= MIN_SAME_FAMILY_SCORE);
        }
        let mut unmatched: Vec<Option<&StoredDevice>> = devices.into_iter().map(Some).collect();
        for candidate in candidates {
            let cell = &mut rows[candidate.row_index][column_index];
            if cell.is_none() {
                *cell = unmatched[candidate.device_index].take();
            }
        }
        for device in unmatched.into_iter().flatten() {
            let mut row = vec![None; columns.len()];
            row[column_index] = Some(device);
            rows.push(row);
        }
    }
    rows
}

/// Scores each of `devices` against the first device of each row, most similar first.
fn rank_candidates(
    rows: &[Vec<Option<&StoredDevice>>],
    devices: &[&StoredDevice],
) -> Vec<MatchCandidate> {
    let mut candidates = Vec::new();
    for (row_index, row) in rows.iter().enumerate() {
        let Some(reference) = row.iter().flatten().next() else {
            continue;
        };
        for (device_index, device) in devices.iter().enumerate() {
            candidates.push(MatchCandidate {
                similarity_score: compute_similarity(reference, device),
                row_index,
                device_index,
            });
        }
    }
    candidates.sort_by_key(|candidate| Reverse(candidate.similarity_score));
    candidates
}
