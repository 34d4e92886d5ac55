//! Removes home paths, user and host names, and secrets from reports and snapshots.

use std::collections::HashSet;
use std::sync::LazyLock;

use super::lexer::{self, TokenKind};
use crate::os::SystemIdentity;

pub const REDACTED_PLACEHOLDER: &str = "<redacted>";
/// Replaces a directory that has the user's name, as in `/scratch/alice`.
pub const USER_PLACEHOLDER: &str = "$USER";

/// User and host names that are not identifying, and that also occur in diagnostics and paths.
const GENERIC_NAMES: &str = "\
    kernel global local private constant generic const half long short float double int char \
    void max min dot pow tan cos sin all any mix mad step sign cross abs log exp odd even main \
    select round floor length distance group work image read write size get atomic opencl user \
    test build error xyz root admin ubuntu debian fedora arch linux localhost nvidia cuda intel \
    amd rocm arm pocl mesa cpu gpu host node render video dev lib opt usr tmp app src pi cl so \
    if do lo hi id as to in on is of at or xy yz zw";
const MIN_NAME_LENGTH: usize = 2;
const SECRET_NAME_PARTS: [&str; 9] = [
    "TOKEN",
    "SECRET",
    "PASS",
    "PASSWD",
    "PASSWORD",
    "KEY",
    "APIKEY",
    "CREDENTIALS",
    "LICENSE",
];
/// A shorter value, such as "true", would match ordinary text.
const MIN_SECRET_LENGTH: usize = 8;

/// Whether an environment variable's name suggests a credential.
pub fn is_secret_variable(name: &str) -> bool {
    name.split('_').any(|part| {
        SECRET_NAME_PARTS
            .iter()
            .any(|secret| part.eq_ignore_ascii_case(secret))
    })
}

/// Scrubbing is idempotent, so a scrubbed file compares equal to the machine that wrote it.
#[derive(Clone, Default)]
pub struct Scrubber {
    home_paths: Vec<String>,
    user_names: Vec<String>,
    host_names: Vec<String>,
    secret_values: Vec<String>,
    published_identifiers: HashSet<String>,
}

impl Scrubber {
    pub fn new(identity: &SystemIdentity) -> Self {
        let select_names = |names: &[String]| -> Vec<String> {
            let lowercase = names.iter().map(|name| name.to_ascii_lowercase());
            let is_generic = |name: &str| {
                GENERIC_NAMES
                    .split_whitespace()
                    .any(|generic| name == generic)
            };
            lowercase
                .filter(|name| name.len() >= MIN_NAME_LENGTH && !is_generic(name))
                .collect()
        };
        let homes = [&identity.home_directory, &identity.canonical_home_directory]
            .into_iter()
            .flatten()
            .filter(|home| home.parent().is_some());
        let scrubber = Self {
            home_paths: homes
                .map(|home| home.to_string_lossy().trim_end_matches('/').into())
                .collect(),
            user_names: select_names(&identity.user_names),
            host_names: select_names(&identity.host_names),
            ..Self::default()
        };
        scrubber.with_variables(
            identity
                .environment_variables
                .iter()
                .map(|(name, value)| (name, value)),
        )
    }

