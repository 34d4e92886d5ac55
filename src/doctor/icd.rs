//! Validates `.icd` files. Loaders pass their bytes to `dlopen`, removing only one final newline.

use std::path::Path;

use bytesize::ByteSize;

use super::Severity::{self, Error, Warning};
use super::{DoctorContext, DriverLoadResult, Finding, format_path};
use crate::text;

const SKIPPED_BY_ALL_LOADERS: &str = "so loaders silently skip it";

/// A defect of an `.icd` file that clscope itself tolerates.
struct IcdDefect {
    severity: Severity,
    finding_code: &'static str,
    description: &'static str,
    effect: &'static str,
}

fn find_defect(content: &[u8]) -> Option<IcdDefect> {
    let (line, remainder) =
        content.split_at(memchr::memchr(b'\n', content).unwrap_or(content.len()));
    let make_defect = |severity, code, description, effect| {
        Some(IcdDefect {
            severity,
            finding_code: code,
            description,
            effect,
        })
    };
    let make_malformed =
        |description| make_defect(Error, "icd-malformed", description, SKIPPED_BY_ALL_LOADERS);
    // `dlopen` ignores everything after a NUL.
    let nul_index = memchr::memchr(0, line);
    let name = &line[..nul_index.unwrap_or(line.len())];
    match name {
        [0xef, 0xbb, 0xbf, ..] => make_malformed("starts with a byte order mark"),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => make_malformed("is encoded in UTF-16"),
        [.., b'\r'] => make_defect(
            Error,
            "icd-crlf",
            "has CRLF line endings",
            SKIPPED_BY_ALL_LOADERS,
        ),
        [] | [b'#', ..] => make_malformed("does not have the library on its first line"),
        _ if name.trim_ascii() != name => make_malformed("has whitespace around the library path"),
        _ if name.contains(&b'\r') => make_malformed("has CR line endings"),
        _ if remainder.len() > 1 && nul_index.is_none() => make_defect(
            Warning,
            "icd-extra-lines",
            "has more than one line",
            "so every loader except ocl-icd skips it",
        ),
        _ if name.contains(&b'/') && !name.starts_with(b"/") => make_defect(
            Warning,
            "icd-relative-path",
            "has a relative path",
            "so the library depends on the working directory",
        ),
        _ => None,
    }
}

pub(super) fn check_icd_file(
    context: &DoctorContext,
    load_result: &DriverLoadResult,
) -> Option<Finding> {
    let file = load_result.icd_path()?;
    let library = load_result.driver.library_path.as_ref().ok()?;
    let content = text::read_bytes(file, ByteSize::kib(64)).ok()?;
    if let Some(defect) = find_defect(&content) {
        let message = format!(
            "{} {}, {}.",
            format_path(file),
            defect.description,
            defect.effect
        );
        let finding = Finding::new(defect.severity, defect.finding_code, message);
        let evidence = format!(
            "file content: \"{}\"",
            content[..content.len().min(200)].escape_ascii()
        );
        return Some(
            finding
                .with_evidence([evidence])
                .with_command(context.format_write_icd_command(file, library)),
        );
    }
    let extension = file.extension().filter(|extension| *extension != "icd")?;
    let finding = Finding::new(
        Error,
        "icd-malformed",
        format!(
            "{} does not end in .icd, {SKIPPED_BY_ALL_LOADERS}.",
            format_path(file)
        ),
    );
    let evidence = format!(
        "the extension is case-sensitive, and is .{}",
        Path::new(extension).display()
    );
    Some(
        finding
            .with_evidence([evidence])
            .with_command(context.format_rename_command(file, &file.with_extension("icd"))),
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn accepts_only_library_path_with_optional_newline(
            prefix in "[ \t\r\n]{0,2}",
            name in "(/[a-z ]+/)?lib[a-z]+\\.so",
            suffix in "[ \t\r\n]{0,3}",
        ) {
            let is_valid = prefix.is_empty() && ["", "\n"].contains(&suffix.as_str());
            let content = format!("{prefix}{name}{suffix}");
            prop_assert_eq!(find_defect(content.as_bytes()).is_none(), is_valid);
        }
    }
}
