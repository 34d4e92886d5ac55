//! The request to run other code in place of a program's kernels, and the outcome of each launch.

use super::{LaunchGeometry, WireValue};

/// In the directory of the channel files. It holds a list of [`KernelReplacement`]s.
pub const REPLACE_FILE_NAME: &str = "replace.request";
/// The fingerprint of a program whose source is unknown.
pub const NO_FINGERPRINT: u64 = 0;

wire_struct! {
    /// Source text with its headers and macros inlined, or a SPIR-V module.
    ReplacementUnit { code: Vec<u8>, is_spirv: bool, options: String }
}

wire_enum! {
    /// Identifies the builds whose kernel is replaced.
    ProgramSelector {
        /// The build with this hash of its sources and options.
        Fingerprint { fingerprint: u64 },
        /// The first build whose `-D` of each of `names` is one of `defines`.
        Defines { names: Vec<String>, defines: Vec<String> },
    }
}

wire_struct! {
    /// `original_geometry` is that of the captured launch, and has no global size if it is unknown.
    /// `local_bytes` has an entry for each argument, which is 0 unless it is local memory.
    KernelReplacement {
        kernel_name: String, selector: ProgramSelector, units: Vec<ReplacementUnit>,
        is_linked: bool, link_options: String, original_geometry: LaunchGeometry,
        geometry: LaunchGeometry, local_bytes: Vec<u64>
    }
}

wire_enum! {
    /// What happened to a launch of a kernel that has a replacement's name. Only `Replaced` did not
    /// run the program's own kernel.
    ReplaceOutcome {
        Replaced { fingerprint: u64 },
        OtherProgram,
        NoSource,
        GlobalVariables,
        BuildFailed { code: i32, message: String },
        ArgumentCount { original_count: u64, replacement_count: u64 },
        ArgumentType { argument_index: u64, original: String, replacement: String },
        ArgumentRejected { argument_index: u64, code: i32 },
        UntrackedArguments,
        OtherGlobalSize,
        OtherLocalSize,
        IndivisibleGlobalSize,
        LaunchRejected { code: i32 },
    }
}

impl KernelReplacement {
    /// Returns the geometry with which the replacement runs in place of a launch with `requested`.
    pub fn select_geometry(
        &self,
        requested: &LaunchGeometry,
    ) -> Result<LaunchGeometry, ReplaceOutcome> {
        let (original, own) = (&self.original_geometry, &self.geometry);
        let has_original = !original.global_size.is_empty();
        let mut geometry = requested.clone();
        // A new division of the work cannot be extrapolated to other sizes.
        if has_original && own.global_size != original.global_size {
            if requested.global_size != original.global_size
                || own.global_size.len() != original.global_size.len()
            {
                return Err(ReplaceOutcome::OtherGlobalSize);
            }
            geometry.global_size.clone_from(&own.global_size);
        }
        if own.local_size == original.local_size {
            return Ok(geometry);
        }
        if has_original && requested.local_size != original.local_size {
            return Err(ReplaceOutcome::OtherLocalSize);
        }
        let mut size_pairs = geometry.global_size.iter().zip(&own.local_size);
        if !own.local_size.is_empty()
            && (own.local_size.len() != geometry.global_size.len()
                || !size_pairs.all(|(global, local)| global.is_multiple_of(*local)))
        {
            return Err(ReplaceOutcome::IndivisibleGlobalSize);
        }
        geometry.local_size.clone_from(&own.local_size);
        Ok(geometry)
    }
}
