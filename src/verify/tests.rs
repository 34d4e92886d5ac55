//! Host functions replace the kernels in these tests.

use std::convert::Infallible;

use rand::prelude::{RngExt, SeedableRng, StdRng};

use super::*;
use crate::element::ElementType;

type HostKernel<'a, T = f32> = &'a dyn Fn(&[T]) -> Vec<T>;

fn create_buffer<T: bytemuck::Pod>(name: &str, type_name: &str, values: &[T]) -> HostBuffer {
    HostBuffer::new(
        name,
        ElementType::parse(type_name).unwrap(),
        bytemuck::cast_slice(values).into(),
    )
}

fn generate_inputs(count: usize, low: f32, high: f32) -> Vec<f32> {
    let mut rng = StdRng::seed_from_u64(7);
    (0..count)
        .map(|_| (f64::from(low) + f64::from(high - low) * rng.random::<f64>()) as f32)
        .collect()
}

fn compare_kernels<T: bytemuck::Pod>(
    type_name: &str,
    input: &[T],
    (reference_kernel, tested): (HostKernel<T>, HostKernel<T>),
    rules: ComparisonRules,
    has_kernel: bool,
) -> OutputComparison {
    let input = create_buffer("x", type_name, input);
    let run = |kernel: HostKernel<T>, input: &HostBuffer| {
        let values: Vec<T> = input
            .bytes
            .chunks(size_of::<T>())
            .map(bytemuck::pod_read_unaligned)
            .collect();
        vec![create_buffer("y", type_name, &kernel(&values))]
    };
    let mut reference = ReferenceOutputs::new(
        &run(reference_kernel, &input),
        vec![input.clone()],
        rules,
        has_kernel,
    );
    let mut perturber = Perturber::default();
    let mut rerun = |side, perturbation| {
        let kernel = match side {
            KernelSide::Reference => reference_kernel,
            KernelSide::Tested => tested,
        };
        Ok::<_, Infallible>(run(kernel, &perturber.apply_to_copy(perturbation, &input)))
    };
    reference
        .compare_outputs(&run(tested, &input), &mut rerun)
        .unwrap()
}

/// With a reference kernel, and with its results in a file. The two must agree.
fn is_accepted(input: &[f32], reference_kernel: HostKernel, tested: HostKernel) -> bool {
    let [with_kernel, with_file] = [true, false].map(|has_kernel| {
        compare_kernels(
            "float",
            input,
            (reference_kernel, tested),
            ComparisonRules::default(),
            has_kernel,
        )
    });
    let describe = |comparison: &OutputComparison| {
        comparison
            .clone()
            .map_err(|mismatch| mismatch.format_description(&[], "expected"))
    };
    assert_eq!(
        with_kernel.is_ok(),
        with_file.is_ok(),
        "{:?}\n{:?}",
        describe(&with_kernel),
        describe(&with_file)
    );
    with_kernel.is_ok()
}

fn map_values(function: impl Fn(f32) -> f32) -> impl Fn(&[f32]) -> Vec<f32> {
    move |input| input.iter().map(|x| function(*x)).collect()
}

fn map_chunks(size: usize, function: impl Fn(&[f32]) -> f32) -> impl Fn(&[f32]) -> Vec<f32> {
    move |input| input.chunks(size).map(&function).collect()
}

fn sum_pairwise(values: &[f32]) -> f32 {
    match values.split_at(values.len() / 2) {
        ([], rest) => rest.iter().sum(),
        (left, right) => sum_pairwise(left) + sum_pairwise(right),
    }
}

