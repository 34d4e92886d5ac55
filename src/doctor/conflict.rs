//! Finds pairs of drivers that cannot share a process. Both load orders are tested, since directory
//! order is arbitrary.

use std::sync::Mutex;

use super::Severity::{Error, Note, Warning};
use super::applications::{DriverSetResult, DriverSetRunner, LoadFailures};
use super::multi_driver::DriverSet;
use super::{DoctorContext, DriverLoadResult, Finding, format_output_tail};
use crate::outcome::Outcome;

/// The number of pairs is quadratic in this limit, which no real machine reaches.
const MAX_DRIVER_COUNT: usize = 16;

struct DriverConflict<'a> {
    /// In the load order that fails.
    driver_pair: [&'a DriverLoadResult; 2],
    /// The driver whose devices are missing, or `None` if the process fails.
    missing_driver: Option<&'a DriverLoadResult>,
    driver_set_result: DriverSetResult,
}

impl DriverConflict<'_> {
    fn is_registered(&self) -> bool {
        self.driver_pair
            .iter()
            .all(|load_result| load_result.is_registered)
    }

    fn describe_effect(&self) -> String {
        let [first, second] = self.driver_pair.map(DriverLoadResult::format_name);
        let description = match (self.missing_driver, &self.driver_set_result.result) {
            (Some(missing_driver), _) => format!("{} is missing", missing_driver.format_name()),
            (None, Err(failure)) => failure.message.clone(),
            (None, Ok(())) => String::new(),
        };
        format!("{first}, then {second}: {description}")
    }
}

/// Lists the effect of each conflict, then each distinct dynamic linker error.
fn collect_evidence<'a>(
    conflicts: impl Iterator<Item = &'a DriverConflict<'a>> + Clone,
) -> indexmap::IndexSet<String> {
    let reasons = conflicts.clone().filter_map(|conflict| {
        conflict
            .driver_set_result
            .find_dlopen_error(conflict.missing_driver?)
    });
    conflicts
        .map(DriverConflict::describe_effect)
        .chain(reasons)
        .collect()
}

pub(super) fn load_driver_subset(
    run_driver_set: DriverSetRunner,
    load_results: &[&DriverLoadResult],
) -> DriverSetResult {
    let variables = load_results
        .iter()
        .flat_map(|load_result| load_result.driver.environment_variables.clone())
        .collect();
    run_driver_set(
        DriverSet::Explicit(
            load_results
                .iter()
                .map(|load_result| load_result.library_path())
                .collect(),
        ),
        variables,
    )
}

/// Loads the drivers together. On failure, returns the result and the missing driver, if any.
fn find_load_failure<'a>(
    run_driver_set: DriverSetRunner,
    load_results: &[&'a DriverLoadResult],
) -> Option<(DriverSetResult, Option<&'a DriverLoadResult>)> {
    let set_result = load_driver_subset(run_driver_set, load_results);
    match Outcome::from_result(&set_result.result) {
        Outcome::Cancelled => None,
        Outcome::Ok => set_result
            .find_missing_drivers(load_results)
            .first()
            .copied()
            .map(|missing_driver| (set_result, Some(missing_driver))),
        _ => Some((set_result, None)),
    }
}

fn search_conflicts<'a>(
    run_driver_set: DriverSetRunner,
    load_results: &[&'a DriverLoadResult],
) -> Vec<DriverConflict<'a>> {
    if load_results.len() < 2 {
        return Vec::new();
    }
    // These two orders load each driver both before and after every other, so a set without
    // conflicts needs only two workers.
    let reversed: Vec<&DriverLoadResult> = load_results.iter().rev().copied().collect();
    if load_results.len() > 2
        && find_load_failure(run_driver_set, load_results).is_none()
        && find_load_failure(run_driver_set, &reversed).is_none()
    {
        return Vec::new();
    }
    let pairs = (0..load_results.len())
        .flat_map(|a| (a + 1..load_results.len()).map(move |b| [load_results[a], load_results[b]]));
    // A driver without devices is tested only in pairs that programs load.
    let is_relevant = |pair: &[&DriverLoadResult; 2]| {
        let with_devices = pair
            .iter()
            .filter(|load_result| load_result.outcome == Some(Outcome::Ok))
            .count();
        with_devices == 2 || pair.iter().all(|load_result| load_result.is_registered)
    };
    let pending_pairs = Mutex::new(pairs.filter(is_relevant).enumerate());
    let conflicts = Mutex::new(Vec::new());
    let test_pending_pairs = || {
        while let Some((pair_index, [a, b])) =
            pending_pairs.lock().ok().and_then(|mut pairs| pairs.next())
        {
            let conflict = [[a, b], [b, a]].into_iter().find_map(|pair| {
                find_load_failure(run_driver_set, &pair).map(|(set_result, missing_driver)| {
                    DriverConflict {
                        driver_pair: pair,
                        missing_driver,
                        driver_set_result: set_result,
                    }
                })
            });
            if let (Some(conflict), Ok(mut conflicts)) = (conflict, conflicts.lock()) {
                conflicts.push((pair_index, conflict));
            }
        }
    };
    let thread_count = crate::os::get_core_count().min(8);
    std::thread::scope(|scope| {
        for _ in 0..thread_count {
            scope.spawn(test_pending_pairs);
        }
    });
    let mut conflicts = conflicts.into_inner().unwrap_or_default();
    conflicts.sort_by_key(|(pair_index, _)| *pair_index);
    conflicts
        .into_iter()
        .map(|(_, conflict)| conflict)
        .collect()
}

