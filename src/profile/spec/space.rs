//! The combinations of a spec's parameters. There may be billions, so they are enumerated lazily.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use minijinja::Value;
use minijinja::value::ValueKind;

use super::context::SpecContext;
use super::expression::{Expression, VariableScope, parse_literal};
use super::file::SpecFile;
use crate::build::BuildOptions;
use crate::text;
use crate::yaml::{ValidationError, ensure_valid};

const MAX_NAME_COUNT: usize = 200;
/// The maximum number of partial combinations that one traversal visits.
const MAX_TRAVERSAL_STEPS: usize = 300_000;

#[derive(Clone, Debug)]
pub struct TuningParameter {
    pub name: String,
    pub values: Vec<String>,
}

/// A define or a restriction.
struct SpaceRule {
    /// `None` for a restriction.
    define_name: Option<String>,
    expression: Expression,
    /// The indices of the parameters that the expression depends on.
    parameter_indices: BTreeSet<usize>,
}

impl SpaceRule {
    /// The number of parameters that must be assigned before the rule can be evaluated.
    fn traversal_depth(&self) -> usize {
        self.parameter_indices.last().map_or(0, |index| index + 1)
    }
}

#[derive(Clone)]
pub struct ParameterSpace {
    pub parameters: Vec<TuningParameter>,
    constants: VariableScope,
    rules: Vec<Arc<SpaceRule>>,
}