#[test]
fn reordered_sums_pass_in_both_directions() {
    for (term_count, low) in [
        (16, -1.0),
        (1024, -1.0),
        (1024, 0.0),
        (1 << 18, -1.0),
        (1 << 18, 0.0),
    ] {
        let input = generate_inputs(1 << 19, low, 1.0);
        let (serial, tree) = (
            map_chunks(term_count, |terms| terms.iter().sum()),
            map_chunks(term_count, sum_pairwise),
        );
        assert!(
            is_accepted(&input, &tree, &serial),
            "{term_count} terms from {low}"
        );
        assert!(
            compare_kernels(
                "float",
                &input,
                (&serial, &tree),
                ComparisonRules::default(),
                true
            )
            .is_ok()
        );
        let (serial_norm, tree_norm) = (
            |x: &[f32]| serial(&map_values(|x| x * x)(x)),
            |x: &[f32]| tree(&map_values(|x| x * x)(x)),
        );
        assert!(
            compare_kernels(
                "float",
                &input,
                (&serial_norm, &tree_norm),
                ComparisonRules::default(),
                true
            )
            .is_ok()
        );
    }
}

#[test]
fn cancellation_passes_with_or_without_fma() {
    let input = generate_inputs(1 << 18, 0.99, 1.01);
    let reference_kernel = map_chunks(4, |x| x[0] * x[1] - x[2] * x[3]);
    assert!(is_accepted(
        &input,
        &reference_kernel,
        &map_chunks(4, |x| x[0].mul_add(x[1], -x[2] * x[3]))
    ));
    let rectified = map_chunks(64, |x| (x.iter().sum::<f32>() - 64.08).max(0.0));
    assert!(
        is_accepted(
            &input,
            &rectified,
            &map_chunks(64, |x| (sum_pairwise(x) - 64.08).max(0.0))
        ),
        "mostly zeros"
    );
    let (naive, stable) = (
        map_values(|x| 1.0 - x.cos()),
        map_values(|x| 2.0 * (x / 2.0).sin().powi(2)),
    );
    assert!(is_accepted(
        &generate_inputs(1 << 16, -1.0, 1.0),
        &stable,
        &naive
    ));
}

#[test]
fn large_values_do_not_hide_small_errors() {
    let input = generate_inputs(1 << 14, -1.0, 1.0);
    assert!(!is_accepted(
        &input,
        &map_values(|x| 1.0 / (x * x)),
        &map_values(|x| if x.abs() < 0.02 { 1.0 / (x * x) } else { -5.0 })
    ));
    let mostly_sentinel = |scale: f32| map_values(move |x| if x < 0.98 { 1e9 } else { scale * x });
    assert!(!is_accepted(
        &input,
        &mostly_sentinel(1.0),
        &mostly_sentinel(1.01)
    ));
    let mostly_zero =
        |background: f32| map_values(move |x| if x > 0.99 { 1e9 * x } else { background });
    assert!(!is_accepted(&input, &mostly_zero(0.0), &mostly_zero(1e-3)));
    assert!(!is_accepted(
        &input,
        &map_values(|x| x * 3.0),
        &map_values(|x| x * 3.001)
    ));
    assert!(!is_accepted(
        &input,
        &map_values(|x| x * 3.0),
        &map_values(|x| half::f16::from_f32(x * 3.0).to_f32())
    ));
}

#[test]
fn close_inputs_do_not_widen_the_tolerance() {
    let input = generate_inputs(1 << 14, 9.0, 11.0);
    let force = |attraction: f32| {
        map_chunks(2, move |x| {
            (x[0] - x[1]).powi(-12) - attraction * (x[0] - x[1]).powi(-6)
        })
    };
    assert!(is_accepted(
        &input,
        &force(2.0),
        &map_chunks(2, |x| (x[0] - x[1]).powi(-6)
            * ((x[0] - x[1]).powi(-6) - 2.0))
    ));
    assert!(!is_accepted(&input, &force(2.0), &force(2.0005)));
}

#[test]
fn rejects_a_double_computed_in_float() {
    let input: Vec<f64> = generate_inputs(4096, -1.0, 1.0)
        .into_iter()
        .map(|x| f64::from(x) / 3.0)
        .collect();
    let reference_kernel = |input: &[f64]| input.iter().map(|x| x * x).collect();
    let narrowed = |input: &[f64]| {
        input
            .iter()
            .map(|x| f64::from(*x as f32 * *x as f32))
            .collect()
    };
    for has_kernel in [true, false] {
        assert!(
            compare_kernels(
                "double",
                &input,
                (&reference_kernel, &narrowed),
                ComparisonRules::default(),
                has_kernel
            )
            .is_err()
        );
    }
}

