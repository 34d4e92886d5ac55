//! One version of a watched spec, and its differences from another.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use similar::{ChangeTag, TextDiff};

use super::plan::{ArgumentValue, PlanArgument};
use super::{Configuration, KernelSequence, LaunchPlan, Spec};
use crate::build::SourceCode;

const DIFF_TIMEOUT: Duration = Duration::from_millis(200);
const DIFF_CONTEXT_LINE_COUNT: usize = 3;

/// Created by each save and each change of a parameter.
#[derive(Debug)]
pub struct SpecVersion {
    /// Starts at 1. Number 0 is a baseline file from the command line.
    pub version_number: usize,
    pub spec: Arc<Spec>,
    pub configuration: Configuration,
    pub plan: LaunchPlan,
    /// What differs from the previous version, such as "k.cl edited, TILE=16".
    pub change_summary: String,
}

pub struct DiffLine {
    /// `None` for the heading of a file or of a hunk.
    pub change_tag: Option<ChangeTag>,
    /// In the old text for a deletion, and otherwise in the new text. Starts at 1.
    pub line_number: usize,
    pub text: String,
}

impl SpecVersion {
    /// Formats the parameter values, and the work-group size if the user has set it.
    pub fn describe_configuration(&self) -> String {
        let mut description = self
            .spec
            .parameter_space
            .format_combination(&self.configuration.combination);
        if let Some(local_size) = &self.configuration.local_size {
            description += &format!(" local={}", format_dimensions(local_size));
        }
        let variation = &self.configuration.variation;
        for (kernel_name, size) in &variation.local_sizes {
            description += &format!(" local({kernel_name})={}", format_dimensions(size));
        }
        for option in variation.defines.iter().chain(&variation.build_flags) {
            description += &format!(" {option}");
        }
        description.trim().into()
    }

    /// Such as "#3", or the name of the baseline file.
    pub fn format_label(&self) -> String {
        if self.version_number == 0 {
            self.spec.source().format_name()
        } else {
            format!("#{}", self.version_number)
        }
    }

    /// Returns the reason why the timing is not comparable with that of `baseline`, if any.
    pub(super) fn find_work_difference(&self, baseline: &Self) -> Option<String> {
        let program = &self.plan.program;
        let baseline_program = &baseline.plan.program;
        if !program.has_same_inputs(baseline_program) {
            return Some("the input buffers differ".into());
        }
        // With the same spec only parameters differ, and they may set a scalar or the launch size.
        if self.spec.yaml_text == baseline.spec.yaml_text {
            return None;
        }
        if let Some(argument) = find_changed_scalar(program, baseline_program) {
            return Some(format!("argument `{}` differs", argument.name));
        }
        // With `expect`, the worker verifies that the outputs match whatever the global size.
        let global_sizes = program.steps.iter().map(|step| &step.global_size);
        let baseline_global_sizes = baseline_program.steps.iter().map(|step| &step.global_size);
        if global_sizes.eq(baseline_global_sizes) || self.spec.has_expectation() {
            return None;
        }
        Some("the global size differs, and the spec has no `expect` to verify equal outputs".into())
    }

    /// Names the files and the parameter values that differ from those of `previous`.
    pub(super) fn summarize_changes(&self, previous: &Self) -> String {
        let previous_files = previous.list_files();
        let mut parts = Vec::new();
        for file in self.list_files() {
            if !previous_files.contains(&file) {
                let name = file.0.file_name().unwrap_or_default();
                parts.push(format!("{} edited", name.display()));
            }
        }
        let [old_values, new_values] = [previous, self].map(Self::describe_configuration);
        let is_new = |value: &&str| !old_values.split(' ').any(|old_value| old_value == *value);
        parts.extend(
            new_values
                .split_whitespace()
                .filter(is_new)
                .map(String::from),
        );
        if parts.is_empty() && old_values != new_values {
            return "the spec's own configuration".into();
        } else if parts.is_empty() {
            return "same source and parameters".into();
        }
        parts.join(", ")
    }

