//! Serializes scores and totals for `--json`.

use serde_json::{Value, json};

use super::conv::SuiteTotal;
use super::peak::PeakRates;
use super::{BenchmarkScore, ScoreDetail};
use crate::measure::WorkUnit;

pub fn serialize_score(score: &BenchmarkScore, peak_rates: Option<&PeakRates>) -> Value {
    let mut fields = json!({
        "subject": score.subject,
        "outcome": score.outcome(),
        "message": score.message(),
        "variant": score.variant_name,
        "size": score.size_label,
        "kernel_hash": score.kernel_hash,
        "disturbance": score.disturbance,
    });
    if let Ok(measurement) = &score.result {
        let (unit, scale) = measurement.unit.get_json_name_and_scale();
        fields["seconds"] = measurement.median_seconds().into();
        fields["samples"] = json!(measurement.sample_seconds);
        fields["spread"] = measurement.relative_spread().into();
        fields["clock"] = json!(measurement.clock);
        fields["rate"] = (measurement.work_per_second() / scale).into();
        fields["unit"] = unit.into();
    }
    if let Some(Value::Object(detail_fields)) = score.detail.as_ref().map(|detail| detail.to_json())
    {
        for (key, value) in detail_fields {
            fields[key] = value;
        }
    }
    if let Some(peak_rates) = peak_rates
        && let Some(peak_fraction) = score.compute_peak_fraction(peak_rates)
    {
        insert_peak_fields(&mut fields, peak_rates, peak_fraction);
        if let Some(ScoreDetail::Conv(detail)) = &score.detail {
            for (index, variant_result) in detail.variant_results.iter().enumerate() {
                if let Some(fraction) =
                    detail.compute_variant_peak_fraction(variant_result, peak_rates)
                {
                    insert_peak_fraction(&mut fields["variants"][index], fraction);
                }
            }
        }
    }
    fields
}

pub fn serialize_total(total: &SuiteTotal, peak_rates: Option<&PeakRates>) -> Value {
    let (unit, scale) = WorkUnit::Flop.get_json_name_and_scale();
    let mut fields =
        json!({ "class": total.class_name, "rate": total.flop_per_second / scale, "unit": unit });
    if let Some((peak_rates, peak_fraction)) = peak_rates.zip(total.peak_fraction) {
        insert_peak_fields(&mut fields, peak_rates, peak_fraction);
    }
    fields
}

fn insert_peak_fraction(fields: &mut Value, peak_fraction: f64) {
    fields["peak_share"] = peak_fraction.min(1.0).into();
    fields["exceeds_peak"] = (peak_fraction > 1.0).into();
}

fn insert_peak_fields(fields: &mut Value, peak_rates: &PeakRates, peak_fraction: f64) {
    insert_peak_fraction(fields, peak_fraction);
    fields["peak"] = json!({
        "fp32": peak_rates.flop_per_second / WorkUnit::Flop.get_json_name_and_scale().1,
        "bandwidth": peak_rates.bytes_per_second / WorkUnit::Byte.get_json_name_and_scale().1,
    });
    if let Some(rate) = peak_rates.tensor_flop_per_second {
        fields["peak"]["tensor"] = (rate / WorkUnit::Flop.get_json_name_and_scale().1).into();
    }
}
