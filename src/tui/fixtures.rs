//! Populates `AppState` for screen tests, using the fake runtime.

use std::sync::Arc;
use std::time::Duration;

use super::Tab;
use super::app::App;
use super::fake_runtime::{create_sink, finish_job, send_update, take_commands};
use super::keymap::Keymap;
use crate::app::AppEvent;
use crate::app::AppState;
use crate::bench::job::{BenchJob, BenchReport};
use crate::bench::state::BenchSection;
use crate::bench::{BenchmarkKind, BenchmarkScore, Task, conv};
use crate::build::job::{BuildJob, BuildReport};
use crate::build::{
    BuildArtifact, CompilerOutput, Diagnostic, DiagnosticSeverity, KernelInfo, Source, SourceCode,
    SourceLocation,
};
use crate::config::Settings;
use crate::devices::job::{DescribeDriverJob, DriverReport};
use crate::devices::{DriverListing, PlatformInfo, PropertyValue};
use crate::measure::{ClockSource, Measurement, WorkUnit};
use crate::opencl::DeviceKind::{Cpu, Gpu};
use crate::opencl::LoaderInfo;
use crate::outcome::{Failure, Outcome, Phase};
use crate::profile::job::ProfileJob;
use crate::profile::run::RunResult;
use crate::reduce::task::ReduceEvent;
use crate::reduce::{FailureSignature, ReductionProgress};
use crate::runtime::JobId;
use crate::runtime::JobStatus;
use crate::runtime::JobUpdate;
use crate::runtime::RunMode;
use crate::sensors::{DeviceProcess, Gauge, SensorSample};
use crate::testing::{make_device_info, make_driver, make_job_status};
use crate::verify::Verification;
use crate::watch::FileEvent;
use crate::watch::LoadedFile;

const KERNEL_SOURCE: &str =
    "kernel void smooth(global float *x) {\n\tx[0] += tile[j]; // \x1b[2J\n}\n";

/// Returns the jobs submitted since the last call.
fn take_submitted_jobs(app: &mut App) -> Vec<JobId> {
    take_commands(app).submitted_job_ids
}

/// Creates an app with a GPU, `cpu_count` versions of PoCL, and a crashed driver.
pub fn create_app(cpu_count: usize, tab: Tab) -> App {
    let cpu_devices = (0..cpu_count).map(|index| {
        make_device_info(
            "Portable Computing Language",
            &format!("{}.1", 3 + index),
            Cpu,
            "EPYC",
        )
    });
    let device_infos: Vec<_> = [make_device_info("NVIDIA CUDA", "580.178.04", Gpu, "H100")]
        .into_iter()
        .chain(cpu_devices)
        .collect();
    let drivers = device_infos
        .iter()
        .map(|info| make_driver(&info.get_driver_family()))
        .chain([make_driver("broken")])
        .collect();
    let settings = Settings {
        is_history_enabled: false,
        ..Settings::load_defaults().unwrap()
    };
    let app_state = AppState::new(
        &settings,
        drivers,
        Vec::new(),
        RunMode::Build,
        create_sink(),
    );
    let mut app = App::new(app_state, Keymap::new(&settings.key_bindings).unwrap(), tab);
    let load_jobs = take_submitted_jobs(&mut app);
    for (index, mut info) in device_infos.into_iter().enumerate() {
        let extensions = ["cl_khr_fp64", "cl_khr_fp16"]
            .iter()
            .take(1 + index % 2)
            .map(|name| name.to_string());
        info.properties.0.insert(
            "CL_DEVICE_EXTENSIONS".into(),
            PropertyValue::Names(extensions.collect()).into(),
        );
        info.properties.0.insert(
            "CL_DEVICE_LOCAL_MEM_SIZE".into(),
            PropertyValue::Number(48 << 10).into(),
        );
        let platforms = vec![PlatformInfo {
            properties: info.properties.clone(),
            devices: vec![info],
            listing_error: None,
        }];
        let loader = DriverReport::Loader(Ok(LoaderInfo {
            library_name: "/lib/libOpenCL.so.1".into(),
            properties: Vec::new(),
        }));
        finish_job::<DescribeDriverJob>(
            &mut app,
            load_jobs[index],
            vec![
                loader,
                DriverReport::Listing(DriverListing {
                    library_path: format!("/lib/{index}.so"),
                    platforms,
                }),
            ],
            Ok(()),
        );
    }
    finish_job::<DescribeDriverJob>(
        &mut app,
        load_jobs[cpu_count + 1],
        Vec::new(),
        Err(Failure::new(
            Outcome::Crashed,
            "SIGSEGV while loading the driver",
        )),
    );
    app
}

