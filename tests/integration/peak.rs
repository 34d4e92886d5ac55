//! `clscope bench peak`, and the fractions of peak that other benchmarks show.

use std::fs;

use crate::common::Driver::{Faulty, Oclgrind, Pocl, Rusticl};
use crate::common::load::{CpuLoad, pin_to_one_core};
use crate::common::terminal::Terminal;
use crate::common::{Machine, collect_output};

const CONV_COMMAND: &str = "bench conv --layer channels=8,size=12,filters=16,kernel=3 --batch 1";

#[test]
fn every_subject_has_a_rate_or_is_unsupported() {
    let output =
        Machine::with_drivers(&[Pocl]).run_clscope("bench peak --json --memory-limit 1GiB");
    assert_eq!(output.exit_status, 0, "{}", output.stdout);
    let summarize_result = |result: &serde_json::Value| {
        assert_eq!(
            result["rate"].as_f64().is_some_and(|rate| rate > 0.0),
            result["outcome"] == "ok"
        );
        let unit = result["unit"].as_str().or(result["outcome"].as_str());
        format!("{} {}", result["subject"].as_str().unwrap(), unit.unwrap())
    };
    let mut summaries: Vec<String> = output.list_results().iter().map(summarize_result).collect();
    // Whether real event times are plausible depends on the load. Other tests inject fixed ones.
    let latency = summaries.remove(13);
    assert!(
        ["latency launches/s", "latency unsupported"].contains(&latency.as_str()),
        "{latency}"
    );
    let has_fp16 = Pocl.has_property_item("CL_DEVICE_EXTENSIONS", "cl_khr_fp16");
    let fp16_unit = if has_fp16 { "GFLOP/s" } else { "unsupported" };
    assert_eq!(
        summaries.join(", "),
        format!(
            "fp32 GFLOP/s, fp64 GFLOP/s, fp16 {fp16_unit}, integer GOP/s, tensor unsupported, \
             bandwidth GB/s, local-bandwidth GB/s, upload-pageable GB/s, upload-pinned GB/s, \
             upload-mapped GB/s, download-pageable GB/s, download-pinned GB/s, \
             download-mapped GB/s, round-trip launches/s"
        )
    );
}

#[test]
fn latency_is_queued_to_started_and_round_trip_is_wall_time() {
    // Each launch takes at least 5 ms, and its event is submitted 1 ms, started 4 ms and ended
    // 4.5 ms after it was queued.
    let machine = Machine::with_drivers(&[Faulty("fixed-latency")]);
    let output = machine.run_clscope("bench peak --json --only latency,round-trip");
    let [latency, round_trip] = &output.list_results()[..] else {
        panic!("{}", output.stdout)
    };
    let parse_samples = |result: &serde_json::Value| -> Vec<f64> {
        let samples: Vec<f64> = serde_json::from_value(result["samples"].clone()).unwrap();
        assert_eq!(samples.len(), 200, "{result}");
        let product = result["rate"].as_f64().unwrap() * result["seconds"].as_f64().unwrap();
        assert!((product - 1.0).abs() < 1e-9, "{result}");
        samples
    };
    assert_eq!(
        [&latency["subject"], &latency["clock"]],
        ["latency", "device"],
        "{latency}"
    );
    assert!(
        (latency["seconds"].as_f64().unwrap() - 4e-3).abs() < 1e-9,
        "{latency}"
    );
    assert!(
        parse_samples(latency)
            .iter()
            .all(|seconds| (seconds - 4e-3).abs() < 1e-9)
    );
    assert_eq!(
        [&round_trip["subject"], &round_trip["clock"]],
        ["round-trip", "wall"]
    );
    assert!(
        parse_samples(round_trip)
            .iter()
            .all(|seconds| *seconds >= 5e-3)
    );
}

#[test]
fn latency_is_unsupported_when_event_times_contradict_the_wall_clock() {
    // The events report a wait of 0.1 ms, under 3% of a round trip of at least 5 ms.
    let machine = Machine::with_drivers(&[Faulty("fixed-latency+slow-clock")]);
    let result = machine
        .run_clscope("bench peak --json --only latency")
        .get_result("faulty");
    assert!(
        result["outcome"] == "unsupported" && result["rate"].is_null(),
        "{result}"
    );
}

#[test]
fn variants_are_correct_on_a_simulator_and_a_loop_limited_driver() {
    for (driver, extra_arguments) in [(Oclgrind, ""), (Rusticl, "--only fp32,integer,local")] {
        let output = Machine::with_drivers(&[driver])
            .run_clscope(&format!("bench peak --json {extra_arguments}"));
        assert_eq!(output.exit_status, 0, "{}", output.stdout);
        let results = output.list_results();
        let variants: Vec<_> = results
            .iter()
            .filter_map(|result| result["variants"].as_array())
            .flatten()
            .collect();
        assert!(
            variants.len() >= 5 && variants.iter().all(|variant| variant["outcome"] == "ok"),
            "{variants:?}"
        );
    }
}

