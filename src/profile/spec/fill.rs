//! The initial contents of a buffer or an image.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::argument_keys::Arg;
use super::context::SpecContext;
use super::expression::{Expression, VariableScope};
use super::file::ScalarText;
use crate::data_type::DataType;
use crate::element::ScalarType;
use crate::profile::plan::FillPattern;
use crate::text;
use crate::yaml::{ValidationError, ensure_valid};

const FILL_PATTERN_NAMES: [&str; 6] = ["generated", "random", "indices", "zeros", "ones", "ramp"];

pub enum FillTemplate {
    Resolved(FillPattern),
    Constant(ScalarType, Box<Expression>),
    Random {
        scalar: ScalarType,
        range: Box<[Expression; 2]>,
        seed: u64,
        key_path: String,
    },
    Indices {
        scalar: ScalarType,
        seed: u64,
    },
    Fields(Vec<FillTemplate>),
}

/// The unparsed `fill` and `range` of an argument or of one field.
struct FillKeys<'a> {
    fill_pattern: Option<&'a ScalarText>,
    random_range: Option<&'a [ScalarText; 2]>,
    key_path: String,
}

impl FillTemplate {
    pub fn new(
        arg: &Arg,
        element_type: &DataType,
        key_path: &str,
        context: &mut SpecContext,
    ) -> Result<Self, ValidationError> {
        let fill_name = arg.fill.as_ref().and_then(ScalarText::as_non_blank);
        let has_fill =
            fill_name.is_some() || arg.random_range.is_some() || !arg.field_fills.is_empty();
        if let Some(file) = &arg.file_path {
            let file_path = format!("{key_path}/file");
            let message = "`file` cannot be combined with `fill`, `range` or `fields`";
            ensure_valid(!has_fill, &file_path, message)?;
            return Ok(Self::Resolved(FillPattern::File(
                context.open_array(file, &file_path)?,
            )));
        } else if arg.is_generated() {
            let fill_path = format!("{key_path}/fill");
            ensure_valid(
                context.has_generate_command
                    && arg.random_range.is_none()
                    && arg.field_fills.is_empty(),
                &fill_path,
                "`fill: generated` requires a top-level `generate`, \
                 and excludes `range` and `fields`",
            )?;
            // Without the command's output no plan is created, so this fill is never used.
            return Ok(Self::Resolved(
                match &context.command_outputs.generator_output {
                    Some(output) => {
                        FillPattern::File(output.open_array_file(&arg.name, &fill_path)?)
                    }
                    None => FillPattern::Uninitialized,
                },
            ));
        } else if arg.is_output && !has_fill {
            return Ok(Self::Resolved(FillPattern::Poison));
        }
        let leaves = element_type.list_leaf_fields();
        let mut paths: Vec<&str> = leaves.iter().map(|leaf| leaf.field_path.as_str()).collect();
        paths.retain(|path| !path.is_empty());
        if let Some(path) = arg
            .field_fills
            .keys()
            .find(|path| !paths.contains(&path.as_str()))
        {
            let choices = text::format_choices(path, &paths);
            let message = format!("type {element_type} has no field `{path}`; {choices}");
            return Err(ValidationError::new(
                &format!("{key_path}/fields/{path}"),
                message,
            ));
        }
        let seed = arg.seed.unwrap_or(xxh3_64(arg.name.as_bytes()));
        let mut fills = Vec::new();
        for leaf in &leaves {
            let keys = match arg.field_fills.get(&leaf.field_path) {
                Some(field) => FillKeys {
                    fill_pattern: field.fill.as_ref(),
                    random_range: field.random_range.as_ref(),
                    key_path: format!("{key_path}/fields/{}", leaf.field_path),
                },
                None => FillKeys {
                    fill_pattern: arg.fill.as_ref(),
                    random_range: arg.random_range.as_ref(),
                    key_path: key_path.into(),
                },
            };
            if leaf.field_path.is_empty() {
                return Self::from_keys(keys, leaf.element_type.scalar_type, seed, context);
            }
            let seed = xxh3_64_with_seed(leaf.field_path.as_bytes(), seed);
            fills.push(Self::from_keys(
                keys,
                leaf.element_type.scalar_type,
                seed,
                context,
            )?);
        }
        Ok(Self::Fields(fills))
    }