    /// The path and the content of the main source, then of the other sources and of the spec.
    pub(super) fn list_files(&self) -> Vec<(&Path, &[u8])> {
        let mut files = Vec::new();
        for unit in self.spec.source().iter_units() {
            let content = match &unit.code {
                SourceCode::Text(text) => text.as_bytes(),
                SourceCode::SpirV(module) => module,
            };
            files.push((unit.path.as_path(), content));
            for (path, text) in &unit.headers {
                files.push((path.as_path(), text.as_bytes()));
            }
        }
        files.push((&self.spec.path, self.spec.yaml_text.as_bytes()));
        files
    }

    /// Calls `visit_diff` with the name and the diff of each text that differs from `previous`.
    fn visit_diffs(&self, previous: &Self, visit_diff: &mut dyn FnMut(&str, TextDiff<str>)) {
        let old_texts = previous.collect_texts(&self.spec);
        let new_texts = self.collect_texts(&self.spec);
        let removed_names = old_texts
            .keys()
            .filter(|name| !new_texts.contains_key(*name));
        for name in new_texts.keys().chain(removed_names) {
            let old_text = old_texts.get(name).map_or("", String::as_str);
            let new_text = new_texts.get(name).map_or("", String::as_str);
            if old_text != new_text {
                let mut config = TextDiff::configure();
                visit_diff(
                    name,
                    config.timeout(DIFF_TIMEOUT).diff_lines(old_text, new_text),
                );
            }
        }
    }

    /// Returns the changes since `previous` as a unified diff.
    pub fn format_diff_from(&self, previous: &Self) -> String {
        let mut output = String::new();
        self.visit_diffs(previous, &mut |name, diff| {
            let [old_header, new_header] =
                [previous, self].map(|version| format!("{name} #{}", version.version_number));
            output += &(diff.unified_diff().header(&old_header, &new_header)).to_string();
        });
        output
    }

    /// Returns the changes since `previous` with their line numbers.
    pub fn list_diff_lines(&self, previous: &Self) -> Vec<DiffLine> {
        let mut lines = Vec::new();
        self.visit_diffs(previous, &mut |mut heading, diff| {
            for hunk in diff.grouped_ops(DIFF_CONTEXT_LINE_COUNT) {
                lines.push(DiffLine {
                    change_tag: None,
                    line_number: 0,
                    text: std::mem::replace(&mut heading, "…").into(),
                });
                for change in hunk
                    .iter()
                    .flat_map(|operation| diff.iter_changes(operation))
                {
                    lines.push(DiffLine {
                        change_tag: Some(change.tag()),
                        line_number: 1 + change.new_index().or(change.old_index()).unwrap_or(0),
                        text: change.value().trim_end().into(),
                    });
                }
            }
        });
        lines
    }

    /// Returns the sources, the spec and the parameter values by name. The main source and the spec
    /// are named as in `naming_spec`, so that a baseline file with another name is diffed too.
    fn collect_texts(&self, naming_spec: &Spec) -> BTreeMap<String, String> {
        let mut texts = BTreeMap::new();
        for (index, (name, text)) in self.plan.program.source.iter_files().enumerate() {
            let name = if index == 0 {
                naming_spec.source().format_name()
            } else {
                name
            };
            texts.insert(name, text.into());
        }
        texts.insert(
            naming_spec.path.display().to_string(),
            self.spec.yaml_text.clone(),
        );
        texts.insert("parameters".into(), self.describe_configuration() + "\n");
        texts
    }
}

fn find_changed_scalar<'a>(
    program: &'a KernelSequence,
    baseline: &KernelSequence,
) -> Option<&'a PlanArgument> {
    program.args.iter().find(|argument| {
        let is_changed =
            |other: &PlanArgument| other.name == argument.name && other.value != argument.value;
        matches!(argument.value, ArgumentValue::Scalar(..)) && baseline.args.iter().any(is_changed)
    })
}

/// Such as "16×8".
fn format_dimensions(dimensions: &[usize]) -> String {
    Vec::from_iter(dimensions.iter().map(usize::to_string)).join("×")
}
