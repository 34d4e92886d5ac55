//! The JSON output of `clscope bisect`.

use serde_json::{Value, json};

use super::{Bisection, Change, Version};

fn serialize_version(version: &Version) -> Value {
    json!({
        "device": version.id,
        "version": version.format_number(),
        "outcome": match version.device {
            Ok(_) => json!(version.get_outcome()),
            Err(_) => json!("skipped"),
        },
        "message": version.format_message(),
        "tries": version.attempts.len(),
        "failures": version.count_failures(),
        "flaky": version.is_flaky(),
    })
}

impl Bisection {
    pub fn to_json(&self) -> Value {
        let list_untested_ids = |range| {
            Value::from_iter(
                self.list_untested_releases(range)
                    .into_iter()
                    .map(|release| release.format_id()),
            )
        };
        let serialize_change = |change: &Change| {
            let [before, after] = change.version_indices.map(|index| &self.versions[index].id);
            json!({
                "before": before,
                "after": after,
                "kind": change.kind.name(),
                "direction": change.direction.name(),
                "confirmed": change.is_confirmed,
                "message": change.message,
                "untested": list_untested_ids(change.version_indices),
            })
        };
        let notes = self.list_pair_notes().into_iter().map(|(pair, message)| {
            let [before, after] = pair.map(|index| &self.versions[index].id);
            json!({ "before": before, "after": after, "message": message })
        });
        json!({
            "subject": self.options.subject.format_name(),
            "complete": self.is_complete,
            "versions": Value::from_iter(self.versions.iter().map(serialize_version)),
            "changes": Value::from_iter(self.list_changes().iter().map(serialize_change)),
            "notes": Value::from_iter(notes),
            "untested": list_untested_ids([0, self.versions.len() - 1]),
            "installed": self.installed_ids,
            "install_error": self.note,
        })
    }
}
