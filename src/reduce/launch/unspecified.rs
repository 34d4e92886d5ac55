//! Finds the constructs whose results OpenCL lets devices differ on.

use crate::build::outline::SourceOutline;
use crate::capture::has_relaxed_math_flag;
use crate::profile::KernelSequence;
use crate::verify::{ComparisonRules, Tolerance};

/// The error that counts as wrong where the precision is up to the implementation.
const RELAXED_TOLERANCE: f64 = 1.0 / 64.0;

/// Widens the automatic tolerance for `native_` and `half_` functions and for relaxed math.
pub fn relax_comparison_rules(program: &KernelSequence, rules: ComparisonRules) -> ComparisonRules {
    let has_relaxed_math = has_relaxed_math_flag(program.source.options.flags.iter())
        || program.find_approximate_function().is_some();
    if rules.is_automatic() && has_relaxed_math {
        ComparisonRules {
            tolerance: Tolerance::Scaled(RELAXED_TOLERANCE),
            ..rules
        }
    } else {
        rules
    }
}

/// Returns an atomic function whose effect depends on the order of the work-items: an exchange, or
/// one whose result is used.
pub fn find_order_dependent_atomic(text: &str) -> Option<&str> {
    let outline = SourceOutline::parse(text);
    let mut tokens = (1..)
        .map(|index| {
            (
                outline.token_text(index - 1),
                outline.token_text(index),
                outline.token_text(index + 1),
            )
        })
        .take_while(|(_, name, _)| !name.is_empty());
    let is_ordered = |(previous, name, next): &(&str, &str, &str)| {
        let is_statement = matches!(*previous, ";" | "{" | "}" | ")" | "else");
        *next == "("
            && (name.starts_with("atomic_") || name.starts_with("atom_"))
            && (!is_statement || name.contains("xch"))
    };
    tokens.find(is_ordered).map(|(_, name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_atomic_with_a_visible_order_is_unspecified() {
        assert_eq!(
            find_order_dependent_atomic("f() { if (a) atomic_inc(p); }"),
            None
        );
        assert_eq!(
            find_order_dependent_atomic("f() { o[atom_inc(p)] = 1; }"),
            Some("atom_inc")
        );
        assert_eq!(
            find_order_dependent_atomic("f() { atomic_xchg(p, 1); }"),
            Some("atomic_xchg")
        );
    }

    #[test]
    fn native_functions_widen_only_the_automatic_tolerance() {
        let relax = |text, tolerance| {
            let source = crate::testing::make_source(&[("k.cl", text)]).1.into();
            let program = KernelSequence {
                source,
                steps: Vec::new(),
                args: Vec::new(),
            };
            let rules = ComparisonRules {
                tolerance,
                ..ComparisonRules::default()
            };
            relax_comparison_rules(&program, rules).tolerance
        };
        assert_eq!(
            relax("native_sin(x)", Tolerance::Automatic),
            Tolerance::Scaled(RELAXED_TOLERANCE)
        );
        assert_eq!(
            relax("half_size", Tolerance::Automatic),
            Tolerance::Automatic
        );
        assert_eq!(
            relax("native_sin(x)", Tolerance::Scaled(1e-3)),
            Tolerance::Scaled(1e-3)
        );
    }
}
