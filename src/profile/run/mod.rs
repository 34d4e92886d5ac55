//! Runs one [`ProfileRequest`] in a worker: builds its program, verifies its outputs and times it.
//! Returns a [`RunResult`].

mod approximation;
mod binding;
mod cache;
mod counters;
mod data;
mod declaration;
mod guards;
mod host_data;
mod instance;
mod limits;
mod pool;
mod quantization;
mod result;
mod setup;
pub mod simulator_log;
mod storage;
mod timing;
mod verification;

use super::request::ProfileMode;
use super::{KernelSequence, ProfileRequest};
use crate::measure::TimingSample;
use crate::opencl::DeviceKind;
use crate::os::{self, StandardStream};
use crate::outcome::{Failure, Phase};
use crate::runtime::worker::DeviceSession;
use crate::sensors::counters::GpuCounters;
use crate::text;
use crate::verify::{HostBuffer, Mismatch, POISON_BYTE};
pub use approximation::is_approximate_function;
pub use cache::ProfileCache;
pub use counters::LaunchCounters;
pub use data::{generate_initial_data, get_saved_path, read_array};
pub use host_data::HostData;
use instance::ProgramInstance;
pub use limits::WorkGroupLimits;
use pool::BufferPool;
pub use result::{OutputDifference, PeerComparison, RunResult, TimelineSpan};

const MAX_PRINTF_BYTES: u64 = 16 << 10;

/// The state of one request.
struct ProfileRunner<'s, 'a> {
    session: &'s mut DeviceSession<'a>,
    cache: &'s mut ProfileCache,
    request: &'s ProfileRequest,
    run_result: RunResult,
    has_lease: bool,
    /// A write that reached a guard region may have gone past it.
    is_memory_corrupted: bool,
    /// Oclgrind stops reporting once a process has logged its maximum number of errors.
    has_simulator_report: bool,
}

/// An error means that the worker must not be reused. Any other failure is in the run result.
pub fn run_profile(
    session: &mut DeviceSession,
    cache: &mut ProfileCache,
    request: &ProfileRequest,
) -> (RunResult, Result<(), Failure>) {
    cache.retain_program_data(&request.plan.program);
    let run_result = RunResult::default();
    let mut runner = ProfileRunner {
        session,
        cache,
        request,
        run_result,
        has_lease: false,
        is_memory_corrupted: false,
        has_simulator_report: false,
    };
    // Only the first run's `printf` output is shown.
    let result = os::discard_stdout(|| {
        let result = runner.execute_request();
        crate::os::flush_printf();
        result
    });
    runner.run_result.failure = result.unwrap_or_else(|error| Err(error.into())).err();
    if !request.mode.is_search() {
        runner.cache.buffer_pool = BufferPool::default();
    }
    let worker_status = match &runner.run_result.failure {
        Some(failure)
            if runner.is_memory_corrupted
                || runner.has_simulator_report
                || runner.session.context.finish_queue().is_err() =>
        {
            Err(failure.clone())
        }
        _ => Ok(()),
    };
    (runner.run_result, worker_status)
}

