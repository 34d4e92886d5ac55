//! Tests the Doctor screen and its state with synthetic events.

use crate::doctor::job::{ProbeJob, ProbeReport, ProbeStep};
use crate::doctor::probe::{AdvertisedFeature, FEATURES, Feature, PartitionMode, ProbeResult};
use crate::doctor::task::{DiagnosisStep, DiagnosisTask};
use crate::doctor::{DoctorReport, Finding, Severity};
use crate::opencl::DeviceKind::Cpu;
use crate::outcome::{Failure, Outcome};
use crate::tui::app::App;
use crate::tui::fake_runtime::{apply_events, finish_job, get_job_parameters, take_commands};
use crate::tui::fixtures::create_app;
use crate::tui::screen::Tab;
use crate::tui::testing::{press_keys, render_body, render_screen};

/// Simulates the runtime until no command is pending. `get_probe_result` returns `None` for a probe
/// that never finishes. `Outcome::Failed` simulates a build error.
fn simulate_runtime(
    app: &mut App,
    get_probe_result: impl Fn(&str, Feature) -> Option<Result<(), Failure>>,
) {
    let is_advertised = |feature| !matches!(feature, Feature::FissionExt(_) | Feature::Pipes);
    loop {
        let batch = take_commands(app);
        if batch.submitted_job_ids.is_empty()
            && batch.cancelled_job_ids.is_empty()
            && batch.spawned_tasks.is_empty()
        {
            return;
        }
        for (_, sink) in batch
            .spawned_tasks
            .iter()
            .filter_map(|task| task.downcast::<DiagnosisTask>())
        {
            let crlf = Finding::new(Severity::Error, "icd-crlf", "a.icd has CRLF line ends.");
            let crlf = crlf
                .with_evidence(["it holds \x1b[2J".into()])
                .with_comment("Write it again:")
                .with_command("echo liba.so > a.icd");
            let note = Finding::new(Severity::Note, "note", "rusticl has no device.")
                .with_command("export RUSTICL_ENABLE=1");
            let report = DoctorReport {
                findings: vec![note, crlf],
                ..Default::default()
            };
            sink.send(DiagnosisStep::SystemChecked(report.into()));
            sink.send(DiagnosisStep::Finished(Vec::new()));
            apply_events(app);
        }
        for id in batch.submitted_job_ids {
            let (job, driver) = get_job_parameters::<ProbeJob>(id);
            match job.step {
                ProbeStep::ListAdvertisedFeatures => {
                    let advertise_feature = |(feature, _, _)| AdvertisedFeature {
                        feature,
                        unsupported_reason: (!is_advertised(feature)).then(|| "no".into()),
                    };
                    finish_job::<ProbeJob>(
                        app,
                        id,
                        vec![ProbeReport::AdvertisedFeatures(
                            FEATURES.map(advertise_feature).into(),
                        )],
                        Ok(()),
                    );
                }
                ProbeStep::TestFeature { feature, .. } => {
                    let probe_result = ProbeResult {
                        message: String::new(),
                        sub_devices: vec![crate::testing::make_device_info("", "", Cpu, ""); 2],
                    };
                    if let Some(result) = get_probe_result(&driver, feature) {
                        let report = match &result {
                            Err(failure) if failure.outcome == Outcome::Failed => {
                                ProbeReport::CompilerError(failure.message.clone())
                            }
                            _ => ProbeReport::Passed(probe_result),
                        };
                        finish_job::<ProbeJob>(app, id, vec![report], result);
                    }
                }
            }
        }
        for id in batch.cancelled_job_ids {
            finish_job::<ProbeJob>(app, id, Vec::new(), Err(Failure::cancelled()));
        }
    }
}

pub fn create_diagnosed_app(cpu_count: usize) -> App {
    let mut app = create_app(cpu_count, Tab::Devices);
    press_keys(&mut app, "6");
    simulate_runtime(&mut app, |driver, feature| match feature {
        Feature::SvmFine if driver.contains("nvidia") => Some(Err(Failure::new(
            Outcome::Crashed,
            "SIGSEGV while launching",
        ))),
        Feature::Fission(PartitionMode::Counts) if driver.contains("pocl") => None,
        _ => Some(Ok(())),
    });
    app
}

#[test]
fn layout_adapts_to_terminal_width() {
    let mut app = create_diagnosed_app(1);
    assert!(render_screen(&app, 120, 24).contains("Doctor]✗2"));
    insta::assert_snapshot!("narrow", render_body(&app, 80, 24));
    press_keys(&mut app, "lljj");
    insta::assert_snapshot!("wide", render_body(&app, 140, 28));
}

#[test]
fn cancelling_one_probe_continues_the_others() {
    let mut app = create_diagnosed_app(1);
    press_keys(&mut app, "lllx");
    simulate_runtime(&mut app, |_, _| Some(Ok(())));
    let probes = app.app_state.doctor().list_finished_probes();
    let cancelled: Vec<_> = probes
        .iter()
        .filter(|probe| probe.outcome == Outcome::Cancelled)
        .map(|probe| &probe.feature_name)
        .collect();
    assert_eq!(
        (probes.len(), cancelled),
        (2 * FEATURES.len(), vec![&"fission-counts".to_owned()])
    );
    assert!(!app.app_state.doctor().is_busy());
}

#[test]
fn trivial_kernel_timeout_skips_remaining_probes() {
    let mut app = create_app(0, Tab::Devices);
    press_keys(&mut app, "6");
    simulate_runtime(&mut app, |_, feature| {
        (feature == Feature::Kernel)
            .then(|| Err(Failure::new(Outcome::TimedOut, "still compiling")))
    });
    assert!(!app.app_state.doctor().is_busy());
    assert!(
        app.app_state
            .doctor()
            .list_findings()
            .iter()
            .any(|finding| finding.code == "device-cannot-run")
    );
}

#[test]
fn libclc_hint_requires_evidence_from_the_driver() {
    for (outcome, is_hint_expected) in [(Outcome::Failed, true), (Outcome::Crashed, false)] {
        let mut app = create_app(0, Tab::Devices);
        press_keys(&mut app, "6");
        simulate_runtime(&mut app, |_, _| Some(Err(Failure::new(outcome, "libclc"))));
        let findings = app.app_state.doctor().list_findings();
        let finding = findings
            .iter()
            .find(|finding| finding.code == "device-cannot-run")
            .unwrap();
        assert_eq!(
            finding.fix.contains("libclc"),
            is_hint_expected,
            "{outcome}"
        );
    }
}

#[test]
fn renders_every_size_without_control_characters() {
    for cpu_count in [0, 15] {
        let mut app = create_diagnosed_app(cpu_count);
        for keys in ["", "G", "l", "lG", "llllllllll", "z", "\r", "1jj"] {
            press_keys(&mut app, keys);
            for (width, height) in [0, 1, 5, 24, 80, 130, 200]
                .into_iter()
                .flat_map(|width| [0, 1, 3, 5, 12, 50].map(|height| (width, height)))
            {
                assert!(
                    !render_screen(&app, width, height).contains('\x1b'),
                    "{keys} at {width}x{height}"
                );
            }
        }
    }
}
