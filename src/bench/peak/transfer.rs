//! Transfer bandwidth between host memory and a buffer, measured with the wall clock.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::SAMPLING_SECONDS;
use super::bandwidth::limit_buffer_bytes;
use crate::bench::Session;
use crate::bench::sweep::VerifiedTiming;
use crate::measure::{Measurement, TimingSample, WorkUnit};
use crate::opencl::{DeviceKind, MapAccess};
use crate::outcome::{Failure, Phase};
use crate::{os, text};

const CPU_TRANSFER_BYTES: u64 = 128 << 20;
/// GPU drivers copy pageable memory through a staging pipeline, which needs a large transfer to
/// reach its full rate.
const GPU_TRANSFER_BYTES: u64 = 512 << 20;
const SIMULATOR_TRANSFER_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TransferDirection {
    Upload,
    Download,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum HostMemoryKind {
    /// A write or read with pageable host memory.
    Pageable,
    /// A write or read with host memory that the driver allocated.
    Pinned,
    /// A map, a host copy and an unmap of a buffer allocated with `CL_MEM_ALLOC_HOST_PTR`.
    Mapped,
}

impl TransferDirection {
    pub(super) const ALL: [Self; 2] = [Self::Upload, Self::Download];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Upload => "upload",
            Self::Download => "download",
        }
    }
}

impl HostMemoryKind {
    pub(super) const ALL: [Self; 3] = [Self::Pageable, Self::Pinned, Self::Mapped];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Pageable => "pageable",
            Self::Pinned => "pinned",
            Self::Mapped => "mapped",
        }
    }
}

pub(super) fn measure_transfer(
    session: &mut Session,
    direction: TransferDirection,
    memory_kind: HostMemoryKind,
) -> Result<VerifiedTiming, Failure> {
    let context = session.context;
    let requested_bytes = match context.capabilities.kind {
        DeviceKind::Simulator => SIMULATOR_TRANSFER_BYTES,
        DeviceKind::Cpu => CPU_TRANSFER_BYTES,
        _ => GPU_TRANSFER_BYTES,
    };
    let word_count = limit_buffer_bytes(session, requested_bytes)
        .min(session.memory_limit_bytes / 8)
        .max(4) as usize
        / 4;
    if memory_kind == HostMemoryKind::Pinned {
        let mut pinned = context.create_host_buffer(word_count)?;
        context.map_buffer(&mut pinned, MapAccess::Overwrite, |host| {
            measure_with_host_memory(session, direction, memory_kind, host)
        })?
    } else {
        // Huge pages avoid most TLB misses during the copy.
        let mut pages = os::allocate_huge_pages(word_count * 4)?;
        measure_with_host_memory(
            session,
            direction,
            memory_kind,
            bytemuck::cast_slice_mut(&mut pages),
        )
    }
}

fn measure_with_host_memory(
    session: &mut Session,
    direction: TransferDirection,
    memory_kind: HostMemoryKind,
    host_words: &mut [u32],
) -> Result<VerifiedTiming, Failure> {
    let context = session.context;
    let first_value = rand::random::<u32>();
    let step = rand::random::<u32>() | 1;
    let generate_sequence =
        || (0..).map(move |index: u32| first_value.wrapping_add(step.wrapping_mul(index)));
    for (word, value) in host_words.iter_mut().zip(generate_sequence()) {
        *word = value;
    }
    let mut buffer = if memory_kind == HostMemoryKind::Mapped {
        context.create_host_buffer(host_words.len())
    } else {
        context.create_buffer(host_words.len())
    }?;
    context.write_buffer(&mut buffer, 0, host_words)?;
    // Clears the destination, so that verification sees only the timed transfers.
    match direction {
        TransferDirection::Upload => context.fill_buffer(&mut buffer, 0)?,
        TransferDirection::Download => host_words.fill(0),
    }

    session.enter_phase(Phase::Run);
    let mut transfer = || match (direction, memory_kind) {
        (TransferDirection::Upload, HostMemoryKind::Mapped) => {
            context.map_buffer(&mut buffer, MapAccess::Overwrite, |destination| {
                copy_words_in_parallel(host_words, destination)
            })
        }
        (TransferDirection::Download, HostMemoryKind::Mapped) => {
            context.map_buffer(&mut buffer, MapAccess::Read, |source| {
                copy_words_in_parallel(source, host_words)
            })
        }
        (TransferDirection::Upload, _) => context.write_buffer(&mut buffer, 0, host_words),
        (TransferDirection::Download, _) => context.read_buffer_into(&buffer, 0, host_words),
    };
    transfer()?;
    let samples = session.run_timed(|_| {
        TimingSample::collect_series(SAMPLING_SECONDS, || {
            TimingSample::measure_wall_time(context, &mut transfer)
        })
    })?;

    session.enter_phase(Phase::Check);
    if direction == TransferDirection::Upload {
        host_words.fill(0);
        context.read_buffer_into(&buffer, 0, host_words)?;
    }
    for (index, (&actual, expected)) in host_words.iter().zip(generate_sequence()).enumerate() {
        if actual != expected {
            return Err(Failure::wrong(format!(
                "transfer mismatch at index {index}: expected {expected:#x}, got {actual:#x}"
            )));
        }
    }
    let bytes = size_of_val(host_words);
    let measurement = Measurement::new(&samples, bytes as f64, WorkUnit::Byte);
    Ok(VerifiedTiming {
        measurement,
        size_label: text::format_bytes(bytes as u64),
        kernel_hash: String::new(),
    })
}

/// Copies on all cores, because one core cannot saturate the memory bandwidth.
fn copy_words_in_parallel(source: &[u32], destination: &mut [u32]) {
    let chunk_length = source.len().div_ceil(rayon::current_num_threads());
    destination
        .par_chunks_mut(chunk_length)
        .zip(source.par_chunks(chunk_length))
        .for_each(|(destination, source)| destination.copy_from_slice(source));
}