impl<'a> ProfileRunner<'_, 'a> {
    fn execute_request(&mut self) -> Result<(), Failure> {
        let request = self.request;
        let program = &request.plan.program;
        let counters = request.nvml_device.as_ref().map(GpuCounters::open);
        let counters = counters.transpose()?;
        let (compiled_program, compiled) = self.cache.build_program(self.session, &program.source);
        self.run_result.compiler_output = compiled;
        if let (ProfileMode::Verify, Ok(compiled_program)) = (&request.mode, &compiled_program) {
            self.session.enter_phase(Phase::CreateKernels);
            self.run_result.work_group_limits =
                limits::query_work_group_limits(self.session.context, compiled_program, program);
        }
        let mut instance =
            ProgramInstance::new(self.session, self.cache, &*compiled_program?, program)?;
        let cpu_time_before = os::read_process_cpu_time();
        let (sample, outputs) = self.run_first_launch(&mut instance)?;
        let cpu_time = os::read_process_cpu_time() - cpu_time_before;
        self.run_result.first_run_seconds = sample.wall_seconds.min(cpu_time.as_secs_f64());
        if let ProfileMode::SaveOutputs(directory) = &request.mode {
            return Ok(data::save_output_arrays(directory, program, &outputs)?);
        }
        self.check_read_only_buffers(&mut instance)?;
        if request.mode == ProfileMode::Launch {
            return Ok(());
        }
        if let ProfileMode::SaveBuffers(directory) = &request.mode {
            let buffers = self.run_untimed(|| Ok(instance.read_all_buffers()?))?;
            return Ok(data::save_buffers(directory, &buffers)?);
        }
        let seconds = sample.device_seconds.unwrap_or(sample.wall_seconds);
        if let (ProfileMode::Counters, Some(counters)) = (&request.mode, &counters) {
            self.run_untimed(|| instance.skip_unchanged_inputs(&mut Vec::new()))?;
            return self.measure_counters(&mut instance, counters, seconds);
        }
        self.session.report_progress(
            0.1,
            format!(
                "first launch {}, checking outputs",
                text::format_seconds(seconds)
            ),
        );
        self.verify_first_run(&mut instance, &outputs)?;
        if request.mode != ProfileMode::Verify {
            self.measure_timing(&mut instance, &outputs)?;
        }
        if let (Some(counters), Some(measurement)) = (&counters, &self.run_result.measurement) {
            self.measure_counters(&mut instance, counters, measurement.median_seconds())?;
        }
        instance.release_buffers(&mut self.cache.buffer_pool);
        self.cache.buffer_pool.add_outputs(outputs);
        Ok(())
    }

    /// Runs the tested program once, and records what the kernel printed and what a simulator
    /// reported.
    fn run_first_launch(
        &mut self,
        instance: &mut ProgramInstance<'a>,
    ) -> Result<(TimingSample, Vec<HostBuffer>), Failure> {
        let is_simulator = self.session.context.capabilities.kind == DeviceKind::Simulator;
        let mut run_profile = || {
            os::capture_output(StandardStream::Stdout, MAX_PRINTF_BYTES, || {
                let result = self.run_once(instance, Phase::FirstLaunch, POISON_BYTE);
                crate::os::flush_printf();
                result
            })
        };
        // Any other driver's standard error must survive a crash of the worker.
        let (captured, log) = if is_simulator {
            simulator_log::capture_log(run_profile)?
        } else {
            (run_profile(), String::new())
        };
        let (result, printed) = captured?;
        self.run_result.printf_output = String::from_utf8_lossy(&printed).trim_end().into();
        let report = simulator_log::parse_log(&log, &instance.program.source, &|id| id);
        let failure = report.to_failure();
        let diagnostics = report.errors.into_iter().map(|error| error.diagnostic);
        self.run_result
            .compiler_output
            .diagnostics
            .splice(..0, diagnostics);
        self.has_simulator_report = !log.trim().is_empty();
        failure.map_or(result, Err)
    }

    /// Runs from the initial data, with `poison` in the outputs that the kernels must write.
    fn run_once(
        &mut self,
        instance: &mut ProgramInstance,
        phase: Phase,
        poison: u8,
    ) -> Result<(TimingSample, Vec<HostBuffer>), Failure> {
        self.session.enter_phase(phase);
        let result =
            self.run_untimed(|| Ok((instance.run_from_start(poison)?, instance.read_outputs()?)))?;
        self.check_guards(instance).map(|()| result)
    }

    /// The values of a first run's outputs that the kernels never wrote.
    fn find_unwritten_values(
        &mut self,
        instance: &mut ProgramInstance,
        phase: Phase,
        outputs: &[HostBuffer],
    ) -> Result<Option<Mismatch>, Failure> {
        let has_poison = |output: &HostBuffer| {
            instance.program.is_poisoned(output.argument_name()) && output.has_poison()
        };
        if !outputs.iter().any(has_poison) {
            return Ok(None);
        }
        instance.allocate_read_buffers(&mut self.cache.buffer_pool);
        let (_, second_outputs) = self.run_once(instance, phase, 0)?;
        let mismatch = outputs
            .iter()
            .zip(&second_outputs)
            .filter(|(first, _)| instance.program.is_poisoned(first.argument_name()))
            .find_map(|(first, second)| Mismatch::find_unwritten_values(first, second));
        instance.recycle_outputs(second_outputs);
        Ok(mismatch)
    }

    /// Builds a reference or a baseline and runs it once. Fails if it leaves a value unwritten.
    fn run_reference_or_baseline(
        &mut self,
        program: &KernelSequence,
        phase: Phase,
    ) -> Result<(ProgramInstance<'a>, Vec<HostBuffer>), Failure> {
        let mut instance = self.create_instance(program)?;
        let (_, outputs) = self.run_once(&mut instance, phase, POISON_BYTE)?;
        match self.find_unwritten_values(&mut instance, phase, &outputs)? {
            Some(mismatch) => Err(Failure::failed(mismatch.format_description(&[], ""))),
            None => Ok((instance, outputs)),
        }
    }

    /// Builds a program other than the tested one.
    fn create_instance(
        &mut self,
        program: &KernelSequence,
    ) -> Result<ProgramInstance<'a>, Failure> {
        let (compiled_program, compiled) = self.cache.build_program(self.session, &program.source);
        if compiled_program.is_err() {
            self.run_result
                .compiler_output
                .diagnostics
                .extend(compiled.diagnostics);
        }
        ProgramInstance::new(self.session, self.cache, &*compiled_program?, program)
    }

    /// Work that is not timed would still disturb another worker's timing on a GPU.
    fn run_untimed<T>(&mut self, work: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
        if self.has_lease || self.session.context.capabilities.kind.runs_on_host() {
            work()
        } else {
            self.session.run_timed(|_| work())
        }
    }
}
