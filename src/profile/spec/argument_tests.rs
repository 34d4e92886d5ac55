use crate::profile::plan::{ArgumentValue, Expectation, FillPattern, LaunchPlan};
use crate::profile::run::generate_initial_data;
use crate::testing::parse_spec;
use crate::yaml::YamlError;

const STRUCT_TYPES_YAML: &str =
    "types: { S: { fields: [{ name: a, type: char }, { name: v, type: short, count: 2 }] } }";

fn create_plan(yaml: &str) -> Result<LaunchPlan, YamlError> {
    let spec = parse_spec(yaml)?;
    spec.create_plan(&spec.first_configuration())
}

#[test]
fn invalid_arguments_report_location_and_message() {
    let buffer = "{ name: x, type: float, count: 4 }";
    for (args, expected) in [
        (
            "{ name: s, type: S, value: { a: 1 } }",
            "missing field `v` of struct S",
        ),
        (
            "{ name: s, type: S, value: { a: , v: 1 } }",
            "args.0.value.a at line 2",
        ),
        (
            "{ name: s, type: S, value: { a: 1, v: [1, 2, 3] } }",
            "expected one value or 2, got 3",
        ),
        (
            "{ name: s, type: S, value: 1 }",
            "struct S needs a map of a, v",
        ),
        (
            "{ name: s, type: S, hex: '00' }",
            "type S has 6 bytes, got 1",
        ),
        (
            "{ name: s, type: bytes, hex: 0g }",
            "expected hexadecimal bytes",
        ),
        (
            "{ name: s, type: S, count: 2, fields: { b: { fill: 1 } } }",
            "type S has no field `b`",
        ),
        (
            "{ name: v, buffer: x, byte_offset: 8, count: 3 }",
            "bytes 8 to 20 exceed the 16 bytes",
        ),
        (
            "{ name: v, buffer: x, output: true }",
            "`output` is not valid for an argument that",
        ),
        (
            "{ name: v, buffer: v }",
            "`v` is not a buffer or an image with its own memory",
        ),
        (
            "{ name: v, buffer: x, type: float, image: [2, 2], row_pitch: 4 }",
            "2 or more pixels",
        ),
        (
            "{ name: i, type: float4, image: 2, channel_type: UNORM_INT8 }",
            "no UNORM_INT8 image",
        ),
        (
            "{ name: i, type: uchar4, image: 2, channel_order: BGRB }",
            "did you mean `BGRA`?",
        ),
        (
            "{ name: i, type: int, image: 2, image_type: 2d }",
            "a 2d image needs 2 sizes, got 1",
        ),
        (
            "{ name: y, type: int, count: 1, output: true, read_only: true }",
            "mutually exclusive",
        ),
        (
            "{ name: y, type: int, fill: generated }",
            "requires a top-level `generate`",
        ),
    ] {
        let yaml = format!("{STRUCT_TYPES_YAML}\nargs: [{args}, {buffer}]");
        let message = create_plan(&yaml).unwrap_err().to_string();
        assert!(message.contains(expected), "{args}\n{message}");
    }
}

#[test]
fn invalid_types_repetitions_and_commands_report_errors() {
    for (yaml, expected) in [
        (
            "types: { S: { fields: [{ name: s, type: S }] } }",
            "unknown type `S`",
        ),
        (
            "types: { S: { size: 2, fields: [{ name: a, type: int }] } }",
            "past the struct's size",
        ),
        (
            "types: { S: { fields: [{ name: a, type: int }, { name: b, type: int, offset: 2 }] } }",
            "field `b` at offset 2 overlaps",
        ),
        (
            "types: { S: { fields: [{ name: a, type: int, count: 2**40 }] } }",
            "exceeds 16 MiB",
        ),
        (
            "offset: [1, 2]",
            "expected 1 dimension as in `global`, got 2",
        ),
        ("offset: -1", "expected an offset from 0"),
        ("repeat: 10001", "exceeds 10000 launches"),
        (
            "repeat: 2\nswap: [y, z]\nbuffers: [{ name: z, type: float, count: 3 }]",
            "`y` and `z` are not buffers or images of equal size",
        ),
        ("generate: \"a\\nb\"", "expected one line"),
        (
            "expect: { kernel: a, command: b }",
            "`kernel` and `command` are mutually exclusive",
        ),
    ] {
        let message = create_plan(yaml).unwrap_err().to_string();
        assert!(message.contains(expected), "{yaml}\n{message}");
    }
}

#[test]
fn encodes_a_struct_value_with_its_padding() {
    let args = "args: [{ name: s, type: S, value: { v: [n, -1], a: 7 } }]";
    let plan = create_plan(&format!(
        "constants: {{ n: 258 }}\n{STRUCT_TYPES_YAML}\n{args}"
    ))
    .unwrap();
    let ArgumentValue::Scalar(_, bytes) = &plan.program.args[0].value else {
        panic!("{plan:?}")
    };
    assert_eq!(bytes, &[7, 0, 2, 1, 255, 255]);
}

#[test]
fn the_reference_inherits_repetitions_and_indices() {
    let plan = create_plan(
        "repeat: 3\nswap: [y, z]\nbuffers: [{ name: z, type: uchar, count: 10, fill: indices }]\n\
         args: [{ name: y, type: uchar, count: 10, output: true }, \
         { name: tile, type: int, count: 5, memory: local }]\nexpect: { kernel: plain, args: [y] }",
    )
    .unwrap();
    let Expectation::Reference(reference) = &plan.expectation else {
        panic!("{plan:?}")
    };
    for program in [&plan.program, reference] {
        let get_name = |index: usize| program.args[index].name.as_str();
        let names = program
            .steps
            .iter()
            .map(|step| get_name(step.arg_indices[0]));
        assert_eq!(Vec::from_iter(names), ["y", "z", "y"]);
        let (_, memory) = program.iter_memory_objects().last().unwrap();
        assert!(matches!(
            memory.fill_pattern,
            FillPattern::Indices { limit: 5, .. }
        ));
        let mut indices = generate_initial_data(memory).unwrap().to_vec();
        indices.chunks_mut(5).for_each(<[u8]>::sort);
        assert_eq!(indices, [0, 1, 2, 3, 4, 0, 1, 2, 3, 4]);
    }
}
