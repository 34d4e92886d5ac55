//! Parses and evaluates a spec's expressions.

use std::collections::HashMap;
use std::sync::LazyLock;

use minijinja::value::{Rest, ValueKind};
use minijinja::{Environment, Error, ErrorKind, Value};

use super::context::BLANK_VALUE_ERROR;
use super::file::ScalarText;
use super::operands::{OperandSummary, is_float, is_sequence};
use crate::build::lexer::{self, TokenKind};
use crate::element::ScalarType;
use crate::text;
use crate::yaml::{ValidationError, ensure_valid};

/// The maximum length of an expression, and of a string or a list that it evaluates to.
const MAX_EXPRESSION_LENGTH: usize = 2000;
/// The maximum number of elements or work-items.
pub const MAX_ELEMENT_COUNT: usize = 1 << 40;
const SEQUENCE_PRODUCT_ERROR: &str = "cannot multiply a string or a list";
const FUNCTION_NAMES: [&str; 4] = ["ceil_div", "round_up", "min", "max"];

static JINJA_ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    fn ceil_div(a: i64, b: i64) -> Result<i128, Error> {
        let (a, b) = (i128::from(a), i128::from(b));
        if b > 0 {
            Ok((a + b - 1).div_euclid(b))
        } else {
            Err(Error::new(
                ErrorKind::InvalidOperation,
                format!("the divisor must be positive, got {b}"),
            ))
        }
    }
    let mut environment = Environment::empty();
    environment.add_function("ceil_div", ceil_div);
    environment.add_function("round_up", |a: i64, b: i64| {
        ceil_div(a, b).map(|quotient| quotient * i128::from(b))
    });
    environment.add_function("min", |values: Rest<Value>| values.0.into_iter().min());
    environment.add_function("max", |values: Rest<Value>| values.0.into_iter().max());
    environment
});

/// The value of each name.
pub type VariableScope = HashMap<String, Value>;

pub struct Expression {
    compiled_expression: minijinja::Expression<'static, 'static>,
    /// The variables that the expression refers to.
    pub variable_names: Vec<String>,
    /// The operands that determine the result's type.
    result_operands: OperandSummary,
    multiplied_names: Vec<String>,
    pub source_text: String,
    key_path: String,
}

impl Expression {
    pub fn new(
        input: &ScalarText,
        key_path: &str,
        valid_names: &[&str],
    ) -> Result<Self, ValidationError> {
        let Some(text) = input.as_non_blank() else {
            return Err(ValidationError::new(key_path, BLANK_VALUE_ERROR));
        };
        let length = text.len();
        let message =
            format!("expression length {length} exceeds {MAX_EXPRESSION_LENGTH} characters");
        ensure_valid(length <= MAX_EXPRESSION_LENGTH, key_path, message)?;
        // C's logical operators are unambiguous here, so they are accepted.
        let normalized = text
            .replace("&&", " and ")
            .replace("||", " or ")
            .replace('\u{a0}', " ");
        let to_error = |error: Error| {
            let detail = error.detail().unwrap_or("not an expression");
            ValidationError::new(
                key_path,
                format!("`{text}`: {detail}{}", get_syntax_hint(text)),
            )
        };
        let tree = minijinja::machinery::parse_expr(&normalized).map_err(to_error)?;
        let factors = OperandSummary::from_products(&tree);
        // Compilation folds constants, so a repeated string is rejected before it.
        let message = format!("`{text}` {SEQUENCE_PRODUCT_ERROR}");
        ensure_valid(!factors.has_sequence, key_path, message)?;
        // Outside a define, `1e6` is an integer.
        let has_decimal_point = lexer::tokenize(text)
            .any(|(token, span)| token == TokenKind::Number && text[span].contains('.'));
        let mut result_operands = OperandSummary::from_result(&tree);
        result_operands.has_float &= has_decimal_point || key_path.starts_with("defines/");
        let compiled = JINJA_ENVIRONMENT
            .compile_expression_owned(normalized.clone())
            .map_err(to_error)?;
        let is_declared = |name: &str| valid_names.contains(&name);
        let mut names: Vec<String> = compiled.undeclared_variables(false).into_iter().collect();
        names.retain(|name| is_declared(name) || !FUNCTION_NAMES.contains(&name.as_str()));
        names.sort();
        if let Some(name) = names.iter().find(|name| !is_declared(name)) {
            let choices = text::format_choices(name, &[valid_names, &FUNCTION_NAMES].concat());
            return Err(ValidationError::new(
                key_path,
                format!("unknown name `{name}`; {choices}"),
            ));
        }
        Ok(Self {
            compiled_expression: compiled,
            variable_names: names,
            result_operands,
            multiplied_names: factors.variable_names,
            source_text: text.into(),
            key_path: key_path.into(),
        })
    }

    /// Creates an error whose message is the expression followed by `description`.
    pub fn create_error(&self, description: impl std::fmt::Display) -> ValidationError {
        ValidationError::new(
            &self.key_path,
            format!("`{}` {description}", self.source_text),
        )
    }

