use proptest::prelude::*;

use super::report::DiffDetail;
use super::*;
use crate::testing::{make_inspection, make_text_source};

fn create_diff(sides: [(&str, &[(u32, &str)]); 2]) -> KernelDiff {
    let sides = sides.map(|(text, code)| {
        DiffSide::new(
            "side",
            &make_text_source(text),
            &Arc::new(make_inspection(code)),
        )
    });
    KernelDiff::new(&ProgramDiff::new(sides), "k", &|_, _| Vec::new())
}

/// Each row with single spaces.
fn render_rows(diff: &KernelDiff, detail: DiffDetail) -> Vec<String> {
    let format_row = |row| {
        let spans = diff.format_row(row, 81).into_iter();
        let line = String::from_iter(spans.map(|span| span.text));
        assert_eq!(crate::text::measure_width(&line), 81);
        Vec::from_iter(line.split_whitespace()).join(" ")
    };
    diff.list_rows(detail).into_iter().map(format_row).collect()
}

#[test]
fn aligns_code_across_an_edit() {
    let diff = create_diff([
        (
            "a;\nb;\nc;\n",
            &[
                (1, "load r1"),
                (3, "mul r1"),
                (2, "add r1"),
                (3, "store r1"),
            ],
        ),
        (
            "// new\r\n  a;\r\nb;\r\nc / 3;\r\n",
            &[
                (2, "load r2"),
                (3, "add r2"),
                (4, "div r2"),
                (4, "store r2"),
                (0, "ret"),
            ],
        ),
    ]);
    let expected = [
        "│ + 1 // new 0",
        "1 a; 1 │ 2 a; 1",
        "2 b; 1 │ 3 b; 1",
        "- 3 c; ≠2 │ + 4 c / 3; ≠2",
        "- mul r1 │ + div r2",
        "~ store r1 │ ~ store r2",
        "no source line ≠0 │ no source line ≠1",
        "│ + ret",
    ];
    assert_eq!(render_rows(&diff, DiffDetail::ChangedLines), expected);
    assert_eq!(
        render_rows(&diff, DiffDetail::AllLines).len(),
        expected.len() + 2
    );
    let line = &json::serialize_kernel_diff(&diff)["lines"][3];
    assert_eq!(line["instructions"], serde_json::json!([[1, 2], [3, 3]]));
    assert_eq!(
        [&line["baseline"]["line"], &line["current"]["line"]],
        [3, 4]
    );
}

#[test]
fn ignores_the_lines_of_one_side_if_the_other_has_none() {
    let diff = create_diff([
        ("a;", &[(1, "add"), (1, "ret")]),
        ("a;", &[(0, "add"), (0, "ret")]),
    ]);
    assert_eq!(
        render_rows(&diff, DiffDetail::ChangedLines),
        ["no source line 2 │ no source line 2"]
    );
    assert_eq!(diff.describe_changes(), "identical code");
}

proptest! {
    #![proptest_config(crate::testing::make_proptest_config())]

    #[test]
    fn every_instruction_appears_once(
        texts in prop::array::uniform2("[ab\n/*é ]{0,16}"),
        codes in prop::array::uniform2(prop::collection::vec((0..8u32, "[xy]"), 0..12)),
        width in 0..30usize,
    ) {
        let codes = (codes.each_ref())
            .map(|code| Vec::from_iter(code.iter().map(|(line, text)| (*line, text.as_str()))));
        let diff = create_diff([0, 1].map(|side| (texts[side].as_str(), &codes[side][..])));
        for (side, code) in codes.iter().enumerate() {
            let pairs = diff.groups.iter().flat_map(|group| &group.instruction_pairs);
            let mut indices = Vec::from_iter(pairs.filter_map(|pair| pair[side]));
            indices.sort();
            prop_assert_eq!(indices, Vec::from_iter(0..code.len()));
            for row in &diff.program.sides[side].source_rows.0 {
                row.highlight(width, width % 2 == 0);
            }
        }
        for row in diff.list_rows(DiffDetail::AllLines) {
            diff.format_row(row, width);
        }
    }
}
