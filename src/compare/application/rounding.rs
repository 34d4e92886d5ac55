//! Evidence that a difference between two drivers is rounding, beyond what verification accepts.

use std::sync::Arc;

use super::replay::{LaunchReplayer, ReplayOutcome};
use super::{ApplicationTarget, kernel_code};
use crate::build::format_builtin_override;
use crate::capture::has_relaxed_math_flag;
use crate::capture::sample::TypedLaunch;
use crate::profile::run::is_approximate_function;
use crate::profile::{KernelSequence, LaunchPlan};
use crate::verify::{MismatchSummary, Tolerance};

/// Rounding a float changes up to this fraction of 8-bit or 16-bit values by one. Wider integers
/// may be counters or indices, and are exact unless the arithmetic is approximate.
const MAX_NARROW_ROUNDING_FRACTION: f64 = 0.75;
const MAX_WIDE_ROUNDING_FRACTION: f64 = 0.02;
/// Twice the error that OpenCL allows the `half_` functions.
const APPROXIMATION_TOLERANCE: f64 = 1.0 / 512.0;
/// The common functions that OpenCL does not require to be correctly rounded.
const INEXACT_FUNCTIONS: &str = "acos acosh asin asinh atan atan2 atanh cbrt cos cosh cospi erf \
    erfc exp exp10 exp2 expm1 hypot log log10 log1p log2 pow pown powr rsqrt sin sinh sinpi sqrt \
    tan tanh length distance normalize native_cos native_divide native_exp native_exp2 native_log \
    native_log2 native_powr native_recip native_rsqrt native_sin native_sqrt";
/// Increases a magnitude by 4 ULP, and evaluates its operand once.
const PERTURBATION_MACRO: &str = "#define clscope_perturb(call) ({ __typeof__(call) value_ = call; \
    for (int step_ = 0; step_ < 4; step_++) value_ = nextafter(value_, value_ + value_); value_; })\n";

pub fn is_approximate(program: &KernelSequence) -> bool {
    let flags = program
        .source
        .iter_units()
        .flat_map(|unit| &unit.options.flags);
    let mut tokens = (program.steps.iter())
        .flat_map(|step| kernel_code::list_reachable_tokens(&program.source, &step.kernel_name));
    has_relaxed_math_flag(flags) || tokens.any(is_approximate_function)
}

/// Whether the errors are those of floats that were converted to integers, as pixels are.
pub fn is_integer_rounding(mismatch: &MismatchSummary, plan: &LaunchPlan) -> bool {
    let max_fraction = match mismatch.off_by_one_size_bytes {
        Some(..=2) => MAX_NARROW_ROUNDING_FRACTION,
        Some(_) if is_approximate(&plan.program) => MAX_WIDE_ROUNDING_FRACTION,
        _ => return false,
    };
    let program = &plan.program;
    mismatch.affected_count as f64 <= max_fraction * mismatch.value_count as f64
        && (program.steps.iter())
            .any(|step| kernel_code::uses_floats(&program.source, &step.kernel_name))
}

/// Returns `plan` with a tolerance for `native_` functions and relaxed math, if it has any.
pub fn relax_for_approximations(plan: &LaunchPlan) -> Option<LaunchPlan> {
    (is_approximate(&plan.program) && plan.comparison_rules.is_automatic()).then(|| {
        let mut relaxed = plan.clone();
        let rules = &mut relaxed.comparison_rules;
        rules.tolerance = Tolerance::Scaled(APPROXIMATION_TOLERANCE);
        if rules.fixed_point_tolerance > 0.0 {
            rules.fixed_point_tolerance = APPROXIMATION_TOLERANCE;
        }
        relaxed
    })
}

/// `None` if the kernel calls no inexact function.
fn perturb_functions(plan: &LaunchPlan) -> Option<LaunchPlan> {
    let source = &plan.program.source;
    let tokens =
        kernel_code::list_reachable_tokens(source, &plan.program.steps.first()?.kernel_name);
    let names = INEXACT_FUNCTIONS
        .split(' ')
        .filter(|name| tokens.contains(name));
    let format_body = |function: &str| format!("clscope_perturb({function}(__VA_ARGS__))");
    let definitions =
        String::from_iter(names.map(|name| format_builtin_override(name, "...", &format_body)));
    if definitions.is_empty() {
        return None;
    }
    let mut perturbed = plan.clone();
    perturbed.program.source =
        Arc::new(source.with_preamble(&format!("{PERTURBATION_MACRO}{definitions}"))?);
    Some(perturbed)
}

impl LaunchReplayer<'_> {
    /// Both drivers build the kernel without fused multiply-adds or approximate functions, and with
    /// correctly rounded division if they can.
    pub(super) fn agrees_with_strict_arithmetic(
        &mut self,
        typed: &TypedLaunch,
        plan: &LaunchPlan,
        reference_target: &ApplicationTarget,
        tested_target: &ApplicationTarget,
    ) -> bool {
        let precise = plan.program.replace_approximate_functions();
        let Some(mut program) = precise
            .as_ref()
            .unwrap_or(&plan.program)
            .disable_contraction()
        else {
            return false;
        };
        let can_round_division = |target: &&ApplicationTarget| {
            let flags = (target.device.info.properties).get_name_list("CL_DEVICE_SINGLE_FP_CONFIG");
            flags
                .iter()
                .any(|flag| flag == "CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT")
        };
        if [reference_target, tested_target]
            .iter()
            .all(can_round_division)
        {
            let flags = &mut Arc::make_mut(&mut program.source).options.flags;
            flags.push("-cl-fp32-correctly-rounded-divide-sqrt".into());
        }
        let source = program.source.clone();
        let strict = LaunchPlan {
            program,
            ..plan.clone()
        };
        let outcome = self
            .run_reference(typed, &strict, reference_target)
            .and_then(|launch| {
                let mut reference = self.create_plan(&launch)?;
                reference.plan.program.source = source;
                self.verify_plan(tested_target, &reference.plan)
            });
        matches!(outcome, Ok(ReplayOutcome::Match { .. }))
    }

    /// Whether errors that OpenCL allows its math functions change about as many values as
    /// `mismatch` has, as in a chaotic iteration or a Monte Carlo tally. `plan` expects the outputs
    /// of `target`.
    pub(super) fn is_rounding_sensitive(
        &self,
        plan: &LaunchPlan,
        target: &ApplicationTarget,
        mismatch: &MismatchSummary,
    ) -> bool {
        let outcome = perturb_functions(plan).map(|perturbed| self.verify_plan(target, &perturbed));
        matches!(outcome, Some(Ok(ReplayOutcome::Mismatch(own, _))) if 2 * own.affected_count >= mismatch.affected_count)
    }
}
