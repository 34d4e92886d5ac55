//! `clscope tune --replay`.

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use clap::builder::RangedU64ValueParser;

use super::output::{self, OutputBuffer, PLAIN};
use super::{CommonOptions, EXIT_FAILURE};
use crate::tune::replay::{DEFAULT_EVALUATION_COUNT, RecordedSpace};

/// The arguments of `tune` that need a spec or a device.
const SPEC_ARGUMENTS: [&str; 12] = [
    "spec",
    "vary",
    "objective",
    "write",
    "header",
    "row",
    "budget",
    "exhaustive",
    "restart",
    "top",
    "heat_map",
    "csv",
];

#[derive(Args)]
pub struct ReplayArguments {
    /// Run the search over the times in this Kernel Tuner cache file, with no spec or device
    #[arg(long, value_name = "CACHE.json[.gz]", conflicts_with_all = SPEC_ARGUMENTS)]
    replay: Option<PathBuf>,
    /// The number of configurations that --replay evaluates
    #[arg(long, value_name = "N", default_value_t = DEFAULT_EVALUATION_COUNT, conflicts_with = "spec")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    evaluations: usize,
    /// The seed of --replay's random choices
    #[arg(long, value_name = "S", default_value_t = 0, conflicts_with = "spec")]
    seed: u64,
}

pub fn run_command(
    arguments: &ReplayArguments,
    common_options: &CommonOptions,
) -> anyhow::Result<u8> {
    let path =
        (arguments.replay.as_ref()).context("tune needs SPEC.yaml or --replay CACHE.json")?;
    let space = RecordedSpace::read_file(path)?;
    let report = space.replay_search(arguments.evaluations, arguments.seed);
    if common_options.json {
        output::print_json(report.to_json())?;
    } else {
        let mut page = OutputBuffer::default();
        for line in report.format_lines() {
            page.write_line([(line.as_str(), PLAIN)]);
        }
        page.print_to_stdout()?;
    }
    Ok(if report.has_result() { 0 } else { EXIT_FAILURE })
}
