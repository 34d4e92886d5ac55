//! Tests of the Trace screen with a synthetic recording.

use std::sync::Arc;

use crossterm::event::{KeyModifiers, MouseButton, MouseEvent, MouseEventKind};

use crate::build::{BuildOptions, CompilerOutput};
use crate::trace::wire::{
    BuildStep, CompileStage, LaunchArgument, LaunchGeometry, ParameterInfo, ProgramOrigin,
    SeriesKey,
};
use crate::trace::{ActiveStage, SavedSource, TraceLaunch, TracedBuild, TracedDevice};
use crate::tui::app::App;
use crate::tui::fixtures::create_app;
use crate::tui::screen::Tab;
use crate::tui::testing::{press_keys, render_body, render_screen};

fn create_build(title: &str, start_seconds: f64, status_code: i32, log: &str) -> TracedBuild {
    let options = "-D TILE=16";
    TracedBuild {
        title: title.into(),
        build_step: BuildStep::Build,
        program_origin: ProgramOrigin::Source,
        source_hash: 0,
        build_options: options.into(),
        process_id: 1,
        device_index: Some(0),
        saved_source: Ok(SavedSource {
            path: format!("/traced/{title}.cl").into(),
            build_options: BuildOptions::parse(options).unwrap(),
            linkage: None,
        }),
        started_at: start_seconds,
        status_and_duration: Some((status_code, 0.8)),
        deferred_seconds: 0.0,
        compiler_output: Arc::new(CompilerOutput::from_external_log(log, None)),
        active_stage: None,
        interruption: None,
        stack_profile: None,
    }
}

/// Two kernels have run, one build has failed, and another hangs.
pub fn create_traced_app() -> App {
    let mut app = create_app(1, Tab::Trace);
    let launch = TraceLaunch {
        command_args: vec!["./train".into(), "two words".into()],
        ..TraceLaunch::default()
    };
    app.app_state
        .trace_mut()
        .start_trace(launch, Vec::new(), true)
        .unwrap();
    let mut recording = app.app_state.trace().recording().unwrap();
    recording.elapsed_seconds = 20.0;
    recording.loader_paths.insert("/lib/libOpenCL.so.1".into());
    let [name, platform, driver_version, library] =
        ["H100", "NVIDIA CUDA", "580.178.04", "/lib/0.so"].map(Into::into);
    recording.devices.insert(TracedDevice {
        name,
        platform_name: platform,
        driver_version,
        library_path: library,
        type_bits: 4,
        index_in_platform: 0,
    });
    let active_stage = Some(ActiveStage {
        compile_stage: CompileStage::FirstLaunch {
            kernel: "smooth".into(),
        },
        started_at: 13.0,
    });
    let failed_build = create_build(
        "tally",
        1.0,
        -11,
        "error: undefined reference to `_Z12atom_cmpxchgPVU3AS1mmm()'",
    );
    recording.builds = vec![
        create_build("gemm", 0.0, 0, ""),
        failed_build,
        TracedBuild {
            active_stage,
            ..create_build("smooth", 12.0, 0, "")
        },
    ];
    let create_kernel_key = |name: &str| SeriesKey::Kernel {
        name: name.into(),
        device: 0,
    };
    let write = SeriesKey::Transfer {
        name: "write".into(),
        device: 0,
    };
    for (key, count, seconds, bytes) in [
        (create_kernel_key("gemm"), 100, 0.06, 0),
        (create_kernel_key("relu\x1b[2J"), 1000, 2e-4, 0),
        (write, 2, 0.5, 1 << 30),
    ] {
        let series = recording.series.entry(key).or_default();
        series.command_count = count;
        series.timed_count = count;
        series.total_seconds = seconds * count as f64;
        series.byte_count = bytes;
        for index in 0..count {
            series.add_sample(seconds);
            series
                .timeline
                .add_interval(2.0 + 10.0 * index as f64 / count as f64, seconds);
        }
    }
    let geometry = LaunchGeometry {
        global_size: vec![1024, 512],
        local_size: vec![16, 16],
        ..LaunchGeometry::default()
    };
    let arguments = vec![
        LaunchArgument::Buffer {
            size_bytes: 2 << 20,
        },
        LaunchArgument::Value {
            bytes: 0.5f32.to_le_bytes().into(),
        },
    ];
    let parameters = ["c\x1b", "alpha"].map(|name| ParameterInfo {
        name: name.into(),
        ..ParameterInfo::default()
    });
    let shapes = &mut recording.series[0].shapes;
    shapes.register_shape(geometry, arguments, parameters.into());
    let shape = shapes.get_mut(0).unwrap();
    (shape.launch_count, shape.total_seconds) = (100, 6.0);
    let failure = SeriesKey::Failure {
        call: "clCreateKernel".into(),
        code: -45,
        detail: "tally".into(),
    };
    recording.series.entry(failure).or_default().command_count = 2;
    recording.memory_usage.allocated_bytes = 1 << 30;
    recording.memory_usage.peak_bytes = 3 << 30;
    recording
        .program_output
        .append_bytes(b"kernel not found\r\n\x1b[31mepoch\x1b[0m\t1\x07");
    drop(recording);
    app
}