#[test]
fn rejects_a_sum_that_drops_one_term_in_65536() {
    let rules = ComparisonRules {
        compare_mode: CompareMode::Sum,
        ..ComparisonRules::default()
    };
    let partial_sums = |size, dropped_count| {
        move |input: &[f32]| {
            map_chunks(size, |terms| terms.iter().sum())(&input[..input.len() - dropped_count])
        }
    };
    for input in [
        generate_inputs(1 << 18, -1.0, 1.0),
        generate_inputs(1 << 18, 0.0, 1.0),
        vec![1.0; 1 << 18],
    ] {
        let compare = |tested: HostKernel| {
            compare_kernels(
                "float",
                &input,
                (&partial_sums(256, 0), tested),
                rules,
                true,
            )
        };
        assert!(compare(&partial_sums(4096, 0)).is_ok());
        assert_eq!(
            compare(&partial_sums(256, 4)).unwrap_err().kind,
            MismatchKind::Sum
        );
    }
}

#[test]
fn tolerance_of_an_update_scales_with_the_update() {
    let input = generate_inputs(1 << 14, 320.0, 340.0);
    let update = |rate: f32| map_values(move |x| x + rate * (345.0 - x));
    assert!(is_accepted(
        &input,
        &update(1e-4),
        &map_values(|x| x * (1.0 - 1e-4) + 345e-4)
    ));
    assert!(!is_accepted(&input, &update(1e-4), &update(0.0)));
    assert!(!is_accepted(&input, &update(1e-4), &update(1.3e-4)));

    let find_weakness = |input_name: &str, rate| {
        let output = create_buffer("y", "float", &update(rate)(&input));
        ReferenceOutputs::new(
            &[output],
            vec![create_buffer(input_name, "float", &input)],
            ComparisonRules::default(),
            true,
        )
        .find_unverified_reason()
    };
    assert_eq!(find_weakness("x", 1e-4), None);
    assert_eq!(find_weakness("x", 0.0), None, "a copy kernel");
    assert_eq!(
        find_weakness("x", 2e-6),
        Some(UnverifiedReason::CopyPasses {
            input_name: "x".into()
        })
    );
    assert_eq!(find_weakness("y", 0.0), Some(UnverifiedReason::NoOpPasses));
}

#[test]
fn accepts_a_value_at_a_threshold_but_rejects_chaotic_divergence() {
    let mut input = generate_inputs(4096, 0.0, 1.0);
    input[9] = 0.7;
    let step = |threshold: f32| map_values(move |x| if x < threshold { x } else { x + 5.0 });
    assert!(is_accepted(&input, &step(0.7), &step(0.7_f32.next_up())));
    assert!(!is_accepted(&input, &step(0.7), &step(0.701)));

    let iterate =
        |function: fn(f32) -> f32| map_values(move |x| (0..200).fold(x, |x, _| function(x)));
    let kernels: (HostKernel, HostKernel) = (
        &iterate(|x| 3.9 * x * (1.0 - x)),
        &iterate(|x| 3.9 * (x - x * x)),
    );
    assert!(compare_kernels("float", &input, kernels, ComparisonRules::default(), true).is_err());
}

#[test]
fn fixed_point_tolerance_applies_only_when_set() {
    let accepts = |fixed_point_tolerance, error: i64| {
        let rules = ComparisonRules {
            fixed_point_tolerance,
            ..ComparisonRules::default()
        };
        let add_error = |values: &[i64]| values.iter().map(|value| value + error).collect();
        let values = [-1 << 32, 3 << 32, 5 << 32, 7];
        compare_kernels(
            "long",
            &values,
            (&<[i64]>::to_vec, &add_error),
            rules,
            false,
        )
        .is_ok()
    };
    assert_eq!(
        [
            accepts(1e-4, 1 << 18),
            accepts(1e-4, 1 << 20),
            accepts(0.0, 1)
        ],
        [true, false, false]
    );
}

