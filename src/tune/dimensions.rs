//! Builds a search's space from the user's selection and from what the device reports.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::local_sizes::{FixedSizeReason, LocalSizeSearch, divides_global_size, list_steps};
use super::macros::{TunableMacro, find_used_names, list_macros};
use super::selection::{DimensionSelection, format_local_size};
use super::space::{SearchDimension, SearchSpace};
use crate::opencl::Capabilities;
use crate::profile::run::RunResult;
use crate::profile::spec::TuningParameter;
use crate::profile::{KernelSequence, LaunchPlan, Spec};
use crate::text;
use crate::verify::UnverifiedReason;

/// The label of a value that is left as the spec or its source has it.
pub(super) const UNCHANGED_LABEL: &str = "default";
/// Each option's label and flag. An option implies the earlier ones.
const MATH_OPTIONS: [(&str, &str); 3] = [
    ("mad", "-cl-mad-enable"),
    ("unsafe", "-cl-unsafe-math-optimizations"),
    ("relaxed", "-cl-fast-relaxed-math"),
];

#[derive(Clone, Debug, thiserror::Error)]
pub enum DimensionError {
    #[error("cannot vary `{0}`: the spec has a parameter, constant or define of that name")]
    DeclaredName(String),
    #[error("cannot vary `{name}`: the source does not use that macro; {choices}")]
    UnknownMacro { name: String, choices: String },
    #[error("`{0}` has no single integer value; list its values, as in {0}=1,2,4")]
    MissingValues(String),
    #[error("local size {} divides no kernel's global size", format_local_size(.0))]
    IndivisibleSize(Vec<usize>),
}

/// Why fast-math options are not searched.
#[derive(Clone, Debug, thiserror::Error)]
enum ExactMathReason {
    #[error("the source has no floating-point type, or is SPIR-V")]
    NoFloats,
    #[error("the spec already has -cl-fast-relaxed-math")]
    AlreadyRelaxed,
    #[error("the outputs cannot be verified: {0}")]
    Unverified(UnverifiedReason),
}

/// A validated selection, which does not yet depend on a device.
#[derive(Clone, Debug, Default)]
pub struct AddedDimensions {
    /// An empty list selects the sizes automatically.
    local_sizes: Option<Vec<Vec<usize>>>,
    has_math_options: bool,
    macro_parameters: Vec<TuningParameter>,
}

/// The work-group size and fast-math options, unless the spec has parameters.
pub fn list_default_selections(spec: &Spec) -> Vec<DimensionSelection> {
    let parameters = &spec.parameter_space.parameters;
    if parameters.is_empty() {
        let local_size = DimensionSelection::LocalSize(Vec::new());
        vec![local_size, DimensionSelection::Math]
    } else {
        Vec::new()
    }
}

/// Lists the integer macros that the kernels use and that the spec does not already set.
pub fn list_tunable_macros(spec: &Spec, program: &KernelSequence) -> Vec<TunableMacro> {
    let used_names = find_used_names(&program.source, &program.list_kernel_names());
    let mut macros = list_macros(spec.source());
    macros.retain(|TunableMacro { name, value }| {
        value.is_some() && used_names.contains(&name[..]) && !spec.parameter_space.has_name(name)
    });
    macros
}

impl AddedDimensions {
    /// A later selection replaces an earlier one of the same name.
    pub fn new(
        spec: &Spec,
        program: &KernelSequence,
        selections: &[DimensionSelection],
    ) -> Result<Self, DimensionError> {
        let selections_by_name: IndexMap<_, _> = (selections.iter())
            .map(|selection| (selection.name(), selection))
            .collect();
        let mut dimensions = Self::default();
        for selection in selections_by_name.into_values() {
            match selection {
                DimensionSelection::LocalSize(sizes) => {
                    let is_indivisible = |size: &&Vec<usize>| {
                        !(program.steps.iter()).any(|step| divides_global_size(size, step))
                    };
                    if let Some(size) = sizes.iter().find(is_indivisible) {
                        return Err(DimensionError::IndivisibleSize(size.clone()));
                    }
                    dimensions.local_sizes = Some(sizes.clone());
                }
                DimensionSelection::Math => dimensions.has_math_options = true,
                DimensionSelection::Macro { name, values } => {
                    let parameter = create_macro_parameter(spec, program, name, values)?;
                    dimensions.macro_parameters.push(parameter);
                }
            }
        }
        Ok(dimensions)
    }

    /// Whether [`Self::create_space`] uses the result of a run.
    pub fn needs_first_run(&self) -> bool {
        self.local_sizes.is_some() || self.has_math_options
    }

    /// `first_run` is the result of `plan`, the spec's own configuration, in `ProfileMode::Verify`.
    pub fn create_search_space(
        &self,
        spec: &Arc<Spec>,
        plan: &LaunchPlan,
        first_run: &RunResult,
        capabilities: &Capabilities,
        max_size_count: usize,
    ) -> SearchSpace {
        let program = &plan.program;
        let mut space = SearchSpace::new(spec.clone());
        for TuningParameter { name, values } in &self.macro_parameters {
            space.add_dimension(name, values.clone(), SearchDimension::Macro);
        }
        if let Some(requested_sizes) = &self.local_sizes {
            for kernel_name in program.list_kernel_names() {
                let mut all_limits = first_run.work_group_limits.iter();
                let sizes = if spec.has_parameterized_local_size(kernel_name) {
                    Err(FixedSizeReason::Parameter)
                } else if !requested_sizes.is_empty() {
                    filter_requested_sizes(requested_sizes, program, kernel_name)
                } else if let Some(limits) =
                    all_limits.find(|limits| limits.kernel_name == kernel_name)
                {
                    let search = LocalSizeSearch {
                        program,
                        limits,
                        capabilities,
                        used_names: &find_used_names(&program.source, &[kernel_name]),
                    };
                    search.list_candidates(max_size_count)
                } else {
                    Err(FixedSizeReason::NoLimits)
                };
                match sizes {
                    Ok(sizes) => add_local_sizes(&mut space, program, kernel_name, sizes),
                    Err(reason) => space.notes.push(format!(
                        "the work-group size of {kernel_name} is not searched: {reason}"
                    )),
                }
            }
        }
        if self.has_math_options
            && let Err(reason) = add_math_options(&mut space, program, first_run)
        {
            let note = format!("fast-math options are not searched: {reason}");
            space.notes.push(note);
        }
        space
    }
}

