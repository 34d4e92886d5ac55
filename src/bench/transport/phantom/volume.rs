//! Reads a volume of material indices from a NumPy `.npy` file.

use std::io;
use std::path::Path;

use bytesize::ByteSize;

use super::VoxelGrid;
use crate::npy::NpyReader;
use crate::text;

/// Fits the largest grid with 64-bit elements.
const MAX_VOLUME_FILE_SIZE: ByteSize = ByteSize::mib(256);

#[derive(Debug, thiserror::Error)]
pub(super) enum VolumeError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("shape mismatch: expected [z, y, x] = {expected:?}, got {actual:?}")]
    ShapeMismatch {
        expected: [u64; 3],
        actual: Vec<u64>,
    },
    #[error("voxel value {value} is not an index into `materials` (0 to {max_index})")]
    InvalidMaterialIndex { value: f64, max_index: usize },
}

/// Maps each value in the file to that element of `material_indices`.
pub(super) fn read_volume(
    path: &Path,
    grid: &VoxelGrid,
    material_indices: &[u8],
) -> Result<Vec<u8>, VolumeError> {
    decode_volume(
        &text::read_bytes(path, MAX_VOLUME_FILE_SIZE)?,
        grid,
        material_indices,
    )
}

pub(super) fn decode_volume(
    bytes: &[u8],
    grid: &VoxelGrid,
    material_indices: &[u8],
) -> Result<Vec<u8>, VolumeError> {
    let file = NpyReader::open(bytes, bytes.len() as u64)?;
    let [width, height, depth] = grid.voxel_counts;
    let expected = [depth, height, width].map(|count| count as u64);
    if file.shape() != expected {
        return Err(VolumeError::ShapeMismatch {
            expected,
            actual: file.shape().to_vec(),
        });
    }
    let element_type = file.scalar_type;
    let decode_element = |bytes| {
        let value = element_type.decode_float(bytes);
        match material_indices.get(value as usize) {
            Some(&material) if value >= 0.0 && value.fract() == 0.0 => Ok(material),
            _ => Err(VolumeError::InvalidMaterialIndex {
                value,
                max_index: material_indices.len().saturating_sub(1),
            }),
        }
    };
    let data = file.read_values()?;
    data.chunks(element_type.size_bytes)
        .map(decode_element)
        .collect()
}
