//! The state that is shared while the keys of a spec are parsed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::commands::CommandOutputs;
use super::expression::Expression;
use super::file::{OneOrMany, ScalarText};
use super::types::StructTable;
use crate::build::list_watch_paths;
use crate::os::paths::resolve_path;
use crate::profile::npy::ArrayFile;
use crate::yaml::{ValidationError, ensure_valid};

pub const BLANK_VALUE_ERROR: &str = "required value is blank";
const MAX_DIMENSION_COUNT: usize = 3;

pub struct SpecContext<'a> {
    /// The directory that relative paths are resolved against.
    pub base_directory: &'a Path,
    /// The constants, parameters and defines declared so far.
    pub variable_names: Vec<&'a str>,
    pub struct_types: StructTable,
    pub has_generate_command: bool,
    pub command_outputs: &'a CommandOutputs,
    /// Collects each file that the spec refers to.
    pub dependency_paths: &'a mut BTreeSet<PathBuf>,
}

impl SpecContext<'_> {
    pub fn parse_expression(
        &self,
        text: &ScalarText,
        key_path: &str,
    ) -> Result<Expression, ValidationError> {
        Expression::new(text, key_path, &self.variable_names)
    }

    pub fn parse_optional(
        &self,
        text: &Option<ScalarText>,
        key_path: &str,
    ) -> Result<Option<Expression>, ValidationError> {
        let expression = text
            .as_ref()
            .map(|text| self.parse_expression(text, key_path));
        expression.transpose()
    }

    pub fn parse_expression_list(
        &self,
        list: &OneOrMany<ScalarText>,
        key_path: &str,
    ) -> Result<Vec<Expression>, ValidationError> {
        ensure_valid(!list.0.is_empty(), key_path, BLANK_VALUE_ERROR)?;
        list.0
            .iter()
            .enumerate()
            .map(|(index, text)| self.parse_expression(text, &format!("{key_path}/{index}")))
            .collect()
    }

    /// Parses one size for each of one to three dimensions.
    pub fn parse_sizes(
        &self,
        list: &OneOrMany<ScalarText>,
        key_path: &str,
    ) -> Result<Vec<Expression>, ValidationError> {
        let sizes = self.parse_expression_list(list, key_path)?;
        let count = sizes.len();
        let message = format!("expected at most {MAX_DIMENSION_COUNT} dimensions, got {count}");
        ensure_valid(count <= MAX_DIMENSION_COUNT, key_path, message)?;
        Ok(sizes)
    }

    pub fn open_array(
        &mut self,
        path: &Path,
        key_path: &str,
    ) -> Result<ArrayFile, ValidationError> {
        let path = resolve_path(self.base_directory, path);
        self.dependency_paths.extend(list_watch_paths(&path));
        ArrayFile::open(&path)
            .map_err(|error| ValidationError::new(key_path, format!("{}: {error}", path.display())))
    }
}
