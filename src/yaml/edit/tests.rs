use proptest::prelude::*;

use super::EditOperation::{AppendToken, MoveToFront, SetList, SetScalar};
use super::*;

fn apply_edit(text: &str, path: &str, operation: EditOperation) -> Result<String, EditError> {
    let path: Vec<&str> = path.split('/').collect();
    apply_edits(
        text,
        &[YamlEdit::new(&path, operation).with_preceding_key("global")],
    )
}

fn assert_edits(path: &str, operation: &EditOperation, cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        for newline in ["\n", "\r\n"] {
            let convert = |text: &str| format!("# é\n{text}").replace('\n', newline);
            assert_eq!(
                apply_edit(&convert(text), path, operation.clone()),
                Ok(convert(expected))
            );
        }
    }
}

#[test]
fn moves_a_value_to_the_front_with_its_comment() {
    assert_edits(
        "A",
        &MoveToFront("4".into()),
        &[
            ("A: [1,  2, '4' , 8] # x\n", "A: ['4',  1, 2 , 8] # x\n"),
            ("A:\n- 1 # a\n- 4 # b\nB: 1", "A:\n- 4 # b\n- 1 # a\nB: 1"),
            ("A:\n  - 1\n  - 2\n", "A:\n  - 4\n  - 1\n  - 2\n"),
            ("A: [1, 0x4]", "A: [0x4, 1]"),
            ("A: 2 # x", "A: [4, 2] # x"),
            ("A: 4", "A: 4"),
            ("B: &b [1, 4]\nA: *b", "B: &b [1, 4]\nA: [4, 1]"),
        ],
    );
}

#[test]
fn sets_or_inserts_a_list() {
    let operation = SetList(vec!["16".into(), "8".into()]);
    assert_edits(
        "local",
        &operation,
        &[
            ("local: [ 4,4 ] # x\nb: 1", "local: [ 16,8 ] # x\nb: 1"),
            ("local:\n  - 1 # x\n  - 2\n", "local:\n  - 16 # x\n  - 8\n"),
            ("local:\n  - 1\nb: 1", "local: [16, 8]\nb: 1"),
            ("local:   # x\nb: 1", "local: [16, 8]   # x\nb: 1"),
            ("local: \"a\"  # x\n", "local: [16, 8]  # x\n"),
            ("local: [a] # x\n", "local: [16, 8] # x\n"),
            (
                "global: [1] # x\n\n# y\nb: 1",
                "global: [1] # x\nlocal: [16, 8]\n\n# y\nb: 1",
            ),
            ("b:\n  c:\n# y\n", "b:\n  c:\nlocal: [16, 8]\n# y\n"),
        ],
    );
    assert_edits(
        "s/0/local",
        &operation,
        &[
            (
                "s: [{ global: 1, b: 2 }]",
                "s: [{ global: 1, local: [16, 8], b: 2 }]",
            ),
            (
                "s:\n- global: 1\n  b: 2",
                "s:\n- global: 1\n  local: [16, 8]\n  b: 2",
            ),
        ],
    );
    assert_edits(
        "p/A",
        &SetList(vec!["a, b".into()]),
        &[
            ("b: 1\n", "b: 1\np: { A: [\"a, b\"] }\n"),
            ("p: {}\n", "p: { A: [\"a, b\"] }\n"),
            ("p:\nb: 1", "p: { A: [\"a, b\"] }\nb: 1"),
            ("p:\n   B: 1\nb: 1", "p:\n   B: 1\n   A: [\"a, b\"]\nb: 1"),
        ],
    );
}

#[test]
fn appends_a_word_in_any_scalar_style() {
    assert_edits(
        "o",
        &AppendToken("-x".into()),
        &[
            ("o: -a -b  # c\n", "o: -a -b -x  # c\n"),
            ("o: '-D ''a'''  # 'c'\n", "o: '-D ''a'' -x'  # 'c'\n"),
            ("o: \"-D \\\"\" # \"\n", "o: \"-D \\\" -x\" # \"\n"),
            ("o: >\n  -a\n  -b\n\nb: 1", "o: >\n  -a\n  -b -x\n\nb: 1"),
            ("o: [-a]", "o: [-a, -x]"),
            ("o:\n- -a # c\nb: 1", "o:\n- -a # c\n- -x\nb: 1"),
            ("o:\nb: 1", "o: -x\nb: 1"),
            ("b: 1", "b: 1\no: -x"),
        ],
    );
}

#[test]
fn rejects_an_edit_that_changes_another_value() {
    let text = "a: &n [1, 2]\nb: *n\n";
    assert_eq!(
        apply_edit(text, "a", MoveToFront("2".into())),
        Err(EditError::SharedValue("a".into()))
    );
    let edits =
        [("a", "2"), ("b", "1")].map(|(key, item)| YamlEdit::new(&[key], MoveToFront(item.into())));
    assert_eq!(
        apply_edits(text, &edits).unwrap(),
        "a: &n [2, 1]\nb: [1, 2]\n"
    );
}

proptest! {
    #![proptest_config(crate::testing::make_proptest_config())]

    #[test]
    fn an_accepted_edit_sets_the_value(
        text in r#"((a|b|global): ?(1|é|\[1, 2\]|\{ a: 1 \}|'x'|&n 1|\*n|\|\n  x|\n- 1|\n  a:)?( #é)?\n){1,4}"#
    ) {
        if let Ok(edited) = apply_edit(&text, "a", SetScalar("7".into())) {
            let document: Value = serde_yaml::from_str(&edited).unwrap();
            prop_assert_eq!(list_items(&document["a"]), ["7"]);
        }
    }
}