    /// As in C, the result is a float if an operand is. `N / 2` is an integer if it is exact.
    pub fn evaluate_value(&self, scope: &VariableScope) -> Result<Value, ValidationError> {
        let has_matching_value = |names: &[String], predicate: fn(&Value) -> bool| {
            names
                .iter()
                .filter_map(|name| scope.get(name))
                .any(predicate)
        };
        if has_matching_value(&self.multiplied_names, is_sequence) {
            return Err(self.create_error(SEQUENCE_PRODUCT_ERROR));
        }
        let variables = self
            .variable_names
            .iter()
            .map(|name| (name.as_str(), scope.get(name).cloned().unwrap_or_default()));
        let value = self
            .compiled_expression
            .eval(Value::from_pairs(variables))
            .map_err(|error| {
                let detail = error.detail().unwrap_or("invalid operation");
                self.create_error(format!("cannot be evaluated: {detail}"))
            })?;
        if !is_within_limits(&value) {
            return Err(self.create_error(format!(
                "is nested, or longer than {MAX_EXPRESSION_LENGTH} characters or items"
            )));
        }
        let operands = &self.result_operands;
        if operands.has_float || has_matching_value(&operands.variable_names, is_float) {
            Ok(value)
        } else {
            Ok(to_integer_if_exact(value))
        }
    }

    pub fn evaluate_number(&self, scope: &VariableScope) -> Result<f64, ValidationError> {
        let value = self.evaluate_value(scope)?;
        i128::try_from(value.clone())
            .map(|integer| integer as f64)
            .or_else(|_| f64::try_from(value.clone()))
            .map_err(|_| self.create_error(format!("is `{value}`, expected a number")))
    }

    fn evaluate_integer(&self, scope: &VariableScope) -> Result<i128, ValidationError> {
        let value = to_integer_if_exact(self.evaluate_value(scope)?);
        let hint = if self.source_text.contains('/') {
            "; `ceil_div(a, b)` rounds up, and `a // b` down"
        } else {
            ""
        };
        i128::try_from(value.clone())
            .map_err(|_| self.create_error(format!("is {value}, expected an integer{hint}")))
    }

    /// Evaluates to an integer that is representable as `scalar`.
    pub fn evaluate_in_range(
        &self,
        scope: &VariableScope,
        scalar: ScalarType,
    ) -> Result<i128, ValidationError> {
        let integer = self.evaluate_integer(scope)?;
        if scalar.integer_range().contains(&integer) {
            Ok(integer)
        } else {
            Err(self.create_error(format!("is {integer}, out of range for {scalar}")))
        }
    }

    /// Evaluates to an offset, which unlike a size may be zero.
    pub fn evaluate_offset(&self, scope: &VariableScope) -> Result<usize, ValidationError> {
        match self.evaluate_integer(scope)? {
            offset if (0..=MAX_ELEMENT_COUNT as i128).contains(&offset) => Ok(offset as usize),
            offset => {
                Err(self.create_error(format!("is {offset}, expected an offset from 0 to 2**40")))
            }
        }
    }

    /// Evaluates to a number of elements or work-items.
    pub fn evaluate_size(&self, scope: &VariableScope) -> Result<usize, ValidationError> {
        let count = self.evaluate_integer(scope)?;
        if (1..=MAX_ELEMENT_COUNT as i128).contains(&count) {
            Ok(count as usize)
        } else {
            Err(self.create_error(format!("is {count}, expected a size from 1 to 2**40")))
        }
    }
}

fn get_syntax_hint(text: &str) -> &'static str {
    if text.contains("<<") {
        "; write `a * 2 ** b` for a shift"
    } else if text.contains('?') {
        "; write `a if condition else b`"
    } else if text.contains('^') {
        "; write `a ** b` for a power"
    } else if text.matches('(').count() > text.matches(')').count() {
        "; inside [ ] or { }, quote an expression that has a comma"
    } else {
        ""
    }
}

fn to_integer_if_exact(value: Value) -> Value {
    match f64::try_from(value.clone()) {
        Ok(number) if is_float(&value) && number.fract() == 0.0 && number.abs() < 1e18 => {
            Value::from(number as i64)
        }
        _ => value,
    }
}

/// Each name can refer to earlier names, so an unbounded value could grow exponentially.
fn is_within_limits(value: &Value) -> bool {
    let is_short = |value: &Value| {
        value
            .len()
            .is_none_or(|length| length <= MAX_EXPRESSION_LENGTH)
    };
    let is_short_scalar = |item: Value| item.as_object().is_none() && is_short(&item);
    let is_flat_list = || {
        value.kind() != ValueKind::Map
            && value
                .try_iter()
                .is_ok_and(|mut items| items.all(is_short_scalar))
    };
    is_short(value) && (value.as_object().is_none() || is_flat_list())
}

/// Parses a parameter's value as an integer, a float, a boolean or else a string.
pub fn parse_literal(text: &str) -> Value {
    // `inf` and `nan` would parse as floats.
    let is_numeric = text.starts_with(|c: char| c.is_ascii_digit() || c == '-' || c == '.');
    if let Ok(integer) = text.parse::<i64>() {
        integer.into()
    } else if is_numeric && let Ok(float) = text.parse::<f64>() {
        float.into()
    } else if let Ok(boolean) = text.parse::<bool>() {
        boolean.into()
    } else {
        text.into()
    }
}
