//! Decides whether the outputs of a run are correct, and runs the kernels needed for that.

use std::collections::HashMap;

use super::cache::{CachedReference, ReferenceKey};
use super::host_data::HostData;
use super::instance::ProgramInstance;
use super::{OutputDifference, PeerComparison, ProfileRunner, data};
use crate::outcome::{Failure, Outcome, Phase};
use crate::profile::KernelSequence;
use crate::profile::plan::{Expectation, FillPattern};
use crate::profile::request::PeerOutputSet;
use crate::verify::{
    HostBuffer, KernelSide, MaxError, Mismatch, MismatchKind, OutputComparison, Perturber,
    ReferenceOutputs, UnverifiedReason, Verification, hash_buffers,
};

impl<'a> ProfileRunner<'_, 'a> {
    pub(super) fn verify_first_run(
        &mut self,
        instance: &mut ProgramInstance<'a>,
        outputs: &[HostBuffer],
    ) -> Result<(), Failure> {
        if let Some(mismatch) = self.find_unwritten_values(instance, Phase::FirstLaunch, outputs)? {
            return Err(self.report_mismatch(&mismatch));
        }
        let request = self.request;
        if request.plan.expectation != Expectation::None {
            let max_error = match self.compare_with_expectation(instance, outputs)? {
                Ok(max_error) => max_error,
                Err(mismatch) => {
                    self.run_result.output_hash = hash_buffers(outputs);
                    let failure = self.explain_mismatch(instance, &mismatch)?;
                    return Err(self.explain_approximation(instance, outputs, &mismatch, failure)?);
                }
            };
            self.run_result.verification = Verification {
                max_error: Some(max_error),
                unverified_reason: self.find_unverified_reason(instance),
            };
            return Ok(());
        }

        let output_hash = hash_buffers(outputs);
        self.run_result.output_hash = output_hash;
        let mut peer_list = request.peers.iter().flat_map(|peers| &peers.peer_outputs);
        // A peer's outputs have passed the NaN check already.
        if let Some(index) = peer_list.position(|peer| peer.output_hash == output_hash) {
            self.run_result.peer_comparison = Some(PeerComparison::Matches(index));
        } else if let Some(mismatch) = outputs.iter().find_map(Mismatch::find_nan_values) {
            return Err(self.explain_mismatch(instance, &mismatch)?);
        } else if let Some(peers) = &request.peers {
            self.run_result.peer_comparison =
                Some(self.compare_with_peers(instance, outputs, peers)?);
        }
        Ok(())
    }

    /// Returns the failure for a first run's `mismatch`, with the out-of-bounds read that causes
    /// it.
    fn explain_mismatch(
        &mut self,
        instance: &mut ProgramInstance<'a>,
        mismatch: &Mismatch,
    ) -> Result<Failure, Failure> {
        let failure = self.report_mismatch(mismatch);
        Ok(
            match self.find_guard_read(instance, self.run_result.output_hash)? {
                Some(explanation) => Failure::wrong(failure.message).with_context(&explanation),
                None => failure,
            },
        )
    }

    /// Checks a later run whose outputs are not bitwise those of the first, which passed.
    pub(super) fn verify_timed_run(
        &mut self,
        instance: &mut ProgramInstance<'a>,
        outputs: &[HostBuffer],
        first_outputs: &[HostBuffer],
    ) -> Result<(), Failure> {
        if self.request.plan.expectation != Expectation::None {
            let comparison = self.compare_with_expectation(instance, outputs)?;
            let max_error = comparison.map_err(|mismatch| {
                let context = "outputs are correct in the first run and wrong in a later run, \
                               as with a data race or uninitialized memory";
                self.report_mismatch(&mismatch).with_context(context)
            })?;
            let recorded_error = self
                .run_result
                .verification
                .max_error
                .get_or_insert_default();
            if max_error.absolute_error > recorded_error.absolute_error {
                *recorded_error = max_error;
            }
            return Ok(());
        }
        let key = ReferenceKey::Saved(
            self.run_result.output_hash,
            self.request.plan.comparison_rules,
        );
        let comparison = self
            .compare_with_reference(instance, outputs, key, None, |_| Ok(first_outputs.to_vec()))?;
        let Err(mismatch) = comparison else {
            return Ok(());
        };
        let difference = self.describe_difference(&mismatch);
        self.run_result.error_map = difference.error_map;
        let context = "outputs differ between runs, as with a data race or uninitialized memory";
        Err(Failure::new(Outcome::Inconclusive, difference.description).with_context(context))
    }

    /// `outputs` are those of `instance`, which is the tested program or its baseline.
    pub(super) fn compare_with_expectation(
        &mut self,
        instance: &mut ProgramInstance<'a>,
        outputs: &[HostBuffer],
    ) -> Result<OutputComparison, Failure> {
        let plan = &self.request.plan;
        let key = ReferenceKey::Expectation(plan.expectation.clone().into(), plan.comparison_rules);
        match &plan.expectation {
            Expectation::None => Ok(Ok(MaxError::default())),
            Expectation::Reference(program) => {
                // A header that the compiler read from the user's directory may have changed.
                if !program.source.is_self_contained && !self.has_lease {
                    self.cache.cached_reference = None;
                }
                self.compare_with_reference(instance, outputs, key, Some(program), |runner| {
                    runner.run_reference(program)
                })
            }
            Expectation::Files(files) => {
                self.compare_with_reference(instance, outputs, key, None, |_| {
                    let mut expected = Vec::new();
                    for (name, memory) in plan.program.iter_outputs() {
                        for (_, array) in files.iter().filter(|(other, _)| other == name) {
                            let bytes = data::read_array(array, &memory.element_type)?;
                            let data = HostData::new(name, &memory.element_type, bytes);
                            expected.extend_from_slice(data.field_buffers());
                        }
                    }
                    Ok(expected)
                })
            }
        }
    }

    fn run_reference(&mut self, program: &KernelSequence) -> Result<Vec<HostBuffer>, Failure> {
        match self.run_reference_or_baseline(program, Phase::Reference) {
            Ok((_, outputs)) => Ok(outputs),
            Err(failure) => Err(Failure::failed(format!(
                "the `expect` kernel failed: {failure}"
            ))),
        }
    }

    fn compare_with_peers(
        &mut self,
        instance: &mut ProgramInstance<'a>,
        outputs: &[HostBuffer],
        peers: &PeerOutputSet,
    ) -> Result<PeerComparison, Failure> {
        let mut first_difference = None;
        for (index, peer) in peers.peer_outputs.iter().enumerate() {
            let key = ReferenceKey::Saved(peer.output_hash, self.request.plan.comparison_rules);
            let load = |_: &mut Self| Ok(data::load_buffers(&peer.saved_directory, outputs)?);
            match self.compare_with_reference(
                instance,
                outputs,
                key,
                peer.program.as_ref(),
                load,
            )? {
                Ok(_) => return Ok(PeerComparison::Matches(index)),
                Err(mismatch) => {
                    first_difference.get_or_insert_with(|| self.describe_difference(&mismatch))
                }
            };
        }
        if let Some(directory) = &peers.output_directory {
            data::save_buffers(directory, outputs)?;
        }
        Ok(PeerComparison::Differs(first_difference))
    }

    /// `get_expected` is called unless the cache has `key`. `reference_program` is what produces
    /// those outputs.
    fn compare_with_reference(
        &mut self,
        instance: &mut ProgramInstance<'a>,
        outputs: &[HostBuffer],
        key: ReferenceKey,
        reference_program: Option<&KernelSequence>,
        get_expected: impl FnOnce(&mut Self) -> Result<Vec<HostBuffer>, Failure>,
    ) -> Result<OutputComparison, Failure> {
        let mut cached = match self
            .cache
            .cached_reference
            .take_if(|cached| cached.key == key)
        {
            Some(cached) => cached,
            None => {
                self.cache.cached_reference = None;
                let plan = &self.request.plan;
                let has_kernel = reference_program.is_some();
                let expected = get_expected(self)?;
                let mut reference = ReferenceOutputs::new(
                    &expected,
                    instance.list_inputs(),
                    plan.comparison_rules,
                    has_kernel,
                );
                for output_name in plan.list_rounded_files() {
                    reference.assume_rounding(&output_name);
                }
                CachedReference {
                    key,
                    reference_outputs: reference,
                    max_errors_by_hash: HashMap::new(),
                }
            }
        };
        self.session.enter_phase(Phase::Check);
        let comparison = if cached.reference_outputs.is_identical(outputs) {
            Ok(MaxError::default())
        } else {
            let output_hash = hash_buffers(outputs);
            let comparison = match cached.max_errors_by_hash.get(&output_hash) {
                Some(max_error) => Ok(max_error.clone()),
                None => self.compare_values(
                    instance,
                    outputs,
                    &mut cached.reference_outputs,
                    reference_program,
                )?,
            };
            if let Ok(max_error) = &comparison {
                cached.record_pass(output_hash, max_error.clone());
            }
            comparison
        };
        self.cache.cached_reference = Some(cached);
        Ok(comparison)
    }

    /// Compares element by element, and runs the kernels on perturbed inputs if that fails.
    fn compare_values(
        &mut self,
        instance: &mut ProgramInstance<'a>,
        outputs: &[HostBuffer],
        reference: &mut ReferenceOutputs,
        reference_program: Option<&KernelSequence>,
    ) -> Result<OutputComparison, Failure> {
        let (corrected_outputs, boundary_error) =
            self.correct_boundary_values(instance, outputs, reference)?;
        let mut perturber = Perturber::default();
        let mut reference_instance = None;
        let comparison =
            reference.compare_outputs(&corrected_outputs, &mut |side, perturbation| {
                if self.session.is_cancelled() {
                    return Err(Failure::cancelled());
                }
                let target = match (side, reference_program, &mut reference_instance) {
                    (KernelSide::Reference, Some(_), Some(existing)) => existing,
                    (KernelSide::Reference, Some(program), empty) => {
                        empty.insert(self.create_instance(program)?)
                    }
                    _ => &mut *instance,
                };
                self.session.enter_phase(Phase::Check);
                self.run_untimed(|| target.run_perturbed(perturbation, &mut perturber))
            })?;
        // Frees their memory for the two programs without contraction.
        drop(reference_instance);
        drop(perturber);
        if let Err(mismatch) = &comparison
            && self.is_explained_by_contraction(
                instance,
                outputs,
                mismatch,
                reference,
                reference_program,
            )?
        {
            return Ok(Ok(mismatch.compute_max_error()));
        }
        Ok(comparison.map(|max_error| {
            match max_error.absolute_error < boundary_error.absolute_error {
                true => boundary_error,
                false => max_error,
            }
        }))
    }

    /// Whether the two programs agree once neither fuses multiply-adds. Perturbed inputs cannot
    /// show that where the operands come from constants and work-item ids.
    fn is_explained_by_contraction(
        &mut self,
        instance: &mut ProgramInstance<'a>,
        outputs: &[HostBuffer],
        mismatch: &Mismatch,
        reference: &ReferenceOutputs,
        reference_program: Option<&KernelSequence>,
    ) -> Result<bool, Failure> {
        let rules = self.request.plan.comparison_rules;
        if !rules.is_automatic() || self.has_lease || !mismatch.may_be_contraction() {
            return Ok(false);
        }
        let Some(tested) = instance.program.disable_contraction() else {
            return Ok(false);
        };
        if !self.is_reproducible(instance, outputs)? {
            return Ok(false);
        }
        let Ok(actual) = self.run_variant(&tested) else {
            return Ok(false);
        };
        // Stored outputs may come from a driver that fuses nothing.
        let Some(reference_program) = reference_program else {
            return Ok(reference.accepts_outputs(&actual));
        };
        let unfused_reference = reference_program.disable_contraction();
        let Some(Ok(expected)) = unfused_reference.map(|program| self.run_variant(&program)) else {
            return Ok(false);
        };
        Ok(
            ReferenceOutputs::new(&expected, instance.list_inputs(), rules, false)
                .accepts_outputs(&actual),
        )
    }

    fn find_unverified_reason(&self, instance: &mut ProgramInstance) -> Option<UnverifiedReason> {
        let plan = &self.request.plan;
        if let Expectation::Reference(program) = &plan.expectation
            && program.is_same_kernel(&plan.program)
        {
            return Some(UnverifiedReason::SameKernel);
        }
        let mut has_input = false;
        let mut has_nonzero_data = false;
        for buffer in instance
            .buffers_mut()
            .filter(|buffer| buffer.memory_object.fill_pattern.has_data())
        {
            has_input |= !buffer.memory_object.is_output;
            let max_count = match buffer.memory_object.fill_pattern {
                FillPattern::Constant(_) => 1,
                _ => usize::MAX,
            };
            let fields = buffer.initial_data.field_buffers().iter();
            let mut values = fields.flat_map(|field| field.iter_values().take(max_count));
            has_nonzero_data = has_nonzero_data || values.any(|value| value != 0.0);
        }
        if has_input && !has_nonzero_data {
            return Some(UnverifiedReason::ZeroInputs);
        }
        self.cache
            .cached_reference
            .as_ref()?
            .reference_outputs
            .find_unverified_reason()
    }

    fn report_mismatch(&mut self, mismatch: &Mismatch) -> Failure {
        let shape = self
            .request
            .plan
            .find_output_shape(&mismatch.actual_buffer.name);
        self.run_result.error_map = mismatch.draw_error_map(&shape);
        self.run_result.mismatch = Some(mismatch.to_summary());
        let outcome = if mismatch.kind == MismatchKind::Unstable {
            Outcome::Inconclusive
        } else {
            Outcome::Wrong
        };
        let description = mismatch.format_description(&shape, "expected");
        let plan = &self.request.plan;
        if self.may_expect_approximation(mismatch)
            && mismatch.may_be_approximation()
            && let Some(function_name) = plan.program.find_approximate_function()
        {
            let hint = format!(
                "the precision of {function_name} depends on the driver, so set a `tolerance`"
            );
            return Failure::new(Outcome::Inconclusive, format!("{description}; {hint}"));
        }
        Failure::new(outcome, description)
    }

    fn describe_difference(&self, mismatch: &Mismatch) -> OutputDifference {
        let shape = self
            .request
            .plan
            .find_output_shape(&mismatch.actual_buffer.name);
        OutputDifference {
            description: mismatch.format_description(&shape, "against"),
            reverse_description: mismatch.to_reversed().format_description(&shape, "against"),
            error_map: mismatch.draw_error_map(&shape),
        }
    }
}
