//! Samples the stacks of a traced process while one of its builds is slow.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver};

use super::Recording;
use crate::os::introspection::list_process_tree;
use crate::runtime::CancellationToken;
use crate::stacks::task::ProfileUpdate;
use crate::stacks::{SLOW_BUILD_THRESHOLD, SamplingScope, SamplingTask};

const MAX_SAMPLER_COUNT: usize = 4;

struct ProcessSampler {
    build_index: usize,
    cancellation_token: CancellationToken,
    update_receiver: Receiver<ProfileUpdate>,
}

impl Drop for ProcessSampler {
    fn drop(&mut self) {
        self.cancellation_token.cancel();
    }
}

/// At most one sampler for each process, by its id.
#[derive(Default)]
pub struct SlowBuildSamplers(BTreeMap<u64, ProcessSampler>);

impl SlowBuildSamplers {
    /// Starts and stops samplers, and stores their profiles in the builds of `recording`.
    pub fn update_recording(&mut self, recording: &mut Recording, program_pid: u32) {
        self.0
            .retain(|_, sampler| recording.builds[sampler.build_index].is_running());
        let profiles: BTreeMap<u64, ProfileUpdate> = (self.0.iter())
            .filter_map(|(pid, sampler)| Some((*pid, sampler.update_receiver.try_iter().last()?)))
            .filter(|(_, update)| update.profile.format_summary_line().is_some())
            .collect();
        for build_index in 0..recording.builds.len() {
            let build = &recording.builds[build_index];
            // A quick deferred stage must not replace the profile of a slow build call.
            let started_at =
                (build.active_stage.as_ref()).map_or(build.started_at, |stage| stage.started_at);
            let seconds = recording.elapsed_seconds - started_at;
            if !build.is_running() || seconds < SLOW_BUILD_THRESHOLD.as_secs_f64() {
                continue;
            }
            let pid = build.process_id;
            if let Some(update) = profiles.get(&pid) {
                recording.builds[build_index].stack_profile = Some(update.profile.clone());
            } else if self.0.len() < MAX_SAMPLER_COUNT {
                let entry = self.0.entry(pid);
                entry.or_insert_with(|| start_sampler(build_index, pid as u32, program_pid));
            }
        }
    }
}

fn start_sampler(build_index: usize, pid: u32, program_pid: u32) -> ProcessSampler {
    let (sender, update_receiver) = mpsc::channel();
    let cancellation_token = CancellationToken::default();
    let task = SamplingTask {
        pid,
        scope: SamplingScope::Program,
        cancellation_token: cancellation_token.clone(),
        duration: None,
    };
    std::thread::spawn(move || {
        // An id from another pid namespace would name an unrelated process.
        if list_process_tree(program_pid).any(|(descendant, _)| descendant == pid) {
            task.sample_until_cancelled(|| false, |update| _ = sender.send(update));
        }
    });
    ProcessSampler {
        build_index,
        cancellation_token,
        update_receiver,
    }
}
