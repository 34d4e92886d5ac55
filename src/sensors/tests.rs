//! Sensors that test machines lack, read from a fake file tree.

use super::*;
use crate::os::hardware::FakeSystem;

const DRIVER_LIBRARY: &str = "/opt/gpu/libgpu.so";

struct SensorFixture {
    fake_system: FakeSystem,
    /// Created at the first read, since it enumerates the CPU's sensors once.
    monitor: Option<SensorMonitor>,
    target: SensorTarget,
    has_running_jobs: bool,
}

impl SensorFixture {
    fn with_gpu(driver_name: &str, files: &[(&str, &str)]) -> Self {
        let fake_system = FakeSystem::new(driver_name);
        fake_system.write_gpu_files(files);
        let target = SensorTarget {
            hardware_id: FakeSystem::GPU_ADDRESS.into(),
            pci_address: Some(FakeSystem::GPU_ADDRESS.into()),
            driver_libraries: vec![DRIVER_LIBRARY.into()],
            ..SensorTarget::default()
        };
        Self {
            fake_system,
            monitor: None,
            target,
            has_running_jobs: false,
        }
    }

    fn read_report(&mut self, elapsed_seconds: u64) -> SensorReport {
        let request = SensorRequest {
            targets: vec![self.target.clone()],
            poll_interval: Duration::ZERO,
            is_detailed: true,
            has_running_jobs: self.has_running_jobs,
        };
        let monitor = self
            .monitor
            .get_or_insert_with(|| SensorMonitor::new(self.fake_system.root_directory()));
        monitor
            .read_sensors(&request, Duration::from_secs(elapsed_seconds))
            .remove(0)
    }

    /// Each metric's formatted value or error.
    fn read_values(&mut self, elapsed_seconds: u64) -> [String; 5] {
        let sample = self.read_report(elapsed_seconds).sample;
        Metric::ALL.map(|metric| match sample.get_gauge(metric) {
            Ok(gauge) => metric.format_gauge(gauge),
            Err(error) => error.to_string(),
        })
    }

    fn read_load(&mut self, elapsed_seconds: u64) -> Reading<f64> {
        let [load, ..] = self.read_report(elapsed_seconds).sample.gauges;
        load.map(|gauge| gauge.value)
    }
}

#[test]
fn scales_amd_readings_and_reports_missing_sensors_as_errors() {
    let mut fixture = SensorFixture::with_gpu(
        "amdgpu",
        &[
            ("gpu_busy_percent", "97"),
            ("mem_info_vram_used", "1073741824"),
            ("mem_info_vram_total", "17179869184"),
            ("hwmon/hwmon4/freq1_input", "2450000000"),
            ("hwmon/hwmon4/power1_input", "254000000"),
            ("hwmon/hwmon4/power1_cap", "255000000"),
        ],
    );
    assert_eq!(
        fixture.read_values(1),
        [
            "97%",
            "1 GiB of 16 GiB",
            "2450 MHz",
            "no sysfs attribute for this sensor",
            "254 W of 255 W"
        ]
    );
    assert_eq!(
        fixture.read_report(2).sample.describe_throttling().unwrap(),
        "throttled by power"
    );
    fixture.fake_system.write_gpu_files(&[
        ("hwmon/hwmon4/power1_input", "100000000"),
        ("hwmon/hwmon4/temp1_input", "N/A"),
    ]);
    assert_eq!(
        fixture.read_report(3).sample.throttle_reasons,
        Ok(Vec::new())
    );
    assert_eq!(
        fixture.read_values(4)[3],
        "temp1_input is not an integer: \"N/A\""
    );
}

/// Sets the counters to their values after `elapsed_seconds` seconds at constant load.
fn write_intel_counters(system: &FakeSystem, elapsed_seconds: u64) {
    let write_fdinfo = |pid, descriptor: u32, client_id: u32, load_percent: u64| {
        let busy_nanoseconds = elapsed_seconds * load_percent * 10_000_000;
        let content = format!(
            "drm-client-id:\t{client_id}\ndrm-engine-render:\t{busy_nanoseconds} ns\n\
             drm-resident-local0:\t1024 KiB"
        );
        system.write_process_files(pid, &[(&format!("fdinfo/{descriptor}"), &content)]);
    };
    write_fdinfo(10, 3, 1, 50);
    write_fdinfo(10, 4, 1, 50);
    write_fdinfo(11, 3, 2, 10);
    write_fdinfo(11, 4, 3, 90);
    let microjoules = (elapsed_seconds * 150_000_000).to_string();
    system.write_gpu_files(&[("hwmon/hwmon2/energy1_input", &microjoules)]);
}

