//! Groups the equivalent nodes of a cluster, so that only the outliers need inspection.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};

use indexmap::IndexMap;

use super::{ComparisonColumn, properties, ratio};
use crate::history::{Record, RecordKind, StoredDevice, StoredDriverStatus, StoredResult};

/// From this count on, machines are treated as a cluster even without distinct host names.
const MIN_UNNAMED_NODE_COUNT: usize = 5;
const MIN_NAMED_NODE_COUNT: usize = 3;

pub(super) fn is_cluster(columns: &[ComparisonColumn]) -> bool {
    let is_node = |column: &ComparisonColumn| {
        column.is_entire_machine
            && matches!(
                column.record.kind,
                RecordKind::Snapshot
                    | RecordKind::Clinfo
                    | RecordKind::JsonOutput
                    | RecordKind::Unspecified
            )
    };
    let min_count = if has_distinct_host_names(columns) {
        MIN_NAMED_NODE_COUNT
    } else {
        MIN_UNNAMED_NODE_COUNT
    };
    columns.len() >= min_count && columns.iter().all(is_node)
}

fn has_distinct_host_names(columns: &[ComparisonColumn]) -> bool {
    let names: HashSet<&str> = columns
        .iter()
        .map(|column| &*column.record.host.name)
        .collect();
    names.len() == columns.len() && !names.contains("")
}

/// The sum of the logarithms of the time per unit of work, over all results.
fn sum_log_times(column: &ComparisonColumn) -> f64 {
    let entries = column.record.results.iter();
    entries
        .filter_map(|entry| {
            Some(
                entry
                    .work_rate
                    .map_or(entry.get_verified_seconds()?, f64::recip)
                    .ln(),
            )
        })
        .sum()
}

/// Returns one column for each group, largest first.
pub(super) fn group_nodes(mut columns: Vec<ComparisonColumn>) -> Vec<ComparisonColumn> {
    let uses_host_names = has_distinct_host_names(&columns);
    let ratio_count = columns
        .iter()
        .map(|column| column.record.results.len())
        .sum();
    // The first member represents its group, so sort by completeness and then by typical speed.
    let log_times = Vec::from_iter(columns.iter().map(sum_log_times));
    let median_log_time = crate::measure::compute_quantile(&log_times, 0.5);
    columns.sort_by_cached_key(|column| {
        let property_count: usize = column
            .iter_devices()
            .map(|device| device.properties.len())
            .sum();
        let deviation = (sum_log_times(column) - median_log_time).abs();
        (Reverse(property_count), (deviation * 1e6) as u64)
    });
    let mut groups: Vec<ComparisonColumn> = Vec::new();
    for column in columns {
        let name = if uses_host_names {
            column.record.host.name.clone()
        } else {
            column.title.clone()
        };
        match groups
            .iter_mut()
            .find(|group| are_nodes_equivalent(group, &column, ratio_count))
        {
            Some(group) => group.node_names.push(name),
            None => groups.push(ComparisonColumn {
                node_names: vec![name],
                ..column
            }),
        }
    }
    for group in &mut groups {
        group
            .node_names
            .sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        group.title = format_host_list(&group.node_names);
    }
    groups.sort_by_cached_key(|group| (Reverse(group.node_names.len()), group.title.clone()));
    groups
}

fn are_equal_or_unknown(a: &str, b: &str) -> bool {
    a == b || a.is_empty() || b.is_empty()
}

fn are_nodes_equivalent(a: &ComparisonColumn, b: &ComparisonColumn, ratio_count: usize) -> bool {
    a.device_indices.len() == b.device_indices.len()
        && a.iter_devices()
            .zip(b.iter_devices())
            .all(|(a, b)| are_devices_equivalent(a, b))
        && are_hosts_equivalent(&a.record, &b.record)
        && are_probes_equivalent(&a.record, &b.record)
        && are_results_equivalent(&a.record, &b.record, ratio_count)
}

fn collect_finding_codes(record: &Record) -> Option<BTreeSet<&String>> {
    let findings = record.findings.as_ref()?;
    Some(findings.iter().map(|finding| &finding.code).collect())
}

/// `None` if `record` lists no drivers.
fn collect_failed_drivers(record: &Record) -> Option<BTreeSet<&String>> {
    if record.drivers.is_empty() {
        return None;
    }
    let failed_drivers = record
        .drivers
        .iter()
        .filter(|driver| driver.status != StoredDriverStatus::Ok);
    Some(
        failed_drivers
            .map(|driver| &driver.registration_source)
            .collect(),
    )
}

