//! Each benchmark's options, and their conversion to sections.

use std::path::Path;

use clap::error::ContextKind;
use clap::{Args, Parser, Subcommand};

use super::registry::{BenchmarkArguments, PromptCommand, plan_default_section};
use crate::bench::state::BenchSection;
use crate::bench::{BenchmarkKind, Task, conv, filter, peak};
use crate::compare::redact::restore_results;
use crate::history::{HistoryStore, Record, read_snapshot};
use crate::text;

pub fn starts_with_benchmark(command_line: &str) -> bool {
    command_line
        .split_whitespace()
        .next()
        .is_some_and(|name| name == "--like" || PromptCommand::has_subcommand(name))
}

/// Plans the sections for a line such as "conv --batch 4". An empty line selects the default run.
pub fn plan_command_line(command_line: &str) -> anyhow::Result<Vec<BenchSection>> {
    let args = shlex::split(command_line)
        .ok_or_else(|| anyhow::anyhow!("unterminated quote in `{command_line}`"))?;
    if args.is_empty() {
        let kinds = BenchmarkKind::ALL.iter().copied();
        return kinds
            .filter(|kind| kind.properties().is_in_default_run)
            .map(plan_default_section)
            .collect();
    }
    if let [flag, run] = &args[..]
        && flag == "--like"
    {
        return plan_repeat(run);
    }
    let command = PromptCommand::try_parse_from(args).map_err(|mut error| {
        // The usage text describes the command line, not the prompt.
        error.remove(ContextKind::Usage);
        anyhow::anyhow!("{}", error.to_string().trim_end())
    })?;
    command.arguments().check_tui_support()?;
    Ok(vec![command.arguments().plan_section()?])
}

/// Plans a repeat of the benchmarks in a saved run or a snapshot.
pub fn plan_repeat(run_name: &str) -> anyhow::Result<Vec<BenchSection>> {
    let record = match Path::new(run_name) {
        path if path.is_file() => read_snapshot(path).map(|record| Record {
            results: restore_results(&record),
            ..record
        }),
        _ => HistoryStore::for_current_user()
            .and_then(|store| store.load_run(store.resolve_existing_run(run_name)?)),
    };
    Ok(BenchSection::plan_repeat(&record?, run_name)?)
}

/// Resolves `last` or a run name to a run id, before saving the new run changes its meaning.
pub fn resolve_run_id(run_name: &str) -> String {
    if Path::new(run_name).is_file() {
        return run_name.into();
    }
    let run =
        HistoryStore::for_current_user().and_then(|store| store.resolve_existing_run(run_name));
    run.map_or(run_name.into(), |run| run.to_string())
}

#[derive(Args, Default)]
pub struct ConvArguments {
    /// A built-in suite of layers, or the path of a YAML file [default: alexnet]
    #[arg(long, value_name = "NAME", conflicts_with = "layers")]
    suite: Option<String>,
    /// One layer: channels=C,size=S,filters=K,kernel=R[,stride=N,pad=N,dilation=N,groups=N]
    /// (repeatable)
    #[arg(long = "layer", value_name = "SHAPE")]
    layers: Vec<String>,
    /// Images per batch [default: calibrated for the device]
    #[arg(long, value_name = "N")]
    batch: Option<usize>,
}

impl BenchmarkArguments for ConvArguments {
    fn plan_section(&self) -> anyhow::Result<BenchSection> {
        let options = conv::ConvOptions {
            suite_name_or_path: self.suite.clone(),
            layer_specs: self.layers.clone(),
            batch_size: self.batch,
        };
        let title = match self.layers.len() {
            0 => self
                .suite
                .clone()
                .or_else(|| conv::list_suites().into_iter().next())
                .unwrap_or_default(),
            count => text::format_count(count, "layer"),
        };
        Ok(BenchSection::new(
            BenchmarkKind::Conv,
            title,
            conv::plan_tasks(&options)?.into_iter().map(Task::Conv),
        ))
    }
}

#[derive(Args, Default)]
pub struct PeakArguments {
    /// Only subjects with this prefix, such as fp32 or upload (repeatable)
    #[arg(long, value_name = "SUBJECT", value_delimiter = ',')]
    only: Vec<String>,
}

impl BenchmarkArguments for PeakArguments {
    fn plan_section(&self) -> anyhow::Result<BenchSection> {
        Ok(BenchSection::new(
            BenchmarkKind::Peak,
            String::new(),
            peak::plan_tasks(&self.only)?.into_iter().map(Task::Peak),
        ))
    }
}

#[derive(Args, Default)]
pub struct FilterArguments {
    /// 2d or separable (repeatable) [default: both]
    #[arg(long = "kind", value_name = "FILTER", value_delimiter = ',')]
    filters: Vec<filter::FilterKind>,
    /// 1080p, 4k or WIDTHxHEIGHT (repeatable) [default: 1080p and 4k]
    #[arg(long = "size", value_name = "SIZE", value_delimiter = ',')]
    sizes: Vec<filter::ImageSize>,
    /// copy, map, or the SVM level coarse, fine or system (repeatable) [default: all]
    #[arg(long = "path", value_name = "PATH", value_delimiter = ',')]
    paths: Vec<filter::MemoryPath>,
}

impl BenchmarkArguments for FilterArguments {
    fn plan_section(&self) -> anyhow::Result<BenchSection> {
        let tasks = filter::plan_tasks(&filter::FilterOptions {
            filter_kinds: self.filters.clone(),
            image_sizes: self.sizes.clone(),
            memory_paths: self.paths.clone(),
        });
        Ok(BenchSection::new(
            BenchmarkKind::Filter,
            String::new(),
            tasks.into_iter().map(Task::Filter),
        ))
    }
}
