//! The kerma in every voxel, with its uncertainty.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::convert_to_grays;
use crate::bench::transport::phantom::Phantom;

#[derive(Serialize, Deserialize)]
pub struct KermaMap {
    /// A hash of the integer tallies. Equal hashes mean the same eV in every voxel.
    #[serde(rename = "hash")]
    pub content_hash: String,
    /// Little-endian `f32` values, which serialize much faster as bytes than as a sequence.
    #[serde(with = "serde_bytes")]
    #[serde(rename = "bytes")]
    encoded_values: Vec<u8>,
}

impl KermaMap {
    /// `voxel_totals_ev` and `squared_deviations` are the device's sums for each voxel.
    pub fn new(
        phantom: &Phantom,
        voxel_totals_ev: &[u64],
        squared_deviations: Vec<f32>,
        total_history_count: u64,
        batch_count: u64,
    ) -> Self {
        let grams = phantom.compute_voxel_grams();
        let history_count = total_history_count as f64;
        let means = voxel_totals_ev.iter().map(|&ev| ev as f64 / history_count);
        let errors = squared_deviations
            .into_iter()
            .map(|sum| (f64::from(sum) / (batch_count.max(2) - 1) as f64 / history_count).sqrt());
        let mut encoded_values = Vec::with_capacity(2 * voxel_totals_ev.len() * size_of::<f32>());
        for (ev, &material) in means
            .chain(errors)
            .zip(phantom.voxel_materials.iter().cycle())
        {
            encoded_values
                .extend((convert_to_grays(ev, grams[usize::from(material)]) as f32).to_le_bytes());
        }
        Self {
            content_hash: format!(
                "{:016x}",
                xxhash_rust::xxh3::xxh3_64(bytemuck::cast_slice(voxel_totals_ev))
            ),
            encoded_values,
        }
    }

    /// The kerma and its standard error, in grays per history, with x varying fastest.
    pub(super) fn iter_volumes(&self) -> [impl Iterator<Item = f32>; 2] {
        let halves: [&[u8]; 2] = self
            .encoded_values
            .split_at(self.encoded_values.len() / 2)
            .into();
        halves.map(|half| {
            half.as_chunks()
                .0
                .iter()
                .map(|&bytes| f32::from_le_bytes(bytes))
        })
    }
}

impl fmt::Debug for KermaMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KermaMap")
            .field("content_hash", &self.content_hash)
            .finish_non_exhaustive()
    }
}
