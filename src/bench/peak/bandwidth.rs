//! Global memory read bandwidth, measured on a buffer larger than any cache.

use std::fmt;

use crate::opencl::CL_DEVICE_GLOBAL_MEM_CACHE_SIZE;

use super::SAMPLING_SECONDS;
use super::iterated_kernel::compute_wrapping_sum;
use super::shape::LaunchShape;
use crate::bench::Session;
use crate::bench::programs::VariantPrograms;
use crate::bench::sweep::{VariantSweep, VerifiedTiming, sweep_variants};
use crate::measure::{Measurement, TimingSample, WorkUnit};
use crate::opencl::{self, Arg, Buffer, Capabilities, DeviceKind};
use crate::outcome::{Failure, Phase};
use crate::text;

const SOURCE_FILE: &str = "peak/global.cl";
/// Minimum buffer sizes by device type. On a large GPU, launch overhead dominates smaller reads.
const SIMULATOR_BUFFER_BYTES: u64 = 16 << 10;
const CPU_BUFFER_BYTES: u64 = 256 << 20;
const GPU_BUFFER_BYTES: u64 = 2 << 30;
/// The reads per work-item at work-group size 1: enough for hardware prefetching, and below the
/// iteration limit of some drivers.
const SINGLE_WORK_ITEM_READ_COUNT: usize = 1 << 14;

pub(super) struct AccessPattern {
    launch_shape: LaunchShape,
    stream_count: usize,
    /// The reads per stream and work-item.
    read_count: usize,
}

impl fmt::Display for AccessPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}-{}x{}",
            self.launch_shape, self.stream_count, self.read_count
        )
    }
}

/// The largest power-of-two buffer size up to `requested_bytes` that leaves memory for other
/// buffers.
pub(super) fn limit_buffer_bytes(session: &Session, requested_bytes: u64) -> u64 {
    let device = &session.context.capabilities;
    let host_limit = if device.uses_host_memory() {
        session.memory_limit_bytes / 8
    } else {
        u64::MAX
    };
    let limit = device
        .max_buffer_bytes
        .min(device.global_memory_bytes / 4)
        .min(host_limit);
    1 << requested_bytes
        .min(limit)
        .max(SIMULATOR_BUFFER_BYTES)
        .ilog2()
}

fn list_patterns(device: &Capabilities, word_count: usize) -> Vec<AccessPattern> {
    LaunchShape::list_candidates(device, "uint", 4, &[4])
        .into_iter()
        .flat_map(|shape| {
            let pattern = |stream_count, read_count| AccessPattern {
                launch_shape: shape,
                stream_count,
                read_count,
            };
            let make_single_item_pattern = |stream_count| {
                pattern(
                    stream_count,
                    SINGLE_WORK_ITEM_READ_COUNT.min(word_count / shape.vector_width) / stream_count,
                )
            };
            match device.kind {
                _ if shape.work_group_size == 1 => vec![make_single_item_pattern(4)],
                DeviceKind::Cpu | DeviceKind::Simulator => vec![pattern(16, 1)],
                _ => vec![pattern(16, 1), pattern(8, 8), pattern(4, 32)],
            }
        })
        .collect()
}

pub(super) fn list_variant_programs(device: &Capabilities) -> Vec<VariantPrograms> {
    let patterns = list_patterns(device, GPU_BUFFER_BYTES as usize / size_of::<u32>());
    Vec::from_iter(patterns.iter().map(|pattern| {
        let program = (SOURCE_FILE, pattern.format_build_options());
        VariantPrograms::new("peak bandwidth".into(), pattern, [program])
    }))
}

pub(super) fn sweep_patterns(
    session: &mut Session,
) -> Result<VariantSweep<AccessPattern>, Failure> {
    let context = session.context;
    let device = &session.context.capabilities;
    let cache_bytes = context
        .device
        .query_info(CL_DEVICE_GLOBAL_MEM_CACHE_SIZE)
        .ok()
        .as_deref()
        .and_then(opencl::decode_integer);
    let requested_bytes = match device.kind {
        DeviceKind::Simulator => SIMULATOR_BUFFER_BYTES,
        DeviceKind::Cpu => cache_bytes
            .unwrap_or(0)
            .saturating_mul(8)
            .clamp(CPU_BUFFER_BYTES, GPU_BUFFER_BYTES),
        _ => GPU_BUFFER_BYTES,
    };
    let word_count = limit_buffer_bytes(session, requested_bytes) as usize / 4;
    let buffer = context.create_buffer::<u32>(word_count)?;
    let patterns = list_patterns(device, word_count);
    Ok(sweep_variants(
        session,
        patterns,
        0.0..1.0,
        |session, pattern, _| pattern.measure_bandwidth(session, &buffer, word_count),
    ))
}

impl AccessPattern {
    fn format_build_options(&self) -> String {
        format!(
            "{} -D STREAMS={} -D READS={}",
            self.launch_shape.format_build_options(),
            self.stream_count,
            self.read_count
        )
    }

    fn measure_bandwidth(
        &self,
        session: &mut Session,
        buffer: &Buffer<u32>,
        word_count: usize,
    ) -> Result<VerifiedTiming, Failure> {
        let context = session.context;
        let Self {
            launch_shape: shape,
            stream_count: streams,
            read_count: reads,
        } = self;
        let built = session.build_program(SOURCE_FILE, &self.format_build_options())?;
        let fill_kernel = built.program.create_kernel("fill_sequence")?;
        let sum_kernel = built.program.create_kernel("sum_buffer")?;
        let work_item_count = word_count / (shape.vector_width * streams * reads);
        let mut sums = context.create_buffer::<u32>(work_item_count)?;
        let take_sample = |sums: Arg| {
            let args = [buffer.as_arg(), sums];
            TimingSample::measure_launches(context, || {
                Ok(vec![context.launch_kernel(
                    &sum_kernel,
                    &args,
                    &[work_item_count],
                    Some(&[shape.work_group_size]),
                )?])
            })
        };
        session.enter_phase(Phase::FirstLaunch);
        let first_value = rand::random::<u32>();
        let step = rand::random::<u32>() | 1;
        context.launch_kernel(
            &fill_kernel,
            &[
                buffer.as_arg(),
                Arg::from_value(first_value),
                Arg::from_value(step),
            ],
            &[word_count],
            None,
        )?;
        take_sample(sums.as_arg())?;
        context.fill_buffer(&mut sums, u32::MAX)?;

        session.enter_phase(Phase::Run);
        let samples = session.run_timed(|_| {
            TimingSample::collect_series(SAMPLING_SECONDS, || take_sample(sums.as_arg()))
        })?;

        session.enter_phase(Phase::Check);
        let step_sum = (word_count as u64 * (word_count as u64 - 1) / 2) as u32;
        let expected = first_value
            .wrapping_mul(word_count as u32)
            .wrapping_add(step.wrapping_mul(step_sum));
        let actual = compute_wrapping_sum(context.read_buffer(&sums)?);
        if actual != expected {
            return Err(Failure::wrong(format!(
                "buffer checksum mismatch: expected {expected}, got {actual}"
            )));
        }
        let measurement = Measurement::new(&samples, 4.0 * word_count as f64, WorkUnit::Byte);
        Ok(VerifiedTiming {
            measurement,
            size_label: text::format_bytes(4 * word_count as u64),
            kernel_hash: built.source_hash.clone(),
        })
    }
}