    pub fn for_current_user() -> &'static Self {
        static SCRUBBER: LazyLock<Scrubber> =
            LazyLock::new(|| Scrubber::new(&SystemIdentity::from_current_system()));
        &SCRUBBER
    }

    /// Also removes the values of the credentials among `variables`, which a driver may print.
    pub fn with_variables<'a>(
        mut self,
        variables: impl IntoIterator<Item = (&'a String, &'a String)>,
    ) -> Self {
        for (name, value) in variables {
            if is_secret_variable(name) && value.len() >= MIN_SECRET_LENGTH {
                self.secret_values.push(value.clone());
            }
        }
        self
    }

    /// Preserves the identifiers of a published source, so that its build log still matches it.
    pub fn with_published_source(mut self, source: &str) -> Self {
        let names = tokenize_with_directives(source)
            .into_iter()
            .filter(|(token, _)| *token == TokenKind::Name);
        self.published_identifiers
            .extend(names.map(|(_, span)| source[span].to_owned()));
        self
    }

    /// Scrubs a path or a list of paths, and preserves all other components.
    pub fn scrub_paths(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for home in &self.home_paths {
            text = replace_matches(&text, home, |before, _, after| {
                (is_path_start(before) && is_component_end(after)).then(|| ("~".into(), 0))
            });
        }
        for parent in ["/home/", "/Users/"] {
            text = replace_matches(&text, parent, |before, _, after| {
                let name = after
                    .split(|c: char| !is_name_character(c) && !".-@".contains(c))
                    .next()?;
                (is_path_start(before) && !name.is_empty()).then(|| ("~".into(), name.len()))
            });
        }
        for name in &self.user_names {
            text = replace_matches(&text, name, |before, _, after| {
                (before.ends_with('/') && after.starts_with('/'))
                    .then(|| (USER_PLACEHOLDER.into(), 0))
            });
        }
        text
    }

    /// Scrubs a message or a log.
    pub fn scrub_text(&self, text: &str) -> String {
        let text = self
            .secret_values
            .iter()
            .fold(text.to_owned(), |text, secret| {
                text.replace(secret, REDACTED_PLACEHOLDER)
            });
        let mut text = self.scrub_paths(&text);
        for (names, placeholder) in [
            (&self.host_names, "somehost"),
            (&self.user_names, "someone"),
        ] {
            for name in names {
                text = replace_matches(&text, name, |before, matched, after| {
                    let is_delimited = !before.ends_with(char::is_alphanumeric)
                        && !after.starts_with(char::is_alphanumeric);
                    (is_delimited && !self.is_published(before, matched, after))
                        .then(|| (match_case(placeholder, matched), 0))
                });
            }
        }
        text
    }

    /// Scrubs the text inside comments. All other tokens are preserved.
    pub fn scrub_comments(&self, source: &str) -> String {
        let mut scrubbed = String::new();
        let mut copied_offset = 0;
        for (_, span) in tokenize_with_directives(source)
            .into_iter()
            .filter(|(token, _)| *token == TokenKind::Comment)
        {
            let body = &source[span.start + 2..span.end];
            let is_block = source[span.start..].starts_with("/*");
            let body = if is_block {
                body.strip_suffix("*/").unwrap_or(body)
            } else {
                body
            };
            scrubbed.extend([
                &source[copied_offset..span.start + 2],
                &self.scrub_text(body),
            ]);
            copied_offset = span.start + 2 + body.len();
        }
        scrubbed + &source[copied_offset..]
    }

    fn is_published(&self, before: &str, matched: &str, after: &str) -> bool {
        let prefix = before
            .rsplit(|c| !is_name_character(c))
            .next()
            .unwrap_or_default();
        let suffix = after
            .split(|c| !is_name_character(c))
            .next()
            .unwrap_or_default();
        self.published_identifiers
            .contains(&[prefix, matched, suffix].concat())
    }
}

/// Lexes a source, including the tokens inside its directives.
fn tokenize_with_directives(source: &str) -> Vec<(TokenKind, std::ops::Range<usize>)> {
    let mut tokens = Vec::new();
    for (token, span) in lexer::tokenize(source) {
        if token == TokenKind::Directive && !source[span.clone()].contains('<') {
            let offset = span.start + 1;
            let inner = lexer::tokenize(&source[offset..span.end]);
            tokens
                .extend(inner.map(|(token, span)| (token, span.start + offset..span.end + offset)));
        } else {
            // `#include <a//b.h>` has no comment.
            tokens.push((token, span));
        }
    }
    tokens
}

