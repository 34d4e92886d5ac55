//! The sensors of a GPU with a DRM driver, such as AMD's and Intel's: sysfs, hwmon and fdinfo.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::fdinfo::{DrmClient, parse_fdinfo};
use super::kfd::list_kfd_processes;
use super::sysfs::{RateCounter, list_entries, read_attribute, read_number};
use super::{DeviceProcess, Gauge, PciDevice, ProcessScanner, Reading, SensorError, SensorSample};

/// The suffix of each Intel `reason_*` attribute, and the throttling cause that it reports.
const THROTTLE_FLAGS: [(&str, &str); 8] = [
    ("pl1", "power"),
    ("pl2", "power"),
    ("pl4", "power"),
    ("vr_tdc", "power"),
    ("thermal", "heat"),
    ("prochot", "heat"),
    ("ratl", "heat"),
    ("vr_thermalert", "heat"),
];
/// A value at or above this fraction of its limit counts as throttling.
const THROTTLE_LIMIT_FRACTION: f64 = 0.98;

#[derive(Default)]
pub struct DrmSensors {
    /// Whether the GPU is integrated, so that its use of the host's memory counts too.
    pub has_unified_memory: bool,
    energy_counter: RateCounter,
    /// By client id.
    previous_clients: HashMap<u64, DrmClient>,
    clients_read_at: Duration,
}

impl DrmSensors {
    /// `driver_name` is the kernel driver's. Also returns the processes that have the GPU open.
    pub fn read_sample(
        &mut self,
        device: &PciDevice,
        driver_name: &str,
        scanner: &ProcessScanner,
        now: Duration,
    ) -> (SensorSample, Vec<DeviceProcess>) {
        let directory = &*device.directory;
        let card = find_first_entry(directory.join("drm"), "card");
        let hwmon = find_first_entry(directory.join("hwmon"), "hwmon");
        let xe_frequency = directory.join("tile0/gt0/freq0");
        let (client_load, mut processes) = self.read_clients(directory, scanner, now);
        if driver_name == "amdgpu" {
            add_kfd_processes(device, &mut processes);
        }
        let client_bytes = processes
            .iter()
            .filter_map(|process| process.memory_bytes)
            .reduce(u64::saturating_add)
            .map(|bytes| bytes as f64)
            .ok_or(SensorError::NoDrmMemoryUsage);

        let load =
            Gauge::from_load(read_number(directory, &["gpu_busy_percent"], 0.01).or(client_load));
        let read_memory = |suffix: &str| {
            let read_region =
                |name: &str| read_number(directory, &[&format!("mem_info_{name}_{suffix}")], 1.0);
            let gtt_bytes = self
                .has_unified_memory
                .then(|| read_region("gtt").unwrap_or(0.0));
            read_region("vram").map(|bytes| bytes + gtt_bytes.unwrap_or(0.0))
        };
        let memory =
            Gauge::from_readings(read_memory("used").or(client_bytes), read_memory("total"));
        let clock = match driver_name {
            "i915" => Gauge::from_readings(
                read_number(&card, &["gt_act_freq_mhz"], 1.0),
                read_number(&card, &["gt_RP0_freq_mhz"], 1.0),
            ),
            "xe" => Gauge::from_readings(
                read_number(&xe_frequency, &["act_freq"], 1.0),
                read_number(&xe_frequency, &["rp0_freq"], 1.0),
            ),
            _ => {
                let devfreq = find_first_entry(directory.join("devfreq"), "");
                Gauge::from_readings(
                    read_number(&hwmon, &["freq1_input"], 1e-6)
                        .or_else(|error| read_number(&devfreq, &["cur_freq"], 1e-6).or(Err(error))),
                    read_number(&devfreq, &["max_freq"], 1e-6),
                )
            }
        };
        let temperature = Gauge::from_readings(
            read_number(&hwmon, &["temp1_input", "temp2_input"], 1e-3),
            read_number(&hwmon, &["temp1_crit"], 1e-3),
        );
        let watts = match driver_name {
            "i915" | "xe" => {
                let joules = read_number(&hwmon, &["energy1_input", "energy2_input"], 1e-6);
                self.energy_counter.update_rate(joules, now)
            }
            _ => read_number(&hwmon, &["power1_average", "power1_input"], 1e-6),
        };
        // On Intel, `power1_cap` is the limit for bursts.
        let limit_names: &[&str] = match driver_name {
            "i915" | "xe" => &["power1_max", "power2_max"],
            _ => &["power1_cap"],
        };
        let power = Gauge::from_readings(watts, read_number(&hwmon, limit_names, 1e-6));
        let throttling = match driver_name {
            "i915" => read_throttle_flags(&card.join("gt/gt0"), "throttle_reason_"),
            "xe" => read_throttle_flags(&xe_frequency.join("throttle"), "reason_"),
            _ => infer_throttling(&power, &temperature),
        };
        let sample = SensorSample {
            gauges: [load, memory, clock, temperature, power],
            throttle_reasons: throttling,
        };
        (sample, processes)
    }

