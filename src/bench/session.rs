//! The context of a running task: its device, the program cache and the report sink.

use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use super::job::BenchReport;
use super::kernels::AssemblyPatch;
use super::{BenchmarkScore, BuiltProgram, CacheRecord, ProgramCache};
use crate::opencl::Program;
use crate::outcome::{Failure, Phase};
use crate::runtime::worker::{DeviceSession, Reporter, WorkerContext};

pub struct Session<'a> {
    device_session: DeviceSession<'a>,
    program_cache: &'a mut ProgramCache,
    report_sink: &'a dyn Fn(BenchReport),
    /// The variant to run in place of a sweep.
    pub(super) fixed_variant_name: Option<String>,
    /// Whether other workers are timing the same task, so that each timed section should be short.
    pub is_interleaved: bool,
}

impl Session<'_> {
    /// Opens the device at `device_index`, calls `run_tasks` in [`Phase::Prepare`], and then
    /// releases the device's lease, also after a failure.
    pub fn run_on_device<R>(
        worker: &mut WorkerContext,
        device_index: usize,
        reporter: &Reporter<R>,
        report_sink: &dyn Fn(BenchReport),
        run_tasks: impl FnOnce(&mut Session) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let (context, state) = worker.open_device(device_index)?;
        let mut session = Session {
            device_session: DeviceSession::new(reporter, context),
            program_cache: state.get_or_default(),
            report_sink,
            fixed_variant_name: None,
            is_interleaved: false,
        };
        session.enter_phase(Phase::Prepare);
        let result = run_tasks(&mut session);
        session.set_device_in_use(false);
        result
    }

    /// Builds a file of `assets/kernels`, such as "conv/direct.cl". It can include files in its
    /// directory.
    pub fn build_program(
        &mut self,
        source_file: &str,
        build_options: &str,
    ) -> Result<Rc<BuiltProgram>, Failure> {
        self.enter_phase(Phase::Compile);
        let built = self.program_cache.get_or_build(
            self.device_session.context,
            source_file,
            build_options,
        );
        self.set_device_in_use(true);
        built
    }

    /// Like [`Self::build_program`], but bypasses every cache, to measure the compile time.
    pub fn build_uncached_program(
        &mut self,
        source_file: &str,
        build_options: &str,
    ) -> Result<BuiltProgram, Failure> {
        self.enter_phase(Phase::Compile);
        let built = super::kernels::compile_program(
            self.context,
            source_file,
            build_options,
            rand::random(),
        );
        self.set_device_in_use(true);
        built
    }

    /// Rebuilds `program` from its assembly after applying `patch_assembly`.
    pub fn build_patched_program(
        &mut self,
        program: &Program,
        patch_assembly: AssemblyPatch,
    ) -> Result<Program, Failure> {
        self.enter_phase(Phase::GenerateCode);
        let assembly = patch_assembly(&String::from_utf8_lossy(&program.get_binary()?));
        let patched = Program::from_binary(self.context, assembly.as_bytes())?;
        // Patching assembly is outside the OpenCL specification, so a rejection is not a driver
        // error.
        patched.build("").map_err(|error| {
            Failure::unsupported(format!(
                "cannot build patched PTX: {error}. {}",
                patched.get_build_log()
            ))
        })?;
        Ok(patched)
    }

    /// Keeps only the fixed variant, if there is one and the device has it.
    pub fn retain_fixed_variant<V>(&self, variants: &mut Vec<V>, get_name: impl Fn(&V) -> String) {
        let is_fixed = |variant: &V| self.fixed_variant_name.as_ref() == Some(&get_name(variant));
        if variants.iter().any(is_fixed) {
            variants.retain(is_fixed);
        }
    }

    /// See [`DeviceSession::run_timed`].
    pub fn run_timed<T>(&mut self, timed_operation: impl FnOnce(&mut Self) -> T) -> T {
        self.take_timing_lease();
        let result = timed_operation(self);
        self.release_lease();
        result
    }

    pub fn send_report(&self, report: BenchReport) {
        (self.report_sink)(report);
    }

    pub fn report_score(&self, score: BenchmarkScore) {
        let disturbance = if score.result.is_ok() {
            self.describe_disturbance()
        } else {
            None
        };
        self.send_report(BenchReport::Score(Box::new(BenchmarkScore {
            disturbance,
            ..score
        })));
    }

    /// Reports `record` for caching, if it comes from a full sweep without interference.
    pub fn report_cache_record(&mut self, record: CacheRecord) {
        let is_full_sweep = self.fixed_variant_name.is_none() && !self.is_interleaved;
        if is_full_sweep && !self.take_interference() {
            self.send_report(BenchReport::CacheRecord(record));
        }
    }
}

impl<'a> Deref for Session<'a> {
    type Target = DeviceSession<'a>;

    fn deref(&self) -> &Self::Target {
        &self.device_session
    }
}

impl DerefMut for Session<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.device_session
    }
}
