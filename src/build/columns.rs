//! The columns of the builds, and what one column's result means beside the others.

use super::BuildOptions;
use super::state::BuildState;
use super::watched_file::{BuildColumn, FileBuild, WatchedFile};
use crate::devices::Inventory;

impl BuildState {
    /// Lists each pair of selected device and option set, in display order.
    pub fn list_columns(&self, inventory: &Inventory) -> Vec<BuildColumn> {
        let set_indices = 0..self.option_sets.len();
        let devices = inventory.list_build_devices().into_iter();
        devices
            .flat_map(|device| {
                set_indices.clone().map(|option_set| BuildColumn {
                    device_key: device.key,
                    option_set_index: option_set,
                })
            })
            .collect()
    }

    /// Formats the device's id and the options of the column's set.
    pub fn format_column_title(&self, inventory: &Inventory, column: BuildColumn) -> String {
        let id = inventory
            .find_device(column.device_key)
            .map_or("", |device| &device.id);
        let extra_options = self
            .option_sets
            .get(column.option_set_index)
            .map_or_default(BuildOptions::to_string);
        format!("{id} {extra_options}").trim_end().into()
    }

    /// Describes the feature that the device lacks for a build, and lists the devices that have it.
    pub fn explain_missing_feature(
        &self,
        inventory: &Inventory,
        file: &WatchedFile,
        column: BuildColumn,
    ) -> Option<String> {
        let missing_feature = file
            .builds
            .get(&column)?
            .current_result()?
            .missing_feature
            .as_ref()?;
        let has_built = |device| {
            file.builds
                .get(&BuildColumn {
                    device_key: device,
                    ..column
                })
                .and_then(FileBuild::current_result)
                .is_some_and(|result| result.artifact.is_some())
        };
        let supporting_devices = inventory.iter_build_devices().filter(|other| {
            missing_feature
                .requirement
                .is_met_by(&other.info)
                .unwrap_or(has_built(other.key))
        });
        let ids: Vec<&str> = supporting_devices
            .map(|device| device.id.as_str())
            .collect();
        Some(
            missing_feature
                .format_explanation(&inventory.find_device(column.device_key)?.info, &ids),
        )
    }
}
