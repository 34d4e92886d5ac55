//! Writes the kerma map as `.npy` and the depth curve as CSV.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use npyz::WriterBuilder;

use super::TransportDetail;

const FILE_SUFFIXES: [&str; 3] = ["-kerma.npy", "-kerma-error.npy", "-depth.csv"];
/// Keeps file names within the file system's length limit.
const MAX_NAME_LENGTH: usize = 80;

impl TransportDetail {
    /// Writes three files named after the run and the device, with a numeric suffix if those names
    /// exist.
    pub fn export_files(&self, directory: &Path, device_id: &str) -> io::Result<[PathBuf; 3]> {
        let map = self.kerma_map.as_ref().ok_or_else(|| {
            io::Error::other("cannot export an unfinished run: kerma map is missing")
        })?;
        let paths = find_unused_paths(
            directory,
            &format!(
                "{}-{}-{}",
                sanitize_name(&self.phantom_name),
                self.tracker,
                sanitize_name(device_id)
            ),
        );
        let [width, height, depth] = self.grid.voxel_counts.map(|count| count as u64);
        for (path, values) in paths.iter().zip(map.iter_volumes()) {
            write_new_file(path, |file| {
                let options = npyz::WriteOptions::new()
                    .default_dtype()
                    .shape(&[depth, height, width]);
                let mut array = options.writer(file).begin_nd()?;
                array.extend(values)?;
                array.finish()
            })?;
        }
        write_new_file(&paths[2], |file| self.write_depth_curve(file))?;
        Ok(paths)
    }

    fn write_depth_curve(&self, file: &mut dyn Write) -> io::Result<()> {
        let mut table = csv::Writer::from_writer(file);
        table.write_record([
            "depth_cm",
            "ev_per_history",
            "ev_error",
            "kerma_gy_per_history",
            "kerma_gy_error",
        ])?;
        for layer in &self.depth_layers {
            table.serialize([
                layer.depth_cm,
                layer.deposited_ev.mean,
                layer.deposited_ev.standard_error,
                layer.kerma_gy.mean,
                layer.kerma_gy.standard_error,
            ])?;
        }
        table.flush()
    }
}

/// Sanitizes `name`, which is untrusted, so that it cannot traverse directories, hide the file, or
/// parse as an option.
fn sanitize_name(name: &str) -> String {
    let sanitize_char = |c: char| {
        if c.is_ascii_alphanumeric() || c == '.' {
            c
        } else {
            '-'
        }
    };
    let sanitized: String = name
        .chars()
        .map(sanitize_char)
        .skip_while(|c| !c.is_alphanumeric())
        .take(MAX_NAME_LENGTH)
        .collect();
    if sanitized.is_empty() {
        "unnamed".into()
    } else {
        sanitized
    }
}

fn find_unused_paths(directory: &Path, stem: &str) -> [PathBuf; 3] {
    let mut numbered_stem = stem.to_owned();
    let mut number = 1;
    loop {
        let paths = FILE_SUFFIXES.map(|suffix| directory.join(format!("{numbered_stem}{suffix}")));
        if paths.iter().all(|path| path.symlink_metadata().is_err()) {
            return paths;
        }
        number += 1;
        numbered_stem = format!("{stem}-{number}");
    }
}

/// Fails if `path` exists, and leaves no partial file on error.
fn write_new_file(
    path: &Path,
    write_content: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut content = Vec::new();
    write_content(&mut content)?;
    crate::os::write_new_file(path, &content)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sanitizes_names_to_one_path_component() {
        let names = ["pocl-3.1/cpu", "../../etc/x", "-rf \u{1b}[2J", "///"];
        assert_eq!(
            names.map(sanitize_name),
            ["pocl-3.1-cpu", "etc-x", "rf---2J", "unnamed"]
        );
    }
}
