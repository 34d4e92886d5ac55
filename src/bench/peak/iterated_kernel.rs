//! Calibrates, times and verifies a kernel that iterates a fixed loop body and writes one checksum
//! per work-item.

use super::SAMPLING_SECONDS;
use crate::bench::Session;
use crate::bench::kernels::AssemblyPatch;
use crate::bench::sweep::VerifiedTiming;
use crate::measure::{Measurement, TimingSample, WorkUnit, measure_excluding_stalls};
use crate::opencl::{Arg, DeviceKind};
use crate::outcome::{Failure, Phase};

/// Well below the iteration limit at which some drivers silently exit a loop, and exactly
/// representable in fp16.
pub const MAX_ITERATION_COUNT: usize = 1024;
/// The minimum launch duration, which makes the launch overhead negligible.
const MIN_LAUNCH_SECONDS: f64 = 8e-3;
/// The initial work-groups per compute unit. A high count reduces idle time at the end of a launch.
const WORK_GROUPS_PER_COMPUTE_UNIT: usize = 32;
const MAX_WORK_ITEM_COUNT: usize = 1 << 24;

pub struct IteratedKernel<'a> {
    pub source_file: &'static str,
    pub build_options: String,
    pub assembly_patch: Option<AssemblyPatch>,
    pub work_group_size: usize,
    /// The kernel's input.
    pub input_table: &'a [u32],
    /// The work per work-item and iteration, in `work_unit`.
    pub work_per_iteration: f64,
    pub work_unit: WorkUnit,
    /// Maps an iteration count to the expected checksums of the first work-items. The checksums
    /// repeat cyclically for the others.
    pub compute_checksums: &'a dyn Fn(usize) -> Vec<u32>,
}

impl IteratedKernel<'_> {
    pub fn measure_rate(&self, session: &mut Session) -> Result<VerifiedTiming, Failure> {
        let context = session.context;
        let work_group_size = self.work_group_size;
        let built = session.build_program(self.source_file, &self.build_options)?;
        let patched_program = self
            .assembly_patch
            .map(|patch| session.build_patched_program(&built.program, patch))
            .transpose()?;
        let kernel = patched_program
            .as_ref()
            .unwrap_or(&built.program)
            .create_kernel("run_iterations")?;
        let table = context.upload_buffer(self.input_table)?;
        let groups_per_unit = if context.capabilities.kind == DeviceKind::Simulator {
            1
        } else {
            WORK_GROUPS_PER_COMPUTE_UNIT
        };
        let mut work_item_count =
            context.capabilities.compute_unit_count * groups_per_unit * work_group_size;
        let mut iteration_count = 1;
        let mut checksums = context.create_buffer::<u32>(work_item_count)?;
        let launch = |checksums: Arg, work_item_count, iteration_count: usize| {
            let args = [
                table.as_arg(),
                checksums,
                Arg::from_value(iteration_count as u32),
            ];
            Ok(vec![context.launch_kernel(
                &kernel,
                &args,
                &[work_item_count],
                Some(&[work_group_size]),
            )?])
        };
        session.enter_phase(Phase::FirstLaunch);
        TimingSample::measure_launches(context, || {
            launch(checksums.as_arg(), work_item_count, iteration_count)
        })?;

        session.enter_phase(Phase::Run);
        let samples = session.run_timed(|_| {
            let mut seconds = TimingSample::measure_launches(context, || {
                launch(checksums.as_arg(), work_item_count, iteration_count)
            })?
            .wall_seconds;
            while seconds < MIN_LAUNCH_SECONDS && work_item_count < MAX_WORK_ITEM_COUNT {
                if iteration_count < MAX_ITERATION_COUNT {
                    iteration_count *= 2;
                } else {
                    work_item_count *= 2;
                    checksums = context.create_buffer(work_item_count)?;
                }
                let time_launch = || {
                    TimingSample::measure_launches(context, || {
                        launch(checksums.as_arg(), work_item_count, iteration_count)
                    })
                    .map(|sample| sample.wall_seconds)
                };
                seconds = measure_excluding_stalls(MIN_LAUNCH_SECONDS, 2, time_launch)?;
            }
            context.fill_buffer(&mut checksums, u32::MAX)?;
            TimingSample::collect_series(SAMPLING_SECONDS, || {
                TimingSample::measure_launches(context, || {
                    launch(checksums.as_arg(), work_item_count, iteration_count)
                })
            })
        })?;

        session.enter_phase(Phase::Check);
        let actual = context.read_buffer(&checksums)?;
        let expected = (self.compute_checksums)(iteration_count);
        let mut pairs = actual.iter().zip(expected.iter().cycle()).enumerate();
        if let Some((item, (actual, expected))) =
            pairs.find(|(_, (actual, expected))| actual != expected)
        {
            return Err(Failure::wrong(format!(
                "checksum mismatch at work-item {item}: expected {expected}, got {actual}"
            )));
        }
        let measurement = Measurement::new(
            &samples,
            self.work_per_iteration * (work_item_count * iteration_count) as f64,
            self.work_unit,
        );
        Ok(VerifiedTiming {
            measurement,
            size_label: String::new(),
            kernel_hash: built.source_hash.clone(),
        })
    }
}

pub fn compute_wrapping_sum(words: impl IntoIterator<Item = u32>) -> u32 {
    words.into_iter().fold(0, u32::wrapping_add)
}
