use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use super::*;
use crate::outcome::{Outcome, Phase};
use crate::runtime::CancellationCheck;

const KERNEL_BUILD_SECONDS: f64 = 0.25;

/// Maps a source, its CPU limit in seconds and the build's index to an outcome.
type FakeDevice = fn(&str, f64, usize) -> Outcome;

struct FakeCandidateBuilder<'a> {
    devices: &'a [FakeDevice],
    build_count: AtomicUsize,
}

impl CandidateBuilder for FakeCandidateBuilder<'_> {
    fn device_count(&self) -> usize {
        self.devices.len()
    }

    fn measure_trivial_kernel_time(&self, _: CancellationCheck) -> Duration {
        Duration::from_secs_f64(KERNEL_BUILD_SECONDS)
    }

    fn build_in_new_process(
        &self,
        text: &str,
        limit: Option<Duration>,
        is_cancelled: CancellationCheck,
    ) -> BuildAttempt {
        self.build_source(0, text, limit, is_cancelled)
    }

    fn build_source(
        &self,
        device: usize,
        text: &str,
        limit: Option<Duration>,
        _: CancellationCheck,
    ) -> BuildAttempt {
        let outcome = self.devices[device](
            text,
            limit.map_or(60.0, |limit| limit.as_secs_f64()),
            self.build_count.fetch_add(1, Relaxed),
        );
        BuildAttempt {
            outcome,
            phase: Phase::GenerateCode,
            signal_name: None,
            error_message: String::new(),
            duration_seconds: device as f64 / 100.0,
        }
    }
}

fn run_reducer(devices: &[FakeDevice], text: &str) -> (ReductionOutcome, String) {
    let last_progress = Mutex::new(ReductionProgress::default());
    let report = |progress| *last_progress.lock().unwrap() = progress;
    let compilers = FakeCandidateBuilder {
        devices,
        build_count: AtomicUsize::new(0),
    };
    let reducer = Reducer {
        candidate_builder: &compilers,
        thread_count: 1,
        build_timeout: Duration::from_secs(60),
        is_cancelled: &|| false,
        report_progress: &report,
    };
    (
        reducer.reduce_source(text),
        last_progress
            .into_inner()
            .unwrap()
            .source_text
            .split_whitespace()
            .collect(),
    )
}

fn fail_if(condition: bool, outcome: Outcome) -> Outcome {
    if condition { outcome } else { Outcome::Ok }
}

const TEST_SOURCE: &str =
    "kernel void a() { one; }\nkernel void b() { two; if (x) { trigger; required; } three; }\n";

#[test]
fn result_builds_on_every_reference_device() {
    let crashing_device = |text: &str, _, _| fail_if(text.contains("trigger"), Outcome::Crashed);
    assert_eq!(
        run_reducer(&[crashing_device], TEST_SOURCE),
        (
            ReductionOutcome::Confirmed,
            "kernelvoidb(){trigger;}".into()
        )
    );
    let devices = [
        crashing_device,
        |_: &str, _, _| Outcome::Ok,
        |text: &str, _, _| fail_if(!text.contains("required"), Outcome::Failed),
    ];
    assert_eq!(
        run_reducer(&devices, TEST_SOURCE).1,
        "kernelvoidb(){trigger;required;}"
    );
}

#[test]
fn reduces_an_intermittent_crash() {
    let intermittent_device = |text: &str, _, build_index: usize| {
        fail_if(
            text.contains("trigger") && build_index % 3 == 2,
            Outcome::Crashed,
        )
    };
    assert_eq!(
        run_reducer(&[intermittent_device], TEST_SOURCE),
        (
            ReductionOutcome::Confirmed,
            "kernelvoidb(){trigger;}".into()
        )
    );
}

#[test]
fn distinguishes_a_slow_build_from_a_hang() {
    // Each statement triples the time, so four take 81 s and three take 27 s.
    let exponential_device = |text: &str, limit, _| {
        fail_if(
            3f64.powi(text.matches("heavy").count() as i32) > limit,
            Outcome::TimedOut,
        )
    };
    let (verdict, text) = run_reducer(
        &[exponential_device],
        "kernel void k() { heavy_a; x; heavy_b; heavy_c; y; heavy_d; heavy_e; heavy_f; }",
    );
    assert!(
        verdict == ReductionOutcome::Confirmed && text.matches("heavy").count() >= 4,
        "{text}"
    );
    assert_eq!(
        run_reducer(
            &[exponential_device],
            "kernel void k() { heavy_a; heavy_b; heavy_c; }"
        )
        .0,
        ReductionOutcome::NoFailure
    );
}

#[test]
fn cpu_limit_scales_with_the_kernel_count() {
    let hanging_device = |text: &str, limit: f64, _| {
        let is_slow = text.matches("kernel").count() as f64 * KERNEL_BUILD_SECONDS > limit;
        assert!(!is_slow, "{limit} s is too short for {text}");
        fail_if(text.contains("trigger"), Outcome::TimedOut)
    };
    let source = "kernel void a() {}\n".repeat(30) + TEST_SOURCE;
    assert_eq!(
        run_reducer(&[hanging_device], &source),
        (
            ReductionOutcome::Confirmed,
            "kernelvoidb(){trigger;}".into()
        )
    );
}

#[test]
fn does_not_reduce_a_source_that_builds() {
    assert_eq!(
        run_reducer(&[|_, _, _| Outcome::Ok], TEST_SOURCE).0,
        ReductionOutcome::NoFailure
    );
}
