//! One simulation with all of Oclgrind's detectors and some of Clang's, in a worker that is reused
//! until it reports an error.

use std::sync::Arc;
use std::time::Duration;

use super::launcher::{LaunchAttempt, LaunchDevice, Launcher};
use crate::build::SourceCode;
use crate::build::result::NO_OPTIMIZATION_FLAG;
use crate::check::task::SimulatorTemplate;
use crate::outcome::{Failure, Outcome};
use crate::profile::KernelSequence;

/// Clang's warnings about code whose behaviour is undefined.
const WARNING_FLAGS: &str = "-Werror=return-type -Werror=unsequenced -Werror=uninitialized \
    -Werror=integer-overflow -Werror=implicit-function-declaration -Werror=implicit-int";
/// With these, Clang calls a handler at an integer division by zero and at a conversion of a float
/// that is out of range. Oclgrind itself reports neither.
const ARITHMETIC_SANITIZER_FLAGS: &str = "-fsanitize=integer-divide-by-zero,float-cast-overflow \
    -fsanitize-recover=integer-divide-by-zero,float-cast-overflow -fsanitize-minimal-runtime";
pub const ARITHMETIC_ERROR_MESSAGE: &str =
    "the kernel divides an integer by zero, or converts a float that is out of range";
const ARITHMETIC_HANDLER_SOURCE: &str = "

void __ubsan_handle_divrem_overflow_minimal(void) { *(volatile global char *)0 = 0; }
void __ubsan_handle_float_cast_overflow_minimal(void) { *(volatile global char *)0 = 0; }
";

/// What a simulation detects. Each level omits one check of the previous, for a source or a size
/// that the check does not support.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DetectorLevel {
    All,
    NoWarnings,
    NoArithmetic,
    NoUninitialized,
    NoRaces,
}

pub struct DetectorConfiguration {
    level: DetectorLevel,
    device: LaunchDevice,
    pub has_uninitialized_detector: bool,
}

impl DetectorConfiguration {
    pub fn new(
        simulator: &SimulatorTemplate,
        level: DetectorLevel,
        program: &KernelSequence,
    ) -> Self {
        // Oclgrind takes every pixel for an uninitialized value.
        let has_uninitialized_detector =
            level < DetectorLevel::NoUninitialized && !program.has_image_argument();
        let to_switch = |is_enabled| if is_enabled { "1" } else { "0" };
        let variables = [
            ("OCLGRIND_MAX_ERRORS", "1"),
            (
                "OCLGRIND_UNINITIALIZED",
                to_switch(has_uninitialized_detector),
            ),
            (
                "OCLGRIND_DATA_RACES",
                to_switch(level < DetectorLevel::NoRaces),
            ),
        ];
        Self {
            level,
            device: LaunchDevice::from_simulator(simulator, &variables),
            has_uninitialized_detector,
        }
    }

    /// An arithmetic error has the outcome `Inconclusive`, since its value may go unused.
    pub fn simulate_program(
        &self,
        launcher: &Launcher,
        program: &KernelSequence,
        timeout: Duration,
    ) -> LaunchAttempt {
        let mut program = program.clone();
        let source = Arc::make_mut(&mut program.source);
        let flags = [
            (DetectorLevel::NoWarnings, WARNING_FLAGS),
            (DetectorLevel::NoArithmetic, ARITHMETIC_SANITIZER_FLAGS),
            // The optimizer may replace an uninitialized value with any other.
            (DetectorLevel::NoUninitialized, NO_OPTIMIZATION_FLAG),
        ];
        for (_, flags) in flags.iter().filter(|(level, _)| self.level < *level) {
            source
                .options
                .flags
                .extend(flags.split_whitespace().map(Into::into));
        }
        if self.level < DetectorLevel::NoArithmetic
            && let Some(text) = source.text()
        {
            source.code = SourceCode::Text(format!("{text}{ARITHMETIC_HANDLER_SOURCE}").into());
        }
        let mut attempt = launcher.launch_program(&self.device.with_timeout(timeout), &program);
        let first_error = attempt.run_result.compiler_output.diagnostics.first();
        let excerpt =
            first_error.and_then(|error| error.location.as_ref()?.source_excerpt.as_deref());
        if attempt.outcome() == Outcome::Wrong
            && excerpt.is_some_and(|line| line.contains("__ubsan_handle_"))
        {
            attempt.run_result.failure = Some(Failure::new(
                Outcome::Inconclusive,
                ARITHMETIC_ERROR_MESSAGE,
            ));
        }
        attempt
    }
}