#[test]
fn computes_intel_rates_and_counts_each_drm_client_once() {
    let mut fixture = SensorFixture::with_gpu(
        "i915",
        &[
            ("drm/card1/gt_act_freq_mhz", "2000"),
            ("drm/card1/gt_RP0_freq_mhz", "2400"),
            ("drm/card1/gt/gt0/throttle_reason_pl1", "0"),
            ("drm/card1/gt/gt0/throttle_reason_thermal", "1"),
            ("drm/card1/gt/gt0/throttle_reason_ratl", "1"),
            ("hwmon/hwmon2/temp1_input", "71000"),
        ],
    );
    let system = &fixture.fake_system;
    let maps = format!("7f-80 r-xp 0 0:1 2  {DRIVER_LIBRARY} (deleted)");
    system.add_process(10, "solver", &maps, &["renderD129", "renderD129"]);
    system.add_process(11, "desktop", "", &["card1", "renderD128"]);
    system.add_process(12, "loaded", DRIVER_LIBRARY, &[]);
    system.add_process(13, "unrelated", "/usr/lib/libc.so.6", &[]);
    write_intel_counters(system, 1);
    assert_eq!(
        fixture.read_values(1),
        [
            "measuring",
            "2 MiB",
            "2000 MHz of 2400 MHz",
            "71°C",
            "measuring"
        ]
    );
    write_intel_counters(&fixture.fake_system, 3);
    assert_eq!(
        fixture.read_values(3),
        ["60%", "2 MiB", "2000 MHz of 2400 MHz", "71°C", "150 W"]
    );
    write_intel_counters(&fixture.fake_system, 4);
    let SensorReport {
        sample, processes, ..
    } = fixture.read_report(4);
    assert_eq!(sample.describe_throttling().unwrap(), "throttled by heat");
    let rows = processes.iter().map(|process| {
        let load = process
            .utilization
            .map(|load| Metric::Load.format_value(load));
        (&*process.name, load, process.driver_libraries.len())
    });
    let expected = [
        ("solver", Some("50%".into()), 1),
        ("desktop", Some("10%".into()), 0),
        ("loaded", None, 1),
    ];
    assert_eq!(rows.collect::<Vec<_>>(), expected);
}

#[test]
fn pauses_polling_to_allow_runtime_suspend() {
    let mut fixture = SensorFixture::with_gpu(
        "amdgpu",
        &[
            ("gpu_busy_percent", "0"),
            ("power/runtime_suspended_time", "0"),
        ],
    );
    assert!(
        (0..9).all(|elapsed_seconds| fixture.read_load(elapsed_seconds) == Ok(0.0)),
        "a GPU that has never been suspended is always polled"
    );
    fixture
        .fake_system
        .write_gpu_files(&[("power/runtime_suspended_time", "5000")]);
    assert!((9..39).all(
        |elapsed_seconds| fixture.read_load(elapsed_seconds) == Err(SensorError::PollingPaused)
    ));
    assert!(
        (39..300).all(|elapsed_seconds| fixture.read_load(elapsed_seconds) == Ok(0.0)),
        "a GPU that stayed active is polled during the cooldown"
    );
    assert_eq!(fixture.read_load(400), Err(SensorError::PollingPaused));
    fixture.has_running_jobs = true;
    assert_eq!(fixture.read_load(401), Ok(0.0));
    fixture
        .fake_system
        .write_gpu_files(&[("power/runtime_status", "suspended")]);
    assert_eq!(
        fixture.read_report(402).sample,
        SensorSample::from_error(SensorError::Suspended)
    );
}

#[test]
fn detects_a_driver_loaded_by_a_long_running_process() {
    let mut fixture = SensorFixture::with_gpu("amdgpu", &[]);
    fixture.fake_system.add_process(10, "notebook", "", &[]);
    assert!(
        (0..100).all(|elapsed_seconds| fixture.read_report(elapsed_seconds).processes.is_empty())
    );
    fixture
        .fake_system
        .write_process_files(10, &[("maps", DRIVER_LIBRARY), ("statm", "99000 5")]);
    assert_eq!(
        fixture.read_report(130).processes[0].driver_libraries,
        [DRIVER_LIBRARY]
    );
}

/// Sets the counters of two sockets to their values after `elapsed_seconds` seconds at 100 W each.
fn write_cpu_counters(system: &FakeSystem, elapsed_seconds: u64) {
    let microjoules = (elapsed_seconds * 100_000_000).to_string();
    for (socket, millidegrees) in [(1, "61000"), (2, "64500")] {
        system.write_sysfs_files(
            &format!("class/hwmon/hwmon{socket}"),
            &[("name", "k10temp"), ("temp1_input", millidegrees)],
        );
        system.write_sysfs_files(
            &format!("class/powercap/intel-rapl:{socket}"),
            &[("name", "package-0"), ("energy_uj", &microjoules)],
        );
    }
    system.write_sysfs_files(
        "devices/system/cpu/cpu0/thermal_throttle",
        &[("package_throttle_count", &elapsed_seconds.to_string())],
    );
}