impl ParameterSpace {
    /// Adds each name to the context, for the expressions that follow.
    pub(super) fn new<'a>(
        file: &'a SpecFile,
        context: &mut SpecContext<'a>,
    ) -> Result<Self, ValidationError> {
        let declare_name = |context: &mut SpecContext<'a>, name: &'a str, path: &str| {
            ensure_valid(
                BuildOptions::parse_define(name).is_ok() && !name.contains(['=', '(']),
                path,
                format!("`{name}` is not a valid identifier"),
            )?;
            ensure_valid(
                !context.variable_names.contains(&name),
                path,
                format!("`{name}` is already a constant, parameter or define"),
            )?;
            ensure_valid(
                context.variable_names.len() < MAX_NAME_COUNT,
                path,
                format!("`{name}` exceeds the limit of {MAX_NAME_COUNT} names"),
            )?;
            context.variable_names.push(name);
            Ok(())
        };
        let mut space = Self {
            parameters: Vec::new(),
            constants: VariableScope::new(),
            rules: Vec::new(),
        };
        for (name, text) in &file.constants {
            let path = format!("constants/{name}");
            let value = context
                .parse_expression(text, &path)?
                .evaluate_value(&space.constants)?;
            declare_name(context, name, &path)?;
            space.constants.insert(name.clone(), value);
        }
        context.add_struct_types(&file.struct_types, &space.constants)?;
        for (name, values) in &file.parameters {
            let path = format!("parameters/{name}");
            let values: indexmap::IndexSet<String> = values
                .0
                .iter()
                .filter_map(|value| value.as_non_blank().map(Into::into))
                .collect();
            ensure_valid(
                !values.is_empty(),
                &path,
                format!("parameter `{name}` has no values"),
            )?;
            for value in &values {
                BuildOptions::parse_define(&format!("{name}={value}"))
                    .map_err(|error| ValidationError::new(&path, error.to_string()))?;
            }
            declare_name(context, name, &path)?;
            space.parameters.push(TuningParameter {
                name: name.clone(),
                values: values.into_iter().collect(),
            });
        }
        for (name, text) in &file.defines {
            let path = format!("defines/{name}");
            space.add_rule(Some(name.clone()), context.parse_expression(text, &path)?);
            declare_name(context, name, &path)?;
        }
        for (index, text) in file.restrictions.0.iter().enumerate() {
            space.add_rule(
                None,
                context.parse_expression(text, &format!("restrictions/{index}"))?,
            );
        }
        Ok(space)
    }

    fn add_rule(&mut self, name: Option<String>, expression: Expression) {
        self.rules.push(Arc::new(SpaceRule {
            define_name: name,
            parameter_indices: self.find_dependencies(&expression),
            expression,
        }));
    }

    /// Lists the names and values by name. A string could inject code into an allowed command.
    pub(super) fn list_numeric_constants(&self) -> Vec<(String, String)> {
        let numbers = self.constants.iter().filter(|(_, value)| value.is_number());
        let entries = numbers.map(|(name, value)| (name.clone(), value.to_string()));
        Vec::from_iter(BTreeSet::from_iter(entries))
    }

    /// Whether `name` is a constant, a parameter or a define.
    pub fn has_name(&self, name: &str) -> bool {
        self.constants.contains_key(name)
            || self.parameters.iter().any(|other| other.name == name)
            || self.has_define(name)
    }

    pub fn has_define(&self, name: &str) -> bool {
        (self.rules.iter()).any(|rule| rule.define_name.as_deref() == Some(name))
    }

    /// The indices of the parameters that affect an expression, also through defines.
    pub(super) fn find_dependencies(&self, expression: &Expression) -> BTreeSet<usize> {
        let mut dependencies = BTreeSet::new();
        for name in &expression.variable_names {
            dependencies.extend(
                self.parameters
                    .iter()
                    .position(|parameter| parameter.name == *name),
            );
            let define_rules = self
                .rules
                .iter()
                .filter(|rule| rule.define_name.as_ref() == Some(name));
            dependencies.extend(define_rules.flat_map(|rule| &rule.parameter_indices));
        }
        dependencies
    }

    /// Fixes a parameter to `value`, which need not be one of its listed values.
    pub(super) fn fix_parameter(&mut self, name: &str, value: &str) -> Result<(), ValidationError> {
        let names: Vec<&str> = self
            .parameters
            .iter()
            .map(|parameter| parameter.name.as_str())
            .collect();
        let Some(index) = names.iter().position(|candidate| *candidate == name) else {
            let choices = text::format_choices(name, &names);
            let message = format!("unknown parameter `{name}`; {choices}");
            return Err(ValidationError::new("parameters", message));
        };
        self.parameters[index].values = vec![value.into()];
        Ok(())
    }

    /// The number of combinations, including invalid ones.
    pub fn count_combinations(&self) -> f64 {
        self.parameters
            .iter()
            .map(|parameter| parameter.values.len() as f64)
            .product()
    }

    /// Each parameter's name and value. A combination has one value index per parameter.
    pub fn list_assignments<'a>(
        &'a self,
        combination: &'a [usize],
    ) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.parameters
            .iter()
            .zip(combination)
            .map(|(parameter, index)| (parameter.name.as_str(), parameter.values[*index].as_str()))
    }

    /// Formats a combination, such as "GROUP=64 WIDTH=2".
    pub fn format_combination(&self, combination: &[usize]) -> String {
        self.list_assignments(combination)
            .map(|(name, value)| format!("{name}={value}"))
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub fn combination_to_json(&self, combination: &[usize]) -> serde_json::Value {
        let to_json_value = |text: &str| {
            serde_json::from_str(text)
                .ok()
                .filter(serde_json::Value::is_number)
                .unwrap_or(text.into())
        };
        self.list_assignments(combination)
            .map(|(name, text)| (name, to_json_value(text)))
            .collect()
    }

    /// Evaluates every name. Fails if a restriction is not satisfied.
    pub(super) fn evaluate_scope(
        &self,
        combination: &[usize],
    ) -> Result<VariableScope, ValidationError> {
        let mut scope = self.constants.clone();
        scope.extend(
            self.list_assignments(combination)
                .map(|(name, value)| (name.into(), parse_literal(value))),
        );
        for level in 0..=self.parameters.len() {
            self.evaluate_rules(level, &mut scope)
                .map_err(|(_, error)| error)?;
        }
        Ok(scope)
    }

    /// The parameters and defines as `NAME=VALUE`.
    pub fn list_defines(&self, combination: &[usize]) -> Vec<String> {
        let mut defines = Vec::new();
        for (name, text) in self.list_assignments(combination) {
            defines.push(match text.parse::<bool>() {
                Ok(boolean) => format_define(name, &boolean.into()),
                Err(_) => format!("{name}={text}"),
            });
        }
        let scope = self.evaluate_scope(combination).unwrap_or_default();
        for name in self
            .rules
            .iter()
            .filter_map(|rule| rule.define_name.as_ref())
        {
            if let Some(value) = scope.get(name) {
                defines.push(format_define(name, value));
            }
        }
        defines
    }

    /// Evaluates the defines and restrictions of `level`. An error includes the failing rule.
    fn evaluate_rules(
        &self,
        level: usize,
        scope: &mut VariableScope,
    ) -> Result<(), (&SpaceRule, ValidationError)> {
        for rule in self
            .rules
            .iter()
            .map(Arc::as_ref)
            .filter(|rule| rule.traversal_depth() == level)
        {
            let expression = &rule.expression;
            let value = expression
                .evaluate_value(scope)
                .map_err(|error| (rule, error))?;
            if let Some(name) = &rule.define_name {
                scope.insert(name.clone(), value);
            } else if !value.is_true() {
                return Err((rule, expression.create_error("is not satisfied")));
            }
        }
        Ok(())
    }

    /// Visits valid combinations depth first, trying values in the order that `order` returns. A
    /// restriction prunes a subtree as soon as its parameters are assigned. Returns whether the
    /// traversal completed.
    pub fn visit_combinations(
        &self,
        order: &mut dyn FnMut(usize) -> Vec<usize>,
        visit: &mut dyn FnMut(&[usize]) -> ControlFlow<()>,
    ) -> bool {
        let mut traversal = Traversal {
            space: self,
            scope: self.constants.clone(),
            value_indices: Vec::new(),
            step_count: 0,
            get_value_order: order,
            visit_combination: visit,
        };
        traversal.visit_subtree().is_continue()
    }

    pub fn list_value_indices(&self, parameter_index: usize) -> Vec<usize> {
        (0..self.parameters[parameter_index].values.len()).collect()
    }

    /// Finds the first valid combination, trying values in the order that `order` returns.
    pub fn find_combination(
        &self,
        mut order: impl FnMut(usize) -> Vec<usize>,
    ) -> Option<Vec<usize>> {
        let mut first_match = None;
        self.visit_combinations(&mut order, &mut |combination| {
            first_match = Some(combination.to_vec());
            ControlFlow::Break(())
        });
        first_match
    }

    /// Finds the valid combination nearest to `target` that has the same value at `fixed_index`.
    pub fn find_nearest_combination(
        &self,
        target: &[usize],
        fixed_index: usize,
    ) -> Option<Vec<usize>> {
        self.find_combination(|parameter_index| {
            let mut order = self.list_value_indices(parameter_index);
            order.sort_by_key(|index| index.abs_diff(target[parameter_index]));
            order.truncate(if parameter_index == fixed_index {
                1
            } else {
                usize::MAX
            });
            order
        })
    }
}

