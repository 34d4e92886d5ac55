//! Merges an unpacked package into a prefix, without following symbolic links.

use std::fs;
use std::path::{Path, PathBuf};

use crate::installer::InstallError;
use crate::installer::error::PathContext;
use crate::os::{self, paths::normalize_path};

/// Moves the content of `source_root` into `target_root`. Returns the relative paths of its files
/// and links. Device files and pipes are omitted.
pub fn merge_tree(
    source_root: &Path,
    target_root: &Path,
    package_name: &str,
) -> Result<Vec<PathBuf>, InstallError> {
    let mut file_paths = Vec::new();
    let mut pending_paths = vec![PathBuf::new()];
    while let Some(path) = pending_paths.pop() {
        let [source, target] = [source_root, target_root].map(|root| root.join(&path));
        let file_type = source.symlink_metadata().with_path(&source)?.file_type();
        let existing_type = target
            .symlink_metadata()
            .ok()
            .map(|metadata| metadata.file_type());
        if existing_type.is_some_and(|existing| existing.is_dir() != file_type.is_dir()) {
            // Debian links the documentation directories of related packages.
            if path.starts_with("usr/share/doc") {
                continue;
            }
            let package = package_name.into();
            return Err(InstallError::FileConflict { package, path });
        }
        if file_type.is_dir() {
            os::owner_only::reset_permissions(&source).with_path(&source)?;
            fs::create_dir_all(&target).with_path(&target)?;
            for entry in fs::read_dir(&source).with_path(&source)? {
                pending_paths.push(path.join(entry.with_path(&source)?.file_name()));
            }
        } else if file_type.is_file() {
            os::owner_only::reset_permissions(&source).with_path(&source)?;
            fs::rename(&source, &target).with_path(&target)?;
            file_paths.push(path);
        } else if file_type.is_symlink() {
            let link_target = confine_link(&path, &source.read_link().with_path(&source)?);
            if existing_type.is_some() {
                fs::remove_file(&target).with_path(&target)?;
            }
            os::create_symlink(link_target, &target).with_path(&target)?;
            file_paths.push(path);
        }
    }
    file_paths.sort();
    Ok(file_paths)
}

/// Returns the relative target that a link at `link_path` needs if the prefix stands for `/`.
fn confine_link(link_path: &Path, link_target: &Path) -> PathBuf {
    let directory = link_path.with_file_name("");
    let absolute_target = normalize_path(&Path::new("/").join(&directory).join(link_target));
    let parents = directory.components().map(|_| Path::new(".."));
    let names = absolute_target.iter().skip(1).map(Path::new);
    [Path::new(".")]
        .into_iter()
        .chain(parents)
        .chain(names)
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn absolute_link_resolves_in_the_prefix() {
        let target = confine_link("usr/lib/a.so".as_ref(), "/opt/a.so.1".as_ref());
        assert_eq!(target, Path::new("./../../opt/a.so.1"));
    }

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn no_link_leaves_the_prefix(link in "(a/){0,3}b", target in r"/?((\.\.|\.|c)/){0,6}c?") {
            let link_path = Path::new("/prefix").join(&link);
            let confined = confine_link(link.as_ref(), target.as_ref());
            let resolved = normalize_path(&link_path.with_file_name("").join(confined));
            prop_assert!(resolved.starts_with("/prefix"), "{resolved:?}");
        }
    }
}
