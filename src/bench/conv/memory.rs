//! Checks device and host memory limits before anything is allocated.

use super::ConvWorkload;
use super::pipeline::compute_buffer_bytes;
use super::verification::ReferenceOutput;
use crate::bench::Session;
use crate::opencl::Capabilities;
use crate::outcome::{Failure, Outcome};
use crate::text;

/// Kernels use 32-bit indices into a batch.
const MAX_BUFFER_BYTES: u64 = 4 * u32::MAX as u64;

/// Checks the batch's input and output buffers together with `variant_buffer_bytes`.
pub fn check_memory_limits(
    capabilities: &Capabilities,
    workload: ConvWorkload,
    variant_buffer_bytes: &[u64],
    host_free_bytes: u64,
) -> Result<(), Failure> {
    let batch_buffer_bytes = [
        workload.layer.input_value_count(),
        workload.layer.output_value_count(),
    ]
    .map(|values| compute_buffer_bytes(values * workload.batch_size));
    let buffer_sizes = || {
        batch_buffer_bytes
            .iter()
            .chain(variant_buffer_bytes)
            .copied()
    };
    let max_buffer_size = buffer_sizes().max().unwrap_or(0);
    let total_bytes = buffer_sizes().sum();
    let host_bytes = ReferenceOutput::compute_host_bytes(workload)
        + if capabilities.uses_host_memory() {
            total_bytes
        } else {
            0
        };
    let check_limit = |required_bytes: u64, limit_bytes: u64, resource: &str| {
        if required_bytes <= limit_bytes {
            return Ok(());
        }
        let message = format!(
            "batch {} needs {} {resource}, limit {}",
            workload.batch_size,
            text::format_bytes(required_bytes),
            text::format_bytes(limit_bytes)
        );
        Err(Failure::new(Outcome::OutOfMemory, message))
    };
    check_limit(
        max_buffer_size,
        capabilities.max_buffer_bytes.min(MAX_BUFFER_BYTES),
        "in one buffer",
    )?;
    check_limit(
        total_bytes,
        capabilities.global_memory_bytes,
        "of device memory",
    )?;
    check_limit(
        host_bytes,
        host_free_bytes,
        "of host memory (free memory or --memory-limit)",
    )
}

/// The host memory available without swapping, within the worker's and the container's limits.
pub fn query_host_free_bytes(session: &Session) -> u64 {
    let free_bytes = crate::os::HostMonitor::new().and_then(|mut host| host.read_available_bytes());
    free_bytes
        .unwrap_or(u64::MAX)
        .min(session.memory_limit_bytes)
}

#[cfg(test)]
mod tests {
    use super::super::ConvLayer;
    use super::*;
    use crate::opencl::DeviceKind;

    #[test]
    fn cpu_buffers_count_against_host_memory() {
        let workload = ConvWorkload {
            layer: ConvLayer::new_dense(256, 128, 256, 1),
            batch_size: 64,
        };
        let get_error_message = |kind, max_buffer_bytes, global_memory_bytes| {
            let device = Capabilities {
                kind,
                max_buffer_bytes,
                global_memory_bytes,
                ..Capabilities::default()
            };
            check_memory_limits(&device, workload, &[], 2 << 30)
                .err()
                .map_or_default(|failure| failure.message)
        };
        assert_eq!(get_error_message(DeviceKind::Gpu, 2 << 30, 8 << 30), "");
        let integrated_gpu = Capabilities {
            kind: DeviceKind::Gpu,
            has_unified_memory: true,
            max_buffer_bytes: 2 << 30,
            global_memory_bytes: 8 << 30,
            ..Capabilities::default()
        };
        let failure = check_memory_limits(&integrated_gpu, workload, &[], 2 << 30).unwrap_err();
        assert!(failure.message.contains("of host memory"));
        assert!(
            get_error_message(DeviceKind::Cpu, 2 << 30, 8 << 30)
                .ends_with("of host memory (free memory or --memory-limit), limit 2 GiB")
        );
        assert!(
            get_error_message(DeviceKind::Gpu, 1 << 29, 8 << 30)
                .contains("needs 1 GiB in one buffer")
        );
        assert!(
            get_error_message(DeviceKind::Gpu, 2 << 30, 1 << 30)
                .contains("needs 2 GiB of device memory")
        );
    }
}
