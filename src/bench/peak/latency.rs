//! The launch latency of a minimal kernel.

use crate::bench::Session;
use crate::bench::sweep::VerifiedTiming;
use crate::measure::{
    ClockSource, Measurement, TimingSample, WorkUnit, compute_quantile, sample_interleaved,
};
use crate::opencl::CommandEvent;
use crate::outcome::{Failure, Phase};

const LAUNCH_COUNT: usize = 200;

/// The time from the enqueue call until the host observes completion.
pub(super) fn measure_round_trip(session: &mut Session) -> Result<VerifiedTiming, Failure> {
    Ok(sample_launches(session)?.0)
}

/// The time from queued to started on the device clock, which excludes the completion latency.
pub(super) fn measure_start_latency(session: &mut Session) -> Result<VerifiedTiming, Failure> {
    let (round_trip_timing, start_latencies) = sample_launches(session)?;
    let round_trip_seconds = round_trip_timing.measurement.median_seconds();
    match start_latencies.filter(|start_latencies| {
        (0.03 * round_trip_seconds..=round_trip_seconds)
            .contains(&compute_quantile(start_latencies, 0.5))
    }) {
        Some(samples) => {
            let measurement = Measurement {
                sample_seconds: samples,
                clock: ClockSource::Device,
                ..round_trip_timing.measurement
            };
            Ok(VerifiedTiming {
                measurement,
                ..round_trip_timing
            })
        }
        None => Err(Failure::unsupported(
            "event timestamps are inconsistent with the wall clock; use the `round-trip` result",
        )),
    }
}

/// Returns the round-trip timing, and each launch's queued-to-start time in seconds if the driver
/// reports it.
fn sample_launches(session: &mut Session) -> Result<(VerifiedTiming, Option<Vec<f64>>), Failure> {
    let context = session.context;
    let built = session.build_program("peak/latency.cl", "")?;
    let kernel = built.program.create_kernel("count_launch")?;
    let counter = context.upload_buffer(&[0u32])?;
    let mut start_latencies = Vec::new();
    let mut take_sample = || {
        let enqueue = || {
            Ok(vec![context.launch_kernel(
                &kernel,
                &[counter.as_arg()],
                &[1],
                Some(&[1]),
            )?])
        };
        let (sample, launches) = TimingSample::measure_with_events(context, enqueue)?;
        start_latencies.push(launches.first().and_then(read_start_latency));
        Ok::<_, Failure>(TimingSample {
            device_seconds: None,
            ..sample
        })
    };
    session.enter_phase(Phase::FirstLaunch);
    take_sample()?;
    session.enter_phase(Phase::Run);
    let is_finished = |samples: &[Vec<TimingSample>]| samples[0].len() == LAUNCH_COUNT;
    let samples = session
        .run_timed(|_| sample_interleaved(1, |_| take_sample(), is_finished))?
        .swap_remove(0);

    let actual_count = context.read_buffer(&counter)?[0] as usize;
    if actual_count != start_latencies.len() {
        return Err(Failure::wrong(format!(
            "launch count mismatch: expected {}, got {actual_count}",
            start_latencies.len()
        )));
    }
    let measurement = Measurement::new(&samples, 1.0, WorkUnit::Launch);
    let timing = VerifiedTiming {
        measurement,
        size_label: String::new(),
        kernel_hash: built.source_hash.clone(),
    };
    Ok((timing, start_latencies.into_iter().skip(1).collect()))
}

fn read_start_latency(launch: &CommandEvent) -> Option<f64> {
    let [queued, _, started, _] = launch.get_timestamps().ok()?;
    Some(started.checked_sub(queued)? as f64 * 1e-9)
}