#[test]
fn selects_hung_build_automatically() {
    let mut app = create_traced_app();
    insta::assert_snapshot!("narrow", render_body(&app, 80, 24));
    press_keys(&mut app, "n");
    insta::assert_snapshot!("wide", render_body(&app, 160, 30));
}

#[test]
fn sending_source_preserves_options_of_watched_files() {
    let mut app = create_traced_app();
    press_keys(&mut app, "B");
    assert_eq!(
        app.app_state.builds().common_options.to_string(),
        "-D TILE=16"
    );

    let mut app = create_traced_app();
    app.app_state
        .watch_mut()
        .state
        .path_arguments
        .push("own.cl".into());
    press_keys(&mut app, "B");
    assert_eq!(
        (app.active_tab, &app.app_state.builds().common_options),
        (Tab::Builds, &BuildOptions::default())
    );
    assert!(
        app.app_state
            .builds()
            .files
            .contains_key(std::path::Path::new("/traced/smooth.cl"))
    );
}

#[test]
fn click_focuses_pane() {
    let mut app = create_traced_app();
    let screen_text = render_screen(&app, 80, 24);
    let row = screen_text
        .lines()
        .position(|row| row.starts_with("╭ kernels"))
        .unwrap() as u16;
    let click = MouseEvent {
        kind: MouseEventKind::Down(MouseButton::Left),
        column: 3,
        row,
        modifiers: KeyModifiers::NONE,
    };
    app.handle_input(&crossterm::event::Event::Mouse(click));
    assert!(render_screen(&app, 80, 24).contains("┏ kernels"));
}

#[test]
fn capture_key_prompts_for_the_selected_kernel_only() {
    let mut app = create_traced_app();
    press_keys(&mut app, "ljK");
    assert!(render_screen(&app, 100, 30).contains("capture the next launch of relu"));

    let mut app = create_traced_app();
    press_keys(&mut app, "lGK");
    assert!(render_screen(&app, 100, 30).contains("Select a kernel to capture."));
}

#[test]
fn rejects_rerun_while_program_is_running() {
    let mut app = create_traced_app();
    app.app_state.take_commands();
    press_keys(&mut app, "r");
    assert!(
        crate::tui::fake_runtime::take_commands(&mut app)
            .spawned_tasks
            .is_empty()
    );
    assert!(render_screen(&app, 80, 24).contains("still running"));
}

#[test]
fn renders_all_panes_at_all_sizes_without_control_characters() {
    let mut app = create_traced_app();
    for keys in ["", "n", "z", "loo", "lkkgG", "l", "lk", "z/relu\r"] {
        press_keys(&mut app, keys);
        for width in [0, 1, 3, 5, 9, 20, 37, 80, 200] {
            for height in [0, 1, 2, 3, 5, 9, 12, 24, 50] {
                assert!(
                    !render_screen(&app, width, height).contains(['\x1b', '\t', '\x07']),
                    "{keys} at {width}x{height}"
                );
            }
        }
    }
}