pub fn create_source() -> Source {
    Source {
        path: "smooth.cl".into(),
        working_directory: "/".into(),
        code: SourceCode::Text(KERNEL_SOURCE.into()),
        options: Default::default(),
        include_directories: vec!["/".into()],
        headers: Default::default(),
        is_self_contained: true,
        linkage: None,
    }
}

/// The first device fails, the second builds and the third hangs.
pub fn add_builds(app: &mut App) -> Arc<Source> {
    let source = Arc::new(create_source());
    app.app_state
        .apply_event(AppEvent::Watch(FileEvent::Saved(LoadedFile {
            path: source.path.clone(),
            sources: Ok(vec![source.clone()]),
            spec: None,
        })));
    let build_jobs = take_submitted_jobs(app);
    let location = SourceLocation {
        file: source.format_name(),
        line: 2,
        column: Some(15),
        source_excerpt: KERNEL_SOURCE.lines().nth(1).map(Into::into),
    };
    let message = "use of undeclared identifier 'j'".to_owned();
    let diagnostics = vec![Diagnostic {
        severity: DiagnosticSeverity::Error,
        location: Some(location),
        message,
        notes: Vec::new(),
    }];
    finish_job::<BuildJob>(
        app,
        build_jobs[0],
        vec![BuildReport::Compiled(CompilerOutput {
            log: "raw".into(),
            diagnostics,
        })],
        Err(Failure::failed("")),
    );
    let arguments = vec!["global float *x".into()];
    let kernel = KernelInfo {
        name: "smooth".into(),
        argument_declarations: arguments,
        vector_width: Some(16),
        private_bytes: Some(64),
        ..Default::default()
    };
    finish_job::<BuildJob>(
        app,
        build_jobs[1],
        vec![BuildReport::Artifact(BuildArtifact {
            binary: Vec::new(),
            launch_seconds: None,
            kernels: vec![kernel],
            binary_bytes: 93 << 10,
            binary_text: None,
        })],
        Ok(()),
    );
    for step in 0..=142 {
        let sample = Some((1.0, (67 + step) << 20));
        send_update(
            app,
            build_jobs[2],
            JobUpdate::StatusChanged(JobStatus {
                usage_sample: sample,
                ..make_job_status(step as f64 / 10.0)
            }),
        );
    }
    source
}

/// The first device has two results, the second has one wrong of two, and the third is running.
pub fn add_bench_results(app: &mut App) {
    let tasks = conv::plan_tasks(&conv::ConvOptions::default())
        .unwrap()
        .into_iter()
        .take(2)
        .map(Task::Conv);
    app.app_state.benches_mut().start_benchmark(
        BenchSection::new(BenchmarkKind::Conv, "alexnet".into(), tasks).without_peak_rates(),
        None,
    );
    let run_jobs = take_submitted_jobs(app);
    let create_measurement = |seconds| {
        Ok(Measurement {
            sample_seconds: vec![seconds],
            work_amount: 1e11,
            unit: WorkUnit::Flop,
            clock: ClockSource::Device,
        })
    };
    for (index, result) in [
        create_measurement(0.1),
        create_measurement(0.125),
        create_measurement(0.4),
        Err(Failure::wrong("the error is 2e-2")),
    ]
    .into_iter()
    .enumerate()
    {
        let base_score =
            BenchmarkScore::from_failure(format!("conv{}", index % 2 + 1), Failure::failed(""));
        let disturbance = (index == 1).then(|| "throttled by heat".into());
        let score = BenchmarkScore {
            result,
            disturbance,
            size_label: "batch 10".into(),
            variant_name: "tile".into(),
            ..base_score
        };
        finish_job::<BenchJob>(
            app,
            run_jobs[index],
            vec![BenchReport::Score(score.into())],
            Ok(()),
        );
    }
    send_update(
        app,
        run_jobs[4],
        JobUpdate::StatusChanged(JobStatus {
            phase: Phase::Run,
            ..make_job_status(1.0)
        }),
    );
}

