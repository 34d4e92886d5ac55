//! Each benchmark's subcommand, for the command line and for the TUI's prompt.

use clap::{Args, Parser, Subcommand};

use super::options::{ConvArguments, FilterArguments, PeakArguments};
use crate::bench::BenchmarkKind;
use crate::bench::state::BenchSection;
use crate::cli::CommonOptions;
use crate::cli::transport::TransportArguments;
use crate::devices::Device;

/// The options of one benchmark.
pub trait BenchmarkArguments {
    fn plan_section(&self) -> anyhow::Result<BenchSection>;

    /// Rejects the options that only the command line supports.
    fn check_tui_support(&self) -> anyhow::Result<()> {
        Ok(())
    }

    /// Prints or writes what follows the results on the command line.
    fn report_and_export(
        &self,
        _results: &BenchSection,
        _devices: &[Device],
        _is_json: bool,
    ) -> anyhow::Result<()> {
        Ok(())
    }
}

#[derive(Args)]
pub struct WithCommonOptions<T: Args> {
    #[command(flatten)]
    specific: T,
    #[command(flatten)]
    common: CommonOptions,
}

/// Each entry is a help line, a `BenchmarkKind` variant and its options. A kind without an entry
/// does not compile.
macro_rules! define_subcommands {
    ($($(#[$help:meta])* $kind:ident => $arguments:ty,)*) => {
        #[derive(Subcommand)]
        pub enum BenchmarkCommand {
            $($(#[$help])* $kind(WithCommonOptions<$arguments>),)*
        }

        impl BenchmarkCommand {
            pub fn arguments(&self) -> &dyn BenchmarkArguments {
                match self {
                    $(Self::$kind(options) => &options.specific,)*
                }
            }

            pub fn common_options(&self) -> &CommonOptions {
                match self {
                    $(Self::$kind(options) => &options.common,)*
                }
            }
        }

        /// The grammar of the TUI prompt: the command line without driver and limit options.
        #[derive(Parser)]
        #[command(no_binary_name = true, disable_help_flag = true, disable_help_subcommand = true)]
        pub enum PromptCommand {
            $($kind($arguments),)*
        }

        impl PromptCommand {
            pub fn arguments(&self) -> &dyn BenchmarkArguments {
                match self {
                    $(Self::$kind(arguments) => arguments,)*
                }
            }
        }

        pub fn plan_default_section(kind: BenchmarkKind) -> anyhow::Result<BenchSection> {
            match kind {
                $(BenchmarkKind::$kind => <$arguments>::default().plan_section(),)*
            }
        }
    };
}

define_subcommands! {
    /// Forward 2D convolution, in GFLOP/s
    Conv => ConvArguments,
    /// Monte Carlo photon transport, in histories per second
    Transport => TransportArguments,
    /// Peak rates: arithmetic, bandwidth, transfers and launch latency
    Peak => PeakArguments,
    /// An image filter through copies, maps and shared virtual memory
    Filter => FilterArguments,
}