fn is_name_character(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn is_path_start(before: &str) -> bool {
    let is_attached_option = before.ends_with("-I") || before.ends_with("-L");
    is_attached_option || !before.ends_with(|c: char| is_name_character(c) || ".-~".contains(c))
}

fn is_component_end(after: &str) -> bool {
    !after
        .trim_start_matches('.')
        .starts_with(|c: char| is_name_character(c) || c == '-')
}

fn match_case(placeholder: &str, matched: &str) -> String {
    if !matched.contains(char::is_uppercase) {
        placeholder.into()
    } else if !matched.contains(char::is_lowercase) {
        placeholder.to_uppercase()
    } else {
        placeholder.replacen('s', "S", 1)
    }
}

/// Replaces occurrences of `needle`, ignoring ASCII case. `substitute` receives the preceding
/// text, the match and the following text. It returns the replacement and the number of following
/// bytes to replace too.
fn replace_matches(
    text: &str,
    needle: &str,
    substitute: impl Fn(&str, &str, &str) -> Option<(String, usize)>,
) -> String {
    let mut replaced = String::new();
    let mut copied_offset = 0;
    for (start, _) in text
        .to_ascii_lowercase()
        .match_indices(&needle.to_ascii_lowercase())
    {
        let end = start + needle.len();
        if start >= copied_offset
            && let Some((replacement, extra_length)) =
                substitute(&text[..start], &text[start..end], &text[end..])
        {
            replaced.extend([&text[copied_offset..start], &replacement]);
            copied_offset = end + extra_length;
        }
    }
    replaced + &text[copied_offset..]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn create_scrubber() -> Scrubber {
        Scrubber::new(&SystemIdentity {
            home_directory: Some("/data/alice".into()),
            user_names: ["alice", "max", "pi", "nvidia"].map(String::from).into(),
            host_names: vec!["gpu7.lab.example".into(), "gpu7".into()],
            environment_variables: vec![
                ("API_TOKEN".into(), "hunter2hunter2".into()),
                ("EDITOR".into(), "emacsclient".into()),
            ],
            ..SystemIdentity::default()
        })
    }

    #[test]
    fn scrubs_names_home_paths_and_secrets() {
        for (input, expected) in [
            (
                "/data/alice/k.cl:1 -I/home/bob/inc /home/bob",
                "~/k.cl:1 -I~/inc ~",
            ),
            (
                "/scratch/alice/x /mnt/data/alice/y /data/alice2/z",
                "/scratch/$USER/x /mnt/data/$USER/y /data/alice2/z",
            ),
            (
                "Alice@gpu7.lab.example alice_2 ALICE malice gpu7",
                "Someone@somehost someone_2 SOMEONE malice somehost",
            ),
            (
                "max(M_PI_F, pi) in nvidia.icd",
                "max(M_PI_F, pi) in nvidia.icd",
            ),
            (
                "bad licence hunter2hunter2 for emacsclient",
                "bad licence <redacted> for emacsclient",
            ),
        ] {
            assert_eq!(create_scrubber().scrub_text(input), expected);
        }
    }

    #[test]
    fn scrubs_comments_and_preserves_published_identifiers() {
        let source = "#define ALICE_N 1 // by alice\n\
                      /* /home/bob*/ int alice_x = ALICE_N; printf(\"/data/alice\");";
        let scrubber = create_scrubber().with_published_source(source);
        assert_eq!(
            scrubber.scrub_comments(source),
            "#define ALICE_N 1 // by someone\n\
             /* ~*/ int alice_x = ALICE_N; printf(\"/data/alice\");"
        );
        assert_eq!(
            scrubber.scrub_text("alice.cl: unused alice_x"),
            "someone.cl: unused alice_x"
        );
    }

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn code_tokens_never_change(
            source in r##"(alice|/home/b|/data/alice|gpu7|/\*|\*/|//|["#\\\n _é*/<]){0,24}"##
        ) {
            let list_code_tokens = |text: &str| -> Vec<String> {
                tokenize_with_directives(text)
                    .into_iter()
                    .filter(|(token, _)| *token != TokenKind::Comment)
                    .map(|(_, span)| text[span].to_owned())
                    .collect()
            };
            let scrubbed = create_scrubber().scrub_comments(&source);
            prop_assert_eq!(list_code_tokens(&scrubbed), list_code_tokens(&source));
        }

        #[test]
        fn scrubbing_is_idempotent(
            text in "((alice|/home/b|/data/alice|/tmp/alice/x|gpu7|é)[ :,]){0,8}"
        ) {
            let scrubbed = create_scrubber().scrub_text(&text);
            prop_assert_eq!(create_scrubber().scrub_text(&scrubbed), scrubbed);
        }
    }
}
