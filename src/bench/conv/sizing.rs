//! Scales a layer's workload to the speed of the device.

use super::pipeline::{BatchBuffers, ConvPipeline};
use super::{ConvLayer, ConvTask, ConvWorkload, memory, variants};
use crate::bench::Session;
use crate::measure::{TimingSample, measure_excluding_stalls};
use crate::opencl::DeviceKind;
use crate::outcome::{Failure, Phase};

/// The default batch sizes. They are far apart, so that a device gets the same size in every run.
const GPU_BATCH_SIZES: &[usize] = &[128, 32, 10, 1];
const CPU_BATCH_SIZES: &[usize] = &[10, 1];
/// The maximum estimated duration of one run.
const MAX_RUN_SECONDS: f64 = 0.25;
/// The target duration of a reduced layer, used when one image exceeds `MAX_RUN_SECONDS`.
const REDUCED_RUN_SECONDS: f64 = 0.05;
/// An assumed rate, because a simulator is too slow to probe.
const SIMULATOR_FLOP_PER_SECOND: f64 = 4e6;
/// Filter counts and depths below this value do not reduce the run time.
const MIN_EFFECTIVE_EXTENT: usize = 16;

const PROBE_LAYER: ConvLayer = ConvLayer::new_dense(64, 18, 64, 3);
const PROBE_BATCH_SIZES: [usize; 4] = [1, 4, 32, 256];
const MIN_PROBE_SECONDS: f64 = 2e-3;

/// Returns the workload for this device, and the maximum number of images per launch.
pub fn select_workload(
    session: &mut Session,
    task: &ConvTask,
) -> Result<(ConvWorkload, usize), Failure> {
    let ConvTask {
        layer,
        batch_size: batch,
        is_size_fixed,
        ..
    } = *task;
    let device = &session.context.capabilities;
    let host_free_bytes = memory::query_host_free_bytes(session);
    let check_memory =
        |workload| memory::check_memory_limits(device, workload, &[], host_free_bytes);
    check_memory(ConvWorkload {
        layer,
        batch_size: batch.unwrap_or(1),
    })?;
    // Probing could give interleaved workers different launch sizes.
    if let Some(batch) = batch
        && is_size_fixed
        && session.is_interleaved
    {
        return Ok((
            ConvWorkload {
                layer,
                batch_size: batch,
            },
            batch,
        ));
    }

    let rate = if device.kind == DeviceKind::Simulator {
        SIMULATOR_FLOP_PER_SECOND
    } else {
        probe_flop_rate(session)?
    };
    let max_images = (rate * MAX_RUN_SECONDS / estimate_flop_cost(&layer)) as usize;
    if max_images == 0 {
        let layer = if is_size_fixed {
            layer
        } else {
            reduce_layer(layer, rate * REDUCED_RUN_SECONDS)
        };
        return Ok((
            ConvWorkload {
                layer,
                batch_size: batch.unwrap_or(1),
            },
            1,
        ));
    }
    let default_batches = if device.kind.runs_on_host() {
        CPU_BATCH_SIZES
    } else {
        GPU_BATCH_SIZES
    };
    let find_default_batch = || {
        default_batches.iter().copied().find(|&batch| {
            batch <= max_images
                && check_memory(ConvWorkload {
                    layer,
                    batch_size: batch,
                })
                .is_ok()
        })
    };
    Ok((
        ConvWorkload {
            layer,
            batch_size: batch.or_else(find_default_batch).unwrap_or(1),
        },
        max_images,
    ))
}

/// Estimates the device's FLOP per second from increasing batch sizes of a small layer.
fn probe_flop_rate(session: &mut Session) -> Result<f64, Failure> {
    let context = session.context;
    let variant = variants::create_implicit_gemm(&context.capabilities, PROBE_LAYER);
    let weights = vec![1.0; PROBE_LAYER.weight_count()];
    let mut rate = 0.0;
    for batch in PROBE_BATCH_SIZES {
        let workload = ConvWorkload {
            layer: PROBE_LAYER,
            batch_size: batch,
        };
        let buffers = BatchBuffers::new(context, workload)?;
        let pipeline = ConvPipeline::new(session, &variant, &weights, batch)?;
        let time_run = || {
            TimingSample::measure_launches(context, || pipeline.enqueue_runs(context, &buffers, 1))
                .map(|sample| sample.wall_seconds)
        };
        session.enter_phase(Phase::FirstLaunch);
        time_run()?;
        let seconds = session.run_timed(|_| measure_excluding_stalls(0.0, 2, time_run))?;
        rate = workload.count_flop() / seconds;
        if seconds > MIN_PROBE_SECONDS {
            break;
        }
    }
    Ok(rate)
}

/// The cost of one image in the slowest variant, in FLOP equivalents. It includes partly filled
/// tiles and input reads.
fn estimate_flop_cost(layer: &ConvLayer) -> f64 {
    let products = layer.group_count
        * layer.filters_per_group().max(MIN_EFFECTIVE_EXTENT)
        * layer.weights_per_filter().max(MIN_EFFECTIVE_EXTENT);
    2.0 * (products as f64 * layer.output_pixel_count() as f64
        + (MIN_EFFECTIVE_EXTENT * layer.input_value_count()) as f64)
}

/// Halves the largest dimension until one image costs at most `max_flop`. The kernel size, stride,
/// padding and dilation are unchanged.
fn reduce_layer(mut layer: ConvLayer, max_flop: f64) -> ConvLayer {
    while estimate_flop_cost(&layer) > max_flop {
        let channels = layer.channels_per_group();
        let filters = layer.filters_per_group();
        let groups = layer.group_count;
        let min_size = layer
            .compute_window_size()
            .saturating_sub(2 * layer.padding)
            .max(1);
        let size = layer
            .input_size
            .saturating_sub(layer.compute_output_size() / 2 * layer.stride)
            .max(min_size);
        let regroup = |channels: usize, filters: usize, groups| ConvLayer {
            channel_count: channels * groups,
            filter_count: filters * groups,
            group_count: groups,
            ..layer
        };
        let candidates = [
            (
                layer.output_pixel_count(),
                ConvLayer {
                    input_size: size,
                    ..layer
                },
            ),
            (filters, regroup(channels, filters.div_ceil(2), groups)),
            (
                layer.weights_per_filter(),
                regroup(channels.div_ceil(2), filters, groups),
            ),
            (
                groups * groups,
                regroup(channels, filters, groups.div_ceil(2)),
            ),
        ];
        match candidates
            .into_iter()
            .filter(|(_, candidate)| *candidate != layer)
            .max_by_key(|(extent, _)| *extent)
        {
            Some((_, candidate)) => layer = candidate,
            None => break,
        }
    }
    layer
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::layer::tests::generate_layers;
    use super::*;

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn reduced_layer_is_valid_and_near_budget(layer in generate_layers()) {
            let reduced = reduce_layer(layer, 1e6);
            prop_assert_eq!(reduced.to_string().parse(), Ok(reduced));
            // The largest step reduces a row of five inputs at stride 4 to one input.
            prop_assert!(reduced == layer || estimate_flop_cost(&reduced) > 1e6 / 25.0);
            prop_assert!(estimate_flop_cost(&reduced) <= 1e6);
            prop_assert_eq!(reduced.kernel_size, layer.kernel_size);
            prop_assert_eq!(reduced.stride, layer.stride);
            prop_assert_eq!(reduced.padding, layer.padding);
        }
    }
}
