//! Verifies runs of a spec without `expect` by comparing them: across devices, and with the first
//! configuration.
//!
//! Versions of one driver share their bugs, so they count as one vote. Oclgrind interprets the
//! source with no work-group transformations, so it takes precedence over every driver.

use std::collections::BTreeSet;

use super::SimulatorChecker;
use crate::outcome::{Failure, Outcome};
use crate::profile::groups::{
    OutputGroup, OutputGroups, RequestRunner, are_comparable, find_disagreement,
};
use crate::profile::watched_spec::RunRejection;
use crate::profile::{LaunchPlan, ProfileMode, ProfileRequest};

const SIMULATOR_LABEL: &str = "Oclgrind";

/// A device on which the plan ran without an error of its own.
pub struct ConsensusParticipant<'a> {
    pub device_label: &'a str,
    /// The driver, without its version.
    pub driver_family: &'a str,
    pub output_hash: u64,
    pub run_request: RequestRunner<'a>,
}

pub struct ConsensusCheck<'a> {
    pub plan: &'a LaunchPlan,
    /// The spec's first configuration with its label, if `plan` is another.
    pub first_configuration: Option<&'a (String, LaunchPlan)>,
    pub participants: &'a [ConsensusParticipant<'a>],
    pub checker: Option<&'a SimulatorChecker<'a>>,
}

