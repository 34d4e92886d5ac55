//! Compares event timestamps with the wall clock. Some drivers report durations 42 times too short,
//! or an end before the start.

use std::time::{Duration, Instant};

use super::ProbeContext;
use crate::opencl::Arg;
use crate::os::CpuMonitor;
use crate::outcome::{Failure, Phase};
use crate::text;

/// Below this duration, launch overhead dominates the wall time.
const MIN_LAUNCH_DURATION: Duration = Duration::from_millis(5);
/// The duration at which launches stop growing, far below any display watchdog timeout.
const LONG_LAUNCH_DURATION: Duration = Duration::from_millis(100);
/// CPU contention can distort one launch, so the probe fails only after this many long launches.
const MAX_LONG_LAUNCH_COUNT: usize = 6;
/// The accepted ratio of event time to wall time. Events exclude queueing, and a coarse timer may
/// round up.
const ACCEPTED_TIME_RATIO: std::ops::Range<f64> = 0.5..1.1;

pub fn probe_clock(probe: &mut ProbeContext) -> Result<String, Failure> {
    let context = probe.context;
    let kernel = probe.build_program("clock", "")?.create_kernel("probe")?;
    let data = context.upload_buffer(&[1u32])?;
    probe.launch_and_wait(&kernel, &[data.as_arg(), Arg::from_value(1u32)], &[1])?;
    let mut step_count = 1u32 << 10;
    let mut long_launch_count = 0;
    let mut monitor = CpuMonitor::new(std::process::id());
    loop {
        (probe.report_phase)(Phase::Run);
        monitor.sample_usage();
        let started_at = Instant::now();
        let launch = context.launch_kernel(
            &kernel,
            &[data.as_arg(), Arg::from_value(step_count)],
            &[1],
            None,
        )?;
        context.finish_queue()?;
        let wall_time = started_at.elapsed();
        let times = launch.get_timestamps()?;
        // Run-queue delay adds to the wall time only, so it does not count towards a long launch.
        let work_time = monitor.sample_usage().1.subtract_wait(wall_time);
        let [.., start, end] = times;
        if end < start {
            return Err(Failure::wrong(format!(
                "a kernel ended at {end} ns, before it started at {start} ns"
            )));
        }
        let event_time = Duration::from_nanos(end - start);
        let [event_text, wall_text] =
            [event_time, wall_time].map(|time| text::format_seconds(time.as_secs_f64()));
        let message = format!("event time {event_text}, wall time {wall_text}");
        if wall_time >= MIN_LAUNCH_DURATION
            && ACCEPTED_TIME_RATIO.contains(&event_time.div_duration_f64(wall_time))
        {
            return Ok(message);
        }
        long_launch_count +=
            usize::from(work_time >= LONG_LAUNCH_DURATION || step_count == u32::MAX);
        if long_launch_count == MAX_LONG_LAUNCH_COUNT {
            return Err(Failure::wrong(message));
        }
        // A long launch still grows slowly, in case its time was spent waiting.
        step_count = step_count.saturating_add(if work_time < LONG_LAUNCH_DURATION {
            step_count.saturating_mul(3)
        } else {
            step_count / 4
        });
    }
}
