//! The steps that blocking and deferred captures share.

use std::ops::Range;

use super::super::arguments::KernelArgument;
use super::super::call::{GET_BUILD_INFO, GET_QUEUE_INFO, HookedCall, get_address};
use super::super::queues::QUEUE_DEVICE;
use super::super::state::TracedProcess;
use super::super::wire::{
    CaptureRefusal, CaptureResult, CapturedLaunch, CapturedRegion, LaunchArgument, TraceMessage,
};
use super::super::{objects, shapes, system};
use super::files::{self, DataDirectory};
use super::policy::{Candidate, ShapeKey};
use super::reader::encode_wait_list;
use super::regions::{self, MemoryRegion};
use super::{LaunchForwarder, report_refusal};

const GLOBAL_VARIABLE_TOTAL_SIZE: usize = 0x1185;
/// The index of `clSVMAlloc`, which drivers have from OpenCL 2.0, as they do that query.
const ALLOCATE_SVM: usize = 126;

/// Fills a buffer with one chunk of the region at an index.
pub type RegionChunkSource<'a> = &'a mut dyn FnMut(
    (usize, &MemoryRegion),
    &Range<usize>,
    &mut Vec<u8>,
) -> Result<(), CaptureRefusal>;

pub struct LaunchCapture {
    pub regions: Vec<MemoryRegion>,
    process: &'static TracedProcess,
    key: ShapeKey,
    generation: u32,
    launch: CapturedLaunch,
    directory: DataDirectory,
    /// The address ranges of all SVM allocations, sorted.
    svm_ranges: Vec<Range<usize>>,
}

impl LaunchCapture {
    /// `None` if the policy skips the launch.
    pub unsafe fn prepare(
        call: &HookedCall,
        key: ShapeKey,
        launch_number: u64,
    ) -> Result<Option<Self>, CaptureRefusal> {
        let process = call.process;
        let state = process.lock_state();
        let (Some(kernel), Some(policy)) = (
            state.kernels.get(&call.arguments[1]).cloned(),
            &state.capture.policy,
        ) else {
            return Ok(None);
        };
        // The outputs of a sample are also compared directly, which needs no source.
        if let Some(refusal) = state.capture.program_refusals.get(&kernel.program)
            && !(policy.request.is_sampling && matches!(refusal, CaptureRefusal::NoSource { .. }))
        {
            return Err(refusal.clone());
        }
        let directory = DataDirectory::new(&policy.request);
        let launch_index = policy.sample.launch_count.saturating_sub(1);
        let generation = state.capture.generation;
        let build_id = state.get_build_id(kernel.program);
        let allocations = state.allocations.iter();
        let svm_ranges: Vec<_> = allocations
            .filter(|(_, allocation)| allocation.svm_flags.is_some())
            .map(|(address, allocation)| *address..address + allocation.size_bytes)
            .collect();
        drop(state);

        let describe =
            |argument: &KernelArgument| unsafe { objects::describe_argument(call, argument) };
        let arguments: Vec<_> = kernel.arguments.iter().map(describe).collect();
        for (argument_index, argument) in (0..).zip(&arguments) {
            if let LaunchArgument::Value { bytes } = argument {
                files::check_pointers(argument_index, bytes, &svm_ranges)?;
            }
        }
        let capture = Self {
            regions: unsafe { regions::list_regions(call, &kernel.arguments, &arguments) }?,
            process,
            key,
            generation,
            launch: CapturedLaunch {
                name: format!("{}-{}", process.channel.get_name(), process.allocate_id()),
                series_id: key.0.into(),
                shape_id: key.1.into(),
                build_id,
                launch_number,
                launch_index,
                geometry: unsafe { shapes::read_geometry(call) },
                arguments,
                regions: Vec::new(),
                fingerprint: kernel.program_fingerprint,
                global_variable_bytes: unsafe { query_global_variable_bytes(call, kernel.program) },
            },
            directory,
            svm_ranges,
        };
        Ok(capture.request_admission()?.then_some(capture))
    }

    pub fn sum_region_bytes(&self) -> u64 {
        self.regions
            .iter()
            .map(|region| region.size_bytes as u64)
            .sum()
    }

    fn count_work_items(&self) -> u64 {
        let sizes = self.launch.geometry.global_size.iter();
        sizes.fold(1, |count, size| count.saturating_mul(*size))
    }

    /// Consults the policy, and deletes less useful candidates if the size limit requires it.
    fn request_admission(&self) -> Result<bool, CaptureRefusal> {
        let size_bytes = self.sum_region_bytes();
        let times = self.process.channel.shared_state;
        let mut state = self.process.lock_state();
        let elapsed = system::read_monotonic_clock() - state.capture.requested_at;
        let Some(policy) = &mut state.capture.policy else {
            return Ok(false);
        };
        if size_bytes > policy.request.max_bytes {
            return Err(CaptureRefusal::SizeLimit { size_bytes });
        }
        let work_item_count = self.count_work_items();
        if !policy.admit_launch(
            self.key,
            size_bytes,
            work_item_count,
            elapsed as f64 / 1e9,
            times,
        ) {
            return Ok(false);
        }
        // Every region may change.
        let evicted = match self.directory.compute_excess_bytes(2 * size_bytes) {
            0 => Vec::new(),
            excess_bytes => policy.evict_candidates(self.key, excess_bytes, times),
        };
        drop(state);
        self.delete_candidates(&evicted);
        self.directory.check_capacity(size_bytes).map(|()| true)
    }