#[test]
fn combines_readings_of_all_cpu_sockets() {
    let mut fixture = SensorFixture::with_gpu("none", &[]);
    fixture.target = SensorTarget::for_host();
    fixture.fake_system.write_sysfs_files(
        "class/hwmon/hwmon0",
        &[("name", "nvme"), ("temp1_input", "99000")],
    );
    write_cpu_counters(&fixture.fake_system, 1);
    fixture.read_report(1);
    write_cpu_counters(&fixture.fake_system, 2);
    let sample = fixture.read_report(2).sample;
    let values =
        [Metric::Temperature, Metric::Power].map(|metric| sample.get_gauge(metric).unwrap().value);
    assert_eq!(values, [64.5, 200.0]);
    assert_eq!(sample.describe_throttling().unwrap(), "throttled by heat");
}

#[test]
fn reads_rocm_processes_from_kfd_and_counts_gtt_on_an_apu() {
    let mut fixture = SensorFixture::with_gpu(
        "amdgpu",
        &[
            ("mem_info_vram_used", "1073741824"),
            ("mem_info_vram_total", "2147483648"),
            ("mem_info_gtt_used", "3221225472"),
            ("mem_info_gtt_total", "15032385536"),
        ],
    );
    let system = &fixture.fake_system;
    system.write_sysfs_files(
        "class/kfd/kfd",
        &[
            (
                "topology/nodes/0/properties",
                "simd_count 0\nsimd_per_cu 0\ndrm_render_minor 0",
            ),
            (
                "topology/nodes/1/properties",
                "simd_count 8\nsimd_per_cu 4\ndrm_render_minor 128",
            ),
            ("topology/nodes/1/gpu_id", "5"),
            (
                "topology/nodes/2/properties",
                "simd_count 240\nsimd_per_cu 4\ndrm_render_minor 129",
            ),
            ("topology/nodes/2/gpu_id", "7"),
            ("proc/10/vram_7", "4096"),
            ("proc/10/stats_7/cu_occupancy", "45"),
            ("proc/11/vram_5", "4096"),
            ("proc/11/vram_7", "0"),
        ],
    );
    system.add_process(12, "desktop", "", &["renderD129"]);
    let fdinfo = "drm-client-id: 1\ndrm-memory-vram: 1 KiB\ndrm-memory-gtt: 2 KiB";
    system.write_process_files(12, &[("fdinfo/3", fdinfo)]);
    for (has_unified_memory, expected_memory, desktop_bytes) in [
        (false, "1 GiB of 2 GiB", 1024),
        (true, "4 GiB of 16 GiB", 3072),
    ] {
        fixture.target.has_unified_memory = has_unified_memory;
        assert_eq!(fixture.read_values(1)[1], expected_memory);
        let processes = fixture.read_report(1).processes.into_iter();
        assert_eq!(
            Vec::from_iter(processes.map(|process| (
                process.pid,
                process.utilization,
                process.memory_bytes
            ))),
            [
                (10, Some(0.75), Some(4096)),
                (12, None, Some(desktop_bytes))
            ]
        );
    }
}

#[test]
fn prefers_the_sustained_power_limit_of_xe() {
    let mut fixture = SensorFixture::with_gpu(
        "xe",
        &[
            ("hwmon/hwmon2/energy1_input", "0"),
            ("hwmon/hwmon2/power1_max", "190000000"),
            ("hwmon/hwmon2/power1_cap", "380000000"),
        ],
    );
    fixture.read_values(1);
    assert!(fixture.read_values(2)[4].ends_with("of 190 W"));
}

#[test]
fn finds_the_only_gpu_of_a_vendor_without_a_pci_address() {
    const ARM_VENDOR_ID: u32 = 0x13b5;
    for (driver_name, vendor_attribute, vendor_id) in
        [("panthor", "", ARM_VENDOR_ID), ("amdgpu", "0x1002", 0x1002)]
    {
        let mut fixture = SensorFixture::with_gpu(
            driver_name,
            &[
                ("vendor", vendor_attribute),
                ("devfreq/fb000000.gpu/cur_freq", "300000000"),
                ("devfreq/fb000000.gpu/max_freq", "1000000000"),
            ],
        );
        fixture.target.pci_address = None;
        fixture.target.vendor_id = vendor_id;
        let mut add_node_and_read_clock = |name: &str| {
            fixture
                .fake_system
                .write_sysfs_files("class/drm", &[(&format!("{name}/dev"), "")]);
            let link = fixture
                .fake_system
                .root_directory()
                .join(format!("sys/class/drm/{name}/device"));
            crate::os::create_symlink(
                format!("../../../bus/pci/devices/{}", FakeSystem::GPU_ADDRESS),
                link,
            )
            .unwrap();
            fixture.read_values(1)[2].clone()
        };
        assert_eq!(add_node_and_read_clock("renderD129"), "300 MHz of 1000 MHz");
        assert!(add_node_and_read_clock("renderD130").contains("reports no PCI address"));
    }
}