/// The GPU awaits confirmation, one CPU has a measurement, and the other a wrong result.
pub fn add_profile_results(app: &mut App) {
    let path = std::path::Path::new("assets/examples/scale.yaml");
    app.app_state.watch_mut().state.should_run_specs = true;
    app.app_state.take_commands();
    let load_options = crate::watch::LoadOptions {
        option_sets: vec![Default::default()],
        parameter_values: Vec::new(),
    };
    let loaded = crate::watch::load_files(&[path.into()], &load_options).remove(0);
    app.app_state
        .apply_event(AppEvent::Watch(FileEvent::Saved(loaded)));
    let run_jobs = take_submitted_jobs(app);
    let samples = (0..40)
        .map(|index| 1e-3 + f64::from(index % 7 * (index % 3)) * 1e-5)
        .collect();
    let measurement = Some(Measurement {
        sample_seconds: samples,
        work_amount: 1e6,
        unit: WorkUnit::Flop,
        clock: ClockSource::Device,
    });
    let verification = Verification {
        max_error: Some(Default::default()),
        unverified_reason: None,
    };
    let valid_result = RunResult {
        measurement,
        verification,
        printf_output: "x = 1\x1b[2J".into(),
        ..RunResult::default()
    };
    let wrong_result = RunResult {
        failure: Some(Failure::wrong("y[3] is 0, not 2")),
        ..RunResult::default()
    };
    for (job, run_result) in run_jobs.into_iter().zip([valid_result, wrong_result]) {
        finish_job::<ProfileJob>(app, job, vec![run_result.into()], Ok(()));
    }
}

/// Twenty readings, in which the GPU temperature rises until it is throttled.
pub fn add_sensor_readings(app: &mut App) {
    app.app_state
        .sensors_mut()
        .request_readings(Duration::from_secs(1), true, false);
    for step in (1..=20).map(f64::from) {
        let create_gauge = |value, limit| Gauge::from_readings(Ok(value), Ok(limit));
        let mut cpu = SensorSample::from_error(crate::sensors::SensorError::NoSensor);
        cpu.gauges[0] = create_gauge(step % 5.0 / 5.0, 1.0);
        cpu.gauges[1] = create_gauge(8e9, 32e9);
        let gauges = [
            (step / 20.0, 1.0),
            (3e10, 8e10),
            (1980.0 - step, 1980.0),
            (40.0 + 2.0 * step, 90.0),
            (35.0 * step, 700.0),
        ];
        let gpu = SensorSample {
            gauges: gauges.map(|(value, limit)| create_gauge(value, limit)),
            throttle_reasons: Ok(vec!["power".into()]),
        };
        let process = DeviceProcess {
            pid: 77,
            name: "train\x1b[2J".into(),
            utilization: Some(0.9),
            ..DeviceProcess::default()
        };
        let create_report = |(hardware, sample): (&str, _)| crate::sensors::SensorReport {
            hardware_id: hardware.into(),
            cpu_model_name: None,
            sample,
            processes: vec![process.clone()],
        };
        app.app_state
            .apply_event(AppEvent::Sensors(crate::sensors::state::SensorEvent(
                [("host", cpu), ("H100", gpu)].map(create_report).into(),
            )));
    }
}

/// Starts reducing `source` on the first device, and reports progress.
pub fn add_reduction(app: &mut App, source: Arc<Source>) {
    let target = app.app_state.inventory().devices[0].key;
    app.app_state
        .reductions_mut()
        .start_reduction(source, target, None)
        .unwrap();
    let progress = ReductionProgress {
        source_text: KERNEL_SOURCE.into(),
        failure_signature: Some(FailureSignature::Hang(Phase::Compile)),
        ..ReductionProgress::default()
    };
    app.app_state
        .apply_event(AppEvent::Reduce(ReduceEvent::Progress(progress)));
}
