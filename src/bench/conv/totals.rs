//! The totals of a suite, for each accuracy class.

use indexmap::IndexMap;

use super::{AccuracyClass, ConvDetail};
use crate::bench::peak::PeakRates;
use crate::bench::{BenchmarkScore, ScoreDetail};

pub struct SuiteTotal {
    pub class_name: &'static str,
    /// Total FLOP over total time.
    pub flop_per_second: f64,
    /// The total time at every layer's roofline bound, over the measured total time.
    pub peak_fraction: Option<f64>,
}

type LayerResult<'a> = (&'a ConvDetail, &'a BenchmarkScore);

/// Computes the totals from one device's convolution scores.
///
/// Each layer is weighted by its unreduced FLOP count. A class has a total only if every layer has
/// a verified result in it.
pub fn compute_totals(
    scores: &[&BenchmarkScore],
    peak_rates: Option<&PeakRates>,
) -> Vec<SuiteTotal> {
    let mut layers: IndexMap<&str, Vec<LayerResult>> = IndexMap::new();
    for score in scores {
        let results = layers.entry(&score.subject).or_default();
        if let Some(ScoreDetail::Conv(detail)) = &score.detail {
            results.push((detail, score));
        }
    }
    let compute_total = |class: AccuracyClass| {
        layers
            .values()
            .flatten()
            .find(|(detail, _)| detail.accuracy_class == class)?;
        let (mut flop, mut seconds, mut bound_seconds) = (0.0, 0.0, Some(0.0));
        for results in layers.values() {
            let (detail, flop_per_second) = select_result(results, class)?;
            let layer_seconds = detail.unreduced_flop_per_image / flop_per_second;
            let fraction = peak_rates.and_then(|rates| detail.compute_peak_fraction(rates));
            flop += detail.unreduced_flop_per_image;
            seconds += layer_seconds;
            bound_seconds = bound_seconds
                .zip(fraction)
                .map(|(sum, fraction)| sum + fraction * layer_seconds);
        }
        Some(SuiteTotal {
            class_name: class.name(),
            flop_per_second: flop / seconds,
            peak_fraction: bound_seconds.map(|bound_seconds| bound_seconds / seconds),
        })
    };
    AccuracyClass::ALL
        .into_iter()
        .filter_map(compute_total)
        .collect()
}

/// A layer's result in `class` and its FLOP per second. The `fp32` result meets every tolerance, so
/// it counts if it is faster, or if the layer has no variant in `class`.
fn select_result<'a>(
    results: &[LayerResult<'a>],
    class: AccuracyClass,
) -> Option<(&'a ConvDetail, f64)> {
    let find_result = |class| {
        let (detail, score) = results
            .iter()
            .find(|(detail, _)| detail.accuracy_class == class)?;
        let measurement = score.result.as_ref().ok();
        Some(measurement.map(|measurement| (*detail, measurement.work_per_second())))
    };
    let fp32_result = find_result(AccuracyClass::Fp32).flatten();
    let result = find_result(class).unwrap_or(fp32_result)?;
    Some(
        fp32_result
            .filter(|fp32| fp32.1 > result.1)
            .unwrap_or(result),
    )
}

#[cfg(test)]
mod tests {
    use super::super::detail::ConvAlgorithm;
    use super::super::{ConvLayer, ConvVariantResult, VerifiedRate};
    use super::*;
    use crate::measure::{ClockSource, Measurement, WorkUnit};
    use crate::outcome::Failure;

    fn make_score(
        subject: &str,
        accuracy_class: AccuracyClass,
        flop: f64,
        rate: Option<f64>,
    ) -> BenchmarkScore {
        let rate = rate.ok_or(Failure::wrong(""));
        let variant_result = ConvVariantResult {
            variant_name: String::new(),
            is_pure_opencl_c: true,
            algorithm: ConvAlgorithm::Fma,
            result: rate.clone().map(|flop_per_second| VerifiedRate {
                flop_per_second,
                relative_error: 0.0,
            }),
        };
        BenchmarkScore {
            result: rate.map(|work_amount| Measurement {
                sample_seconds: vec![1.0],
                work_amount,
                unit: WorkUnit::Flop,
                clock: ClockSource::Wall,
            }),
            detail: Some(ScoreDetail::Conv(ConvDetail {
                accuracy_class,
                layer: ConvLayer::new_dense(256, 13, 384, 3),
                batch_size: 10,
                unreduced_flop_per_image: flop,
                variant_results: vec![variant_result],
            })),
            ..BenchmarkScore::from_failure(subject.into(), Failure::failed(""))
        }
    }

    #[test]
    fn total_uses_unreduced_flop_and_requires_every_layer() {
        let list_rates = |scores: &[&BenchmarkScore]| -> Vec<_> {
            let totals = compute_totals(scores, None).into_iter();
            totals
                .map(|total| (total.class_name, total.flop_per_second))
                .collect()
        };
        let a = make_score("a", AccuracyClass::Fp32, 6.0, Some(2.0));
        let b = make_score("b", AccuracyClass::Fp32, 4.0, Some(4.0));
        let tensor = make_score("a", AccuracyClass::Tensor, 6.0, Some(6.0));
        let slower = make_score("b", AccuracyClass::Tensor, 4.0, Some(1.0));
        let wrong = make_score("b", AccuracyClass::Tensor, 4.0, None);
        let crashed = BenchmarkScore::from_failure("b".into(), Failure::failed(""));
        assert_eq!(list_rates(&[&a, &b]), [("fp32", 2.5)]);
        assert_eq!(
            list_rates(&[&a, &tensor, &b]),
            [("fp32", 2.5), ("tensor", 5.0)]
        );
        assert_eq!(
            list_rates(&[&a, &tensor, &b, &slower]),
            [("fp32", 2.5), ("tensor", 5.0)]
        );
        assert_eq!(list_rates(&[&a, &tensor, &b, &wrong]), [("fp32", 2.5)]);
        assert_eq!(list_rates(&[&a, &tensor, &crashed]), []);
        assert_eq!(list_rates(&[]), []);

        let peak_rates = PeakRates {
            flop_per_second: 8.0,
            tensor_flop_per_second: None,
            bytes_per_second: 1e9,
        };
        assert_eq!(
            compute_totals(&[&a, &b], Some(&peak_rates))[0].peak_fraction,
            Some(2.5 / 8.0)
        );
    }
}