    /// Writes the data before the launch, and reports the candidate. If the launch crashes the
    /// program, clscope still has its inputs.
    pub fn save_initial_data(
        &mut self,
        read_chunk: RegionChunkSource,
    ) -> Result<(), CaptureRefusal> {
        for entry @ (_, region) in self.regions.iter().enumerate() {
            let is_zero = self.directory.write_initial_data(
                &self.launch.name,
                entry,
                &self.svm_ranges,
                &mut |chunk, buffer| read_chunk(entry, chunk, buffer),
            )?;
            self.launch.regions.push(CapturedRegion {
                size_bytes: region.size_bytes as u64,
                is_zero,
                bindings: region.bindings.clone(),
            });
        }
        self.process
            .channel
            .send_message(&TraceMessage::CaptureStarted {
                launch: self.launch.clone(),
            });
        Ok(())
    }

    /// Returns the number of changed bytes of each region.
    pub fn save_final_data(
        &self,
        read_chunk: RegionChunkSource,
    ) -> Result<Vec<u64>, CaptureRefusal> {
        let save_region = |entry| {
            self.directory.write_final_data(
                &self.launch.name,
                entry,
                &self.svm_ranges,
                &mut |chunk, buffer| read_chunk(entry, chunk, buffer),
            )
        };
        self.regions.iter().enumerate().map(save_region).collect()
    }

    /// Reports the result, and deletes the files that are no longer needed.
    pub fn finish(self, result: Result<CaptureResult, CaptureRefusal>) {
        let mut candidate = Candidate {
            name: self.launch.name.clone(),
            region_count: self.regions.len(),
            work_item_count: self.count_work_items(),
            ..Candidate::default()
        };
        let result = match result {
            Ok(result) => result,
            Err(reason) => {
                self.delete_candidates(&[candidate]);
                return report_refusal(self.process, self.key.0, reason);
            }
        };
        for (region, changed_bytes) in self.regions.iter().zip(&result.changed_bytes) {
            let file_count = if *changed_bytes > 0 { 2 } else { 1 };
            candidate.stored_bytes += region.size_bytes as u64 * file_count;
            candidate.changed_bytes += changed_bytes;
        }
        candidate.nanoseconds = result.nanoseconds;
        let name = candidate.name.clone();
        let channel = &self.process.channel;
        channel.send_message(&TraceMessage::CaptureFinished { name, result });
        let mut state = self.process.lock_state();
        let is_current = state.capture.generation == self.generation;
        let obsolete = match &mut state.capture.policy {
            Some(policy) if is_current => {
                policy.add_candidate(self.key, candidate, channel.shared_state)
            }
            _ => Vec::new(),
        };
        drop(state);
        self.delete_candidates(&obsolete);
    }

    fn delete_candidates(&self, candidates: &[Candidate]) {
        for candidate in candidates {
            let name = candidate.name.clone();
            self.process
                .channel
                .send_message(&TraceMessage::CaptureDiscarded { name });
            self.directory
                .remove_files(&candidate.name, candidate.region_count);
        }
    }
}

unsafe fn query_global_variable_bytes(call: &HookedCall, program: usize) -> u64 {
    let table = call.next_table;
    let query_size = || unsafe {
        let device = table.query_value(GET_QUEUE_INFO, &[call.arguments[0], QUEUE_DEVICE])?;
        table.query_value::<usize>(
            GET_BUILD_INFO,
            &[program, device, GLOBAL_VARIABLE_TOTAL_SIZE],
        )
    };
    let identity = call
        .process
        .lock_state()
        .program_identities
        .get(&program)
        .cloned();
    match table.0[ALLOCATE_SVM] {
        0 => 0,
        _ if identity.is_some_and(|identity| !identity.may_have_variables()) => 0,
        _ => query_size().unwrap_or(0) as u64,
    }
}

/// Forwards the launch so that it waits for `dependencies`, if given, in place of its own wait
/// list. Returns its event, which the caller owns, and leaves the program's event unset.
pub fn forward_with_event(
    call: &mut HookedCall,
    dependencies: Option<&[usize]>,
    forward: LaunchForwarder,
) -> Option<usize> {
    let mut event = 0usize;
    let start = call.arguments.len() - 3;
    let original = call.arguments[start..].to_vec();
    if let Some(dependencies) = dependencies {
        call.arguments[start..][..2].copy_from_slice(&encode_wait_list(dependencies));
    }
    call.arguments[start + 2] = get_address(&mut event);
    let is_enqueued = forward(call);
    call.arguments[start..].copy_from_slice(&original);
    is_enqueued.then_some(event)
}
