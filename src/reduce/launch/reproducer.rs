//! A failing launch as plain data: the program, its inputs, and the expected and actual outputs.

use std::io;
use std::sync::Arc;

use serde_json::{Value, json};

use super::buffers::OutputPair;
use super::oracle::Reproduction;
use crate::profile::KernelSequence;
use crate::profile::plan::{ArgumentValue, KernelStep};
use crate::profile::run::generate_initial_data;
use crate::stacks::StackProfile;
use crate::stacks::task::unwind_crash_dump;
use crate::verify::ComparisonRules;

const MAX_MISMATCHED_VALUE_COUNT: usize = 16;

#[derive(Clone, Debug)]
pub struct Reproducer {
    pub program: KernelSequence,
    pub comparison_rules: ComparisonRules,
    /// How the target device fails on this program.
    pub failure_message: String,
    pub driver_output: String,
    /// The backtrace of a crash.
    pub stack_profile: Option<Arc<StackProfile>>,
    /// Present for a confirmed reduction.
    pub check_summary: Option<String>,
    /// The device that computed the expected outputs.
    pub reference_device_id: Option<String>,
    /// An entry for each of the program's arguments.
    pub buffers: Vec<Option<BufferContents>>,
    /// The first ones of the first wrong output.
    pub mismatched_values: Vec<MismatchedValue>,
    /// The name of that output, and its largest finite error, if it has one.
    pub max_error: Option<(String, f64)>,
}

#[derive(Clone, Debug)]
pub struct BufferContents {
    pub initial_bytes: Arc<[u8]>,
    /// Only for an output.
    pub expected_bytes: Option<Arc<[u8]>>,
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct MismatchedValue {
    /// Such as `y[3]`.
    pub name: String,
    pub expected: String,
    pub actual: String,
}

impl Reproducer {
    pub fn new(
        reproduction: &Reproduction,
        rules: ComparisonRules,
        check_summary: Option<String>,
    ) -> io::Result<Self> {
        let program = &reproduction.program;
        let expected = reproduction.expected_outputs.as_ref();
        let mut buffers = Vec::new();
        for arg in &program.args {
            let ArgumentValue::MemoryObject(memory) = &arg.value else {
                buffers.push(None);
                continue;
            };
            let expected_bytes = expected
                .filter(|_| memory.is_output)
                .map(|expected| expected.buffers.read_bytes(&arg.name));
            buffers.push(Some(BufferContents {
                initial_bytes: generate_initial_data(memory).map_err(io::Error::other)?[..].into(),
                expected_bytes: expected_bytes.transpose()?.map(Into::into),
            }));
        }
        let mismatch =
            expected
                .zip(reproduction.actual_outputs.as_ref())
                .and_then(|(expected, actual)| {
                    OutputPair {
                        program,
                        comparison_rules: rules,
                        expected: &expected.buffers,
                        actual,
                    }
                    .find_mismatch()
                });
        let wrong_values = mismatch
            .iter()
            .flat_map(|mismatch| mismatch.format_values())
            .take(MAX_MISMATCHED_VALUE_COUNT);
        Ok(Self {
            program: program.clone(),
            comparison_rules: rules,
            failure_message: reproduction.failure_message.clone(),
            driver_output: reproduction.driver_output.clone(),
            stack_profile: reproduction
                .crash
                .as_ref()
                .and_then(|crash| Some(unwind_crash_dump(crash.dump.clone()?).into())),
            check_summary,
            reference_device_id: expected.map(|expected| expected.device.device_id.clone()),
            buffers,
            mismatched_values: wrong_values
                .map(|[name, expected, actual]| MismatchedValue {
                    name,
                    expected,
                    actual,
                })
                .collect(),
            max_error: mismatch
                .map(|mismatch| {
                    (
                        mismatch.actual_buffer.name.clone(),
                        mismatch.compute_max_error().absolute_error,
                    )
                })
                .filter(|(_, error)| *error > 0.0),
        })
    }

    /// Such as "k, global [64], local [16]".
    pub fn describe_launch(&self) -> String {
        let steps = &self.program.steps;
        let last_step = steps.last().map_or_default(ToString::to_string);
        match steps.len() {
            1 => last_step,
            count => format!("{count} steps, the last being {last_step}"),
        }
    }

    pub fn to_json(&self) -> Value {
        let to_json = |step: &KernelStep| json!({ "kernel": step.kernel_name, "global": step.global_size, "local": step.local_size });
        json!({
            "message": self.failure_message,
            "steps": Value::from_iter(self.program.steps.iter().map(to_json)),
            "buffer_bytes": self.program.estimate_device_bytes(),
            "trusted_device": self.reference_device_id,
            "wrong_values": self.mismatched_values,
            "check": self.check_summary,
        })
    }
}
