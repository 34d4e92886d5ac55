//! Tensor core throughput, and the expected output of `tensor.cl`.

use super::iterated_kernel::{IteratedKernel, compute_wrapping_sum};
use crate::bench::Session;
use crate::bench::ptx::{TensorInstruction, enable_hopper_instructions};
use crate::bench::sweep::{VariantSweep, sweep_variants};
use crate::measure::WorkUnit;
use crate::outcome::Failure;

const WORK_GROUP_SIZE: usize = 256;
/// Must match the kernel.
const STEPS_PER_ITERATION: usize = 16;
const DEPTH: usize = 16;
const ROW_COUNT: usize = 16;
const COLUMN_COUNT: usize = 8;
const SUMS_PER_WORK_ITEM: usize = 32;
const WARP_SIZE: usize = 32;
const FP16_ONE: u32 = 0x3c00;
/// Operands are 0 or 1, so fp32 holds every sum exactly.
const NONZERO_PROBABILITY: f64 = 0.25;

/// The rows of the first matrix, and then the columns of the second.
type Operands = [[u32; DEPTH]; ROW_COUNT + COLUMN_COUNT];

pub(super) fn sweep_instructions(
    session: &mut Session,
) -> Result<VariantSweep<TensorInstruction>, Failure> {
    let capabilities = &session.context.capabilities;
    let mut instructions = Vec::from(TensorInstruction::ALL);
    instructions.retain(|instruction| instruction.is_supported(capabilities));
    if instructions.is_empty() {
        return Err(Failure::unsupported(
            "tensor cores require NVIDIA's driver and compute capability 8.0 or later",
        ));
    }
    let operands: Operands = std::array::from_fn(|_| {
        std::array::from_fn(|_| rand::random_bool(NONZERO_PROBABILITY).into())
    });
    let pairs = operands.as_flattened().chunks(2);
    let input_table: Vec<u32> = pairs
        .map(|pair| (pair[0] | pair[1] << 16) * FP16_ONE)
        .chain(0..SUMS_PER_WORK_ITEM as u32)
        .collect();
    Ok(sweep_variants(
        session,
        instructions,
        0.0..1.0,
        |session, &instruction, _| {
            let is_wgmma = instruction == TensorInstruction::Wgmma;
            IteratedKernel {
                source_file: "peak/tensor.cl",
                build_options: format!(
                    "-D GROUP={WORK_GROUP_SIZE} -D WGMMA={}",
                    u8::from(is_wgmma)
                ),
                assembly_patch: is_wgmma.then_some(enable_hopper_instructions),
                work_group_size: WORK_GROUP_SIZE,
                input_table: &input_table,
                work_per_iteration: (2 * STEPS_PER_ITERATION * DEPTH * SUMS_PER_WORK_ITEM) as f64,
                work_unit: WorkUnit::Flop,
                compute_checksums: &|iteration_count| compute_checksums(&operands, iteration_count),
            }
            .measure_rate(session)
        },
    ))
}

/// Each lane of a warp holds two rows by two columns of every eight columns.
fn compute_checksums(operands: &Operands, iteration_count: usize) -> Vec<u32> {
    let compute_sum = |lane: usize, index: usize| {
        let row = &operands[lane / 4 + index / 2 % 2 * 8];
        let column = &operands[ROW_COUNT + lane % 4 * 2 + index % 2];
        let product: u32 = row.iter().zip(column).map(|(a, b)| a * b).sum();
        index as u32 + product * (STEPS_PER_ITERATION * iteration_count) as u32
    };
    (0..WARP_SIZE)
        .map(|lane| {
            compute_wrapping_sum((0..SUMS_PER_WORK_ITEM).map(|index| compute_sum(lane, index)))
        })
        .collect()
}
