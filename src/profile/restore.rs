//! Writes a previous version of a spec's files to new files.

use std::io;
use std::path::{Path, PathBuf};

use super::watched_spec::SpecVersion;
use crate::os;

/// Such as `k.v3.cl` for `k.cl` and the tag `v3`.
fn insert_tag(path: &Path, tag: &str) -> PathBuf {
    (path.with_extension(tag)).with_added_extension(path.extension().unwrap_or_default())
}

/// The default output path, in the directory of the source so that its includes resolve.
pub fn suggest_output_path(version: &SpecVersion) -> PathBuf {
    let tag = format!("v{}", version.version_number);
    insert_tag(&version.spec.source().path, &tag)
}

/// Writes the main source of `version` to `output_path`, which must not exist. Each other file that
/// differs from that of `latest` gets an unused name in its own directory. Returns a message that
/// names the files.
pub fn restore_version(
    version: &SpecVersion,
    latest: &SpecVersion,
    output_path: &Path,
) -> io::Result<String> {
    let number = version.version_number;
    let (files, latest_files) = (version.list_files(), latest.list_files());
    os::write_new_file(output_path, files[0].1)?;
    let mut lines = vec![format!(
        "Wrote the source of #{number} to {}.",
        output_path.display()
    )];
    // Several units can include one header.
    for file @ (path, content) in indexmap::IndexSet::<_>::from_iter(&files[1..]) {
        if latest_files.contains(file) {
            continue;
        }
        let tags = (1..).map(|copy_number: u32| match copy_number {
            1 => format!("v{number}"),
            _ => format!("v{number}-{copy_number}"),
        });
        let mut candidates = tags.map(|tag| insert_tag(path, &tag));
        let copy_path = candidates.find(|path| path.symlink_metadata().is_err());
        let copy_path = copy_path.unwrap_or_default();
        let name = path.file_name().unwrap_or_default().display();
        lines.push(match os::write_new_file(&copy_path, content) {
            Ok(()) => format!("Its {name} differs too: wrote {}.", copy_path.display()),
            Err(error) => format!("Its {name} differs too, and was not written: {error}."),
        });
    }
    let configuration = version.describe_configuration();
    if !configuration.is_empty() {
        lines.push(format!("It ran with {configuration}."));
    }
    Ok(lines.join("\n"))
}
