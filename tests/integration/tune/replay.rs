//! `clscope tune --replay`.

use std::io::Write;

use serde_json::{Map, json};

use crate::common::Machine;
use crate::common::terminal::Terminal;

/// 2,048 configurations with one optimum, of 1 ms. `unused` has no effect.
fn create_cache() -> String {
    let mut entries = Map::new();
    for index in 0..2048_u32 {
        let (width, rows, unused) = (index % 16 + 1, index / 16 % 16 + 1, index / 256);
        let time = match width * rows {
            201.. => json!("RuntimeFailedConfig"),
            _ => json!(1 + width.abs_diff(11) * 4 + rows.abs_diff(5)),
        };
        entries.insert(format!("{width},{rows},{unused}"), json!({ "time": time }));
    }
    let sizes = Vec::from_iter(1..=16);
    json!({
        "tune_params_keys": ["width", "rows", "unused"],
        "tune_params": { "width": sizes, "rows": sizes, "unused": Vec::from_iter(0..8) },
        "cache": entries,
    })
    .to_string()
}

#[test]
fn replay_finds_the_optimum_without_a_device() {
    let machine = Machine::with_drivers(&[]);
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    write!(encoder, "\u{feff}{}", create_cache()).unwrap();
    machine.write_file("cache.json.gz", encoder.finish().unwrap());
    let output =
        machine.run_clscope("tune --replay cache.json.gz --evaluations 50 --seed 3 --json");
    let report = output.parse_json();
    assert_eq!(output.exit_status, 0, "{report}");
    assert_eq!(
        ["evaluations", "best_seconds", "optimum_seconds"].map(|key| report[key].as_f64()),
        [50.0, 0.001, 0.001].map(Some)
    );
    let names = [0, 1, 2].map(|index| report["importance"][index]["parameter"].as_str());
    assert_eq!(names, ["width", "rows", "unused"].map(Some));

    machine.write_file("other.json", "{}");
    let output = machine.run_clscope("tune --replay other.json");
    assert!(output.exit_status == 2 && output.stderr.contains("not a Kernel Tuner cache file"));
    assert_eq!(
        machine
            .run_clscope("tune k.yaml --replay other.json")
            .exit_status,
        2
    );
}

#[test]
fn profile_screen_replays_a_cache_file() {
    let machine = Machine::with_drivers(&[]);
    let cache = json!({
        "tune_params_keys": ["a"],
        "tune_params": { "a": [1, 2] },
        "cache": { "1": { "time": 3 }, "2": { "time": 2 } },
    });
    machine.write_file("cache.json", cache.to_string());
    let mut terminal = Terminal::open(&machine, "", 110, 32);
    terminal.wait_for_text("quit");
    terminal.press_keys("3\x12cache.json\r");
    terminal.wait_for_text("2 of 2 configurations evaluated");
}
