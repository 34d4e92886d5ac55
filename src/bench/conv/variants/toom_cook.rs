//! The matrices of Winograd's method, from polynomial evaluation and interpolation.

/// The finite interpolation points, in order of use. Small dyadic values keep the kernels' matrices
/// exact and the rounding error low. The last point is always infinity.
const INTERPOLATION_NODES: [f64; 7] = [0.0, 1.0, -1.0, 0.5, -2.0, 2.0, -0.5];
pub const MAX_POINT_COUNT: usize = INTERPOLATION_NODES.len() + 1;

type Matrix = Vec<Vec<f64>>;

/// In one dimension, outputs =
/// `output_matrix` * ((`filter_matrix` * weights) .* (`input_matrix` * inputs)).
pub struct WinogradTransforms {
    pub input_matrix: Matrix,
    pub filter_matrix: Matrix,
    pub output_matrix: Matrix,
}

impl WinogradTransforms {
    /// The transforms for `tile_size` outputs of a filter with `tap_count` weights, using
    /// `tile_size + tap_count - 1` points.
    pub fn new(tile_size: usize, tap_count: usize) -> Self {
        let points = tile_size + tap_count - 1;
        let nodes = &INTERPOLATION_NODES[..points - 1];
        let iter_other_nodes = |point: usize| {
            (0..nodes.len())
                .filter(move |other| *other != point)
                .map(|other| nodes[other])
        };
        // At infinity, a polynomial's value is its leading coefficient.
        let evaluate_monomial = |point: usize, exponent: usize, count: usize| match nodes.get(point)
        {
            Some(node) => node.powi(exponent as i32),
            None => f64::from(exponent == count - 1),
        };
        let compute_divisor = |point: usize| {
            nodes.get(point).map_or(1.0, |node| {
                iter_other_nodes(point).map(|other| node - other).product()
            })
        };
        let filter_row = |point| {
            (0..tap_count)
                .map(|tap| evaluate_monomial(point, tap, tap_count) / compute_divisor(point))
                .collect()
        };
        Self {
            input_matrix: (0..points)
                .map(|point| expand_polynomial(iter_other_nodes(point), points))
                .collect(),
            filter_matrix: (0..points).map(filter_row).collect(),
            output_matrix: (0..tile_size)
                .map(|row| {
                    (0..points)
                        .map(|point| evaluate_monomial(point, row, tile_size))
                        .collect()
                })
                .collect(),
        }
    }
}

/// The first `coefficient_count` coefficients of the monic polynomial with `roots`, in ascending
/// order.
fn expand_polynomial(roots: impl Iterator<Item = f64>, coefficient_count: usize) -> Vec<f64> {
    let mut coefficients = vec![0.0; coefficient_count];
    coefficients[0] = 1.0;
    for root in roots {
        let mut previous_coefficient = 0.0;
        for coefficient in &mut coefficients {
            (previous_coefficient, *coefficient) =
                (*coefficient, previous_coefficient - root * *coefficient);
        }
    }
    coefficients
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transforms_reproduce_convolution_at_every_size() {
        let sizes = (2..MAX_POINT_COUNT).flat_map(|tap_count| {
            (2..=MAX_POINT_COUNT + 1 - tap_count).map(move |tile_size| (tile_size, tap_count))
        });
        for (tile_size, tap_count) in sizes {
            let WinogradTransforms {
                input_matrix: input,
                filter_matrix: filter,
                output_matrix: output,
            } = WinogradTransforms::new(tile_size, tap_count);
            for (row, tap) in
                (0..tile_size).flat_map(|row| (0..tap_count).map(move |tap| (row, tap)))
            {
                for input_index in 0..input.len() {
                    let coefficient: f64 = (0..input.len())
                        .map(|point| {
                            output[row][point] * filter[point][tap] * input[point][input_index]
                        })
                        .sum();
                    assert!(
                        (coefficient - f64::from(input_index == row + tap)).abs() < 1e-12,
                        "F({tile_size}, {tap_count})"
                    );
                }
            }
        }
    }
}
