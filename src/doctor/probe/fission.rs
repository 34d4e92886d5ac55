//! Partitions a device, runs a kernel on each sub-device, and checks that a sub-device uses only
//! its own compute units.

use super::{PartitionMode, ProbeContext, ProbeResult};
use crate::devices::catalog::list_constants;
use crate::devices::describe_device;
use crate::opencl::{Arg, Context, Device, DeviceKind, Partition};
use crate::outcome::{Failure, Phase};
use crate::text;

/// Widest first, since each sub-device needs a build.
const AFFINITY_DOMAINS: [&str; 6] = ["NEXT", "NUMA", "L4", "L3", "L2", "L1"];
/// Makes a work-group of the concurrency kernel run for about 2 ms, so that every driver thread
/// receives work.
const STEPS_PER_WORK_GROUP: u32 = 1 << 20;
const WORK_GROUPS_PER_COMPUTE_UNIT: usize = 4;
const MIN_GROUP_COUNT: usize = 32;

pub fn probe_fission(
    probe: &mut ProbeContext,
    mode: PartitionMode,
    uses_extension: bool,
) -> Result<ProbeResult, Failure> {
    let device = probe.context.device;
    let units = probe.context.capabilities.compute_unit_count;
    let create = |partition| {
        if uses_extension {
            device.create_sub_devices_ext(&partition)
        } else {
            device.create_sub_devices(&partition)
        }
    };
    (probe.report_phase)(Phase::Prepare);
    let (sub_devices, expected_sizes) = match mode {
        PartitionMode::Equally => {
            let units_per_sub_device = (units / 2).max(1);
            (
                create(Partition::Equally(units_per_sub_device))?,
                Some(vec![units_per_sub_device; units / units_per_sub_device]),
            )
        }
        PartitionMode::Counts => {
            let counts: Vec<usize> = [1, units - 1]
                .into_iter()
                .filter(|count| *count > 0)
                .collect();
            (create(Partition::Counts(counts.clone()))?, Some(counts))
        }
        PartitionMode::Affinity => {
            // A machine with one NUMA node and one cache cannot be partitioned at those levels.
            let mut attempts = list_affinity_domains(device, uses_extension)
                .map(|domain| create(Partition::Affinity(domain)));
            let first = attempts
                .next()
                .ok_or_else(|| Failure::unsupported("the device reports no affinity domain"))?;
            (
                first.or_else(|error| attempts.flatten().next().ok_or(error))?,
                None,
            )
        }
    };
    let sizes: Vec<usize> = sub_devices
        .iter()
        .map(|sub_device| sub_device.query_capabilities().compute_unit_count)
        .collect();
    if sizes.is_empty()
        || expected_sizes
            .as_ref()
            .is_some_and(|expected_sizes| *expected_sizes != sizes)
    {
        let expectation = expected_sizes
            .map_or_default(|expected_sizes| format!(", expected {expected_sizes:?}"));
        return Err(Failure::wrong(format!(
            "the sub-devices have {sizes:?} compute units{expectation}"
        )));
    }
    for (index, sub_device) in sub_devices.iter().copied().enumerate() {
        let add_index = |failure: Failure| Failure {
            message: format!("on sub-device {index}, {failure}"),
            ..failure
        };
        let context = Context::new(sub_device).map_err(|error| add_index(error.into()))?;
        ProbeContext::new(&context, probe.report_phase)
            .run_simple_kernel("kernel", "")
            .map_err(add_index)?;
        // The first sub-device is never larger than the others.
        if index == 0 {
            check_sub_device(&context, device, probe.report_phase).map_err(add_index)?;
        }
    }
    let units: Vec<String> = sizes.iter().map(usize::to_string).collect();
    let message = format!(
        "{}, of {} compute units",
        text::format_count(sizes.len(), "sub-device"),
        units.join(" + ")
    );
    Ok(ProbeResult {
        message,
        sub_devices: sub_devices
            .into_iter()
            .map(|sub_device| describe_device(sub_device, &Default::default()))
            .collect(),
    })
}

/// Fails if the device of `context` runs on more of `parent` than its own compute units.
///
/// A CPU's compute unit runs one work-group at a time. A GPU's runs an unknown number, so GPUs are
/// not checked.
pub fn check_sub_device(
    context: &Context,
    parent: Device,
    report_phase: &mut dyn FnMut(Phase),
) -> Result<(), Failure> {
    let unit_count = context.capabilities.compute_unit_count;
    let parent_unit_count = parent.query_capabilities().compute_unit_count;
    if context.capabilities.kind != DeviceKind::Cpu || unit_count >= parent_unit_count {
        return Ok(());
    }
    let mut probe = ProbeContext::new(context, report_phase);
    let kernel = probe
        .build_program("concurrency", "")?
        .create_kernel("probe")?;
    let counters = context.upload_buffer(&[0u32; 3])?;
    let group_count = (WORK_GROUPS_PER_COMPUTE_UNIT * parent_unit_count).max(MIN_GROUP_COUNT);
    (probe.report_phase)(Phase::FirstLaunch);
    context.launch_kernel(
        &kernel,
        &[counters.as_arg(), Arg::from_value(STEPS_PER_WORK_GROUP)],
        &[group_count],
        Some(&[1]),
    )?;
    let max_concurrency = context.read_buffer(&counters)?[1] as usize;
    // Intel's runtime also runs work-groups on the waiting thread. One extra is tolerated unless
    // that saturates the parent.
    if max_concurrency >= (unit_count + 2).min(parent_unit_count) {
        return Err(Failure::wrong(format!(
            "a sub-device with {unit_count} of {parent_unit_count} compute units ran \
             {max_concurrency} work-groups at once, so the partition is not enforced"
        )));
    }
    Ok(())
}

fn list_affinity_domains(device: Device, uses_extension: bool) -> impl Iterator<Item = u64> {
    let (property, family) = if uses_extension {
        ("CL_DEVICE_AFFINITY_DOMAINS_EXT", "affinity-ext")
    } else {
        ("CL_DEVICE_PARTITION_AFFINITY_DOMAIN", "affinity")
    };
    let advertised = device.query_property(property);
    AFFINITY_DOMAINS.into_iter().filter_map(move |domain| {
        let constant = list_constants(family).find(|constant| constant.name.contains(domain))?;
        advertised
            .get_name_list(property)
            .contains(&constant.name)
            .then_some(constant.numeric_value)
    })
}
