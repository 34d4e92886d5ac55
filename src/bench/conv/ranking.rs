//! Caches the rates of a GPU's variants, so that later runs skip the tile shapes that lost clearly.

use std::time::Duration;

use super::ConvWorkload;
use super::variants::ConvVariant;
use crate::bench::cache::{self, CacheRecord};
use crate::bench::kernels;
use crate::opencl::{Context, DeviceKind};

/// A tile shape is timed again if it reached this fraction of the rate of its method's best one.
const MIN_RATE_RATIO: f64 = 0.85;
const CACHE_TTL: Duration = Duration::from_hours(7 * 24);

/// The FLOP per second of each verified variant, by name.
#[derive(Default)]
pub struct VariantRanking(Vec<(String, f64)>);

/// The cache path for these `variants`. It changes with the device, the driver's version, the
/// workload, the kernel sources and the build options. Only a GPU has several tile shapes.
pub fn make_cache_path(
    context: &Context,
    workload: ConvWorkload,
    variants: &[ConvVariant],
) -> Option<String> {
    if context.capabilities.kind != DeviceKind::Gpu {
        return None;
    }
    let mut identity = format!("{workload:?}");
    for variant in variants {
        identity += &variant.name;
        identity.extend(
            variant
                .stages
                .iter()
                .map(|stage| stage.format_build_options()),
        );
    }
    let hash = kernels::hash_kernel_directory("conv", &identity).ok()?;
    Some(cache::make_record_path(context, "conv-rankings", &hash))
}

impl VariantRanking {
    pub fn load_from_cache(cache_path: &str) -> Option<Self> {
        Self::parse_content(&cache::read_record(cache_path, Some(CACHE_TTL))?)
    }

    fn parse_content(content: &str) -> Option<Self> {
        let parse_line = |line: &str| {
            let (name, rate) = line.split_once(' ')?;
            let rate: f64 = rate.parse().ok()?;
            (rate.is_finite() && rate > 0.0).then(|| (name.to_owned(), rate))
        };
        let rates: Vec<_> = content.lines().map(parse_line).collect::<Option<_>>()?;
        (!rates.is_empty()).then_some(Self(rates))
    }

    pub fn add_rate(&mut self, variant_name: &str, flop_per_second: f64) {
        self.0.push((variant_name.into(), flop_per_second));
    }

    pub fn to_record(&self, cache_path: String) -> CacheRecord {
        let lines = self
            .0
            .iter()
            .map(|(name, rate)| format!("{name} {rate:e}\n"));
        CacheRecord {
            relative_path: cache_path,
            content: lines.collect(),
        }
    }

    fn find_rate(&self, variant: &ConvVariant) -> Option<f64> {
        let entry = self.0.iter().find(|(name, _)| *name == variant.name);
        entry.map(|(_, rate)| *rate)
    }

    /// Sorts each class by rate, and removes the slow tile shapes of each method. A variant that
    /// failed has no rate, and stays so that its failure is reported again.
    pub fn apply_to_variants(&self, variants: &mut Vec<ConvVariant>) {
        for class_variants in variants.chunk_by_mut(|a, b| a.accuracy_class == b.accuracy_class) {
            // Positive floats have the order of their bits.
            class_variants.sort_by_key(|variant| {
                std::cmp::Reverse(self.find_rate(variant).map(f64::to_bits))
            });
        }
        let mut best_rates: Vec<(String, f64)> = Vec::new();
        variants.retain(|variant| {
            let Some(rate) = self.find_rate(variant) else {
                return true;
            };
            let method_name = variant.get_method_name();
            match best_rates.iter().find(|(name, _)| name == method_name) {
                Some((_, best_rate)) => rate >= MIN_RATE_RATIO * best_rate,
                None => {
                    best_rates.push((method_name.into(), rate));
                    true
                }
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::conv::{ConvLayer, variants};
    use crate::opencl::Capabilities;

    #[test]
    fn skips_only_verified_tiles_that_lost_to_their_own_method() {
        let capabilities = Capabilities {
            kind: DeviceKind::Gpu,
            compute_unit_count: 8,
            max_work_group_size: 256,
            local_memory_bytes: 64 << 10,
            ..Capabilities::default()
        };
        let workload = ConvWorkload {
            layer: ConvLayer::new_dense(3, 56, 64, 3),
            batch_size: 128,
        };
        let mut variants = variants::select_variants(&capabilities, workload);
        let mut ranking = VariantRanking::default();
        // `implicit-gemm-16x4` failed.
        for (name, rate) in [
            ("implicit-gemm", 4e12),
            ("implicit-gemm-32x8", 9e12),
            ("implicit-gemm-32x4", 1e13),
            ("im2col-gemm", 1e12),
        ] {
            ranking.add_rate(name, rate);
        }
        let content = ranking.to_record(String::new()).content;
        VariantRanking::parse_content(&content)
            .unwrap()
            .apply_to_variants(&mut variants);
        assert_eq!(
            Vec::from_iter(variants.iter().map(ConvVariant::to_string)).join(" "),
            "implicit-gemm-32x4 implicit-gemm-32x8 im2col-gemm implicit-gemm-16x4"
        );
    }

    #[test]
    fn rejects_a_corrupt_record() {
        for content in [
            "",
            "direct",
            "direct inf",
            "direct -1",
            "direct 1e9\nsliced",
        ] {
            assert!(
                VariantRanking::parse_content(content).is_none(),
                "{content:?}"
            );
        }
    }
}
