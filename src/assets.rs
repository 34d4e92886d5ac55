//! The files embedded in the binary.

use include_dir::{Dir, include_dir};
use serde::de::DeserializeOwned;

/// Kernels, physics tables, rules and examples.
pub static ASSET_DIRECTORY: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/assets");

/// Default settings, keys and benchmark suites.
pub static CONFIG_DIRECTORY: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/config");

/// Lists the file stems in a `directory` of [`CONFIG_DIRECTORY`], with `default` first.
pub fn list_config_names(directory: &str, default: &str) -> Vec<String> {
    let files = CONFIG_DIRECTORY
        .get_dir(directory)
        .into_iter()
        .flat_map(|directory| directory.files());
    let mut names: Vec<String> = files
        .filter_map(|file| Some(file.path().file_stem()?.to_str()?.into()))
        .collect();
    names.sort_by_key(|name| (name != default, name.clone()));
    names
}

/// Parses an embedded CSV table, skipping invalid rows. Each table has a test that none is skipped.
pub fn parse_csv_rows<T: DeserializeOwned>(table: &str) -> impl Iterator<Item = T> {
    csv::Reader::from_reader(table.as_bytes())
        .into_deserialize()
        .flatten()
}
