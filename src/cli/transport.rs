//! The options of `clscope bench transport`, and its agreement and export output.

use std::fs;
use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use serde_json::Value;

use super::output::{self, DIM, OutputBuffer, PLAIN, get_outcome_style};
use crate::bench::BenchmarkKind;
use crate::bench::Task;
use crate::bench::state::BenchSection;
use crate::bench::transport::device::TrackingAlgorithm;
use crate::bench::transport::report::{
    DeviceRun, RunComparison, compare_runs, list_skipped_comparisons,
};
use crate::bench::transport::{self, TransportDetail};
use crate::devices::Device;
use crate::outcome::Outcome;

#[derive(Args, Default)]
pub struct TransportArguments {
    /// A built-in phantom: tg195, box, slab, slab-mev or thorax [default: tg195]
    #[arg(long, value_name = "NAME", conflicts_with = "phantom")]
    suite: Option<String>,
    /// A custom phantom file
    #[arg(long, value_name = "FILE.yaml")]
    phantom: Option<PathBuf>,
    /// Run only this tracker, and so no cross-tracker check [default: both]
    #[arg(long, value_name = "NAME")]
    tracker: Option<TrackingAlgorithm>,
    /// The number of photon histories, such as 2e9 [default: calibrated for the device]
    #[arg(long, value_name = "N", value_parser = parse_history_count)]
    histories: Option<u64>,
    /// The random seed. The same seed reproduces a run exactly on one device
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Write each kerma map as .npy and each depth curve as CSV, without overwriting files. In the
    /// TUI, use the export key instead
    #[arg(long, value_name = "DIR")]
    export: Option<PathBuf>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
enum HistoryCountError {
    #[error("expected an integer such as 500000 or 2e9, got `{input}`")]
    NotAnInteger { input: String },
}

fn parse_history_count(input: &str) -> Result<u64, HistoryCountError> {
    let digits = input.replace('_', "");
    if let Ok(count) = digits.parse() {
        return Ok(count);
    }
    match digits.parse::<f64>() {
        Ok(count) if count.fract() == 0.0 && (0.0..u64::MAX as f64).contains(&count) => {
            Ok(count as u64)
        }
        _ => Err(HistoryCountError::NotAnInteger {
            input: input.into(),
        }),
    }
}

fn collect_runs<'a>(section: &'a BenchSection, devices: &'a [Device]) -> Vec<DeviceRun<'a>> {
    let mut runs = Vec::new();
    for device in devices {
        let details = section
            .iter_scores(device.key)
            .filter_map(|score| TransportDetail::from_score_detail(score.detail.as_ref()?));
        runs.extend(details.map(|detail| DeviceRun {
            device_id: &device.id,
            detail,
        }));
    }
    runs
}

pub fn serialize_agreements(section: &BenchSection, devices: &[Device]) -> Vec<Value> {
    compare_runs(&collect_runs(section, devices))
        .iter()
        .map(transport::serialize_comparison)
        .collect()
}

pub fn serialize_skipped_checks(section: &BenchSection, devices: &[Device]) -> Vec<Value> {
    list_skipped_comparisons(&collect_runs(section, devices))
        .iter()
        .map(transport::serialize_skipped_comparison)
        .collect()
}

fn write_comparison(buffer: &mut OutputBuffer, comparison: &RunComparison) {
    let RunComparison {
        run,
        baseline,
        consistency_test: agreement,
    } = comparison;
    let outcome = if agreement.is_consistent() {
        Outcome::Ok
    } else {
        Outcome::Wrong
    };
    let format_run = |run: &DeviceRun| format!("{} {}", run.device_id, run.detail.tracker);
    let description = format!(
        "{}: {} {} {}  ",
        run.detail.phantom_name,
        format_run(run),
        agreement.describe_relation(),
        format_run(baseline)
    );
    buffer.write_line([
        (
            &*format!("{} ", outcome.symbol()),
            get_outcome_style(outcome),
        ),
        (&description, PLAIN),
        (&agreement.to_string(), DIM),
    ]);
}

impl super::bench::BenchmarkArguments for TransportArguments {
    fn plan_section(&self) -> anyhow::Result<BenchSection> {
        let suite = self.suite.clone();
        let phantom = self.phantom.clone();
        let tasks = transport::plan_tasks(&transport::TransportOptions {
            suite_name: suite,
            phantom_path: phantom,
            history_count: self.histories,
            seed: self.seed,
            tracker: self.tracker,
        })?;
        // Report an unwritable directory before a long run, not after it.
        if let Some(directory) = &self.export {
            let write_result =
                fs::create_dir_all(directory).and_then(|()| tempfile::tempfile_in(directory));
            write_result.with_context(|| format!("cannot export to {}", directory.display()))?;
        }
        let requested_name = self
            .phantom
            .as_ref()
            .map(|path| path.display().to_string())
            .or(self.suite.clone());
        let title = requested_name
            .or_else(|| transport::list_suites().into_iter().next())
            .unwrap_or_default();
        Ok(BenchSection::new(
            BenchmarkKind::Transport,
            title,
            tasks.into_iter().map(Task::Transport),
        ))
    }

    fn check_tui_support(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.export.is_none(),
            "--export is not supported in the TUI; use the export key instead"
        );
        Ok(())
    }

    /// Prints the agreement between runs, and exports them. Called after the results are printed.
    fn report_and_export(
        &self,
        results: &BenchSection,
        devices: &[Device],
        is_json: bool,
    ) -> anyhow::Result<()> {
        let runs = collect_runs(results, devices);
        if !is_json {
            let mut page = OutputBuffer::default();
            for comparison in compare_runs(&runs) {
                write_comparison(&mut page, &comparison);
            }
            for skipped in list_skipped_comparisons(&runs) {
                let line = format!(
                    "– {}: cross-tracker check not run: {}",
                    skipped.phantom_name, skipped.reason
                );
                page.write_line([(&*line, DIM)]);
            }
            page.print_to_stdout()?;
        }
        if let Some(directory) = &self.export {
            for run in runs {
                for path in run.detail.export_files(directory, run.device_id)? {
                    output::print_notice(&format!("wrote {}", path.display()));
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_history_counts_in_scientific_notation() {
        assert_eq!(
            ["2e9", "1.5E3", "1_000", "7"].map(parse_history_count),
            [2_000_000_000, 1500, 1000, 7].map(Ok)
        );
        for input in ["1.5", "-1", "1e30", "nan", "inf", ""] {
            assert!(parse_history_count(input).is_err(), "{input}");
        }
    }
}
