//! The key of the kernels' random number generator, Philox4x32-7.

use bytemuck::{Pod, Zeroable};

/// Philox adds these to its key after each round.
const KEY_INCREMENTS: [u32; 2] = [0x9E37_79B9, 0xBB67_AE85];

/// Mirrored by `RandomStream` in `assets/kernels/transport/random.h`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct RandomStream {
    round_keys: [[u32; 2]; 7],
    history_high: u32,
    padding: u32,
}

impl RandomStream {
    /// The stream of the histories whose numbers have the same high 32 bits as `history_number`.
    pub fn new(seed: u64, history_number: u64) -> Self {
        let key = [seed as u32, (seed >> 32) as u32];
        let compute_round_key = |round: usize| {
            [0, 1]
                .map(|word| key[word].wrapping_add(KEY_INCREMENTS[word].wrapping_mul(round as u32)))
        };
        Self {
            round_keys: std::array::from_fn(compute_round_key),
            history_high: (history_number >> 32) as u32,
            padding: 0,
        }
    }
}