fn are_hosts_equivalent(a: &Record, b: &Record) -> bool {
    let finding_codes = collect_finding_codes(a).zip(collect_finding_codes(b));
    let failed_drivers = collect_failed_drivers(a).zip(collect_failed_drivers(b));
    a.program_run == b.program_run
        && are_equal_or_unknown(&a.host.operating_system, &b.host.operating_system)
        && are_equal_or_unknown(&a.host.cpu_model, &b.host.cpu_model)
        && are_equal_or_unknown(&a.loader_library, &b.loader_library)
        && finding_codes.is_none_or(|(a, b)| a == b)
        && failed_drivers.is_none_or(|(a, b)| a == b)
}

fn are_devices_equivalent(a: &StoredDevice, b: &StoredDevice) -> bool {
    let environments = a
        .environment_variables
        .as_ref()
        .zip(b.environment_variables.as_ref());
    let is_property_equivalent = |(name, value): (&String, _)| {
        b.properties
            .get(name)
            .is_none_or(|other| properties::are_values_equivalent(name, value, other, true))
    };
    a.id == b.id
        && are_equal_or_unknown(&a.library_path, &b.library_path)
        && environments.is_none_or(|(a, b)| a == b)
        && a.properties.iter().all(is_property_equivalent)
}

fn are_probes_equivalent(baseline: &Record, candidate: &Record) -> bool {
    let outcomes: HashMap<_, _> = baseline
        .probes
        .iter()
        .map(|probe| ((&probe.device_id, &probe.feature_name), probe.outcome))
        .collect();
    candidate.probes.iter().all(|probe| {
        outcomes
            .get(&(&probe.device_id, &probe.feature_name))
            .is_none_or(|outcome| *outcome == probe.outcome)
    })
}

fn are_results_equivalent(baseline: &Record, candidate: &Record, ratio_count: usize) -> bool {
    let baseline_entries: HashMap<_, &StoredResult> = baseline
        .results
        .iter()
        .map(|entry| ((&entry.device_id, entry.format_label()), entry))
        .collect();
    candidate.results.iter().all(|entry| {
        let Some(baseline_entry) = baseline_entries.get(&(&entry.device_id, entry.format_label()))
        else {
            return true;
        };
        let device = candidate
            .devices
            .iter()
            .find(|device| device.id == entry.device_id);
        let runs_on_host = device.is_none_or(StoredDevice::runs_on_host);
        baseline_entry.outcome == entry.outcome
            && ratio::compute_ratio(baseline_entry, entry, runs_on_host, ratio_count)
                .is_none_or(|ratio| !ratio.is_change())
    })
}

/// Consecutive node numbers, as written, so that zero padding is preserved.
struct NumberRange<'a> {
    first_digits: &'a str,
    last_digits: &'a str,
}

impl NumberRange<'_> {
    fn is_followed_by(&self, digits: &str) -> bool {
        let next = self
            .last_digits
            .parse::<u64>()
            .ok()
            .and_then(|last| last.checked_add(1));
        next.is_some_and(|next| digits.parse() == Ok(next))
    }
}

/// Formats `host_names` as a Slurm host list, such as "node[01-03,07]".
fn format_host_list(host_names: &[String]) -> String {
    let mut ranges_by_affixes: IndexMap<(&str, &str), Vec<NumberRange>> = IndexMap::new();
    for name in host_names {
        let end = name
            .rfind(|c: char| c.is_ascii_digit())
            .map_or(0, |index| index + 1);
        let prefix = name[..end].trim_end_matches(|c: char| c.is_ascii_digit());
        let digits = &name[prefix.len()..end];
        let ranges = ranges_by_affixes.entry((prefix, &name[end..])).or_default();
        match ranges.last_mut() {
            Some(range) if range.is_followed_by(digits) => range.last_digits = digits,
            _ => ranges.push(NumberRange {
                first_digits: digits,
                last_digits: digits,
            }),
        }
    }
    let format_range = |NumberRange {
                            first_digits: first,
                            last_digits: last,
                        }: &NumberRange| {
        if first == last {
            first.to_string()
        } else {
            format!("{first}-{last}")
        }
    };
    let mut patterns = Vec::new();
    for ((prefix, suffix), ranges) in ranges_by_affixes {
        let numbers = Vec::from_iter(ranges.iter().map(format_range)).join(",");
        patterns.push(match &ranges[..] {
            [range] if range.first_digits == range.last_digits => {
                format!("{prefix}{numbers}{suffix}")
            }
            _ => format!("{prefix}[{numbers}]{suffix}"),
        });
    }
    patterns.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compresses_host_names_into_ranges() {
        let names = [
            "head", "n01.lab", "n02.lab", "n03.lab", "n07.lab", "gpu9", "gpu10", "x4",
        ];
        let host_list = format_host_list(&names.map(String::from));
        assert_eq!(host_list, "head n[01-03,07].lab gpu[9-10] x4");
    }
}
