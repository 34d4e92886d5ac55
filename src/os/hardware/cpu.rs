//! The sensors of the host's processor, which all CPU devices share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::sysfs::{RateCounter, list_entries, read_attribute, read_number};
use super::{Gauge, Metric, Reading, SensorError, SensorSample};
use crate::os::HostMonitor;

/// The hwmon drivers whose `temp1` is a processor's temperature.
const CPU_HWMON_DRIVERS: [&str; 4] = ["coretemp", "k10temp", "zenpower", "cpu_thermal"];

pub struct CpuSensors {
    host_monitor: Option<HostMonitor>,
    cpu0_directory: PathBuf,
    hwmon_directories: Vec<PathBuf>,
    rapl_directories: Vec<PathBuf>,
    energy_counter: RateCounter,
    throttle_event_counter: RateCounter,
}

impl CpuSensors {
    pub fn new(root: &Path) -> Self {
        let find_devices = |class: &str, prefix, matches_name: fn(&str) -> bool| {
            let mut directories = list_entries(&root.join("sys/class").join(class), prefix);
            directories.retain(|directory| {
                read_attribute(&directory.join("name")).is_ok_and(|name| matches_name(&name))
            });
            directories
        };
        let mut host_monitor = HostMonitor::new();
        // Load is a difference between two samples, so take the first one now.
        if let Some(host) = &mut host_monitor {
            host.read_cpu_utilization();
        }
        Self {
            host_monitor,
            cpu0_directory: root.join("sys/devices/system/cpu/cpu0"),
            hwmon_directories: find_devices("hwmon", "hwmon", |name| {
                CPU_HWMON_DRIVERS.contains(&name)
            }),
            // AMD's counters use this prefix too.
            rapl_directories: find_devices("powercap", "intel-rapl:", |name| {
                name.starts_with("package")
            }),
            energy_counter: RateCounter::default(),
            throttle_event_counter: RateCounter::default(),
        }
    }

    pub fn read_model_name(&mut self) -> Option<String> {
        self.host_monitor.as_mut()?.read_cpu_model()
    }

    /// Reads only the load and the memory unless `is_detailed`.
    pub fn read_sample(&mut self, is_detailed: bool, now: Duration) -> SensorSample {
        let Some(host) = &mut self.host_monitor else {
            return SensorSample::from_error(SensorError::ProcfsUnavailable {
                path: "/proc".into(),
            });
        };
        let load = Gauge::from_load(Ok(host.read_cpu_utilization().into()));
        let memory = match host.read_memory() {
            Some(memory) => {
                Gauge::from_readings(Ok(memory.used_bytes as f64), Ok(memory.total_bytes as f64))
            }
            None => Err(SensorError::ProcfsUnavailable {
                path: "/proc/meminfo".into(),
            }),
        };
        if !is_detailed {
            self.energy_counter = RateCounter::default();
            self.throttle_event_counter = RateCounter::default();
            let mut sample = SensorSample::from_error(SensorError::Pending);
            sample.gauges[Metric::Load as usize] = load;
            sample.gauges[Metric::Memory as usize] = memory;
            return sample;
        }
        let clock = Gauge::from_readings(
            host.read_cpu_megahertz().ok_or(SensorError::NoCpuFrequency),
            read_number(&self.cpu0_directory, &["cpufreq/cpuinfo_max_freq"], 1e-3),
        );
        let read_max =
            |file_name| combine_socket_readings(&self.hwmon_directories, file_name, 1e-3, f64::max);
        let temperature = Gauge::from_readings(read_max("temp1_input"), read_max("temp1_crit"));
        let read_sum = |file_name| {
            combine_socket_readings(&self.rapl_directories, file_name, 1e-6, |a, b| a + b)
        };
        let power = Gauge::from_readings(
            self.energy_counter.update_rate(read_sum("energy_uj"), now),
            read_sum("constraint_0_power_limit_uw"),
        );
        SensorSample {
            gauges: [load, memory, clock, temperature, power],
            throttle_reasons: self.read_throttling(now),
        }
    }

    fn read_throttling(&mut self, now: Duration) -> Reading<Vec<String>> {
        let file_name = "thermal_throttle/package_throttle_count";
        let event_count = read_number(&self.cpu0_directory, &[file_name], 1.0);
        if self.throttle_event_counter.update_rate(event_count, now)? > 0.0 {
            Ok(vec!["heat".into()])
        } else {
            Ok(Vec::new())
        }
    }
}

/// Reads `file_name` in each socket's directory, and reduces the values with `combine`.
fn combine_socket_readings(
    directories: &[PathBuf],
    file_name: &str,
    scale: f64,
    combine: fn(f64, f64) -> f64,
) -> Reading<f64> {
    directories
        .iter()
        .map(|directory| read_number(directory, &[file_name], scale))
        .reduce(|a, b| Ok(combine(a?, b?)))
        .unwrap_or(Err(SensorError::NoSensor))
}
