use std::collections::BTreeSet;

use proptest::prelude::*;

use super::*;
use crate::build::SourceReader;
use crate::testing::parse_spec;

fn create_first_plan(yaml: &str) -> Result<LaunchPlan, yaml::YamlError> {
    let spec = parse_spec(yaml)?;
    spec.create_plan(&spec.first_configuration())
}

/// Returns the error message without the file name.
fn get_error_message(yaml: &str) -> String {
    let message = create_first_plan(yaml).unwrap_err().to_string();
    message.split_once("spec.yaml: ").unwrap().1.into()
}

#[test]
fn resolves_the_first_valid_combination() {
    let plan = create_first_plan(
        "constants: { n: 1e3, half: n / 2 }\n\
         parameters: { GROUP: [512, 64], WIDTH: [3, 1], UNUSED: [7], FAST: [true] }\n\
         defines: { TILE: GROUP * WIDTH }\nrestrictions: [\"TILE <= 512 && WIDTH > 1\"]\n\
         global: [\"round_up(ceil_div(half, WIDTH), GROUP)\"]\nlocal: GROUP\nflops: 2 * n",
    )
    .unwrap();
    let step = &plan.program.steps[0];
    assert_eq!(step.global_size, [192]);
    assert_eq!(step.local_size, Some(vec![64]));
    assert_eq!(plan.flop_count, Some(2000.0));
    assert_eq!(
        plan.program.source.options.defines,
        ["WIDTH=3", "FAST=1", "TILE=192"],
        "defines that the source does not use must be omitted"
    );
}

#[test]
fn errors_include_the_location_and_a_suggestion() {
    for (yaml, expected) in [
        (
            "constants: { count: 9 }\nglobal: [cuont]",
            "global.0 at line 2 column 10: unknown name `cuont`; did you mean `count`?",
        ),
        (
            "global: [10 / 4]",
            "`10 / 4` is 2.5, expected an integer; `ceil_div(a, b)` rounds up",
        ),
        (
            "constants: { n: 100 }\nlocal: [64]\nglobal: [n]",
            "line 3 column 10: `n` is 100, not a multiple of the local size 64; \
             did you mean \"round_up(n, 64)\"?",
        ),
        (
            "global: [round_up(10, 4)]",
            "quote an expression that has a comma",
        ),
        ("global:", "required value is blank"),
        ("globl: [1]", "did you mean `global`?"),
        (
            "args: [{ name: y, type: float, count: , output: true }]",
            "args.0.count at line 1 column 39: required value is blank",
        ),
        (
            "args: [{ name: n, type: int, value:  }]",
            "args.0.value at line 1",
        ),
        (
            "args: [{ name: y, type: flaot, count: 4 }]",
            "did you mean `float`?",
        ),
        (
            "args: [{ name: y, type: float, count: 4, fill: randon }]",
            "did you mean `random`?",
        ),
        (
            "args: [{ name: n, type: uchar, value: 300 }]",
            "`300` is 300, out of range for uchar",
        ),
        (
            "args: [{ name: y, type: float, file: missing.npy }]",
            "missing.npy: No such file",
        ),
        (
            "parameters: { A: [1] }\nrestrictions: [A > 1]",
            "restrictions.0 at line 2 column 16: `A > 1` is not satisfied",
        ),
        (
            "expect: { kernel: plain, args: [{ name: z, type: float, count: 4, output: true }] }",
            "no output named `y`",
        ),
        (
            "parameters:\n  A: [1]\n  A: [2]",
            "duplicate entry with key \"A\" at line 2",
        ),
        (
            "args: [&a { name: y, type: float, count: 4 },\n  { <<: *a, nmae: x }]",
            "args.1 at line 2 column 3: unknown field `nmae`",
        ),
        (
            "tolerance: { relative: 2 }",
            "relative tolerance must be at least 0 and below 1, got 2",
        ),
        (
            "tolerance: { ulps: 2 }",
            "a map with `relative`, `absolute` or `ulp`",
        ),
        (
            "expect: { kernel: plain, args: [{ name: y, type: float, count: 5, output: true }] }",
            "has 5 values for `y`, but the output has 4",
        ),
        (
            "constants: { a: \"'x' * 99999999\" }",
            "cannot multiply a string or a list",
        ),
        (
            "constants: { a: \"'x'\", b: a * 99999999 }",
            "cannot multiply a string or a list",
        ),
        (
            "expect: { global: [4] }",
            "`expect` needs `kernel`, `source` or `files`",
        ),
    ] {
        let message = get_error_message(yaml);
        assert!(message.contains(expected), "{yaml}\n{message}");
    }
}

#[test]
fn expect_inherits_global_but_not_local() {
    let spec = parse_spec("global: [8]\nlocal: [4]\nexpect: { kernel: plain }").unwrap();
    let Expectation::Reference(reference) = spec
        .create_plan(&spec.first_configuration())
        .unwrap()
        .expectation
    else {
        panic!()
    };
    assert_eq!(
        (
            &reference.steps[0].global_size[..],
            &reference.steps[0].local_size
        ),
        (&[8][..], &None)
    );
}

#[test]
fn define_with_a_float_operand_is_a_float() {
    let spec = parse_spec(
        "constants: { n: 1e3, scale: 2.0 }\nparameters: { P: [4.0] }\nglobal: P\n\
         defines: { A: 2.0, B: n / 2, C: scale * 3, D: P / 2, E: 1e3, \
         F: n / 4 if scale > 0.5 else 1 }",
    )
    .unwrap();
    assert_eq!(
        spec.list_defines(&spec.first_combination),
        [
            "P=4.0", "A=2.0", "B=500", "C=6.0", "D=2.0", "E=1000.0", "F=250"
        ]
    );
    assert_eq!(
        spec.create_plan(&spec.first_configuration())
            .unwrap()
            .program
            .steps[0]
            .global_size,
        [4]
    );
}

