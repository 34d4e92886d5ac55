//! What the user asks a search to vary, besides the spec's parameters.

use std::fmt;
use std::str::FromStr;

use crate::build::{BuildOptions, BuildOptionsError};

const MAX_VALUE_COUNT: usize = 1000;
const MAX_LOCAL_SIZE: usize = 1 << 16;

/// An empty list of values selects them automatically.
#[derive(Clone, Debug, PartialEq)]
pub enum DimensionSelection {
    LocalSize(Vec<Vec<usize>>),
    Math,
    Macro { name: String, values: Vec<String> },
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SelectionError {
    #[error("`{0}` is not a work-group size such as 64 or 16x8")]
    InvalidLocalSize(String),
    #[error("`math` takes no values")]
    MathValues,
    #[error("`{0}` has an empty value, or more than {MAX_VALUE_COUNT} values")]
    InvalidValues(String),
    #[error(transparent)]
    InvalidDefine(#[from] BuildOptionsError),
}

impl DimensionSelection {
    pub fn name(&self) -> &str {
        match self {
            Self::LocalSize(_) => "local",
            Self::Math => "math",
            Self::Macro { name, .. } => name,
        }
    }
}

/// Such as "16x8".
pub fn format_local_size(sizes: &[usize]) -> String {
    Vec::from_iter(sizes.iter().map(usize::to_string)).join("x")
}

fn parse_local_size(text: &str) -> Result<Vec<usize>, SelectionError> {
    let parse_size = |size: &str| {
        size.parse()
            .ok()
            .filter(|n| (1..=MAX_LOCAL_SIZE).contains(n))
    };
    let sizes: Option<Vec<usize>> = text.split(['x', '×']).map(parse_size).collect();
    sizes
        .filter(|sizes| sizes.len() <= 3)
        .ok_or_else(|| SelectionError::InvalidLocalSize(text.into()))
}

/// `local`, `local=16x8,8x8`, `math`, `NAME` or `NAME=1,2,4`.
impl FromStr for DimensionSelection {
    type Err = SelectionError;

    fn from_str(text: &str) -> Result<Self, SelectionError> {
        let (name, values): (&str, Vec<&str>) = match text.split_once('=') {
            Some((name, values)) => (name, values.split(',').map(str::trim).collect()),
            None => (text, Vec::new()),
        };
        if values.contains(&"") || values.len() > MAX_VALUE_COUNT {
            return Err(SelectionError::InvalidValues(name.into()));
        }
        match name {
            "local" => {
                let sizes = values.into_iter().map(parse_local_size);
                sizes.collect::<Result<_, _>>().map(Self::LocalSize)
            }
            "math" if values.is_empty() => Ok(Self::Math),
            "math" => Err(SelectionError::MathValues),
            _ if name.contains('(') => Err(BuildOptionsError::InvalidDefine {
                define: name.into(),
            }
            .into()),
            _ => {
                BuildOptions::parse_define(name)?;
                for value in &values {
                    BuildOptions::parse_define(&format!("{name}={value}"))?;
                }
                Ok(Self::Macro {
                    name: name.into(),
                    values: values.into_iter().map(Into::into).collect(),
                })
            }
        }
    }
}

impl fmt::Display for DimensionSelection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values = match self {
            Self::LocalSize(sizes) => sizes.iter().map(|size| format_local_size(size)).collect(),
            Self::Math => Vec::new(),
            Self::Macro { values, .. } => values.clone(),
        };
        let separator = if values.is_empty() { "" } else { "=" };
        write!(f, "{}{separator}{}", self.name(), values.join(","))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn rejects_malformed_selections() {
        for text in [
            "",
            "local=0",
            "local=1x1x1x1",
            "local=8x",
            "math=1",
            "A=",
            "A=1,,2",
            "1A",
            "A(x)=1",
            "A=1\\,2",
        ] {
            assert!(text.parse::<DimensionSelection>().is_err(), "{text}");
        }
        assert_eq!(
            "local=16x8,4".parse(),
            Ok(DimensionSelection::LocalSize(vec![vec![16, 8], vec![4]]))
        );
    }

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn display_and_parse_round_trip(text in "(local|math|A|é)?=?[0-9x,= é(]{0,8}") {
            if let Ok(selection) = text.parse::<DimensionSelection>() {
                prop_assert_eq!(selection.to_string().parse(), Ok(selection));
            }
        }
    }
}