impl ConsensusCheck<'_> {
    /// Returns an entry for each participant.
    pub fn verify_participants(&self) -> Vec<Option<RunRejection>> {
        let compare_all = || {
            let mut rejections = self.compare_devices()?;
            if let Some(index) = rejections.iter().position(Option::is_none)
                && let Some(rejection) = self.compare_configurations(&self.participants[index])?
            {
                for entry in &mut rejections {
                    entry.get_or_insert_with(|| rejection.clone());
                }
            }
            Ok(rejections)
        };
        compare_all()
            .unwrap_or_else(|failure: Failure| vec![Some(failure.into()); self.participants.len()])
    }

    fn compare_devices(&self) -> Result<Vec<Option<RunRejection>>, Failure> {
        let no_rejections = vec![None; self.participants.len()];
        if self
            .participants
            .windows(2)
            .all(|pair| pair[0].output_hash == pair[1].output_hash)
        {
            return Ok(no_rejections);
        }
        let (output_groups, memberships) = self.classify_participants(self.plan)?;
        if output_groups.to_vec().len() < 2 || self.has_agreement_without_contraction()? {
            return Ok(memberships
                .into_iter()
                .map(|membership| membership.err().map(Into::into))
                .collect());
        }

        let mut simulator_group = None;
        if let Some(checker) = self.checker {
            let report = checker.check_plan(self.plan);
            match report.failure {
                Some(failure) if failure.outcome == Outcome::Wrong => {
                    let failure = failure.with_context(
                        "outputs differ between devices, and Oclgrind reports an error",
                    );
                    let rejection = RunRejection {
                        diagnostics: report.diagnostics,
                        ..failure.into()
                    };
                    return Ok(vec![Some(rejection); self.participants.len()]);
                }
                None if report.coverage.is_complete() => {
                    let request = ProfileRequest::new(self.plan.clone(), ProfileMode::Verify);
                    simulator_group = output_groups
                        .classify_run(SIMULATOR_LABEL, &request, &|request| {
                            checker.simulate_full_launch(request)
                        })
                        .1;
                }
                _ => {}
            }
        }
        let groups = output_groups.to_vec();
        let list_families = |group: usize| -> BTreeSet<&str> {
            let members = self
                .participants
                .iter()
                .zip(&memberships)
                .filter(|(_, membership)| **membership == Ok(group));
            members
                .map(|(participant, _)| participant.driver_family)
                .collect()
        };
        let vote_counts: Vec<usize> = (0..groups.len())
            .map(|group| list_families(group).len())
            .collect();
        let Some(trusted_group) = simulator_group.or_else(|| find_majority_group(&vote_counts))
        else {
            let create_rejection = |membership: Result<usize, Failure>| match membership {
                Ok(group) => describe_disagreement(
                    &groups,
                    group,
                    Outcome::Inconclusive,
                    "outputs differ between devices",
                ),
                Err(failure) => failure.into(),
            };
            return Ok(memberships
                .into_iter()
                .map(create_rejection)
                .map(Some)
                .collect());
        };

        // The values to show are those of the trusted group, so that runs first in a new
        // classification.
        let reference_groups = OutputGroups::new(false)?;
        let request = ProfileRequest::new(self.plan.clone(), ProfileMode::Verify);
        let trusted_index = memberships
            .iter()
            .position(|membership| *membership == Ok(trusted_group));
        if let Some(index) = trusted_index {
            let member = &self.participants[index];
            reference_groups.classify_run(member.device_label, &request, member.run_request);
        } else if let Some(checker) = self.checker {
            reference_groups.classify_run(SIMULATOR_LABEL, &request, &|request| {
                checker.simulate_full_launch(request)
            });
        }
        let reason = match simulator_group {
            Some(_) => format!("output differs from {SIMULATOR_LABEL}'s"),
            None => format!(
                "output differs from that of {}",
                Vec::from_iter(list_families(trusted_group)).join(" and ")
            ),
        };
        let create_rejection =
            |(participant, membership): (&ConsensusParticipant, &Result<usize, Failure>)| {
                match membership {
                    Err(failure) => Some(failure.clone().into()),
                    Ok(group) if *group == trusted_group => None,
                    Ok(_) => Some(
                        match reference_groups
                            .classify_run(
                                participant.device_label,
                                &request,
                                participant.run_request,
                            )
                            .1
                        {
                            Some(group @ 1..) => describe_disagreement(
                                &reference_groups.to_vec(),
                                group,
                                Outcome::Wrong,
                                &reason,
                            ),
                            _ => Failure::wrong(&reason).into(),
                        },
                    ),
                }
            };
        Ok(self
            .participants
            .iter()
            .zip(&memberships)
            .map(create_rejection)
            .collect())
    }

    /// Also returns each participant's group.
    fn classify_participants(
        &self,
        plan: &LaunchPlan,
    ) -> Result<(OutputGroups, Vec<Result<usize, Failure>>), Failure> {
        let groups = OutputGroups::new(false)?;
        let request = ProfileRequest::new(plan.clone(), ProfileMode::Verify);
        let classify = |participant: &ConsensusParticipant| {
            let (run_result, group) =
                groups.classify_run(participant.device_label, &request, participant.run_request);
            group.ok_or_else(|| run_result.failure.unwrap_or_else(Failure::cancelled))
        };
        let memberships = self.participants.iter().map(classify).collect();
        Ok((groups, memberships))
    }

    /// Each compiler may fuse multiply-adds or not.
    fn has_agreement_without_contraction(&self) -> Result<bool, Failure> {
        let Some(program) = self.plan.program.disable_contraction() else {
            return Ok(false);
        };
        let (_, memberships) = self.classify_participants(&LaunchPlan {
            program,
            ..self.plan.clone()
        })?;
        Ok(self.plan.comparison_rules.is_automatic()
            && memberships.iter().all(|membership| *membership == Ok(0)))
    }

    /// A failure of the first configuration is not evidence about this one.
    fn compare_configurations(
        &self,
        participant: &ConsensusParticipant,
    ) -> Result<Option<RunRejection>, Failure> {
        let Some((label, first)) = self.first_configuration else {
            return Ok(None);
        };
        if !are_comparable(first, self.plan) {
            return Ok(None);
        }
        let groups = OutputGroups::new(true)?;
        let classify = |plan: &LaunchPlan| {
            groups
                .classify_run(
                    label,
                    &ProfileRequest::new(plan.clone(), ProfileMode::Verify),
                    participant.run_request,
                )
                .1
        };
        let disagreeing_group = classify(first)
            .and_then(|_| classify(self.plan))
            .filter(|group| *group > 0);
        Ok(disagreeing_group.map(|group| {
            describe_disagreement(
                &groups.to_vec(),
                group,
                Outcome::Inconclusive,
                "outputs differ between configurations",
            )
        }))
    }
}

/// The group that more independent drivers agree on than on any other.
pub fn find_majority_group(vote_counts: &[usize]) -> Option<usize> {
    let (group, max_count) = vote_counts
        .iter()
        .enumerate()
        .max_by_key(|(_, count)| **count)?;
    let tie_count = vote_counts
        .iter()
        .filter(|count| *count == max_count)
        .count();
    (tie_count == 1 && *max_count > 1).then_some(group)
}

/// A rejection of `group`, with the values in which it differs from another.
pub fn describe_disagreement(
    groups: &[OutputGroup],
    group: usize,
    outcome: Outcome,
    reason: &str,
) -> RunRejection {
    let Some((other, difference)) = find_disagreement(groups, group) else {
        return Failure::new(outcome, reason).into();
    };
    let hint = if outcome == Outcome::Inconclusive {
        "; add an `expect` to determine which is correct"
    } else {
        ""
    };
    let message = format!(
        "{reason}: compared with {}, {}{hint}",
        groups[other].label, difference.description
    );
    RunRejection {
        error_map: difference.error_map,
        ..Failure::new(outcome, message).into()
    }
}