#[test]
fn omits_a_define_that_collides_with_a_declaration() {
    let spec = parse_spec("parameters: { y: [2], WIDTH: [1] }\nlocal: y").unwrap();
    assert_eq!(
        spec.create_plan(&spec.first_configuration())
            .unwrap()
            .program
            .source
            .options
            .defines,
        ["WIDTH=1"]
    );
}

#[test]
fn expands_chained_merge_keys() {
    let args = "[&a { name: y, type: float, count: 4 }, &b { <<: *a, name: x, count: 8 }, \
                { <<: *b, name: z }]";
    let spec = parse_spec(&format!("args: {args}")).unwrap();
    let program = spec
        .create_plan(&spec.first_configuration())
        .unwrap()
        .program;
    assert_eq!(
        Vec::from_iter(
            program
                .iter_memory_objects()
                .map(|(name, memory)| (name, memory.element_count))
        ),
        [("y", 4), ("x", 8), ("z", 8)]
    );
}

#[test]
fn resolves_paths_relative_to_the_symlink_target() {
    let directory = tempfile::tempdir().unwrap();
    let (target, link) = (
        directory.path().join("real/k.yaml"),
        directory.path().join("link.yaml"),
    );
    std::fs::create_dir(directory.path().join("real")).unwrap();
    std::fs::write(&target, "{ source: k.cl, kernel: k, global: 1, args: [] }").unwrap();
    std::fs::write(target.with_extension("cl"), "").unwrap();
    crate::os::create_symlink(&target, &link).unwrap();
    let spec = Spec::read_file(
        &link,
        &SpecOverrides::default(),
        &mut SourceReader::default(),
        &mut BTreeSet::new(),
    )
    .unwrap();
    assert!(spec.source().path.ends_with("real/k.cl"));
}

#[test]
fn backjumping_stays_within_the_traversal_limit() {
    let parameters: String = (0..9)
        .map(|index| format!("  P{index}: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]\n"))
        .collect();
    let spec = parse_spec(&format!(
        "parameters:\n{parameters}defines: {{ S: P0 + P8 }}\nrestrictions: S >= 17"
    ))
    .unwrap();
    assert_eq!(spec.first_combination, [8, 0, 0, 0, 0, 0, 0, 0, 9]);
}

#[test]
fn rejects_exponential_values_and_deep_nesting() {
    let constants: String = (0..40)
        .map(|index| format!("  s{}: s{index} ~ s{index}\n", index + 1))
        .collect();
    assert!(
        get_error_message(&format!("constants:\n  s0: \"'x'\"\n{constants}"))
            .contains("longer than 2000")
    );
    assert_eq!(
        get_error_message(&format!("options: {}", "[".repeat(40_000))),
        "bracket depth exceeds 128 at line 1"
    );
}

#[test]
fn the_published_schema_is_current() {
    let published: serde_json::Value =
        serde_json::from_str(include_str!("../../../docs/spec.schema.json")).unwrap();
    assert!(
        published == generate_schema(),
        "run `clscope init --schema > docs/spec.schema.json`"
    );
}

fn check_traversal(forbidden_sums: &[(usize, usize, usize)]) {
    let restrictions: Vec<String> = forbidden_sums
        .iter()
        .map(|(a, b, sum)| format!("P{a} + P{b} != {sum}"))
        .collect();
    let is_valid = |values: &Vec<usize>| {
        forbidden_sums
            .iter()
            .all(|(a, b, sum)| values[*a] + values[*b] != *sum)
    };
    let expected: Vec<Vec<usize>> = (0..81)
        .map(|index| vec![index / 27, index / 9 % 3, index / 3 % 3, index % 3])
        .filter(is_valid)
        .collect();
    let parameters = "parameters: { P0: &v [0, 1, 2], P1: *v, P2: *v, P3: *v }";
    let mut visited = Vec::new();
    if let Ok(spec) = parse_spec(&format!("{parameters}\nrestrictions: {restrictions:?}")) {
        spec.parameter_space.visit_combinations(
            &mut |parameter_index| spec.parameter_space.list_value_indices(parameter_index),
            &mut |combination| {
                visited.push(combination.to_vec());
                ControlFlow::Continue(())
            },
        );
    }
    assert_eq!(visited, expected);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, ..crate::testing::make_proptest_config() })]

    #[test]
    fn traversal_visits_exactly_the_valid_combinations(
        forbidden_sums in prop::collection::vec((0..4_usize, 0..4_usize, 0..4_usize), 1..4)
    ) {
        check_traversal(&forbidden_sums);
    }

    #[test]
    fn any_expression_yields_a_size_or_a_located_error(
        expression in r"(N|[0-9]{1,19}|0|[-+*/%(),.]|\*\*|//| if | else |ceil_div\(|min\(|'a'){1,8}"
    ) {
        match create_first_plan(&format!("parameters: {{ N: [3] }}\nglobal: [\"{expression}\"]")) {
            Ok(plan) => prop_assert!(plan.program.steps[0].global_size[0] > 0),
            Err(error) => prop_assert_eq!(error.line_number(), Some(2), "{}", error),
        }
    }
}
