//! The `--target` option of the commands that only build.

use clap::Args;

use super::CommonOptions;
use crate::target::Target;

#[derive(Args, Clone, Default)]
#[command(about = None, long_about = None)]
pub struct TargetOptions {
    /// Build for a GPU that this machine lacks, such as amd:gfx1100 or intel:dg2 (repeatable)
    #[arg(
        long = "target",
        value_name = "VENDOR:ARCH",
        help_heading = "Drivers and limits"
    )]
    targets: Vec<Target>,
}

/// Which devices a command uses when it has `--target` and no `--device`.
#[derive(Clone, Copy, PartialEq)]
pub enum TargetScope {
    WithDevices,
    OnlyTargets,
}

impl TargetOptions {
    /// Adds these options, which precede the command, to those of a command or of the TUI.
    pub fn apply_leading(&self, common_options: &mut CommonOptions) -> anyhow::Result<()> {
        let Some(scope) = common_options.target_scope else {
            anyhow::ensure!(
                self.targets.is_empty(),
                "--target applies only to build, inspect, reduce, report and the TUI, since a \
                 target cannot run kernels"
            );
            return Ok(());
        };
        common_options.targets = [&self.targets[..], &common_options.targets].concat();
        if scope == TargetScope::OnlyTargets && common_options.devices.is_empty() {
            common_options.devices = common_options
                .targets
                .iter()
                .map(Target::to_string)
                .collect();
        }
        Ok(())
    }

    /// Returns `common_options` for a command that supports targets.
    pub fn extend_options(
        &self,
        common_options: &CommonOptions,
        scope: TargetScope,
    ) -> CommonOptions {
        let mut extended = common_options.clone();
        extended.targets = self.targets.clone();
        extended.target_scope = Some(scope);
        extended
    }
}
