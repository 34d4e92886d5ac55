use proptest::prelude::*;

use super::*;

/// Formats each message as "MAIN:line:column severity text", with its notes after " / ".
fn parse_and_format(log: &str) -> Vec<String> {
    fn format_message(message: &LogMessage) -> String {
        let location = message.location.as_ref().map(|location| {
            let file = if location.is_main_file() {
                "MAIN"
            } else {
                &location.path
            };
            format!(
                "{file}:{}:{} ",
                location.line_number,
                location.column_number.unwrap_or(0)
            )
        });
        let notes: String = message
            .notes
            .iter()
            .map(|note| format!(" / {}", format_message(note)))
            .collect();
        format!(
            "{}{} {}{notes}",
            location.unwrap_or_default(),
            message.severity,
            message.text
        )
    }
    parse_log(log).iter().map(format_message).collect()
}

#[test]
fn every_pattern_compiles() {
    assert!(!MESSAGE_FORMATS.is_empty());
    assert_eq!(
        (MESSAGE_FORMATS.len(), IGNORED_PATTERNS.len()),
        (
            LOG_PATTERNS.message_formats.len(),
            LOG_PATTERNS.ignored_lines.len()
        )
    );
}

#[test]
fn parses_each_compiler_format() {
    for log in [
        "error: /cache/tempfile_L0gvbX.cl:3:7: no 'j'\n\
         Device pthread failed to build the program",
        "Compilation started\n12:3:7: error: no 'j'\n    \
         3 | x = j; // a:1:2: error: b\n      |     ^\nCompilation failed",
        "input.cl:3:7: error: no 'j' [-Wflag]\nError executing LLVM compilation action.",
        "<kernel>:3:7: error: no 'j'\n\
         (): Warning: Function k is a kernel, so overriding noinline attribute.",
        "/tmp/comgr-1a2b3c/input/CompileSource:3:7: error: no 'j'\n\
         Error: Failed to compile source (from CL or HIP).",
        "<program source>:3:7: error: no 'j'\r\n",
        "BC-src-code:3:7: error: no 'j'\n1 diagnostic(s) generated.",
        "program_source:3:7: fatal error: no 'j'",
    ] {
        assert_eq!(parse_and_format(log), ["MAIN:3:7 error no 'j'"], "{log}");
    }
}

#[test]
fn joins_continuation_lines() {
    let log = "\"/tmp/OCL1234T5.cl\", line 9: error: identifier \"j\" is\n          \
               undefined\n      \
               x = j;\n          ^\n";
    assert_eq!(
        parse_and_format(log),
        ["MAIN:9:0 error identifier \"j\" is undefined"]
    );
}

#[test]
fn sorts_errors_first_and_removes_duplicates() {
    let log = "warning: /c/tempfile_a.cl:2:2: hello\nwarning: /c/tempfile_a.cl:2:2: hello\n\
               error: /c/tempfile_a.cl:3:35 <Spelling=inc/m.h:1:23>: no 'x'";
    assert_eq!(
        parse_and_format(log),
        [
            "MAIN:3:35 error no 'x' / inc/m.h:1:23 note expanded from this macro",
            "MAIN:2:2 warning hello"
        ]
    );
    let log =
        "1:2:2: warning: hello\n1:3:35: error: no 'x'\nm.h:1:23: note: expanded from macro 'BAD'";
    assert_eq!(
        parse_and_format(log)[0],
        "MAIN:3:35 error no 'x' / m.h:1:23 note expanded from macro 'BAD'"
    );
}

#[test]
fn parses_each_linker_format() {
    for log in [
        "Error(s) while linking: \nCannot find symbol weight in kernel library",
        "(file=input,line=0,column=0,index=0): Unresolved external reference to \"weight\".\n\
         Missing module.",
        "CompilerException Failed to lookup symbol scale\n\
         JIT session error: Symbols not found: [ weight ]",
        "ptxas fatal   : Unresolved extern function 'weight'",
        "error: undefined reference to `weight()'\n\nerror: backend compiler failed build.",
        "error : unresolved external symbol weight at offset 324 in instructions segment #0\n\
         error : unresolved external symbol weight at offset 132 in instructions segment #0",
        "lld: error: undefined hidden symbol: weight\n>>> referenced by scale",
    ] {
        assert_eq!(
            parse_and_format(log),
            ["error undefined reference to 'weight'"],
            "{log}"
        );
    }
}

#[test]
fn demangles_undefined_symbols() {
    assert_eq!(
        parse_and_format("error: undefined reference to `_Z12atom_cmpxchgPVU3AS1mmm()'"),
        [
            "error undefined reference to 'atom_cmpxchg(unsigned long global volatile*, \
             unsigned long, unsigned long)'"
        ]
    );
    assert_eq!(demangle_symbol("f"), "f");
}

#[test]
fn keeps_errors_without_a_location() {
    assert_eq!(
        parse_and_format("IGC: Internal Compiler Error: Segmentation violation").len(),
        1
    );
    assert_eq!(
        parse_and_format("Invalid build option: -cl-bogus"),
        ["error Invalid build option: -cl-bogus"]
    );
    assert_eq!(
        parse_and_format("ptxas error   : Entry function 'k' uses too much"),
        ["error Entry function 'k' uses too much"]
    );
}

#[test]
fn parses_gpu_back_end_messages() {
    for message in [
        "Invalid option: -x",
        "Size of SLM (160000) larger than available (65536)",
        "Assertion failed: false && \"instruction selection failed\", file QGPUISel.cpp, line 9",
    ] {
        assert_eq!(parse_and_format(message), [format!("error {message}")]);
    }
    assert_eq!(
        parse_and_format("error: <unknown>:0:0: local memory (160000) exceeds limit (65536)"),
        ["error local memory (160000) exceeds limit (65536)"]
    );
    assert_eq!(
        parse_and_format(
            "error: no doubles\nin kernel: 'k'\nerror: backend compiler failed build."
        ),
        ["error no doubles / note in kernel: 'k'"]
    );
}

#[test]
fn keeps_errors_when_truncating_a_log() {
    let warnings: String = (1..20_000)
        .map(|line| format!("input.cl:{line}:1: warning: unused é\n"))
        .collect();
    let log = format!("{warnings}input.cl:5:1: error: the cause\n{warnings}");
    assert_eq!(parse_and_format(&log)[0], "MAIN:5:1 error the cause");
    let truncated = truncate_log(&log);
    assert!(truncated.len() < 2 * MAX_LOG_BYTES && truncated.contains("error: the cause"));
}

proptest! {
    #![proptest_config(crate::testing::make_proptest_config())]

    #[test]
    fn any_log_yields_errors_first_and_no_top_level_notes(
        log in "(error: |warning: |note: |a\\.cl|:|[0-9]{1,12}|\n|\"|\
                , line |          |é| <Spelling=|>|_Z3f){0,40}"
    ) {
        let severities: Vec<DiagnosticSeverity> =
            parse_log(&log).iter().map(|message| message.severity).collect();
        prop_assert!(severities.is_sorted() && !severities.contains(&DiagnosticSeverity::Note));
    }
}
