//! Parses the kernel's "DRM client usage stats" for one open GPU file.

use std::collections::BTreeMap;

/// The key prefixes that are parsed, after `drm-`. The first match applies.
const KEY_PREFIXES: [&str; 7] = [
    "client",
    "engine-capacity",
    "engine",
    "cycles",
    "total-cycles",
    "resident",
    "memory",
];

#[derive(Debug, Default, PartialEq)]
pub struct DrmClient {
    /// The same for every descriptor that shares the open file.
    pub client_id: u64,
    pub engine_counters: BTreeMap<String, EngineCounters>,
    /// In device memory, if the GPU has any.
    pub memory_bytes: Option<u64>,
    /// In all regions. An APU's device memory is only a small reserved part of the host's.
    pub total_memory_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct EngineCounters {
    busy_nanoseconds: u64,
    /// Xe reports busy and elapsed GPU cycles instead of nanoseconds.
    busy_cycles: u64,
    total_cycles: u64,
    /// The number of engines in this class, or 0 if there is one.
    engine_count: u64,
}

impl EngineCounters {
    /// The busy fraction of the `seconds` since `baseline` was read.
    pub fn compute_utilization(&self, baseline: &Self, elapsed_seconds: f64) -> f64 {
        let utilization = match self.total_cycles.saturating_sub(baseline.total_cycles) {
            0 => {
                self.busy_nanoseconds
                    .saturating_sub(baseline.busy_nanoseconds) as f64
                    * 1e-9
                    / elapsed_seconds
            }
            cycles => self.busy_cycles.saturating_sub(baseline.busy_cycles) as f64 / cycles as f64,
        };
        utilization / self.engine_count.max(1) as f64
    }
}

/// `None` if the driver reports no usage statistics.
pub fn parse_fdinfo(content: &str) -> Option<DrmClient> {
    let mut id = None;
    let mut engines = BTreeMap::<String, EngineCounters>::new();
    let mut region_bytes = BTreeMap::new();
    let entries = content
        .lines()
        .filter_map(|line| line.strip_prefix("drm-")?.split_once(':'));
    for (key, value) in entries {
        let mut tokens = value.split_whitespace();
        let Some(number) = tokens.next().and_then(|token| token.parse::<u64>().ok()) else {
            continue;
        };
        let split_key =
            |prefix: &&'static str| Some((*prefix, key.strip_prefix(prefix)?.strip_prefix('-')?));
        let Some((prefix, name)) = KEY_PREFIXES.iter().find_map(split_key) else {
            continue;
        };
        match prefix {
            "client" => id = Some(number),
            "engine" => engines.entry(name.into()).or_default().busy_nanoseconds = number,
            "engine-capacity" => engines.entry(name.into()).or_default().engine_count = number,
            "cycles" => engines.entry(name.into()).or_default().busy_cycles = number,
            "total-cycles" => engines.entry(name.into()).or_default().total_cycles = number,
            // `memory` is amdgpu's older name for `resident`.
            "resident" | "memory" => {
                let unit_bytes = match tokens.next() {
                    None => 1,
                    Some("MiB") => 1 << 20,
                    Some(_) => 1 << 10,
                };
                region_bytes.insert(name, number.saturating_mul(unit_bytes));
            }
            _ => {}
        }
    }
    let total_memory_bytes = region_bytes.values().copied().reduce(u64::saturating_add);
    // System memory counts only for a GPU without device memory.
    let is_device_memory = |name: &str| name.starts_with("vram") || name.starts_with("local");
    if region_bytes.keys().any(|name| is_device_memory(name)) {
        region_bytes.retain(|name, _| is_device_memory(name));
    }
    Some(DrmClient {
        client_id: id?,
        engine_counters: engines,
        total_memory_bytes,
        memory_bytes: region_bytes.into_values().reduce(u64::saturating_add),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const LINE_PATTERN: &str = "drm-(client-id|engine-a|engine-capacity-a|total-cycles-a|cycles-a|\
        memory-b|.{0,9}):[ \t]?[0-9]{0,21}( MiB|.{0,3})";

    #[test]
    fn divides_busy_cycles_by_total_cycles_and_capacity() {
        let parse_cycles = |busy_cycles, total_cycles| {
            let content = format!(
                "pos:\t0\ndrm-driver:\txe\ndrm-client-id:\t3\ndrm-resident-gtt:\t192 KiB\n\
                 drm-resident-vram0:\t16 MiB\ndrm-total-vram0:\t99 MiB\n\
                 drm-cycles-ccs:\t{busy_cycles}\ndrm-total-cycles-ccs:\t{total_cycles}\n\
                 drm-engine-capacity-ccs:\t4\n"
            );
            parse_fdinfo(&content).unwrap()
        };
        let baseline = parse_cycles(100, 1000);
        let current = parse_cycles(2100, 2000);
        assert_eq!(
            current.engine_counters["ccs"]
                .compute_utilization(&baseline.engine_counters["ccs"], 7.0),
            0.5
        );
        assert_eq!(
            (current.client_id, current.memory_bytes),
            (3, Some(16 << 20))
        );
    }

    #[test]
    fn parses_engine_names_with_hyphens() {
        let client = parse_fdinfo(
            "drm-client-id: 1\ndrm-engine-video-enhance: 5 ns\n\
             drm-engine-capacity-video-enhance: 2\n",
        );
        let expected = EngineCounters {
            busy_nanoseconds: 5,
            engine_count: 2,
            ..EngineCounters::default()
        };
        assert_eq!(
            Vec::from_iter(client.unwrap().engine_counters),
            [("video-enhance".into(), expected)]
        );
    }

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn utilization_is_finite_for_any_input(lines in prop::collection::vec(LINE_PATTERN, 0..9)) {
            let client = parse_fdinfo(&lines.join("\n")).unwrap_or_default();
            for counters in client.engine_counters.values() {
                let utilization = counters.compute_utilization(&EngineCounters::default(), 1.0);
                prop_assert!(utilization.is_finite());
            }
        }
    }
}
