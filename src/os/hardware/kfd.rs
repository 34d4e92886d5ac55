//! The processes of AMD's compute driver, KFD. ROCm's work is missing from DRM fdinfo.

use std::path::{Path, PathBuf};

use super::DeviceProcess;
use super::sysfs::{list_entries, read_attribute, read_number};

/// Lists the processes that use the GPU with the DRM nodes `drm_nodes`.
pub(super) fn list_kfd_processes(root: &Path, drm_nodes: &[PathBuf]) -> Vec<DeviceProcess> {
    let directory = root.join("sys/class/kfd/kfd");
    let topology_nodes = list_entries(&directory.join("topology/nodes"), "");
    let Some((gpu_id, compute_unit_count)) = topology_nodes
        .iter()
        .find_map(|node| read_topology_node(node, drm_nodes))
    else {
        return Vec::new();
    };
    let read_process = |path: &PathBuf| {
        let memory_bytes = read_number(path, &[&format!("vram_{gpu_id}")], 1.0).ok()?;
        // Only some GPUs have this attribute.
        let busy_unit_count =
            read_number(path, &[&format!("stats_{gpu_id}/cu_occupancy")], 1.0).ok();
        // Every process has the files of every GPU.
        (memory_bytes > 0.0 || busy_unit_count > Some(0.0)).then_some(DeviceProcess {
            pid: path.file_name()?.to_str()?.parse().ok()?,
            memory_bytes: Some(memory_bytes as u64),
            utilization: busy_unit_count.map(|count| (count / compute_unit_count as f64).min(1.0)),
            ..DeviceProcess::default()
        })
    };
    list_entries(&directory.join("proc"), "")
        .iter()
        .filter_map(read_process)
        .collect()
}

/// Returns the id and the compute unit count of a topology node, if it has one of `drm_nodes`.
fn read_topology_node(directory: &Path, drm_nodes: &[PathBuf]) -> Option<(String, u64)> {
    let properties = read_attribute(&directory.join("properties")).ok()?;
    let get_number = |key: &str| {
        let value = properties
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix(' '));
        value?.parse::<u64>().ok()
    };
    let render_name = format!("renderD{}", get_number("drm_render_minor")?);
    drm_nodes.iter().find(|node| node.ends_with(&render_name))?;
    let compute_unit_count = get_number("simd_count")?.checked_div(get_number("simd_per_cu")?)?;
    Some((
        read_attribute(&directory.join("gpu_id")).ok()?,
        compute_unit_count.max(1),
    ))
}