    fn from_keys(
        keys: FillKeys,
        scalar: ScalarType,
        seed: u64,
        context: &SpecContext,
    ) -> Result<Self, ValidationError> {
        let fill_name = keys
            .fill_pattern
            .and_then(ScalarText::as_non_blank)
            .map(str::to_lowercase);
        let fill_name = fill_name.as_deref();
        if let Some([low, high]) = keys.random_range {
            let key_path = format!("{}/range", keys.key_path);
            let message = "`range` requires `fill: random`";
            ensure_valid(
                matches!(fill_name, Some("random") | None),
                &key_path,
                message,
            )?;
            let range = Box::new([
                context.parse_expression(low, &format!("{key_path}/0"))?,
                context.parse_expression(high, &format!("{key_path}/1"))?,
            ]);
            return Ok(Self::Random {
                scalar,
                range,
                seed,
                key_path,
            });
        }
        let fill = match fill_name {
            // Integers are often indices, and a random index would read out of bounds.
            None if !scalar.is_float() => FillPattern::Constant(0.0),
            Some("random") | None => {
                let (low, high) = if scalar.is_float() {
                    (-1.0, 1.0)
                } else {
                    (0.0, 100.0)
                };
                FillPattern::Random { low, high, seed }
            }
            Some("indices") if !context.variable_names.contains(&"indices") => {
                return Ok(Self::Indices { scalar, seed });
            }
            Some("zeros" | "zero") => FillPattern::Constant(0.0),
            Some("ones" | "one") => FillPattern::Constant(1.0),
            Some("ramp") => FillPattern::Ramp,
            Some(_) => {
                // The fill names are included so that a misspelt one gets a suggestion.
                let valid_names = [&context.variable_names[..], &FILL_PATTERN_NAMES].concat();
                let text = keys.fill_pattern.cloned().unwrap_or_default();
                let value =
                    Expression::new(&text, &format!("{}/fill", keys.key_path), &valid_names)?;
                return Ok(Self::Constant(scalar, value.into()));
            }
        };
        Ok(Self::Resolved(fill))
    }

    pub fn resolve_fill(
        &self,
        scope: &VariableScope,
        index_limit: usize,
    ) -> Result<FillPattern, ValidationError> {
        let evaluate = |expression: &Expression, scalar: &ScalarType| {
            if scalar.is_float() {
                expression.evaluate_number(scope)
            } else {
                Ok(expression.evaluate_in_range(scope, *scalar)? as f64)
            }
        };
        match self {
            Self::Resolved(fill) => Ok(fill.clone()),
            Self::Constant(scalar, value) => evaluate(value, scalar).map(FillPattern::Constant),
            Self::Random {
                scalar,
                range,
                seed,
                key_path,
            } => {
                let (low, high) = (evaluate(&range[0], scalar)?, evaluate(&range[1], scalar)?);
                ensure_valid(
                    low <= high && (high - low).is_finite(),
                    key_path,
                    format!("expected finite bounds with low <= high, got [{low:?}, {high:?}]"),
                )?;
                Ok(FillPattern::Random {
                    low,
                    high,
                    seed: *seed,
                })
            }
            Self::Indices { scalar, seed } => {
                let max_limit = match (scalar.is_float(), scalar.size_bytes) {
                    (true, 2) => 1 << 11,
                    (true, 4) => 1 << 24,
                    _ => scalar.integer_range().end() + 1,
                };
                let limit = (index_limit as i128).min(max_limit) as usize;
                Ok(FillPattern::Indices { limit, seed: *seed })
            }
            Self::Fields(fills) => {
                let fills = fills
                    .iter()
                    .map(|fill| fill.resolve_fill(scope, index_limit));
                fills.collect::<Result<_, _>>().map(FillPattern::Fields)
            }
        }
    }
}
