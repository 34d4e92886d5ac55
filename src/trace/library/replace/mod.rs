//! Runs a spec's kernel in place of the program's.
//!
//! The program keeps its own objects. A launch takes a kernel of the replacement's program from a
//! pool, sets the tracked arguments on it and enqueues it. After any failure the original runs.

mod launch;
mod programs;
mod signature;

use std::collections::BTreeMap;

use super::arguments::TracedKernel;
use super::call::{ENQUEUE_ND_RANGE, HookedCall};
use super::channel::ChannelWriter;
use super::shapes;
use super::state::ProcessState;
use super::wire::{
    KernelReplacement, LaunchGeometry, NO_FINGERPRINT, NO_INDEX, ProgramSelector,
    REPLACE_FILE_NAME, ReplaceOutcome, SeriesKey, WireValue,
};
pub use programs::{create_context, release_context, retain_context};

const ENQUEUE_TASK: usize = 60;

#[derive(Default)]
pub struct ReplaceState {
    programs: BTreeMap<programs::ProgramKey, Result<programs::ReplacementProgram, ReplaceOutcome>>,
    /// The program's references to each context.
    context_reference_counts: BTreeMap<usize, u32>,
    /// The build that each replacement without a fingerprint has matched first, by its index.
    matched_fingerprints: BTreeMap<usize, u64>,
}

pub fn read_replacements(channel: &ChannelWriter) -> Vec<KernelReplacement> {
    let path = channel.get_request_path().with_file_name(REPLACE_FILE_NAME);
    let bytes = std::fs::read(path).unwrap_or_default();
    WireValue::decode(&mut &bytes[..]).unwrap_or_default()
}

/// Forwards any command. Returns whether it was enqueued.
#[inline(always)]
pub unsafe fn forward_command(call: &mut HookedCall) -> bool {
    if call.process.replacements.is_empty()
        || ![ENQUEUE_ND_RANGE, ENQUEUE_TASK].contains(&call.function_index)
    {
        unsafe { call.forward_to_driver() }
    } else {
        unsafe { forward_launch(call) }
    }
}

#[cold]
unsafe fn forward_launch(call: &mut HookedCall) -> bool {
    let replacements = &call.process.replacements;
    let has_replacement = |kernel: &&TracedKernel| {
        (replacements.iter()).any(|replacement| replacement.kernel_name == kernel.name)
    };
    let mut state = call.process.lock_state();
    let kernel = state.kernels.get(&call.arguments[1]);
    let Some(kernel) = kernel.filter(has_replacement).cloned() else {
        drop(state);
        return unsafe { call.forward_to_driver() };
    };
    let geometry = unsafe { shapes::read_geometry(call) };
    let selected_index = select_replacement(&mut state, replacements, &kernel, &geometry);
    drop(state);
    let fingerprint = kernel.program_fingerprint;
    let outcome = match selected_index {
        None if fingerprint == NO_FINGERPRINT => ReplaceOutcome::NoSource,
        None => ReplaceOutcome::OtherProgram,
        Some(_) if kernel.has_exec_info => ReplaceOutcome::UntrackedArguments,
        Some(index) => unsafe { launch::enqueue_replacement(call, index, &kernel, &geometry) }
            .err()
            .unwrap_or(ReplaceOutcome::Replaced { fingerprint }),
    };
    if !matches!(outcome, ReplaceOutcome::Replaced { .. }) && !unsafe { call.forward_to_driver() } {
        return false;
    }
    for (index, replacement) in replacements.iter().enumerate() {
        if selected_index.map_or(replacement.kernel_name == kernel.name, |other| {
            other == index
        }) {
            count_outcome(call, index, outcome.clone());
        }
    }
    true
}

/// Of several replacements for one build, prefers the one that was captured with this global size.
fn select_replacement(
    state: &mut ProcessState,
    replacements: &[KernelReplacement],
    kernel: &TracedKernel,
    geometry: &LaunchGeometry,
) -> Option<usize> {
    let identity = state.program_identities.get(&kernel.program)?;
    let mut is_match = |index: usize| match &replacements[index].selector {
        ProgramSelector::Fingerprint { fingerprint } => *fingerprint == identity.fingerprint,
        ProgramSelector::Defines { names, defines } => {
            let matched_fingerprints = &mut state.replace.matched_fingerprints;
            has_expected_defines(&identity.options, names, defines)
                && *matched_fingerprints
                    .entry(index)
                    .or_insert(identity.fingerprint)
                    == identity.fingerprint
        }
    };
    (0..replacements.len())
        .filter(|index| replacements[*index].kernel_name == kernel.name)
        .filter(|index| identity.fingerprint != NO_FINGERPRINT && is_match(*index))
        .min_by_key(|index| {
            replacements[*index].original_geometry.global_size != geometry.global_size
        })
}

fn has_expected_defines(options: &str, names: &[String], expected_defines: &[String]) -> bool {
    let mut words = options.split_whitespace();
    while let Some(word) = words.next() {
        let define = match word.strip_prefix("-D") {
            Some("") => words.next().unwrap_or_default(),
            Some(attached) => attached,
            None => continue,
        };
        let (name, value) = define.split_once('=').unwrap_or((define, "1"));
        if names.iter().any(|other| other == name)
            && !expected_defines.contains(&format!("{name}={value}"))
        {
            return false;
        }
    }
    true
}

fn count_outcome(call: &HookedCall, replacement_index: usize, outcome: ReplaceOutcome) {
    let channel = &call.process.channel;
    let mut state = call.process.lock_state();
    let queue = state.queues.get(&call.arguments[0]);
    let key = SeriesKey::Replacement {
        replacement_index: replacement_index as u64,
        device: queue.map_or(NO_INDEX, |queue| queue.device_id),
        outcome,
    };
    channel.count_command(state.register_series(channel, key), 0);
}
