//! Build options, split into the kinds that need different handling.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BuildOptions {
    /// `NAME` or `NAME=VALUE`.
    pub defines: Vec<String>,
    pub include_directories: Vec<PathBuf>,
    pub flags: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BuildOptionsError {
    #[error("unclosed quote in build options {options:?}")]
    UnclosedQuote { options: String },
    #[error("build option {flag} needs a value")]
    MissingValue { flag: &'static str },
    #[error("build option {option:?} is empty or contains whitespace")]
    InvalidOption { option: String },
    #[error("macro definition {define:?} is not NAME or NAME=VALUE on one line")]
    InvalidDefine { define: String },
}

impl BuildOptions {
    /// Splits `text` with shell quoting rules.
    pub fn parse(text: &str) -> Result<Self, BuildOptionsError> {
        let mut options = Self::default();
        let args = shlex::split(text).ok_or_else(|| BuildOptionsError::UnclosedQuote {
            options: text.into(),
        })?;
        let mut args = args.into_iter();
        while let Some(arg) = args.next() {
            let mut take_value = |flag| match &arg[2..] {
                "" => args.next().ok_or(BuildOptionsError::MissingValue { flag }),
                attached => Ok(attached.to_owned()),
            };
            if arg.starts_with("-D") {
                let define = Self::parse_define(&take_value("-D")?)?;
                options.defines.push(define);
            } else if arg.starts_with("-I") {
                options.include_directories.push(take_value("-I")?.into());
            } else if arg.is_empty() || arg.contains(|c: char| c.is_whitespace() || c.is_control())
            {
                return Err(BuildOptionsError::InvalidOption { option: arg });
            } else {
                options.flags.push(arg);
            }
        }
        Ok(options)
    }

    pub fn parse_define(define: &str) -> Result<String, BuildOptionsError> {
        let name = define.split(['=', '(']).next().unwrap_or_default();
        let is_identifier = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c == '_' || c.is_ascii_alphanumeric());
        if !is_identifier || define.contains(['\n', '\r', '\0']) || define.ends_with('\\') {
            return Err(BuildOptionsError::InvalidDefine {
                define: define.into(),
            });
        }
        Ok(define.into())
    }

    /// Returns these options followed by `other`.
    pub fn merged_with(&self, other: &Self) -> Self {
        Self {
            defines: [&self.defines[..], &other.defines].concat(),
            include_directories: [&self.include_directories[..], &other.include_directories]
                .concat(),
            flags: [&self.flags[..], &other.flags].concat(),
        }
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|candidate| candidate == flag)
    }
}

/// The format that [`Options::parse`] accepts.
impl fmt::Display for BuildOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quote_arg = |arg: &str| {
            if needs_no_quoting(arg) {
                arg.to_owned()
            } else {
                shlex::try_quote(arg).map_or_default(Into::into)
            }
        };
        let defines = self
            .defines
            .iter()
            .map(|define| format!("-D {}", quote_arg(define)));
        let directories = self
            .include_directories
            .iter()
            .map(|directory| format!("-I {}", quote_arg(&directory.to_string_lossy())));
        let args: Vec<String> = defines
            .chain(directories)
            .chain(self.flags.iter().map(|flag| quote_arg(flag)))
            .collect();
        f.write_str(&args.join(" "))
    }
}

/// Returns the name and the value of `NAME[=VALUE]`. The default value is 1, as for `-D`.
pub fn split_define(define: &str) -> (&str, &str) {
    define.split_once('=').unwrap_or((define, "1"))
}

/// Formats a define as a `#define` line.
pub(super) fn format_define_directive(define: &str) -> String {
    let (name, value) = split_define(define);
    format!("#define {name} {value}\n")
}

/// Whether `arg` needs no quoting, for a shell or for any driver's option parser.
pub(super) fn needs_no_quoting(arg: &str) -> bool {
    !arg.is_empty()
        && arg
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_=.+-/,".contains(c))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn parses_attached_and_separate_values() {
        let options =
            BuildOptions::parse(r#"-DA -D "B=1 + 2" -Iinc -I 'my headers' -cl-std=CL2.0"#).unwrap();
        assert_eq!(options.defines, ["A", "B=1 + 2"]);
        assert_eq!(
            options.include_directories,
            ["inc", "my headers"].map(PathBuf::from)
        );
        assert_eq!(options.flags, ["-cl-std=CL2.0"]);
    }

    #[test]
    fn errors_name_the_invalid_value() {
        let get_message = |text| BuildOptions::parse(text).unwrap_err().to_string();
        assert_eq!(get_message("-D"), "build option -D needs a value");
        assert!(get_message("-D 'A").contains("unclosed quote"));
        assert!(get_message("-D 1A=2").contains("\"1A=2\" is not NAME or NAME=VALUE"));
    }

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn display_and_parse_round_trip(
            text in r#"(-D ?[A-C]=?|-I|[a-cé$#(\\ '"]|-cl-x| ){0,12}"#
        ) {
            if let Ok(options) = BuildOptions::parse(&text) {
                prop_assert_eq!(BuildOptions::parse(&options.to_string()), Ok(options));
            }
        }
    }
}
