//! Probes shared virtual memory: pointers that are valid on host and device, and atomics between
//! them.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::{ProbeContext, WORK_ITEM_COUNT, verify_elements};
use crate::opencl::{Arg, SvmLevel};
use crate::outcome::{Failure, Phase};

/// A launch of this duration that never overlaps the host is not grown further.
const LONG_LAUNCH_DURATION: Duration = Duration::from_millis(250);

/// Returns the buffer index of the list node at `position`. The stride is odd, so the list visits
/// every node, out of order.
fn get_node_index(position: usize) -> usize {
    position * 37 % WORK_ITEM_COUNT
}

pub fn probe_pointers(probe: &mut ProbeContext, level: SvmLevel) -> Result<(), Failure> {
    let kernel = probe.build_program("svm", "")?.create_kernel("probe")?;
    // A node is a pointer and a value.
    let mut nodes = probe
        .context
        .allocate_svm::<[usize; 2]>(level, WORK_ITEM_COUNT)?;
    let get_address = |nodes: &[[usize; 2]], position: Option<usize>| {
        position.map_or(0, |node_position| {
            (&raw const nodes[get_node_index(node_position)]).addr()
        })
    };
    nodes.map_read_write(|nodes| {
        for position in 0..WORK_ITEM_COUNT {
            nodes[get_node_index(position)] = [
                get_address(
                    nodes,
                    Some(position + 1).filter(|next| *next < WORK_ITEM_COUNT),
                ),
                2 * position + 1,
            ];
        }
    })?;
    probe.launch_and_wait(
        &kernel,
        &[
            nodes.as_arg(get_node_index(0)),
            Arg::from_value(WORK_ITEM_COUNT as u32),
        ],
        &[1],
    )?;
    nodes.map_read_write(|nodes| {
        let values: Vec<usize> = (0..WORK_ITEM_COUNT)
            .map(|position| nodes[get_node_index(position)][1])
            .collect();
        verify_elements(
            &values,
            (0..WORK_ITEM_COUNT).map(|position| 3 * position + 1),
        )?;
        for position in 0..WORK_ITEM_COUNT {
            let actual = nodes[get_node_index(position)][0];
            let expected = get_address(nodes, position.checked_sub(1));
            if actual != expected {
                return Err(Failure::wrong(format!(
                    "the pointer of list node {position} is {actual:#x}, expected {expected:#x}"
                )));
            }
        }
        Ok(())
    })?
}

/// Neither side waits for the other, so a device without SVM atomics loses increments instead of
/// hanging.
pub fn probe_atomics(probe: &mut ProbeContext) -> Result<String, Failure> {
    let context = probe.context;
    let kernel = probe
        .build_program("svm_atomics", probe.get_language_option())?
        .create_kernel("probe")?;
    let mut kernel_increment_count = 1u32 << 12;
    let mut long_launch_count = 0;
    // Launches grow until one overlaps the host, which takes longer on a busy machine or a single
    // core.
    while long_launch_count < 4 {
        let shared = context.allocate_svm_atomics(2)?;
        let counters = shared.as_slice();
        let started_at = Instant::now();
        let mut host_increment_count = 0u32;
        (probe.report_phase)(Phase::FirstLaunch);
        let launch = context.launch_kernel(
            &kernel,
            &[shared.as_arg(), Arg::from_value(kernel_increment_count)],
            &[1],
            None,
        )?;
        context.flush_queue()?;
        while !launch.is_complete()? {
            counters[0].fetch_add(1, SeqCst);
            host_increment_count = host_increment_count.wrapping_add(1);
        }
        context.finish_queue()?;
        let total = counters[0].load(SeqCst);
        let overlap_count = counters[1].load(SeqCst);
        if total != host_increment_count.wrapping_add(kernel_increment_count) {
            return Err(Failure::wrong(format!(
                "the counter is {total} after {host_increment_count} host and \
                 {kernel_increment_count} kernel increments"
            )));
        }
        if overlap_count > 0 {
            return Ok("the running kernel observed the host's increments".into());
        }
        let is_long =
            started_at.elapsed() > LONG_LAUNCH_DURATION || kernel_increment_count == 1 << 30;
        long_launch_count += usize::from(is_long);
        kernel_increment_count *= if is_long { 1 } else { 4 };
    }
    Ok("no increment was lost, but the kernel never ran concurrently with the host".into())
}
