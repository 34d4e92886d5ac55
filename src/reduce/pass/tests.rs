use proptest::prelude::*;

use super::*;

fn apply_each_deletion(pass: Pass, text: &str) -> Vec<String> {
    pass.list_deletions(text, true)
        .into_iter()
        .map(|deletion| pass.apply_deletions(text, &[deletion]).trim_end().into())
        .collect()
}

#[test]
fn deleting_a_kernel_removes_its_exclusive_dependencies() {
    let text = "#define A 1\n#define B 2\ntypedef struct { int x; } T;\n\n\
                    // Comment.\nint f(T t) { return A; /* a */ }\n\n\
                    kernel void a() { f(); }\n\nkernel void b() { B; }\n";
    assert_eq!(
        apply_each_deletion(Pass::Kernels, text)[0],
        "#define B 2\n\nkernel void b() { B; }"
    );
}

#[test]
fn each_pass_produces_its_deletions() {
    assert_eq!(
        apply_each_deletion(Pass::Blocks, "f() { if (a) { b; } else { c; } }"),
        ["f() { b; }", "f() { c; }", "f() { if (a) { b; } }"]
    );
    assert_eq!(
        apply_each_deletion(Pass::Conditionals, "#if A\na\n#else\nb\n#endif\nc"),
        ["c", "a\nc", "b\nc"]
    );
    assert_eq!(
        apply_each_deletion(Pass::Values, "f() { a += b * c; d = 1; }"),
        ["f() { a += 0; d = 1; }"]
    );
    assert_eq!(
        apply_each_deletion(
            Pass::Parameters,
            "kernel void k(int a, int b, int c) { b; }"
        ),
        [
            "kernel void k(int b, int c) { b; }",
            "kernel void k(int a, int b) { b; }"
        ]
    );
}

#[test]
fn data_flow_passes_keep_the_source_compiling() {
    let text = "int g(int a) { return a; }\n\
                    void f(int *o) { int a = g(1), b[2]; b[0] = g(g(a)); g(2); *o = a + b[a]; }";
    let get_last_lines = |pass| -> Vec<String> {
        let texts = apply_each_deletion(pass, text).into_iter();
        texts
            .filter_map(|text| Some(text.split_once("*o) ")?.1.into()))
            .collect()
    };
    assert_eq!(
        get_last_lines(Pass::Calls),
        ["{ int a = 0, b[2]; b[0] = 0; *o = a + b[a]; }"]
    );
    assert_eq!(
        get_last_lines(Pass::Variables),
        [
            "{ int a = g(1), b[2]; g(2); *o = a + 0; }",
            "{ int a = g(1), b[2]; b[0] = g(g(0)); g(2); *o = 0 + b[0]; }",
        ]
    );
    assert_eq!(Pass::Statements(1).list_deletions(text, false).len(), 4);
}

#[test]
fn unused_code_is_removed_transitively() {
    let text = "#define USE m\nint g() { return 1; }\n\
                    kernel void k(int *o) { int a = g(), *b = &a, c = 2, m; *o = c + USE; }";
    assert_eq!(
        remove_unused_code(text),
        "#define USE m\nkernel void k(int *o) { int c = 2, m; *o = c + USE; }\n"
    );
}

#[test]
fn expression_passes_keep_one_operand() {
    let apply = |pass, expression| -> Vec<String> {
        let texts = apply_each_deletion(pass, &format!("f() {{ int *p; x = {expression}; }}"));
        texts
            .iter()
            .map(|text| text[18..text.len() - 3].into())
            .collect()
    };
    assert_eq!(
        apply(Pass::Operands, "a[1].x << (int)-b"),
        ["(int)-b", "a[1].x"]
    );
    assert_eq!(
        apply(Pass::Operands, "a == 1 ? b : (c)"),
        ["b", "(c)", "a == 1 ? b : c"]
    );
    assert_eq!(
        apply(Pass::Operands, "min(a, get_local_id(0))"),
        ["a", "get_local_id(0)"]
    );
    assert_eq!(apply(Pass::ZeroTerms, "0 + a ^ 0"), ["a ^ 0", "0 + a"]);
    assert_eq!(apply(Pass::Integers, "100 + 3 + 1.25"), ["2 + 3 + 1.25"]);
}

#[test]
fn repeated_statements_are_deleted_together() {
    let text = "f() { a[1]; b; a[2]; a[3]; a[40]; }";
    assert_eq!(
        apply_each_deletion(Pass::Nodes(1), text),
        ["f() { b; }", "f() { a[1]; a[2]; a[3]; a[40]; }"]
    );
    assert_eq!(Pass::Nodes(1).list_deletions(text, false).len(), 5);
}

proptest! {
    #![proptest_config(crate::testing::make_proptest_config())]

    #[test]
    fn deletions_never_lengthen_the_text(
        text in "([{}(),;=aé]|else |if |kernel |#if\n|#else\n|#endif\n|#define a\n|\
                 /\\*\\*/|f\\(\\)\\{|int a|[-+*?:.\\[\\]0]){0,40}"
    ) {
        prop_assert!(remove_unused_code(&text).len() <= text.len() + 1);
        for pass in [Pass::list_passes(&text), Pass::list_launch_passes(&text)].concat() {
            let reduced = pass.apply_deletions(&text, &pass.list_deletions(&text, true));
            prop_assert!(reduced.len() <= text.len() + 1);
        }
    }
}