impl DoctorContext {
    /// With `is_exhaustive`, also finds conflicts that currently affect no program.
    pub fn find_conflicts(
        &self,
        run_driver_set: DriverSetRunner,
        failures: &LoadFailures,
        is_exhaustive: bool,
    ) -> Vec<Finding> {
        let mut load_results = self.list_loadable_drivers();
        load_results.retain(|load_result| {
            is_exhaustive || (load_result.is_registered && failures.has_failure())
        });
        load_results.truncate(MAX_DRIVER_COUNT);
        let (registered, added): (Vec<_>, Vec<_>) = search_conflicts(run_driver_set, &load_results)
            .into_iter()
            .partition(|conflict| self.input.has_system_drivers && conflict.is_registered());
        let affects_programs = |conflict: &DriverConflict| {
            let is_in_pair = |driver: &DriverLoadResult| {
                conflict
                    .driver_pair
                    .iter()
                    .any(|member| std::ptr::eq(*member, driver))
            };
            match conflict.missing_driver {
                _ if failures.enumeration_failure.is_some() => true,
                Some(_) => failures
                    .missing_drivers
                    .iter()
                    .any(|(missing_driver, _)| is_in_pair(missing_driver)),
                None => failures.has_failure(),
            }
        };
        // One driver often conflicts with several others for the same reason.
        let mut groups: indexmap::IndexMap<String, Vec<&DriverConflict>> = Default::default();
        for conflict in &registered {
            groups
                .entry(
                    conflict
                        .missing_driver
                        .map_or_else(|| conflict.describe_effect(), DriverLoadResult::format_name),
                )
                .or_default()
                .push(conflict);
        }
        let mut findings: Vec<Finding> = groups
            .values()
            .map(|group| {
                self.report_conflict(
                    group,
                    group.iter().any(|conflict| affects_programs(conflict)),
                )
            })
            .collect();
        if !registered.iter().any(affects_programs) {
            findings.extend(failures.to_unexplained_findings(self));
        }
        if let Some(first) = added.first() {
            let pairs: Vec<String> = added
                .iter()
                .map(|conflict| {
                    conflict
                        .driver_pair
                        .map(DriverLoadResult::format_name)
                        .join(" and ")
                })
                .collect();
            let subject = match pairs.len() {
                ..=3 => pairs.join("; "),
                count => format!("{count} pairs of drivers, such as {},", pairs[0]),
            };
            let message = format!(
                "{subject} cannot share a process. clscope loads each driver in a separate \
                 process; other programs must load only one driver of a pair."
            );
            let severity = if self.input.has_system_drivers {
                Note
            } else {
                Warning
            };
            let finding = Finding::new(severity, "drivers-clash", message)
                .with_evidence(collect_evidence(added.iter()));
            findings.push(
                finding
                    .with_comment("Register only one driver of a pair, and select the other with:")
                    .with_command(
                        first.driver_pair[usize::from(first.driver_pair[0].is_registered)]
                            .format_isolation_command(),
                    ),
            );
        }
        findings
    }

    /// `conflicts` is a single crash, or all conflicts with the same missing driver.
    fn report_conflict(&self, conflicts: &[&DriverConflict], affects_programs: bool) -> Finding {
        let first = conflicts[0];
        // Prefer the missing driver, or else one that has devices.
        let preferred = first
            .missing_driver
            .unwrap_or(first.driver_pair[usize::from(!first.driver_pair[1].device_ids.is_empty())]);
        let others: Vec<&DriverLoadResult> = conflicts
            .iter()
            .flat_map(|conflict| conflict.driver_pair)
            .filter(|member| !std::ptr::eq(*member, preferred))
            .collect();
        let effect = match (
            first.missing_driver,
            Outcome::from_result(&first.driver_set_result.result),
        ) {
            _ if !affects_programs => {
                "only the order of their .icd files prevents a failure".into()
            }
            (Some(missing_driver), _) => {
                format!("the loader silently skips {}", missing_driver.format_name())
            }
            (None, Outcome::TimedOut) => "platform enumeration hangs".into(),
            (None, Outcome::Crashed) => "platform enumeration crashes".into(),
            (None, _) => "platform enumeration fails".into(),
        };
        let titles: Vec<String> = others.iter().map(|other| other.format_name()).collect();
        let message = format!(
            "{} cannot share a process with {}: {effect}.",
            preferred.format_name(),
            titles.join(" or ")
        );
        let finding = Finding::new(
            if affects_programs { Error } else { Warning },
            "drivers-clash",
            message,
        );
        let finding = finding
            .with_evidence(collect_evidence(conflicts.iter().copied()))
            .with_evidence(format_output_tail(&first.driver_set_result.driver_output));
        let with_devices = others
            .iter()
            .chain([&preferred])
            .filter(|load_result| !load_result.device_ids.is_empty());
        let finding = finding.with_evidence(with_devices.map(|load_result| {
            format!(
                "{} loads in isolation, from {}",
                load_result.format_name(),
                load_result.describe_source()
            )
        }));
        let finding = finding
            .with_comment(format!(
                "To restrict this shell's programs to {}:",
                preferred.format_name()
            ))
            .with_command(preferred.format_isolation_command());
        let finding = finding.with_comment("Or disable the conflicting driver for every program:");
        others.iter().fold(finding, |finding, other| {
            finding.with_comment(format!(
                "  {}",
                self.format_disable_command(other).trim_start_matches("# ")
            ))
        })
    }
}
