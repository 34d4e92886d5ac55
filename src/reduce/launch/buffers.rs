//! The buffers that a launch left, and their comparison with those of a trusted launch.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use super::launcher::{LaunchDevice, Launcher, create_plan};
use crate::os::ScratchDirectory;
use crate::outcome::Outcome;
use crate::profile::plan::{ArrayFile, Expectation};
use crate::profile::run::{HostData, get_saved_path};
use crate::profile::{KernelSequence, LaunchPlan, ProfileMode, ProfileRequest};
use crate::verify::{ComparisonRules, HostBuffer, Mismatch, ReferenceOutputs};

/// A directory that is removed with its last clone.
#[derive(Clone)]
pub struct SavedBuffers(Arc<OwnedDirectory>);

struct OwnedDirectory(PathBuf);

impl Drop for OwnedDirectory {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

impl SavedBuffers {
    /// A worker creates the directory.
    pub fn new(scratch_directory: &ScratchDirectory) -> Self {
        let name = format!("{:016x}", rand::random::<u64>());
        Self(Arc::new(OwnedDirectory(
            scratch_directory.path().join(name),
        )))
    }

    pub fn directory(&self) -> &Path {
        &self.0.0
    }

    pub fn read_bytes(&self, buffer_name: &str) -> io::Result<Vec<u8>> {
        fs::read(get_saved_path(self.directory(), buffer_name))
    }

    fn read_outputs(&self, program: &KernelSequence) -> io::Result<Vec<HostBuffer>> {
        let mut outputs = Vec::new();
        for (name, memory) in program.iter_outputs() {
            let data = HostData::new(name, &memory.element_type, self.read_bytes(name)?);
            outputs.extend_from_slice(data.field_buffers());
        }
        Ok(outputs)
    }

    fn to_expectation(&self, program: &KernelSequence) -> io::Result<Expectation> {
        let open_array = |(name, _): (&str, _)| {
            let path = get_saved_path(self.directory(), name);
            // The extension marks a file as raw bytes.
            let link_path = path.with_extension("bin");
            if !link_path.exists() {
                fs::hard_link(&path, &link_path)?;
            }
            Ok((name.into(), ArrayFile::open(&link_path)?))
        };
        program
            .iter_outputs()
            .map(open_array)
            .collect::<io::Result<_>>()
            .map(Expectation::Files)
    }
}

/// The outputs of one program on two devices.
#[derive(Clone, Copy)]
pub struct OutputPair<'a> {
    pub program: &'a KernelSequence,
    pub comparison_rules: ComparisonRules,
    pub expected: &'a SavedBuffers,
    pub actual: &'a SavedBuffers,
}

impl OutputPair<'_> {
    /// Compares with the tolerance that needs no measurement of rounding.
    pub fn find_mismatch(self) -> Option<Box<Mismatch>> {
        let expected = self.expected.read_outputs(self.program).ok()?;
        let actual = self.actual.read_outputs(self.program).ok()?;
        let mut reference =
            ReferenceOutputs::new(&expected, Vec::new(), self.comparison_rules, false);
        let Ok(comparison) =
            reference.compare_outputs(&actual, &mut |_, _| Ok::<_, Infallible>(Vec::new()));
        comparison.err()
    }

    /// Whether rounding explains a mismatch. `device` must be the one that computed `actual`, and
    /// run on the host, since it gets perturbed inputs that Oclgrind has not checked.
    pub fn is_rounding_difference(self, launcher: &Launcher, device: &LaunchDevice) -> bool {
        if !self.comparison_rules.is_automatic() || !self.program.uses_floats() {
            return false;
        }
        self.expected
            .to_expectation(self.program)
            .is_ok_and(|expectation| {
                let plan = LaunchPlan {
                    expectation,
                    ..create_plan(self.program, self.comparison_rules)
                };
                let request = ProfileRequest::new(plan, ProfileMode::Verify);
                launcher.run_request(device, request).outcome() == Outcome::Ok
            })
    }

    pub fn to_reversed(self) -> Self {
        Self {
            expected: self.actual,
            actual: self.expected,
            ..self
        }
    }
}

/// A device with the buffers that it computed.
#[derive(Clone)]
pub struct DeviceOutputs {
    pub device: LaunchDevice,
    pub buffers: SavedBuffers,
}

/// How the outputs of two devices differ.
pub struct OutputDifference {
    pub description: String,
    pub may_be_contraction: bool,
}

impl DeviceOutputs {
    /// `None` if the outputs match those of `trusted`, allowing for rounding.
    pub fn find_difference(
        &self,
        reference_outputs: &Self,
        launcher: &Launcher,
        program: &KernelSequence,
        rules: ComparisonRules,
    ) -> Option<OutputDifference> {
        let pair = OutputPair {
            program,
            comparison_rules: rules,
            expected: &reference_outputs.buffers,
            actual: &self.buffers,
        };
        let mismatch = pair.find_mismatch()?;
        let is_rounding_difference = if self.device.is_host_device {
            pair.is_rounding_difference(launcher, &self.device)
        } else {
            reference_outputs.device.is_host_device
                && pair
                    .to_reversed()
                    .is_rounding_difference(launcher, &reference_outputs.device)
        };
        let shape = create_plan(program, rules).find_output_shape(&mismatch.actual_buffer.name);
        (!is_rounding_difference).then(|| OutputDifference {
            description: mismatch.format_description(&shape, "expected"),
            may_be_contraction: rules.is_automatic() && mismatch.may_be_contraction(),
        })
    }
}
