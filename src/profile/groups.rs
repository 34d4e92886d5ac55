//! Sorts runs without `expect` into groups whose outputs agree in every value.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::request::{PeerOutput, PeerOutputSet};
use super::run::{OutputDifference, PeerComparison, RunResult};
use super::{LaunchPlan, ProfileRequest};
use crate::os::ScratchDirectory;
use crate::verify::CompareMode;

/// Each saved group costs every later run a comparison. Runs that match none of them share one more
/// group.
const MAX_SAVED_GROUP_COUNT: usize = 4;

/// Runs a request on one device, and waits for it.
pub type RequestRunner<'a> = &'a (dyn Fn(ProfileRequest) -> RunResult + Sync);

#[derive(Clone)]
pub struct OutputGroup {
    /// The label of its first run.
    pub label: String,
    /// The index of the first group with the same inputs, and the difference from it. `None` for
    /// that group.
    pub difference_from_first: Option<(usize, OutputDifference)>,
    plan: LaunchPlan,
    /// `None` if its outputs were not saved.
    saved_outputs: Option<PeerOutput>,
}

pub struct OutputGroups {
    scratch_directory: ScratchDirectory,
    groups: Mutex<Vec<OutputGroup>>,
    is_single_device: bool,
}

impl OutputGroups {
    pub fn new(is_single_device: bool) -> io::Result<Self> {
        Ok(Self {
            scratch_directory: ScratchDirectory::new()?,
            groups: Mutex::default(),
            is_single_device,
        })
    }

    pub fn to_vec(&self) -> Vec<OutputGroup> {
        self.lock_groups().clone()
    }

    /// Runs `request`, and returns the index of its group unless it failed. Threads may call this
    /// concurrently.
    pub fn classify_run(
        &self,
        label: &str,
        request: &ProfileRequest,
        run_request: RequestRunner,
    ) -> (RunResult, Option<usize>) {
        loop {
            let (indices, peer_list): (Vec<usize>, Vec<PeerOutput>) =
                find_peers(&self.lock_groups(), &request.plan).unzip();
            let directory = self
                .scratch_directory
                .path()
                .join(format!("{:016x}", rand::random::<u64>()));
            let is_saved = peer_list.len() < MAX_SAVED_GROUP_COUNT;
            let peers = PeerOutputSet {
                peer_outputs: peer_list,
                output_directory: is_saved.then(|| directory.clone()),
            };
            let mut run_result = run_request(ProfileRequest {
                peers: Some(peers),
                ..request.clone()
            });
            let output_hash = run_result.output_hash;
            let difference = match (&run_result.failure, run_result.peer_comparison.take()) {
                (None, Some(PeerComparison::Matches(index))) => {
                    return (run_result, indices.get(index).copied());
                }
                (None, Some(PeerComparison::Differs(difference))) => difference,
                _ => return (run_result, None),
            };

            let mut groups = self.lock_groups();
            let new_peers: Vec<(usize, PeerOutput)> = find_peers(&groups, &request.plan)
                .skip(indices.len())
                .collect();
            if !new_peers.is_empty() {
                // Another thread added a group meanwhile.
                let _ = std::fs::remove_dir_all(&directory);
                match new_peers
                    .iter()
                    .find(|(_, peer)| peer.output_hash == output_hash)
                {
                    Some((index, _)) => return (run_result, Some(*index)),
                    None => continue,
                }
            }
            let is_overflow = |group: &OutputGroup| {
                group.saved_outputs.is_none() && are_comparable(&group.plan, &request.plan)
            };
            if let Some(index) = groups.iter().position(is_overflow) {
                return (run_result, Some(index));
            }
            let program = self.is_single_device.then(|| request.plan.program.clone());
            groups.push(OutputGroup {
                label: label.into(),
                difference_from_first: indices.first().copied().zip(difference),
                plan: request.plan.clone(),
                saved_outputs: is_saved.then_some(PeerOutput {
                    saved_directory: directory,
                    output_hash,
                    program,
                }),
            });
            return (run_result, Some(groups.len() - 1));
        }
    }

    fn lock_groups(&self) -> MutexGuard<'_, Vec<OutputGroup>> {
        self.groups.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// How the group at `index` differs from another of the same work, with the index of that one.
pub fn find_disagreement(
    groups: &[OutputGroup],
    index: usize,
) -> Option<(usize, OutputDifference)> {
    let find_reverse = || {
        groups.iter().enumerate().find_map(|(other, group)| {
            let (first, difference) = group.difference_from_first.as_ref()?;
            (*first == index).then(|| (other, difference.to_reversed()))
        })
    };
    groups[index]
        .difference_from_first
        .clone()
        .or_else(find_reverse)
}

fn find_peers(
    groups: &[OutputGroup],
    plan: &LaunchPlan,
) -> impl Iterator<Item = (usize, PeerOutput)> {
    let comparable = groups
        .iter()
        .enumerate()
        .filter(|(_, group)| are_comparable(&group.plan, plan));
    comparable.filter_map(|(index, group)| Some((index, group.saved_outputs.clone()?)))
}

/// A parameter may change the inputs, or the size of an output.
pub fn are_comparable(a: &LaunchPlan, b: &LaunchPlan) -> bool {
    let list_outputs = |plan: &LaunchPlan| -> Vec<_> {
        let is_elementwise = plan.comparison_rules.compare_mode == CompareMode::Elements;
        plan.program
            .iter_outputs()
            .map(|(_, memory)| {
                (
                    memory.element_type.clone(),
                    is_elementwise.then_some(memory.element_count),
                )
            })
            .collect()
    };
    a.program.has_same_inputs(&b.program) && list_outputs(a) == list_outputs(b)
}
