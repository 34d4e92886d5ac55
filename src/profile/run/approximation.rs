//! Finds out whether a mismatch comes from functions such as `native_exp`, whose precision differs
//! widely between drivers.

use std::sync::Arc;

use super::ProfileRunner;
use super::instance::ProgramInstance;
use crate::outcome::{Failure, Outcome};
use crate::profile::KernelSequence;
use crate::verify::{HostBuffer, Mismatch};

const FUNCTION_PREFIXES: [&str; 2] = ["native_", "half_"];
const OPERATIONS: &str = "cos divide exp exp2 exp10 log log2 log10 powr recip rsqrt sin sqrt tan";

fn iter_approximate_functions() -> impl Iterator<Item = (&'static str, &'static str)> {
    let list_operations = |prefix| OPERATIONS.split(' ').map(move |name| (prefix, name));
    FUNCTION_PREFIXES.into_iter().flat_map(list_operations)
}

pub fn is_approximate_function(name: &str) -> bool {
    let mut functions = iter_approximate_functions();
    functions.any(|(prefix, operation)| name.strip_prefix(prefix) == Some(operation))
}

impl KernelSequence {
    pub fn find_approximate_function(&self) -> Option<&str> {
        self.list_identifiers()
            .find(|name| is_approximate_function(name))
    }

    /// Returns `None` if the program has no approximate function.
    pub fn replace_approximate_functions(&self) -> Option<Self> {
        self.find_approximate_function()?;
        let format_definition = |(prefix, operation): (&str, &str)| {
            let replacement = match operation {
                "divide" => "(x, y) ((x) / (y))".into(),
                "recip" => "(x) (1.0f / (x))".into(),
                _ => format!(" {operation}"),
            };
            format!("#undef {prefix}{operation}\n#define {prefix}{operation}{replacement}\n")
        };
        let preamble = String::from_iter(iter_approximate_functions().map(format_definition));
        Some(Self {
            source: Arc::new(self.source.with_preamble(&preamble)?),
            ..self.clone()
        })
    }
}

impl<'a> ProfileRunner<'_, 'a> {
    /// A file of the output's own precision may come from the same kernel on another driver.
    pub(super) fn may_expect_approximation(&self, mismatch: &Mismatch) -> bool {
        let plan = &self.request.plan;
        plan.comparison_rules.is_automatic()
            && (plan.list_rounded_files()).contains(&mismatch.actual_buffer.name)
    }

    /// Adds the cause to `failure` if the outputs are correct with full-precision functions.
    pub(super) fn explain_approximation(
        &mut self,
        instance: &mut ProgramInstance<'a>,
        outputs: &[HostBuffer],
        mismatch: &Mismatch,
        failure: Failure,
    ) -> Result<Failure, Failure> {
        let Some(precise_program) = instance.program.replace_approximate_functions() else {
            return Ok(failure);
        };
        if !self.is_reproducible(instance, outputs)? {
            return Ok(failure);
        }
        let precise_outputs = self.run_variant(&precise_program);
        let (Ok(precise_outputs), Some(cached)) = (precise_outputs, &self.cache.cached_reference)
        else {
            return Ok(failure);
        };
        if !cached.reference_outputs.accepts_outputs(&precise_outputs) {
            return Ok(failure);
        }
        let outcome = if self.may_expect_approximation(mismatch) {
            Outcome::Inconclusive
        } else {
            failure.outcome
        };
        Ok(Failure::new(outcome, failure.message).with_context(
            "this driver's native_ or half_ functions are less precise than `expect`, which the \
             kernel matches with full-precision ones",
        ))
    }
}