    /// Returns the utilization of the busiest engine class, and the processes with the GPU open.
    fn read_clients(
        &mut self,
        directory: &Path,
        scanner: &ProcessScanner,
        now: Duration,
    ) -> (Reading<f64>, Vec<DeviceProcess>) {
        let elapsed = now.saturating_sub(self.clients_read_at);
        let mut clients = HashMap::new();
        let mut processes = BTreeMap::<u32, DeviceProcess>::new();
        let mut engine_loads = HashMap::<String, f64>::new();
        let mut lacks_statistics = false;
        for (pid, path) in scanner.list_fdinfo_files(&list_entries(&directory.join("drm"), "")) {
            let Ok(content) = read_attribute(&path) else {
                continue;
            };
            let process = processes.entry(pid).or_insert(DeviceProcess {
                pid,
                ..DeviceProcess::default()
            });
            let Some(client) = parse_fdinfo(&content) else {
                lacks_statistics = true;
                continue;
            };
            if clients.contains_key(&client.client_id) {
                continue;
            }
            let memory_bytes = if self.has_unified_memory {
                client.total_memory_bytes
            } else {
                client.memory_bytes
            };
            if let Some(bytes) = memory_bytes {
                process.memory_bytes =
                    Some(process.memory_bytes.unwrap_or(0).saturating_add(bytes));
            }
            if let Some(previous) = self.previous_clients.get(&client.client_id)
                && !elapsed.is_zero()
            {
                let mut max_load = 0.0f64;
                for (name, counters) in &client.engine_counters {
                    // amdgpu omits an engine until it has been used.
                    let baseline = previous
                        .engine_counters
                        .get(name)
                        .copied()
                        .unwrap_or_default();
                    let load = counters.compute_utilization(&baseline, elapsed.as_secs_f64());
                    *engine_loads.entry(name.clone()).or_default() += load;
                    max_load = max_load.max(load);
                }
                process.utilization =
                    Some((process.utilization.unwrap_or(0.0) + max_load).min(1.0));
            }
            clients.insert(client.client_id, client);
        }
        let load = match engine_loads.into_values().reduce(f64::max) {
            Some(load) => Ok(load),
            None if processes.is_empty() => Err(SensorError::NoDrmClients),
            None if lacks_statistics => Err(SensorError::NoDrmEngineUsage),
            None => Err(SensorError::Pending),
        };
        self.previous_clients = clients;
        self.clients_read_at = now;
        (load, processes.into_values().collect())
    }
}

/// Both interfaces may count the same work, so the greater value applies.
fn add_kfd_processes(device: &PciDevice, processes: &mut Vec<DeviceProcess>) {
    let drm_nodes = list_entries(&device.directory.join("drm"), "");
    for kfd_process in list_kfd_processes(&device.root_directory, &drm_nodes) {
        match processes
            .iter_mut()
            .find(|process| process.pid == kfd_process.pid)
        {
            Some(process) => {
                process.memory_bytes = process.memory_bytes.max(kfd_process.memory_bytes);
                if kfd_process.utilization > process.utilization {
                    process.utilization = kfd_process.utilization;
                }
            }
            None => processes.push(kfd_process),
        }
    }
}

/// The first entry of `directory` whose name starts with `prefix`, or else `directory` itself.
fn find_first_entry(directory: PathBuf, prefix: &str) -> PathBuf {
    list_entries(&directory, prefix)
        .into_iter()
        .next()
        .unwrap_or(directory)
}

fn read_throttle_flags(directory: &Path, prefix: &str) -> Reading<Vec<String>> {
    let read_flag = |name: &str| read_number(directory, &[&format!("{prefix}{name}")], 1.0);
    // The first flag's error stands for all of them.
    read_flag(THROTTLE_FLAGS[0].0)?;
    let mut causes: Vec<String> = THROTTLE_FLAGS
        .iter()
        .filter(|(name, _)| read_flag(name) == Ok(1.0))
        .map(|(_, cause)| (*cause).into())
        .collect();
    causes.dedup();
    Ok(causes)
}

/// Compares values with their limits, because amdgpu's flags are in a binary table whose layout
/// differs for each chip.
fn infer_throttling(power: &Reading<Gauge>, temperature: &Reading<Gauge>) -> Reading<Vec<String>> {
    let mut has_limit = false;
    let mut causes = Vec::new();
    for (cause, gauge) in [("power", power), ("heat", temperature)] {
        if let Ok(Gauge {
            value,
            limit: Some(limit),
        }) = gauge
        {
            has_limit = true;
            if value / limit >= THROTTLE_LIMIT_FRACTION {
                causes.push(cause.into());
            }
        }
    }
    if has_limit {
        Ok(causes)
    } else {
        Err(SensorError::NoLimits)
    }
}
