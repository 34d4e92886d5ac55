//! The section of a bug report that says which versions of the driver have the failure.

use super::markdown::{BugReportWriter, format_inline_code};
use crate::devices::Device;
use crate::outcome::Outcome;

impl BugReportWriter<'_> {
    /// `results` has the outcome on each device. Nothing is written unless `failing_device` fails
    /// and its driver has another version.
    pub fn write_version_range(&mut self, failing_device: &Device, results: &[(&Device, Outcome)]) {
        let mut versions = results.to_vec();
        versions.retain(|(device, outcome)| {
            device.has_same_family(failing_device)
                && device.info.get_hardware_id() == failing_device.info.get_hardware_id()
                && *outcome != Outcome::Cancelled
        });
        versions.sort_by_cached_key(|(device, _)| device.get_version_numbers());
        let Some(index) = versions
            .iter()
            .position(|(device, _)| device.key == failing_device.key)
        else {
            return;
        };
        let outcome = versions[index].1;
        if versions.len() < 2 || !outcome.is_failure() {
            return;
        }
        let is_different = |entry: &(&Device, Outcome)| entry.1 != outcome;
        let start = versions[..index]
            .iter()
            .rposition(is_different)
            .map_or(0, |other| other + 1);
        let end = versions[index..]
            .iter()
            .position(is_different)
            .map_or(versions.len(), |offset| index + offset);
        let format_version =
            |index: usize| format_inline_code(versions[index].0.info.driver_version());
        let format_neighbour =
            |index: Option<usize>| match index.filter(|index| *index < versions.len()) {
                Some(index) => format!("{} ({})", format_version(index), versions[index].1),
                None => "none was tested".into(),
            };
        let affected_versions = Vec::from_iter((start..end).map(format_version)).join(", ");
        self.write_line(format!(
            "\n## Affected versions\n\n- Range: {affected_versions} ({outcome})\n\
             - Last version before it: {}\n- First version after it: {}\n\n\
             Each installed version ran once. `clscope bisect` repeats them, and tests those in between.",
            format_neighbour(start.checked_sub(1)),
            format_neighbour(Some(end)),
        ));
    }
}
