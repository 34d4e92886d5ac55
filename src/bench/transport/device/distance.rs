//! The Euclidean distance transform of a voxel grid (Felzenszwalb and Huttenlocher, 2012).

use rayon::prelude::*;

/// Converts `squared_cm`, which is 0 in target voxels and an upper limit elsewhere, to the squared
/// distance between the nearest points of each voxel and of any target voxel, up to that limit.
/// x varies fastest.
pub(super) fn compute_squared_distances(
    mut squared_cm: Vec<f32>,
    voxel_counts: [usize; 3],
    voxel_size_cm: [f64; 3],
) -> Vec<f32> {
    let mut output = vec![0.0; squared_cm.len()];
    // Each pass makes the slowest axis the fastest, so three passes restore the order.
    for axis in [2, 1, 0] {
        let line_count = squared_cm.len() / voxel_counts[axis];
        output
            .par_chunks_mut(voxel_counts[axis])
            .enumerate()
            .for_each_init(Vec::new, |envelope, (line_index, line)| {
                for (index, value) in line.iter_mut().enumerate() {
                    *value = squared_cm[index * line_count + line_index];
                }
                transform_line(line, voxel_size_cm[axis], envelope);
            });
        std::mem::swap(&mut squared_cm, &mut output);
    }
    squared_cm
}

/// The function `height + (x - vertex)²`, which is part of the lower envelope from `start` on.
#[derive(Clone, Copy)]
struct Parabola {
    vertex: f64,
    height: f64,
    start: f64,
}

/// `envelope` is scratch space.
fn transform_line(line: &mut [f32], voxel_size_cm: f64, envelope: &mut Vec<Parabola>) {
    if line.iter().all(|&value| value == line[0]) {
        return;
    }
    envelope.clear();
    for index in 0..line.len() {
        // Adjacent voxels touch, so the gap between two voxels is one less than their offset.
        let height = line[index.saturating_sub(1)]
            .min(line[index])
            .min(line[(index + 1).min(line.len() - 1)])
            .into();
        let vertex = index as f64 * voxel_size_cm;
        let mut start = f64::NEG_INFINITY;
        while let Some(last) = envelope.last() {
            start = ((height - last.height) / (vertex - last.vertex) + vertex + last.vertex) / 2.0;
            if start > last.start {
                break;
            }
            envelope.pop();
        }
        envelope.push(Parabola {
            vertex,
            height,
            start,
        });
    }
    let mut remaining = &envelope[..];
    for (index, value) in line.iter_mut().enumerate() {
        let position = index as f64 * voxel_size_cm;
        while remaining.len() > 1 && remaining[1].start < position {
            remaining = &remaining[1..];
        }
        let offset = position - remaining[0].vertex;
        *value = (remaining[0].height + offset * offset) as f32;
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::{RngExt, SeedableRng, StdRng};

    use super::*;

    #[test]
    fn matches_an_exhaustive_search() {
        const LIMIT: f32 = 4.0;
        let voxel_size_cm = [0.3, 0.7, 0.11];
        let mut rng = StdRng::seed_from_u64(1);
        for counts in [[9, 5, 14], [1, 6, 1], [12, 1, 7], [1, 1, 1]] {
            let to_position = |index: usize| {
                [
                    index % counts[0],
                    index / counts[0] % counts[1],
                    index / counts[0] / counts[1],
                ]
            };
            let input: Vec<f32> = (0..counts.iter().product())
                .map(|_: usize| if rng.random_bool(0.02) { 0.0 } else { LIMIT })
                .collect();
            let output = compute_squared_distances(input.clone(), counts, voxel_size_cm);
            for (index, actual) in output.into_iter().enumerate() {
                let compute_squared_gap = |target: usize| {
                    let gaps = [0, 1, 2].map(|axis| {
                        let offset = to_position(index)[axis].abs_diff(to_position(target)[axis]);
                        offset.saturating_sub(1) as f64 * voxel_size_cm[axis]
                    });
                    gaps.iter().map(|gap| gap * gap).sum::<f64>() as f32
                };
                let expected = (0..input.len())
                    .filter(|&target| input[target] == 0.0)
                    .map(compute_squared_gap)
                    .fold(LIMIT, f32::min);
                assert!((actual - expected).abs() < 1e-5, "{counts:?}, {index}");
            }
        }
    }
}
