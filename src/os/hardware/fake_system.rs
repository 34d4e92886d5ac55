//! A temporary `/sys` and `/proc` tree with one GPU, laid out as the kernel documents them.

use std::fs;
use std::path::{Path, PathBuf};

use crate::os::create_symlink;

pub struct FakeSystem {
    root_directory: tempfile::TempDir,
}

impl FakeSystem {
    pub const GPU_ADDRESS: &str = "0000:03:00.0";

    /// The GPU is bound to `driver_name`, and has the nodes `card1` and `renderD129`.
    pub fn new(driver_name: &str) -> Self {
        let system = Self {
            root_directory: tempfile::tempdir().unwrap(),
        };
        system.write_gpu_files(&[
            ("drm/card1/dev", ""),
            ("drm/renderD129/dev", ""),
            ("power/runtime_status", "active"),
        ]);
        let driver_link = format!("sys/bus/pci/devices/{}/driver", Self::GPU_ADDRESS);
        create_symlink(
            format!("../../drivers/{driver_name}"),
            system.create_parent_directory(&driver_link),
        )
        .unwrap();
        system
    }

    pub fn root_directory(&self) -> &Path {
        self.root_directory.path()
    }

    /// Each of `files` is a path relative to the GPU's directory, and its content.
    pub fn write_gpu_files(&self, files: &[(&str, &str)]) {
        self.write_sysfs_files(&format!("bus/pci/devices/{}", Self::GPU_ADDRESS), files);
    }

    /// `directory` is relative to `/sys`.
    pub fn write_sysfs_files(&self, directory: &str, files: &[(&str, &str)]) {
        self.write_files(&format!("sys/{directory}"), files);
    }

    pub fn write_process_files(&self, pid: u32, files: &[(&str, &str)]) {
        self.write_files(&format!("proc/{pid}"), files);
    }

    /// The process has the DRM `nodes` open as descriptors 3, 4 and so on.
    pub fn add_process(&self, pid: u32, name: &str, maps: &str, nodes: &[&str]) {
        let status = format!("Name:\t{name}\nPPid:\t1");
        self.write_process_files(
            pid,
            &[("statm", "900 5"), ("status", &status), ("maps", maps)],
        );
        for (descriptor, node) in (3..).zip(nodes) {
            let path = self.create_parent_directory(&format!("proc/{pid}/fd/{descriptor}"));
            create_symlink(format!("/dev/dri/{node}"), path).unwrap();
        }
    }

    fn write_files(&self, directory: &str, files: &[(&str, &str)]) {
        for (name, content) in files {
            let path = self.create_parent_directory(&format!("{directory}/{name}"));
            fs::write(path, format!("{content}\n")).unwrap();
        }
    }

    /// Creates the parent directory of `relative_path`, and returns the absolute path.
    fn create_parent_directory(&self, relative_path: &str) -> PathBuf {
        let path = self.root_directory().join(relative_path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }
}