fn create_macro_parameter(
    spec: &Spec,
    program: &KernelSequence,
    name: &str,
    requested_values: &[String],
) -> Result<TuningParameter, DimensionError> {
    if spec.parameter_space.has_name(name) {
        return Err(DimensionError::DeclaredName(name.into()));
    }
    let mut macros = list_macros(spec.source()).into_iter();
    let definition = macros.find(|definition| definition.name == name);
    let is_tested = || {
        let mut texts = spec.source().iter_files().map(|(_, text)| text);
        texts.any(|text| crate::build::lexer::list_identifiers(text).any(|other| other == name))
    };
    if definition.is_none() && !is_tested() {
        let offered = list_tunable_macros(spec, program);
        let mut names = vec!["local", "math"];
        names.extend(offered.iter().map(|offered| offered.name.as_str()));
        return Err(DimensionError::UnknownMacro {
            name: name.into(),
            choices: text::format_choices(name, &names),
        });
    }
    let own_value = definition.as_ref().and_then(|definition| definition.value);
    let own_label = own_value.map_or(UNCHANGED_LABEL.into(), |value| value.to_string());
    let mut values = IndexSet::from([own_label]);
    if requested_values.is_empty() {
        let suggestions = definition.and_then(|definition| definition.suggest_values());
        let suggestions = suggestions.ok_or_else(|| DimensionError::MissingValues(name.into()))?;
        values.extend(suggestions.iter().map(u64::to_string));
    }
    values.extend(requested_values.iter().cloned());
    Ok(TuningParameter {
        name: name.into(),
        values: values.into_iter().collect(),
    })
}

/// The driver enforces its limits on these, and a size that it rejects is a row.
fn filter_requested_sizes(
    requested_sizes: &[Vec<usize>],
    program: &KernelSequence,
    kernel_name: &str,
) -> Result<Vec<Vec<usize>>, FixedSizeReason> {
    let mut sizes: IndexSet<Vec<usize>> = requested_sizes.iter().cloned().collect();
    let list_kernel_steps = || list_steps(program, kernel_name);
    sizes.retain(|size| {
        list_kernel_steps().all(|step| divides_global_size(size, step))
            && list_kernel_steps().any(|step| step.local_size.as_ref() != Some(size))
    });
    if sizes.is_empty() {
        return Err(FixedSizeReason::NoCandidates);
    }
    Ok(sizes.into_iter().collect())
}

fn add_local_sizes(
    space: &mut SearchSpace,
    program: &KernelSequence,
    kernel_name: &str,
    sizes: Vec<Vec<usize>>,
) {
    let own_sizes: IndexSet<_> = list_steps(program, kernel_name)
        .map(|step| step.local_size.as_deref())
        .collect();
    let mut labels = vec![match own_sizes.first() {
        Some(Some(size)) if own_sizes.len() == 1 => format_local_size(size),
        _ => UNCHANGED_LABEL.into(),
    }];
    labels.extend(sizes.iter().map(|size| format_local_size(size)));
    let name = match program.list_kernel_names().len() {
        1 => "local".into(),
        _ => format!("local_{kernel_name}"),
    };
    let kernel_name = kernel_name.into();
    space.add_dimension(
        &name,
        labels,
        SearchDimension::LocalSize { kernel_name, sizes },
    );
}

fn add_math_options(
    space: &mut SearchSpace,
    program: &KernelSequence,
    first_run: &RunResult,
) -> Result<(), ExactMathReason> {
    if program.disable_contraction().is_none() {
        return Err(ExactMathReason::NoFloats);
    }
    let unverified_reason = match &first_run.verification.unverified_reason {
        _ if !space.spec.has_expectation() => Some(UnverifiedReason::NoExpectation),
        // The reference keeps its options, so it differs from a fast-math build.
        Some(UnverifiedReason::SameKernel) => None,
        reason if first_run.failure.is_none() => reason.clone(),
        _ => None,
    };
    if let Some(reason) = unverified_reason {
        return Err(ExactMathReason::Unverified(reason));
    }
    let first_index = (MATH_OPTIONS.iter())
        .rposition(|(_, flag)| program.source.options.has_flag(flag))
        .map_or(0, |index| index + 1);
    let (labels, flags): (Vec<&str>, Vec<_>) = MATH_OPTIONS[first_index..].iter().copied().unzip();
    if flags.is_empty() {
        return Err(ExactMathReason::AlreadyRelaxed);
    }
    let labels = [UNCHANGED_LABEL].into_iter().chain(labels).map(Into::into);
    space.add_dimension("math", labels.collect(), SearchDimension::Math { flags });
    Ok(())
}