#[test]
fn explicit_tolerances_override_the_automatic_tolerance() {
    let accepts = |tolerance, tested: f32| {
        let rules = ComparisonRules {
            tolerance,
            ..ComparisonRules::default()
        };
        compare_kernels(
            "float",
            &[2.0],
            (&map_values(|x| x), &map_values(|_| tested)),
            rules,
            true,
        )
        .is_ok()
    };
    let explicit = |relative, absolute, ulp| Tolerance::Explicit {
        relative,
        absolute,
        ulp,
    };
    for (tolerance, inside, outside) in [
        (explicit(0.1, 0.0, 0.0), 2.19, 2.21),
        (explicit(0.0, 0.5, 0.0), 2.5, 2.51),
        (
            explicit(0.0, 0.0, 1.0),
            2_f32.next_up(),
            2_f32.next_up().next_up(),
        ),
        (Tolerance::Scaled(0.01), 2.019, 2.021),
    ] {
        assert!(
            accepts(tolerance, inside) && !accepts(tolerance, outside),
            "{tolerance:?}"
        );
    }
}

#[test]
fn integers_are_exact_and_padding_is_ignored() {
    let describe = |type_name, expected: &'static [u64], actual: &'static [u64]| {
        let kernels: (HostKernel<u64>, HostKernel<u64>) =
            (&|_| expected.into(), &|_| actual.into());
        let comparison = compare_kernels(
            type_name,
            &[0; 4],
            kernels,
            ComparisonRules::default(),
            true,
        );
        comparison
            .err()
            .map(|mismatch| mismatch.format_description(&[], "expected"))
    };
    assert!(describe("ulong", &[u64::MAX], &[u64::MAX - 1]).is_some());
    assert_eq!(describe("long3", &[1, 2, 3, 9], &[1, 2, 3, 0]), None);
    assert_eq!(
        describe("long3", &[1, 2, 3, 0], &[1, 2, 4, 0]).unwrap(),
        "1 of the 3 values of y differ: y[0].s2 = 4, expected 3"
    );
}

#[test]
fn mismatch_has_coordinates_and_an_error_map() {
    let values: Vec<f32> = (0..128)
        .map(|index| if index % 64 == 63 { f32::NAN } else { 0.0 })
        .collect();
    let mismatch = Mismatch::find_nan_values(&create_buffer("y", "float", &values)).unwrap();
    assert_eq!(
        mismatch.format_description(&[64, 2], "expected"),
        "y[63] at (63, 0) is NaN (2 NaN values in total)"
    );
    let row = "·".repeat(31) + "▒";
    assert_eq!(
        mismatch.draw_error_map(&[64, 2]),
        ["errors in y, x → y ↓, 2×1 per cell", &row, &row]
    );
}

#[test]
fn perturbed_values_stay_in_range_and_integer_values_are_unchanged() {
    let perturbation = Perturbation {
        seed: 1,
        relative_step: 2_f64.powi(-11),
        is_coarse: true,
        series_offset: 2,
    };
    let input = create_buffer("x", "float", &generate_inputs(4096, 99.0, 100.0));
    let mut perturber = Perturber::default();
    let perturbed = perturber.apply_to_copy(perturbation, &input);
    assert!(
        perturbed != input
            && perturbed
                .iter_values()
                .all(|value| (99.0..100.0).contains(&value))
    );
    let indices = create_buffer("x", "float", &[0.0_f32, 5000.0, 7001.0, 9000.0]);
    assert_eq!(perturber.apply_to_copy(perturbation, &indices), indices);
}

#[test]
fn cached_directions_match_recomputed_directions() {
    let input = create_buffer("x", "float", &generate_inputs(4096, -1.0, 1.0));
    let mut perturber = Perturber::default();
    for (seed, offset) in [(0, -2), (0, 1), (1, 1), (1, 0), (0, 2)] {
        let perturbation = Perturbation {
            seed,
            relative_step: 2_f64.powi(-11),
            is_coarse: true,
            series_offset: offset,
        };
        let expected = Perturber::default().apply_to_copy(perturbation, &input);
        assert!(perturber.apply_to_copy(perturbation, &input) == expected);
        assert_eq!(expected == input, offset == 0);
    }
}
