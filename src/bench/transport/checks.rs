//! Verifies a run against conservation laws and reference values.

use super::device::EnergyBalance;
use super::phantom::Phantom;
use super::physics::PhysicsTables;
use super::report::ToleranceCheck;
use super::uncollided::estimate_uncollided_fraction;

/// The relative systematic error allowed in the fraction of photons that never interact.
const UNCOLLIDED_TOLERANCE: f64 = 0.001;

#[derive(Debug, thiserror::Error)]
pub(super) enum CheckError {
    #[error("history count mismatch: {actual} of {expected} histories ran")]
    HistoryCount { expected: u64, actual: u64 },
    #[error("duplicate histories: history number checksum is {actual}, expected {expected}")]
    HistoryChecksum { expected: u64, actual: u64 },
    #[error(
        "energy is not conserved: {emitted_ev} eV emitted, {deposited_ev} deposited, {lost_ev} lost"
    )]
    EnergyImbalance {
        emitted_ev: u64,
        deposited_ev: u128,
        lost_ev: u64,
    },
    #[error("{}", describe_mismatch(.0))]
    OutOfTolerance(ToleranceCheck),
}

fn describe_mismatch(check: &ToleranceCheck) -> String {
    let decimals = (1.0 - check.absolute_tolerance.log10().floor()).clamp(0.0, 12.0) as usize;
    format!(
        "{}: expected {:.decimals$} ± {:.decimals$} per history, got {:.decimals$}",
        check.name, check.expected_mean, check.absolute_tolerance, check.actual_mean
    )
}

/// Runs the exact and the statistical checks, and returns the statistical ones, starting with the
/// phantom's reference values. `voxel_totals_ev` holds the eV in each voxel.
pub(super) fn verify_run(
    phantom: &Phantom,
    tables: &PhysicsTables,
    total_history_count: u64,
    energy_balance: &EnergyBalance,
    voxel_totals_ev: &[u64],
) -> Result<Vec<ToleranceCheck>, CheckError> {
    check_conservation(total_history_count, energy_balance, voxel_totals_ev)?;
    let history_count = total_history_count as f64;
    let max_ev = phantom.source.max_energy_ev();
    let make_check =
        |name: &str, sum: u64, expected: f64, systematic_error: f64, max_value: f64| {
            ToleranceCheck {
                name: name.into(),
                actual_mean: sum as f64 / history_count,
                expected_mean: expected,
                absolute_tolerance: systematic_error
                    + compute_statistical_tolerance(expected, max_value, history_count),
            }
        };

    let mut checks = Vec::new();
    for reference in &phantom.reference_values {
        let sum: u64 = phantom
            .grid
            .iter_rows(&reference.region)
            .flat_map(|row| &voxel_totals_ev[row.voxel_indices])
            .sum();
        let expected_ev = reference.ev_per_history;
        let systematic_error = expected_ev * reference.relative_tolerance;
        checks.push(make_check(
            &reference.name,
            sum,
            expected_ev,
            systematic_error,
            max_ev,
        ));
    }
    checks.push(make_check(
        "source energy",
        energy_balance.emitted_ev,
        phantom.source.mean_energy_ev(),
        1e-5 * max_ev,
        max_ev,
    ));
    let (fraction, sampling_error) = estimate_uncollided_fraction(phantom, tables);
    checks.push(make_check(
        "uncollided share",
        energy_balance.uncollided_count,
        fraction,
        fraction * UNCOLLIDED_TOLERANCE + sampling_error,
        1.0,
    ));

    match checks
        .iter()
        .find(|check| (check.actual_mean - check.expected_mean).abs() > check.absolute_tolerance)
    {
        Some(check) => Err(CheckError::OutOfTolerance(check.clone())),
        None => Ok(checks),
    }
}

