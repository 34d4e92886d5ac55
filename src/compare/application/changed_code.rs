//! Keeps one launch of each kernel that is slower or faster in a program, for a diff of its code.

use std::ffi::OsString;
use std::path::PathBuf;

use super::DeviceRecording;
use super::replay::{LaunchReplayer, TemporaryPlan};
use crate::capture::sample::SampledLaunch;
use crate::compare::Comparison;
use crate::devices::quote_for_shell;
use crate::profile::LaunchPlan;

const SPEC_DIRECTORY: &str = "specs";

/// A launch as the program made it on the device of one column. A program may build other source,
/// or use another work-group size, on each device.
pub struct ProgramLaunch {
    pub column_index: usize,
    pub kernel_name: String,
    /// The shell command that writes this launch to [`Self::get_spec_path`].
    pub capture_command: String,
    temporary_plan: TemporaryPlan,
}

impl std::fmt::Debug for ProgramLaunch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.capture_command.fmt(f)
    }
}

impl ProgramLaunch {
    pub fn plan(&self) -> &LaunchPlan {
        &self.temporary_plan.plan
    }

    pub fn get_spec_path(&self) -> PathBuf {
        format!("{SPEC_DIRECTORY}/{}.yaml", self.kernel_name).into()
    }
}

/// Returns the sampled launch of `kernel_name` that is number `launch_number`, or else the longest.
fn select_launch<'a>(
    recording: &'a DeviceRecording,
    kernel_name: &str,
    launch_number: Option<u64>,
) -> Option<&'a SampledLaunch> {
    let launches = recording.sampled_launches.iter();
    launches
        .filter(|launch| launch.kernel_name == kernel_name)
        .filter_map(|launch| Some((launch, launch.candidate.result.as_ref()?.nanoseconds)))
        .max_by_key(|(launch, nanoseconds)| {
            (
                Some(launch.candidate.launch.launch_number) == launch_number,
                *nanoseconds,
            )
        })
        .map(|(launch, _)| launch)
}

/// `recordings` has one entry for each column. A kernel that cannot be captured is omitted.
pub fn list_changed_launches(
    comparison: &Comparison,
    recordings: &[&DeviceRecording],
    command_args: &[OsString],
    replayer: &mut LaunchReplayer,
) -> Vec<ProgramLaunch> {
    let command_line = Vec::from_iter(command_args.iter().map(quote_for_shell)).join(" ");
    let mut launches = Vec::new();
    for row in comparison.tables.iter().flat_map(|table| &table.rows) {
        let mut column_indices = Vec::from_iter(row.iter_timing_changes().map(|(index, _)| index));
        let kernel_name = &row.machine_name;
        let Some(baseline_launch) =
            select_launch(recordings[0], kernel_name, None).filter(|_| !column_indices.is_empty())
        else {
            continue;
        };
        let launch_number = Some(baseline_launch.candidate.launch.launch_number);
        column_indices.insert(0, 0);
        launches.extend(column_indices.into_iter().filter_map(|column_index| {
            let recording = recordings.get(column_index)?;
            let launch = select_launch(recording, kernel_name, launch_number)?;
            let typed = replayer.type_resolver.resolve_types(launch).ok()?;
            Some(ProgramLaunch {
                column_index,
                kernel_name: kernel_name.clone(),
                capture_command: format!(
                    "clscope capture --device {} --kernel {} --launch {} -o {SPEC_DIRECTORY} -- {command_line}",
                    quote_for_shell(&recording.target.device.id),
                    quote_for_shell(kernel_name),
                    launch.candidate.launch.launch_number
                ),
                temporary_plan: replayer.create_plan(&typed).ok()?,
            })
        }));
    }
    launches
}
