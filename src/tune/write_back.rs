//! Writes a configuration into its spec, so that it becomes the spec's first.

use std::io;
use std::path::PathBuf;

use serde_yaml::Value;

use super::LeaderboardRow;
use super::space::{SearchDimension, SearchSpace};
use crate::outcome::Failure;
use crate::profile::Configuration;
use crate::profile::plan::ArgumentValue;
use crate::yaml::edit::{EditError, EditOperation, YamlEdit, apply_edits};
use crate::{os, text, yaml};

#[derive(Debug, thiserror::Error)]
#[error("{} is unchanged: {kind}", path.display())]
pub struct SpecWriteError {
    path: PathBuf,
    kind: SpecWriteErrorKind,
}

#[derive(Debug, thiserror::Error)]
enum SpecWriteErrorKind {
    #[error("the selected configuration failed: {0}")]
    FailedRow(Failure),
    #[error("the file was modified after the search started")]
    Modified,
    #[error("the file is not valid UTF-8 or UTF-16")]
    InvalidEncoding,
    #[error("the file is read-only")]
    ReadOnly,
    #[error(transparent)]
    Edit(#[from] EditError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Replaces the spec's file atomically, and returns a message that states the result.
pub fn write_row(space: &SearchSpace, row: &LeaderboardRow) -> Result<String, SpecWriteError> {
    let path = &space.spec.path;
    let has_changed = replace_spec(space, row).map_err(|kind| SpecWriteError {
        path: path.clone(),
        kind,
    })?;
    let values = space.parameter_space.format_combination(&row.combination);
    Ok(if has_changed {
        format!("Wrote {values} into {}.", path.display())
    } else {
        format!("{} already has this configuration.", path.display())
    })
}

/// Returns whether the spec needed a change.
fn replace_spec(space: &SearchSpace, row: &LeaderboardRow) -> Result<bool, SpecWriteErrorKind> {
    if let Err(failure) = &row.result {
        return Err(SpecWriteErrorKind::FailedRow(failure.clone()));
    }
    let edited_text = edit_spec_text(space, &row.combination)?;
    let path = os::resolve_symlinks(&space.spec.path)?;
    let content = text::read_bytes(&path, yaml::MAX_FILE_SIZE)?;
    if text::decode_bytes(&content) != space.spec.yaml_text {
        return Err(SpecWriteErrorKind::Modified);
    }
    if edited_text == space.spec.yaml_text {
        return Ok(false);
    }
    if encode_with_original_encoding(&space.spec.yaml_text, &content) != content {
        return Err(SpecWriteErrorKind::InvalidEncoding);
    }
    if path.metadata()?.permissions().readonly() {
        return Err(SpecWriteErrorKind::ReadOnly);
    }
    os::write_atomically(
        &path,
        &encode_with_original_encoding(&edited_text, &content),
    )?;
    Ok(true)
}

/// Encodes `text` with the byte order mark and the encoding of `original`.
fn encode_with_original_encoding(text: &str, original: &[u8]) -> Vec<u8> {
    let marked_text = format!("\u{feff}{text}");
    let units = marked_text.encode_utf16();
    match original {
        [0xFF, 0xFE, ..] => units.flat_map(u16::to_le_bytes).collect(),
        [0xFE, 0xFF, ..] => units.flat_map(u16::to_be_bytes).collect(),
        [0xEF, 0xBB, 0xBF, ..] => marked_text.into(),
        _ => text.into(),
    }
}

fn edit_spec_text(
    space: &SearchSpace,
    combination: &[usize],
) -> Result<String, SpecWriteErrorKind> {
    let spec = &space.spec;
    let document: Value = yaml::parse("", &spec.yaml_text).map_err(|_| EditError::Unparsable)?;
    let mut edits = Vec::new();
    // With the chosen value first in each list, the row is the first valid combination.
    for (name, value) in spec.parameter_space.list_assignments(combination) {
        let operation = EditOperation::MoveToFront(value.into());
        edits.push(YamlEdit::new(&["parameters", name], operation));
    }
    for (dimension, parameter, index) in space.list_changed_dimensions(combination) {
        match dimension {
            SearchDimension::Macro => {
                let mut values = parameter.values.clone();
                values[..=index].rotate_right(1);
                values.retain(|value| value != super::dimensions::UNCHANGED_LABEL);
                let operation = EditOperation::SetList(values);
                edits.push(YamlEdit::new(&["parameters", &parameter.name], operation));
            }
            SearchDimension::Math { flags } => {
                let operation = EditOperation::AppendToken(flags[index - 1].into());
                edits.push(YamlEdit::new(&["options"], operation));
            }
            SearchDimension::LocalSize { kernel_name, sizes } => {
                let sizes = sizes[index - 1].iter().map(usize::to_string);
                let operation = EditOperation::SetList(sizes.collect());
                let step_indices = find_matching_items(&document["steps"], "kernel", kernel_name);
                if step_indices.is_empty() {
                    edits.push(
                        YamlEdit::new(&["local"], operation.clone()).with_preceding_key("global"),
                    );
                }
                edits.extend(step_indices.iter().map(|step_index| {
                    YamlEdit::new(&["steps", step_index, "local"], operation.clone())
                        .with_preceding_key("global")
                }));
            }
        }
    }
    edits.extend(list_local_memory_edits(space, combination, &document));
    Ok(apply_edits(&spec.yaml_text, &edits)?)
}

/// Sets the `count` of each local-memory argument that grew with the work-group.
fn list_local_memory_edits(
    space: &SearchSpace,
    combination: &[usize],
    document: &Value,
) -> Vec<YamlEdit> {
    let own_configuration = Configuration::from_combination(space.split_combination(combination).0);
    let (Ok(own_plan), Ok(plan)) = (
        space.spec.create_plan(&own_configuration),
        space.create_plan(combination),
    ) else {
        return Vec::new();
    };
    let mut edits = Vec::new();
    for (own_argument, argument) in own_plan.program.args.iter().zip(&plan.program.args) {
        if let ArgumentValue::Local(_, count) = &argument.value
            && argument != own_argument
        {
            for index in find_matching_items(&document["args"], "name", &argument.name) {
                let operation = EditOperation::SetScalar(count.to_string());
                edits.push(YamlEdit::new(&["args", &index, "count"], operation));
            }
        }
    }
    edits
}

/// Returns the indices, as path components, of the maps in `list` whose `key` is `value`.
fn find_matching_items(list: &Value, key: &str, value: &str) -> Vec<String> {
    let items = list.as_sequence().into_iter().flatten().enumerate();
    items
        .filter(|(_, item)| yaml::edit::get_scalar_text(&item[key]).as_deref() == Some(value))
        .map(|(index, _)| index.to_string())
        .collect()
}