fn check_conservation(
    history_count: u64,
    energy_balance: &EnergyBalance,
    voxel_totals_ev: &[u64],
) -> Result<(), CheckError> {
    if energy_balance.history_count != history_count {
        return Err(CheckError::HistoryCount {
            expected: history_count,
            actual: energy_balance.history_count,
        });
    }
    let expected = compute_history_checksum(history_count);
    if energy_balance.history_checksum != expected {
        return Err(CheckError::HistoryChecksum {
            expected,
            actual: energy_balance.history_checksum,
        });
    }
    let deposited_ev: u128 = voxel_totals_ev.iter().map(|&ev| u128::from(ev)).sum();
    if deposited_ev + u128::from(energy_balance.lost_ev) != u128::from(energy_balance.emitted_ev) {
        return Err(CheckError::EnergyImbalance {
            emitted_ev: energy_balance.emitted_ev,
            deposited_ev,
            lost_ev: energy_balance.lost_ev,
        });
    }
    Ok(())
}

/// The wrapping sum of the low 32 bits of every number below `history_count`.
fn compute_history_checksum(history_count: u64) -> u64 {
    let sum_below = |end: u128| end * end.saturating_sub(1) / 2;
    (u128::from(history_count >> 32) * sum_below(1 << 32)
        + sum_below((history_count as u32).into())) as u64
}

/// The allowed deviation from `mean` of the average of `sample_count` values between 0 and
/// `max_value`.
///
/// It is four times the maximum standard error of such values, so a faulty kernel cannot widen its
/// own tolerance. The second term covers the long tail of the average when few values are nonzero.
pub(super) fn compute_statistical_tolerance(mean: f64, max_value: f64, sample_count: f64) -> f64 {
    4.0 * (mean * (max_value - mean).max(0.0) / sample_count).sqrt()
        + 8.0 * max_value / sample_count
}

#[cfg(test)]
mod tests {
    use statrs::distribution::{Binomial, DiscreteCDF};

    use super::*;

    const ENERGY_BALANCE: EnergyBalance = EnergyBalance {
        emitted_ev: 5 << 32,
        lost_ev: 1 << 32,
        history_checksum: 45,
        history_count: 10,
        uncollided_count: 0,
    };

    #[test]
    fn detects_one_missing_electronvolt_or_carry() {
        assert!(check_conservation(10, &ENERGY_BALANCE, &[3 << 32, 1 << 32]).is_ok());
        for voxel_totals_ev in [
            [3 << 32, (1 << 32) - 1],
            [3 << 32, 0],
            [u64::MAX, (4 << 32) + 1],
        ] {
            let result = check_conservation(10, &ENERGY_BALANCE, &voxel_totals_ev);
            assert!(matches!(result, Err(CheckError::EnergyImbalance { .. })));
        }
    }

    #[test]
    fn detects_missing_and_duplicate_histories() {
        let get_message = |energy_balance| {
            check_conservation(10, &energy_balance, &[4 << 32, 0])
                .unwrap_err()
                .to_string()
        };
        assert_eq!(
            get_message(EnergyBalance {
                history_count: 9,
                ..ENERGY_BALANCE
            }),
            "history count mismatch: 9 of 10 histories ran"
        );
        assert_eq!(
            get_message(EnergyBalance {
                history_checksum: 44,
                ..ENERGY_BALANCE
            }),
            "duplicate histories: history number checksum is 44, expected 45"
        );
    }

    #[test]
    fn checksum_covers_history_numbers_beyond_32_bits() {
        let period_sum = compute_history_checksum(1 << 32);
        assert_eq!(period_sum, (1 << 31) * u64::from(u32::MAX));
        assert_eq!(
            compute_history_checksum((3 << 32) + 5),
            period_sum.wrapping_mul(3).wrapping_add(10)
        );
    }

    #[test]
    fn bernoulli_tallies_have_a_low_false_positive_rate_in_small_runs() {
        for count in [1, 100, 1000, 10_000] {
            for mean in [2e-4, 0.01, 0.6] {
                let max_mean = mean + compute_statistical_tolerance(mean, 1.0, count as f64);
                let max_sum = (max_mean * count as f64) as u64;
                assert!(
                    Binomial::new(mean, count).unwrap().sf(max_sum) < 2e-5,
                    "{count} histories, mean {mean}"
                );
            }
        }
    }
}
