//! The JSON output of `clscope drivers`.

use serde_json::{Value, json};

use super::report::{list_device_ids, list_driver_states};
use super::state::InstallerState;
use super::store::InstalledDriver;
use super::task::InstallerOutput;
use crate::devices::Inventory;

fn serialize_driver(installed: &InstalledDriver, inventory: &Inventory) -> Value {
    let manifest = &installed.manifest;
    let driver_state = list_driver_states(installed, inventory).next();
    json!({
        "id": manifest.id,
        "source": manifest.source,
        "packages": manifest.packages,
        "path": installed.prefix.display().to_string(),
        "size_bytes": manifest.size_bytes,
        "status": driver_state.map(|state| state.status),
        "message": driver_state.map(|state| &state.status_message),
        "devices": list_device_ids(installed, inventory),
    })
}

impl InstallerState {
    /// `available` is null if the search failed or was not requested.
    pub fn serialize_list(&self, inventory: &Inventory) -> Value {
        let installed =
            (self.installed_drivers.iter()).map(|installed| serialize_driver(installed, inventory));
        let available = self.list_uninstalled_releases().map(|release| {
            json!({ "id": release.format_id(), "family": release.family, "version": release.version })
        });
        let search_result = self.get_releases();
        json!({
            "installed": Value::from_iter(installed),
            "available": matches!(search_result, Some(Ok(_))).then(|| Value::from_iter(available)),
            "available_error": search_result.and_then(Result::err).map(ToString::to_string),
        })
    }

    pub fn serialize_changes(&self, inventory: &Inventory) -> Value {
        let (mut installed, mut removed, mut errors) = (Vec::new(), Vec::new(), Vec::new());
        for completed in &self.completed_requests {
            match &completed.result {
                Ok(InstallerOutput::Installed(installation)) => {
                    let mut object = serialize_driver(&installation.driver, inventory);
                    object["new"] = json!(installation.is_new);
                    object["notes"] = json!(installation.notes);
                    installed.push(object);
                }
                Ok(InstallerOutput::Removed(driver)) => removed.push(&driver.manifest.id),
                Ok(InstallerOutput::Releases(_)) => {}
                Err(_) => errors.push(completed.format_message(inventory)),
            }
        }
        let mut object = json!({ "installed": installed, "removed": removed });
        if !errors.is_empty() {
            object["error"] = json!(errors.join("\n"));
        }
        object
    }
}
