//! Times the runs of one variant.
//!
//! On an idle GPU, a launch's event times include several microseconds of the host's submission. A
//! network's layers do not wait for that, because the host enqueues ahead of the device. So short
//! runs are timed in sequences that are completely enqueued before they start.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::pipeline::{BatchBuffers, ConvPipeline};
use crate::bench::Session;
use crate::measure::{ClockSource, Measurement, TimingSample, WorkUnit, get_device_seconds};
use crate::opencl::{self, Arg, Buffer, Context, DeviceKind, Kernel};
use crate::outcome::{Failure, Phase};

const SEQUENCE_RUN_COUNT: usize = 10;
/// The submission is under 1% of a longer run.
const MAX_SEQUENCE_RUN_SECONDS: f64 = 1e-3;
const MAX_RUN_SAMPLE_COUNT: usize = 50;
const MAX_SEQUENCE_SAMPLE_COUNT: usize = 15;
const PROBE_SAMPLE_COUNT: usize = 5;
/// An iteration of the delay takes a few nanoseconds.
const INITIAL_ITERATION_COUNT: u32 = 1 << 15;
const MAX_ITERATION_COUNT: u32 = 1 << 20;

/// See `delay.cl`.
pub struct QueueDelay {
    kernel: Kernel,
    value_buffer: Buffer<f32>,
    iteration_count: Cell<u32>,
}

impl QueueDelay {
    /// Returns `None` unless the device is a GPU. A CPU would share its cores between the delay and
    /// the host.
    pub fn build_for_gpu(session: &mut Session) -> Result<Option<Self>, Failure> {
        if session.context.capabilities.kind != DeviceKind::Gpu {
            return Ok(None);
        }
        let built = session.build_program("conv/delay.cl", "")?;
        session.enter_phase(Phase::CreateKernels);
        let kernel = built.program.create_kernel("delay_queue")?;
        session.enter_phase(Phase::Prepare);
        Ok(Some(Self {
            kernel,
            value_buffer: session.context.upload_buffer(&[0.0])?,
            iteration_count: Cell::new(INITIAL_ITERATION_COUNT),
        }))
    }
}

pub struct RunTimer<'a> {
    context: &'a Context,
    pipeline: &'a ConvPipeline<'a>,
    batch_buffers: &'a BatchBuffers,
    /// Set if runs are timed in sequences.
    queue_delay: Option<&'a QueueDelay>,
}

impl<'a> RunTimer<'a> {
    /// With a `queue_delay`, probes whether runs are short. Sequences also need the device's clock,
    /// because the wall clock includes the delay.
    pub fn new(
        context: &'a Context,
        pipeline: &'a ConvPipeline<'a>,
        batch_buffers: &'a BatchBuffers,
        queue_delay: Option<&'a QueueDelay>,
    ) -> opencl::Result<Self> {
        let single_run_timer = Self {
            context,
            pipeline,
            batch_buffers,
            queue_delay: None,
        };
        if queue_delay.is_none() {
            return Ok(single_run_timer);
        }
        let mut samples = Vec::new();
        for _ in 0..PROBE_SAMPLE_COUNT {
            let sample = single_run_timer.take_sample()?;
            if sample
                .device_seconds
                .is_none_or(|seconds| seconds > 2.0 * MAX_SEQUENCE_RUN_SECONDS)
            {
                return Ok(single_run_timer);
            }
            samples.push(sample);
        }
        let probe = Measurement::new(&samples, 1.0, WorkUnit::Launch);
        let is_short =
            probe.clock == ClockSource::Device && probe.median_seconds() < MAX_SEQUENCE_RUN_SECONDS;
        Ok(Self {
            queue_delay: queue_delay.filter(|_| is_short),
            ..single_run_timer
        })
    }

    pub fn get_max_sample_count(&self) -> usize {
        self.queue_delay
            .map_or(MAX_RUN_SAMPLE_COUNT, |_| MAX_SEQUENCE_SAMPLE_COUNT)
    }

    /// The duration of all runs in `samples`.
    pub fn sum_wall_time(&self, samples: &[TimingSample]) -> Duration {
        let run_count = self.queue_delay.map_or(1, |_| SEQUENCE_RUN_COUNT);
        let seconds: f64 = samples.iter().map(|sample| sample.wall_seconds).sum();
        Duration::from_secs_f64(seconds * run_count as f64)
    }

    /// The time of one run.
    pub fn take_sample(&self) -> opencl::Result<TimingSample> {
        let Self {
            context,
            pipeline,
            batch_buffers,
            ..
        } = *self;
        let Some(delay) = self.queue_delay else {
            return TimingSample::measure_launches(context, || {
                pipeline.enqueue_runs(context, batch_buffers, 1)
            });
        };
        loop {
            let iteration_count = delay.iteration_count.get();
            let (mut delay_event, mut enqueue_seconds) = (None, 0.0);
            let sequence = TimingSample::measure_launches(context, || {
                let args = [
                    delay.value_buffer.as_arg(),
                    Arg::from_value(iteration_count),
                ];
                delay_event =
                    Some(context.launch_kernel(&delay.kernel, &args, &[1], Some(&[1]))?);
                let started_at = Instant::now();
                let events = pipeline.enqueue_runs(context, batch_buffers, SEQUENCE_RUN_COUNT);
                enqueue_seconds = started_at.elapsed().as_secs_f64();
                events
            })?;
            let delay_seconds = get_device_seconds(delay_event.as_slice()).unwrap_or(0.0);
            if delay_seconds >= enqueue_seconds || iteration_count >= MAX_ITERATION_COUNT {
                return Ok(average_sequence(sequence, delay_seconds));
            }
            delay.iteration_count.set(2 * iteration_count);
        }
    }
}

fn average_sequence(sequence: TimingSample, delay_seconds: f64) -> TimingSample {
    let run_count = SEQUENCE_RUN_COUNT as f64;
    TimingSample {
        wall_seconds: (sequence.wall_seconds - delay_seconds).max(0.0) / run_count,
        device_seconds: sequence.device_seconds.map(|seconds| seconds / run_count),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sequence_sample_excludes_the_delay_and_confirms_the_device_clock() {
        let sequence = TimingSample {
            wall_seconds: 2.1e-3,
            device_seconds: Some(50e-6),
        };
        let measurement =
            Measurement::new(&[average_sequence(sequence, 2e-3)], 1.0, WorkUnit::Flop);
        assert_eq!(measurement.clock, ClockSource::Device);
        assert!((measurement.median_seconds() - 5e-6).abs() < 1e-12);
    }
}
