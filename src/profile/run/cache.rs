//! The state that a worker caches between requests.

use std::collections::{HashMap, HashSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

use super::data;
use super::pool::BufferPool;
use crate::build::{self, CompileEvent, CompilerOutput, DiagnosticSeverity, Source};
use crate::opencl;
use crate::outcome::Failure;
use crate::profile::KernelSequence;
use crate::profile::plan::{Expectation, MemoryObject};
use crate::runtime::worker::DeviceSession;
use crate::verify::{ComparisonRules, MaxError, ReferenceOutputs};

const MAX_PROGRAM_COUNT: usize = 32;
const MAX_PASSED_OUTPUT_COUNT: usize = 1024;

#[derive(Default)]
pub struct ProfileCache {
    /// The most recently used first.
    cached_programs: VecDeque<CachedProgram>,
    initial_data: Vec<(MemoryObject, Rc<Vec<u8>>)>,
    /// The expected outputs of the latest request, with the sensitivity measured so far.
    pub(super) cached_reference: Option<CachedReference>,
    pub(super) buffer_pool: BufferPool,
    /// The inputs that configurations of this source have left unchanged.
    pub(super) unchanged_inputs: (Option<Source>, Vec<MemoryObject>),
    /// Hashes of the user-defined argument types whose size has been confirmed.
    pub(super) confirmed_type_hashes: HashSet<u64>,
}

struct CachedProgram {
    source: Arc<Source>,
    program: Rc<opencl::Program>,
    compiler_output: CompilerOutput,
}

pub(super) struct CachedReference {
    pub key: ReferenceKey,
    pub reference_outputs: ReferenceOutputs,
    /// The largest error of the outputs that have passed, by their hash.
    pub max_errors_by_hash: HashMap<u64, MaxError>,
}

impl CachedReference {
    pub fn record_pass(&mut self, output_hash: u64, max_error: MaxError) {
        if self.max_errors_by_hash.len() == MAX_PASSED_OUTPUT_COUNT {
            self.max_errors_by_hash.clear();
        }
        self.max_errors_by_hash.insert(output_hash, max_error);
    }
}

#[derive(PartialEq)]
pub(super) enum ReferenceKey {
    Expectation(Box<Expectation>, ComparisonRules),
    /// With the hash of another run's outputs.
    Saved(u64, ComparisonRules),
}

impl ProfileCache {
    /// `program` has been built from `source`.
    pub fn with_program(source: Arc<Source>, program: opencl::Program) -> Self {
        let entry = CachedProgram {
            source,
            program: Rc::new(program),
            compiler_output: CompilerOutput::default(),
        };
        Self {
            cached_programs: [entry].into(),
            ..Self::default()
        }
    }

    /// Also returns the compiler's log, for a failure too.
    pub(super) fn build_program(
        &mut self,
        session: &mut DeviceSession,
        source: &Arc<Source>,
    ) -> (Result<Rc<opencl::Program>, Failure>, CompilerOutput) {
        // A header that the compiler read from the user's directory may have changed.
        let index = self
            .cached_programs
            .iter()
            .position(|cached| cached.source == *source && source.is_self_contained);
        let entry = match index.and_then(|index| self.cached_programs.remove(index)) {
            Some(entry) => entry,
            None => match compile_source(session, source) {
                (Ok(program), compiled) => CachedProgram {
                    source: source.clone(),
                    program: Rc::new(program),
                    compiler_output: compiled,
                },
                (Err(failure), compiled) => return (Err(failure), compiled),
            },
        };
        self.cached_programs.truncate(MAX_PROGRAM_COUNT - 1);
        let entry = self.cached_programs.push_front_mut(entry);
        (Ok(entry.program.clone()), entry.compiler_output.clone())
    }

    pub(super) fn get_initial_data(
        &mut self,
        memory: &MemoryObject,
    ) -> Result<Rc<Vec<u8>>, Failure> {
        if let Some((_, bytes)) = self
            .initial_data
            .iter()
            .find(|(cached, _)| cached == memory)
        {
            return Ok(bytes.clone());
        }
        let bytes = data::generate_initial_data(memory)?;
        self.initial_data.push((memory.clone(), bytes.clone()));
        Ok(bytes)
    }

    pub(super) fn retain_program_data(&mut self, program: &KernelSequence) {
        self.buffer_pool.retain_used_buffers(program);
        self.initial_data.retain(|(cached, _)| {
            program
                .iter_memory_objects()
                .any(|(_, memory)| memory == cached)
        });
    }
}

/// A failure has the text of the first error.
pub(super) fn compile_source(
    session: &mut DeviceSession,
    source: &Source,
) -> (Result<opencl::Program, Failure>, CompilerOutput) {
    let mut compiled = CompilerOutput::default();
    let result = build::compile_program(session.context, source, |step| match step {
        CompileEvent::Phase(phase) => session.enter_phase(phase),
        CompileEvent::CompilerOutput(log) => compiled = log,
    });
    let first_error = compiled
        .diagnostics
        .iter()
        .find(|diagnostic| diagnostic.severity == DiagnosticSeverity::Error);
    let result = result.map_err(|failure| match first_error {
        Some(error) => Failure::failed(&error.message),
        None => failure,
    });
    (result, compiled)
}