/// Booleans become 0 or 1, since the preprocessor of OpenCL C 1.2 does not define `true`.
fn format_define(name: &str, value: &Value) -> String {
    if value.kind() == ValueKind::Bool {
        format!("{name}={}", u8::from(value.is_true()))
    } else {
        format!("{name}={value}")
    }
}

struct Traversal<'a> {
    space: &'a ParameterSpace,
    scope: VariableScope,
    value_indices: Vec<usize>,
    step_count: usize,
    get_value_order: &'a mut dyn FnMut(usize) -> Vec<usize>,
    visit_combination: &'a mut dyn FnMut(&[usize]) -> ControlFlow<()>,
}

impl Traversal<'_> {
    /// If the subtree has no valid combination, continues with the conflict set: the assigned
    /// parameters that cause this. Other values of later parameters are then skipped
    /// (conflict-directed backjumping).
    fn visit_subtree(&mut self) -> ControlFlow<(), Option<BTreeSet<usize>>> {
        let level = self.value_indices.len();
        self.step_count += 1;
        if self.step_count > MAX_TRAVERSAL_STEPS {
            return ControlFlow::Break(());
        }
        if let Err((rule, _)) = self.space.evaluate_rules(level, &mut self.scope) {
            return ControlFlow::Continue(Some(rule.parameter_indices.clone()));
        }
        let Some(parameter) = self.space.parameters.get(level) else {
            return (self.visit_combination)(&self.value_indices).map_continue(|()| None);
        };
        let mut conflicts = Some(BTreeSet::new());
        for index in (self.get_value_order)(level) {
            self.scope.insert(
                parameter.name.clone(),
                parse_literal(&parameter.values[index]),
            );
            self.value_indices.push(index);
            let subtree_conflicts = self.visit_subtree()?;
            self.value_indices.pop();
            match (subtree_conflicts, &mut conflicts) {
                (Some(child_conflicts), _) if !child_conflicts.contains(&level) => {
                    return ControlFlow::Continue(Some(child_conflicts));
                }
                (Some(child_conflicts), Some(conflicts)) => {
                    conflicts.extend(child_conflicts.range(..level))
                }
                _ => conflicts = None,
            }
        }
        ControlFlow::Continue(conflicts)
    }
}
