//! Multiply-add throughput, and the expected output of `arithmetic.cl`.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::iterated_kernel::{IteratedKernel, MAX_ITERATION_COUNT, compute_wrapping_sum};
use super::shape::LaunchShape;
use crate::bench::Session;
use crate::bench::programs::VariantPrograms;
use crate::bench::sweep::{VariantSweep, sweep_variants};
use crate::measure::WorkUnit;
use crate::opencl::{Capabilities, DeviceKind};
use crate::outcome::Failure;

const SOURCE_FILE: &str = "peak/arithmetic.cl";
/// Must match the kernel.
const CHAIN_COUNT: usize = 12;
const STEPS_PER_ITERATION: usize = 16;
/// The period of the initial values across work-items.
const COLUMN_COUNT: usize = 16;
/// Includes padding for the last column's vector load.
const ROW_PITCH: usize = COLUMN_COUNT + 16;
/// Each iteration adds 1, so values stay below 2048, up to which fp16 represents every integer.
const INITIAL_VALUE_LIMIT: u32 = 2048 - MAX_ITERATION_COUNT as u32;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum NumberType {
    Fp32,
    Fp64,
    Fp16,
    Integer,
}

impl NumberType {
    pub(super) const ALL: [Self; 4] = [Self::Fp32, Self::Fp64, Self::Fp16, Self::Integer];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Fp32 => "fp32",
            Self::Fp64 => "fp64",
            Self::Fp16 => "fp16",
            Self::Integer => "integer",
        }
    }
}

pub(super) struct ArithmeticVariant {
    shape: LaunchShape,
    /// Whether each step adds a product to its chain, instead of multiplying the chain.
    is_accumulating: bool,
}

impl fmt::Display for ArithmeticVariant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = if self.is_accumulating {
            "-accumulate"
        } else {
            ""
        };
        write!(f, "{}{suffix}", self.shape)
    }
}

fn list_variants(
    device: &Capabilities,
    number_type: NumberType,
) -> Result<Vec<ArithmeticVariant>, Failure> {
    let (element, element_bytes, extension) = match number_type {
        NumberType::Fp32 => ("float", 4, None),
        NumberType::Fp64 => ("double", 8, Some("cl_khr_fp64")),
        NumberType::Fp16 => ("half", 2, Some("cl_khr_fp16")),
        NumberType::Integer => ("uint", 4, None),
    };
    if let Some(missing_extension) = extension.filter(|name| !device.has_extension(name)) {
        return Err(Failure::unsupported(format!(
            "device does not support {missing_extension}"
        )));
    }
    // Some GPUs reach their peak only with two-element vectors.
    let shapes = LaunchShape::list_candidates(device, element, element_bytes, &[1, 2]);
    let make_variant = |shape, is_accumulating| ArithmeticVariant {
        shape,
        is_accumulating,
    };
    let mut variants = Vec::from_iter(shapes.iter().map(|shape| make_variant(*shape, false)));
    if number_type == NumberType::Fp32 && device.kind == DeviceKind::Gpu {
        variants.push(make_variant(shapes[0], true));
    }
    Ok(variants)
}

fn format_build_options(variant: &ArithmeticVariant, number_type: NumberType) -> String {
    let form_define = match number_type {
        NumberType::Integer => "-D INTEGER",
        _ if variant.is_accumulating => "-D ACCUMULATE",
        _ => "",
    };
    format!(
        "{} -D TYPE={} -D COLUMNS={COLUMN_COUNT} -D PITCH={ROW_PITCH} {form_define}",
        variant.shape.format_build_options(),
        variant.shape.element_type
    )
}

pub(super) fn list_variant_programs(device: &Capabilities) -> Vec<VariantPrograms> {
    let list_for_type = |number_type: NumberType| {
        let variants = list_variants(device, number_type).unwrap_or_default();
        variants.into_iter().map(move |variant| {
            let program = (SOURCE_FILE, format_build_options(&variant, number_type));
            VariantPrograms::new(format!("peak {}", number_type.name()), &variant, [program])
        })
    };
    NumberType::ALL
        .into_iter()
        .flat_map(list_for_type)
        .collect()
}

pub(super) fn sweep_shapes(
    session: &mut Session,
    number_type: NumberType,
) -> Result<VariantSweep<ArithmeticVariant>, Failure> {
    let variants = list_variants(&session.context.capabilities, number_type)?;
    let is_integer = number_type == NumberType::Integer;
    let work_unit = if is_integer {
        WorkUnit::Operation
    } else {
        WorkUnit::Flop
    };
    let table = generate_input_table(is_integer);
    Ok(sweep_variants(
        session,
        variants,
        0.0..1.0,
        |session, variant, _| {
            let shape = variant.shape;
            IteratedKernel {
                source_file: SOURCE_FILE,
                build_options: format_build_options(variant, number_type),
                assembly_patch: None,
                work_group_size: shape.work_group_size,
                input_table: &table,
                work_per_iteration: (2 * CHAIN_COUNT * STEPS_PER_ITERATION * shape.vector_width)
                    as f64,
                work_unit,
                compute_checksums: &|iteration_count| {
                    compute_checksums(&table, is_integer, shape.vector_width, iteration_count)
                },
            }
            .measure_rate(session)
        },
    ))
}

/// The factor, the addends of an iteration's first step and of its other steps, and the initial
/// values.
fn generate_input_table(is_integer: bool) -> Vec<u32> {
    let addend = rand::random_range(1..INITIAL_VALUE_LIMIT / 2) * 2;
    // Each pair of floating-point steps cancels, except an iteration's first pair, which adds 1.
    // Integers stay odd, so that no product loses bits.
    let constants = [
        -1i32 as u32,
        addend - if is_integer { 2 } else { 1 },
        addend,
    ];
    constants
        .into_iter()
        .chain((0..CHAIN_COUNT * ROW_PITCH).map(|_| rand::random_range(0..INITIAL_VALUE_LIMIT) | 1))
        .collect()
}

fn compute_checksums(
    input_table: &[u32],
    is_integer: bool,
    vector_width: usize,
    iteration_count: usize,
) -> Vec<u32> {
    let factor = input_table[0];
    let first_addend = input_table[1];
    let other_addend = input_table[2];
    let mut x: [[u32; ROW_PITCH]; CHAIN_COUNT] = std::array::from_fn(|chain| {
        std::array::from_fn(|lane| input_table[3 + chain * ROW_PITCH + lane])
    });
    for step in 0..iteration_count * STEPS_PER_ITERATION {
        let addend = if step % STEPS_PER_ITERATION == 0 {
            first_addend
        } else {
            other_addend
        };
        for chain in 0..CHAIN_COUNT {
            let factors = if is_integer {
                x[(chain + 1) % CHAIN_COUNT]
            } else {
                [factor; ROW_PITCH]
            };
            for (x, factor) in x[chain].iter_mut().zip(factors) {
                *x = x.wrapping_mul(factor).wrapping_add(addend);
            }
        }
    }
    (0..COLUMN_COUNT)
        .map(|column| {
            compute_wrapping_sum(
                x.iter()
                    .flat_map(|row| &row[column..][..vector_width])
                    .copied(),
            )
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn early_loop_exit_changes_every_checksum() {
        for is_integer in [false, true] {
            let table = generate_input_table(is_integer);
            let [truncated, complete] = [MAX_ITERATION_COUNT / 2, MAX_ITERATION_COUNT]
                .map(|iteration_count| compute_checksums(&table, is_integer, 4, iteration_count));
            assert!(
                truncated
                    .iter()
                    .zip(&complete)
                    .all(|(truncated, complete)| truncated != complete)
            );
        }
    }
}
