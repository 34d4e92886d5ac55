//! The table of times against targets that every benchmark prints.

#![allow(dead_code)]

use std::time::Instant;

pub fn measure_milliseconds(operation: impl FnOnce()) -> f64 {
    let started_at = Instant::now();
    operation();
    started_at.elapsed().as_secs_f64() * 1e3
}

pub fn compute_quantile(samples: &[f64], fraction: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * fraction).round() as usize]
}

/// Prints a row, and returns whether the median meets the target.
pub fn print_row(description: &str, samples: &[f64], target: f64) -> bool {
    let median = compute_quantile(samples, 0.5);
    let p95 = compute_quantile(samples, 0.95);
    let verdict = if median <= target { "met" } else { "MISSED" };
    println!("{description:<58} {median:>8.1} {p95:>8.1} {target:>8.1}  {verdict}");
    median <= target
}

pub fn print_heading() {
    println!(
        "{:<58} {:>8} {:>8} {:>8}",
        "milliseconds", "median", "95%", "target"
    );
}

/// A field of a process's status, such as `VmRSS`.
pub fn read_memory_megabytes(pid: u32, field_name: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status
        .split_once(field_name)
        .unwrap()
        .1
        .split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<f64>()
        .unwrap()
        * 1024e-6
}
