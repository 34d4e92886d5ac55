//! Enforces the import order and the source rules of docs/architecture.md.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use regex::Regex;
use walkdir::WalkDir;

/// A module may import only those that follow it.
const IMPORT_ORDER: &str = "
    cli tui app
    autosave bisect compare watch reduce tune check capture
    trace inspect profile bench build doctor sensors stacks installer
    history output devices config target
    measure verify runtime
    styled trace_event npy data_type element yaml assets format_version outcome
    opencl os text";

/// Crate roots, and fixtures that only unit tests compile.
const UNORDERED_MODULES: [&str; 3] = ["lib", "main", "testing"];

struct SourceFile {
    /// Relative to `src`.
    path: String,
    /// Without comment lines.
    code: String,
}

impl SourceFile {
    fn top_level_module(&self) -> &str {
        self.path.split(['/', '.']).next().unwrap()
    }
}

fn read_sources() -> Vec<SourceFile> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let entries = WalkDir::new(&root).into_iter().map(Result::unwrap);
    entries
        .filter(|entry| {
            entry
                .path()
                .extension()
                .is_some_and(|extension| extension == "rs")
        })
        .map(|entry| {
            let content = fs::read_to_string(entry.path()).unwrap();
            let lines = content
                .lines()
                .filter(|line| !line.trim_start().starts_with("//"));
            SourceFile {
                path: entry
                    .path()
                    .strip_prefix(&root)
                    .unwrap()
                    .display()
                    .to_string(),
                code: Vec::from_iter(lines).join("\n"),
            }
        })
        .collect()
}

/// Returns the top-level modules that `code` names after `crate::`.
fn find_imported_modules(code: &str) -> BTreeSet<&str> {
    let mut modules = BTreeSet::new();
    for path in code.split("crate::").skip(1) {
        let roots = match path.strip_prefix('{') {
            Some(group) => split_import_group(group),
            None => vec![path],
        };
        for root in roots {
            let mut segments = root
                .trim_start()
                .split(|c: char| !c.is_alphanumeric() && c != '_');
            modules.extend(segments.next().filter(|module| !module.is_empty()));
        }
    }
    modules
}

/// Splits the text after a group's `{` at the commas of its outermost level.
fn split_import_group(group: &str) -> Vec<&str> {
    let mut items = vec![group];
    let mut depth = 0;
    for (index, character) in group.char_indices() {
        match character {
            '{' => depth += 1,
            '}' if depth == 0 => break,
            '}' => depth -= 1,
            ',' if depth == 0 => items.push(&group[index + 1..]),
            _ => {}
        }
    }
    items
}

/// Fails if a file outside `allowed_prefixes` matches `pattern`.
fn assert_confined(pattern: &str, allowed_prefixes: &[&str]) {
    let pattern = Regex::new(pattern).unwrap();
    let mut violations = Vec::new();
    for file in read_sources() {
        if !allowed_prefixes
            .iter()
            .any(|prefix| file.path.starts_with(prefix))
            && let Some(violation) = pattern.find(&file.code)
        {
            violations.push(format!("{}: {}", file.path, violation.as_str()));
        }
    }
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn finds_modules_in_plain_grouped_and_inline_paths() {
    let code =
        "use crate::a::{x, y};\nuse crate::{b, c::{z, w},\n d,\n};\nlet v = crate::e::f(1, g);";
    assert_eq!(
        Vec::from_iter(find_imported_modules(code)),
        ["a", "b", "c", "d", "e"]
    );
}

#[test]
fn imports_follow_the_layer_order() {
    let get_rank = |module: &str| {
        let rank = IMPORT_ORDER
            .split_whitespace()
            .position(|listed| listed == module);
        rank.unwrap_or_else(|| panic!("add module `{module}` to IMPORT_ORDER"))
    };
    let mut violations = Vec::new();
    for file in read_sources() {
        let module = file.top_level_module();
        // The tracing library is also a crate of its own, in which `crate::` has another root.
        if UNORDERED_MODULES.contains(&module) || file.path.starts_with("trace/library/") {
            continue;
        }
        for imported in find_imported_modules(&file.code) {
            if !UNORDERED_MODULES.contains(&imported) && get_rank(imported) < get_rank(module) {
                violations.push(format!("{} imports {imported}", file.path));
            }
        }
    }
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn only_os_and_the_tracing_library_use_unix_interfaces() {
    assert_confined(
        r#"std::os::|\b(libc|rustix|signal_hook)::|"/(proc|sys)\b"#,
        &["os/", "trace/library/"],
    );
}

#[test]
fn only_opencl_uses_the_opencl_bindings() {
    assert_confined(r"\b(opencl3|cl3)::", &["opencl/"]);
}

#[test]
fn only_the_tui_uses_ratatui() {
    assert_confined(r"\bratatui::", &["tui/"]);
}

#[test]
fn only_front_ends_use_untyped_errors() {
    assert_confined(r"\banyhow\b", &["cli/", "tui/"]);
}

#[test]
fn no_result_has_a_string_error() {
    assert_confined(
        r"Result<([^<>]|<([^<>]|<[^<>]*>)*>)*,\s*(String|&('\w+ )?str)\s*>",
        &[],
    );
}