#[test]
fn wrong_result_has_no_rate() {
    let line = "bench peak --json --memory-limit 1GiB --only \
        fp32,integer,bandwidth,local,upload-mapped,download-pinned,round";
    let output = Machine::with_drivers(&[Faulty("miscompute")]).run_clscope(line);
    assert_eq!((output.exit_status, output.list_results().len()), (1, 7));
    for result in output.list_results() {
        assert!(
            result["outcome"] == "wrong" && result["rate"].is_null(),
            "{result}"
        );
    }
}

#[test]
fn peaks_are_cached_until_measured_again() {
    // Other tests would disturb a device that runs on the host, whose peaks are then not stored.
    let machine = Machine::with_drivers(&[Faulty("gpu")]);
    let run = |line: &str| {
        let mut command = machine.create_command(&format!("{line} --json"));
        collect_output(
            command
                .env("XDG_CACHE_HOME", machine.resolve_path("cache"))
                .env("POCL_MEMORY_LIMIT", "1"),
        )
        .get_result("faulty")
    };
    let first_result = run(CONV_COMMAND);
    assert_eq!(run(CONV_COMMAND)["peak"], first_result["peak"]);
    assert!(
        first_result["peak_share"].as_f64().unwrap()
            >= 0.999
                * (first_result["rate"].as_f64().unwrap()
                    / first_result["peak"]["fp32"].as_f64().unwrap())
                .min(1.0)
    );

    let remeasured_peak = run("bench peak --only fp32");
    let accumulating = &remeasured_peak["variants"][2];
    assert!(
        accumulating["variant"] == "float-group256-accumulate" && accumulating["outcome"] == "ok",
        "{remeasured_peak}"
    );
    let later_result = run(CONV_COMMAND);
    assert_eq!(
        (
            &later_result["peak"]["fp32"],
            &later_result["peak"]["bandwidth"]
        ),
        (&remeasured_peak["rate"], &first_result["peak"]["bandwidth"])
    );

    for file in fs::read_dir(machine.resolve_path("cache/clscope/peaks")).unwrap() {
        fs::write(file.unwrap().path(), "NaN").unwrap();
    }
    assert!(run(CONV_COMMAND)["peak"]["fp32"].as_f64().unwrap() > 0.0);
}

#[test]
fn disturbed_peak_is_not_cached() {
    let machine = Machine::with_drivers(&[Oclgrind]);
    let _pinned = pin_to_one_core();
    let _load = CpuLoad::start(2);
    let mut command = machine.create_command("bench peak --only fp32 --json");
    let result = collect_output(command.env("XDG_CACHE_HOME", machine.resolve_path("cache")))
        .get_result("oclgrind");
    assert!(
        result["outcome"] == "ok" && result["disturbance"].is_string(),
        "{result}"
    );
    let stored_run = machine.run_clscope("history show last --json").parse_json();
    assert_eq!(
        stored_run["results"][0]["disturbance"],
        result["disturbance"]
    );
    assert!(
        machine.resolve_path("cache/clscope").exists()
            && !machine.resolve_path("cache/clscope/peaks").exists()
    );
}

#[test]
fn unknown_subject_is_a_usage_error() {
    let output = Machine::with_drivers(&[]).run_clscope("bench peak --only bandwith");
    assert!(
        output.exit_status == 2 && output.stderr.contains("did you mean `bandwidth`"),
        "{}",
        output.stderr
    );
}

#[test]
fn cli_and_tui_show_peak_fractions_and_variants() {
    let machine = Machine::with_drivers(&[Oclgrind]);
    let text_output = machine
        .run_clscope(&format!("{CONV_COMMAND} --variants"))
        .stdout;
    assert!(
        text_output.contains("% of peak: ") && text_output.matches("  · ").count() > 1,
        "{text_output}"
    );

    let mut terminal = Terminal::open(&machine, &format!("{CONV_COMMAND} --tui"), 100, 40);
    let screen = terminal.wait_for_text("FLOP/byte");
    assert!(
        screen.contains("% of peak: ") && screen.contains("error ") && !screen.contains("  · "),
        "{screen}"
    );
    terminal.press_keys("V");
    terminal.wait_for_text("  · ");
    terminal.press_keys("Vp");
    terminal.wait_for_screen("the last peak", |screen| {
        screen
            .lines()
            .any(|row| row.contains("round-trip") && row.contains('±'))
    });
    terminal.quit();
    Terminal::open(
        &machine,
        &format!("{CONV_COMMAND} --tui --variants"),
        100,
        40,
    )
    .wait_for_text("  · ");
}
