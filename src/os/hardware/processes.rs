//! Finds the processes that have an OpenCL driver loaded or a GPU open.
//!
//! Reading every process's `maps` each second would cost more than the rest of clscope. Programs
//! load their drivers early, so a process is rescanned with exponential backoff, and only if its
//! virtual size has changed.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::DeviceProcess;
use super::sysfs::{RateCounter, read_attribute};
use crate::os::{ResourceUsage, WORKER_NAME};

const MAX_SCAN_INTERVAL: Duration = Duration::from_secs(30);

pub struct ProcessScanner {
    proc_directory: PathBuf,
    core_count: f64,
    /// Each driver library's name for the ICD loader, and its canonical path as `maps` lists it.
    driver_libraries: Vec<(String, PathBuf)>,
    records: BTreeMap<u32, ProcessRecord>,
}

#[derive(Default)]
struct ProcessRecord {
    discovered_at: Duration,
    next_scan_at: Duration,
    /// The first field of `statm`.
    virtual_size: String,
    driver_libraries: Vec<String>,
    drm_files: Vec<DrmFile>,
    cpu_time_counter: RateCounter,
}

/// A file descriptor that is open on a node in `/dev/dri`.
struct DrmFile {
    descriptor: OsString,
    node_name: OsString,
}

impl DrmFile {
    fn from_entry(entry: fs::DirEntry) -> Option<Self> {
        let target = entry.path().read_link().ok()?;
        Some(Self {
            descriptor: entry.file_name(),
            node_name: target.strip_prefix("/dev/dri").ok()?.into(),
        })
    }
}

impl ProcessScanner {
    pub fn new(root: &Path) -> Self {
        Self {
            proc_directory: root.join("proc"),
            core_count: std::thread::available_parallelism().map_or(1, usize::from) as f64,
            driver_libraries: Vec::new(),
            records: BTreeMap::new(),
        }
    }

    /// Scans the processes that are due. A change of `libraries` discards all records.
    pub fn scan_processes<'a>(
        &mut self,
        libraries: impl Iterator<Item = &'a String> + Clone,
        now: Duration,
    ) {
        if !libraries
            .clone()
            .eq(self.driver_libraries.iter().map(|(name, _)| name))
        {
            self.driver_libraries = libraries
                .map(|name| (name.clone(), fs::canonicalize(name).unwrap_or(name.into())))
                .collect();
            self.records.clear();
        }
        let mut previous_records = std::mem::take(&mut self.records);
        for entry in fs::read_dir(&self.proc_directory)
            .into_iter()
            .flatten()
            .flatten()
        {
            let Some(pid) = entry
                .file_name()
                .to_str()
                .and_then(|name| name.parse().ok())
            else {
                continue;
            };
            let mut record = previous_records.remove(&pid).unwrap_or(ProcessRecord {
                discovered_at: now,
                ..ProcessRecord::default()
            });
            if record.next_scan_at <= now {
                record.next_scan_at = now + (now - record.discovered_at).min(MAX_SCAN_INTERVAL);
                self.update_record(&entry.path(), &mut record);
            }
            self.records.insert(pid, record);
        }
    }

    fn update_record(&self, directory: &Path, record: &mut ProcessRecord) {
        let statm = read_attribute(&directory.join("statm")).unwrap_or_default();
        let virtual_size = statm.split(' ').next().unwrap_or_default();
        // Kernel threads have size 0.
        if virtual_size == "0" || virtual_size == record.virtual_size {
            return;
        }
        record.virtual_size = virtual_size.into();
        let maps = fs::read(directory.join("maps")).unwrap_or_default();
        let is_mapped = |path: &Path| {
            memchr::memmem::find(&maps, path.as_os_str().as_encoded_bytes()).is_some()
        };
        record.driver_libraries = self
            .driver_libraries
            .iter()
            .filter(|(_, path)| is_mapped(path))
            .map(|(name, _)| name.clone())
            .collect();
        record.drm_files = fs::read_dir(directory.join("fd"))
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(DrmFile::from_entry)
            .collect();
    }

    /// The pid and the `fdinfo` path of each descriptor that is open on one of `nodes`.
    pub(super) fn list_fdinfo_files(&self, nodes: &[PathBuf]) -> Vec<(u32, PathBuf)> {
        let mut files = Vec::new();
        for (&pid, record) in &self.records {
            for file in &record.drm_files {
                if nodes
                    .iter()
                    .any(|node| node.file_name() == Some(&file.node_name))
                {
                    let directory = self.proc_directory.join(format!("{pid}/fdinfo"));
                    files.push((pid, directory.join(&file.descriptor)));
                }
            }
        }
        files
    }

    /// Extends `processes` with those that have one of `libraries` loaded, fills in all names, and
    /// sorts by descending load. With `is_cpu`, the added processes get their CPU load and RSS.
    pub fn list_processes(
        &mut self,
        mut processes: Vec<DeviceProcess>,
        libraries: &[String],
        is_cpu: bool,
        now: Duration,
    ) -> Vec<DeviceProcess> {
        for (&pid, record) in &mut self.records {
            let mut drivers = record.driver_libraries.clone();
            drivers.retain(|driver| libraries.contains(driver));
            drivers.dedup();
            if let Some(process) = processes.iter_mut().find(|process| process.pid == pid) {
                process.driver_libraries = drivers;
            } else if !drivers.is_empty() {
                let mut process = DeviceProcess {
                    pid,
                    driver_libraries: drivers,
                    ..DeviceProcess::default()
                };
                if is_cpu {
                    let usage = ResourceUsage::from_pid(pid);
                    let busy_cores = record
                        .cpu_time_counter
                        .update_rate(Ok(usage.cpu_time.as_secs_f64()), now);
                    process.utilization = busy_cores
                        .ok()
                        .map(|cores| (cores / self.core_count).min(1.0));
                    process.memory_bytes = Some(usage.resident_bytes);
                }
                processes.push(process);
            }
        }
        for process in &mut processes {
            self.identify_process(process);
        }
        let get_load = |process: &DeviceProcess| process.utilization.unwrap_or(-1.0);
        processes.sort_by(|a, b| get_load(b).total_cmp(&get_load(a)).then(a.pid.cmp(&b.pid)));
        processes
    }

    fn identify_process(&self, process: &mut DeviceProcess) {
        let path = self.proc_directory.join(format!("{}/status", process.pid));
        let status = read_attribute(&path).unwrap_or_default();
        let get_field = |name| {
            status
                .lines()
                .find_map(|line| line.strip_prefix(name))
                .unwrap_or_default()
                .trim()
        };
        process.name = get_field("Name:").into();
        process.is_own_worker = get_field("PPid:").parse() == Ok(std::process::id())
            && WORKER_NAME.to_str() == Ok(&process.name);
    }
}
