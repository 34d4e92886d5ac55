//! Offline compilers, which build for a GPU that the machine lacks: AMD's comgr and Intel's ocloc.
//!
//! The main process parses a [`Target`] and finds its compiler's library. Only a worker loads it.

mod amd;
pub mod comgr;
mod compiler;
mod intel;
mod library;
mod locate;
pub mod metadata;
mod ocloc;

use std::fmt;
use std::str::FromStr;

pub use compiler::{CompilationUnit, CompilerDescription, OfflineCompiler, OfflineEvent};
pub use locate::{CompilerPaths, MissingCompilerError, find_compiler_library};

/// The variables that give a worker its target, and the path of that target's compiler library.
pub const TARGET_VARIABLE: &str = "CLSCOPE_WORKER_TARGET";
pub const LIBRARY_VARIABLE: &str = "CLSCOPE_WORKER_COMPILER";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuVendor {
    Amd,
    Intel,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub vendor: GpuVendor,
    /// In lower case, such as "gfx1100", "gfx90a:xnack-" or "dg2".
    pub architecture: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "invalid target `{input}`: expected amd:ARCHITECTURE or intel:ARCHITECTURE, \
     such as amd:gfx1100 or intel:dg2"
)]
pub struct InvalidTargetError {
    input: String,
}

impl FromStr for Target {
    type Err = InvalidTargetError;

    fn from_str(input: &str) -> Result<Self, Self::Err> {
        let normalized = input.trim().to_lowercase();
        // For ocloc, a colon or a comma would select several devices.
        let (vendor, architecture, punctuation) = match normalized.split_once(':') {
            Some(("amd", architecture)) => (GpuVendor::Amd, architecture, "-:+"),
            Some(("intel", architecture)) => (GpuVendor::Intel, architecture, "-._"),
            _ => (GpuVendor::Amd, "", ""),
        };
        let is_valid = architecture.starts_with(|c: char| c.is_ascii_alphanumeric())
            && architecture
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c));
        if !is_valid {
            return Err(InvalidTargetError {
                input: input.into(),
            });
        }
        Ok(Self {
            vendor,
            architecture: architecture.into(),
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let vendor_name = match self.vendor {
            GpuVendor::Amd => "amd",
            GpuVendor::Intel => "intel",
        };
        write!(f, "{vendor_name}:{}", self.architecture)
    }
}

impl<'de> serde::Deserialize<'de> for Target {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        crate::yaml::deserialize_scalar(deserializer, Self::from_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_one_architecture_of_a_known_vendor() {
        let normalize = |input: &str| {
            input
                .parse::<Target>()
                .ok()
                .map(|target| target.to_string())
        };
        assert_eq!(normalize(" AMD:gfx1100").as_deref(), Some("amd:gfx1100"));
        for input in ["amd:gfx90a:xnack-", "intel:12.55.8", "intel:adl-p"] {
            assert_eq!(normalize(input).as_deref(), Some(input));
        }
        for input in [
            "",
            "gfx1100",
            "amd:",
            "nvidia:sm_90",
            "intel:skl,dg2",
            "intel:dg1:",
            "intel:-q",
        ] {
            assert_eq!(normalize(input), None, "{input}");
        }
    }
}
