//! Exports a configuration as a header, for the host program or the kernel source.

use super::space::SearchSpace;
use super::{LeaderboardRow, export};
use crate::build::split_define;
use crate::outcome::Failure;
use crate::text;

/// Fails for a row that did not pass.
pub fn format_header(
    space: &SearchSpace,
    device_id: &str,
    row: &LeaderboardRow,
) -> Result<String, Failure> {
    row.result.as_ref().map_err(Clone::clone)?;
    let program = space.create_plan(&row.combination)?.program;
    let description = format!(
        "Tuned by clscope for {} on {device_id}: {}, {}.",
        space.spec.path.file_name().unwrap_or_default().display(),
        row.format_cost().unwrap_or_default(),
        row.verification
    );
    // A backslash or a trigraph could continue the comment on the next line, but `.` ends it.
    let mut lines = vec![format!("// {}", text::escape_controls(&description))];
    lines.push("#pragma once".into());
    let options = export::create_options(space, &row.combination);
    for define in &options.defines {
        let (name, value) = split_define(define);
        lines.push(format!("#define {name} {value}"));
    }
    for kernel_name in program.list_kernel_names() {
        let prefix = kernel_name
            .to_ascii_uppercase()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let step = super::local_sizes::list_steps(&program, kernel_name).next();
        let sizes = step.and_then(|step| step.local_size.as_ref());
        for (axis, size) in ["X", "Y", "Z"].iter().zip(sizes.into_iter().flatten()) {
            lines.push(format!("#define {prefix}_LOCAL_SIZE_{axis} {size}"));
        }
        let flags = program.source.options.flags.join(" ");
        lines.push(format!(
            "#define {prefix}_BUILD_FLAGS {}",
            quote_c_string(&flags)
        ));
    }
    Ok(lines.join("\n") + "\n")
}

/// Flags have no whitespace or control characters. `?` is escaped against trigraphs.
fn quote_c_string(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        quoted.extend(matches!(character, '"' | '\\' | '?').then_some('\\'));
        quoted.push(character);
    }
    quoted + "\""
}
