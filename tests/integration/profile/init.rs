//! `clscope init`: signatures from the compiler, and the inputs of a new spec.

use std::fs;

use super::{assert_outcome, assert_verified};
use crate::common::Driver::{Oclgrind, Pocl};
use crate::common::Machine;

const TYPES_HEADER: &str = "#define PACKED __attribute__((packed))
#define EXTRA_FIELDS int hidden;
typedef REAL real;
typedef struct PACKED { char tag; real weights[2][3]; } Inner;
typedef struct {
#ifdef WIDE
    long count;
#else
    short count;
#endif
    Inner inner;
    union { int i; float f; } either;
    float2 range;
} Settings;
struct Node { int next; EXTRA_FIELDS real value; };
";

const SIGNATURE_KERNELS: &str = "#include <types.h>
#ifdef __cplusplus
extern \"C\" {
#endif
kernel __attribute__((reqd_work_group_size(8, 2, 1))) void pick(global real *y,
#ifdef IMAGE
    read_only image2d_array_t x,
#else
    global const real *x,
#endif
    constant struct Node *nodes, local uchar4 *tile, Settings settings, sampler_t s, uint null) {}
kernel void also(void) {}
#ifdef __cplusplus
}
#endif";

const EXPECTED_SPEC: &str = r#"source: "k.cl"
kernel: pick  # or also
options: "-D REAL=float -D IMAGE -I ../include"
constants: {}
global:
local: [8, 2]
types:
  Node:
    size: 12
    fields:
      - { name: next, type: int, offset: 0 }
      - { name: unknown_at_4, type: bytes, count: 4, offset: 4 }
      - { name: value, type: float, offset: 8 }
  Inner:
    size: 25
    fields:
      - { name: tag, type: char, offset: 0 }
      - { name: weights, type: float, count: 6, offset: 1 }
  Settings:
    size: 40
    fields:
      - { name: count, type: short, offset: 0 }
      - { name: inner, type: Inner, offset: 2 }
      - { name: either, type: bytes, count: 4, offset: 28 }
      - { name: range, type: float2, offset: 32 }
args:
  - { name: y, type: float, count: , fill: random, output: true }  # real
  - { name: x, type: float4, image: [], image_type: 2d-array, fill: random }
  - { name: nodes, type: Node, count: , fill: random, fields: { next: { fill: indices }, unknown_at_4: { fill: indices } }, memory: constant }  # struct Node
  - { name: tile, type: uchar4, count: , memory: local }
  - { name: settings, type: Settings, value: { count: , inner: { tag: , weights: 0.67 }, either: , range: [0.40, 0.86] } }
  - { name: s, type: sampler, value: nearest clamp-to-edge }
  - { name: "null", type: uint, value:  }"#;

#[test]
fn signature_follows_macros_typedefs_and_struct_layouts() {
    let machine = Machine::with_drivers(&[Pocl, Oclgrind]);
    machine.write_file("include/types.h", TYPES_HEADER);
    machine.write_file("src/k.cl", SIGNATURE_KERNELS);
    let output = machine.run_clscope("init src/k.cl -I include");
    assert_eq!(output.exit_status, 1);
    assert!(
        output
            .stderr
            .contains("include/types.h:3:9: unknown type name 'REAL'"),
        "{}",
        output.stderr
    );
    for device in ["pocl", "oclgrind"] {
        let line = format!("init src/k.cl -D REAL=float -D IMAGE -I include --device {device}");
        assert_eq!(machine.run_clscope(&line).stderr, "");
        let spec = fs::read_to_string(machine.resolve_path("src/k.yaml")).unwrap();
        let lines = spec.lines().filter(|line| !line.starts_with('#'));
        assert_eq!(Vec::from_iter(lines).join("\n"), EXPECTED_SPEC, "{device}");
        fs::remove_file(machine.resolve_path("src/k.yaml")).unwrap();
    }
}

#[test]
fn generated_inputs_expose_wrong_kernels_and_are_valid_indices() {
    let machine = Machine::with_drivers(&[Pocl, Oclgrind]);
    let code = "#define ARGS global float *y, global const float *x, global const int *to, \
                global const int *from, float a
        #define i get_global_id(0)
        kernel void k(ARGS) { y[to[i]] = EXPRESSION; }
        kernel void plain(ARGS) { y[to[i]] = a * x[from[i]]; }";
    machine.write_file("k.cl", code);
    assert_eq!(
        machine
            .run_clscope("init k.cl -D EXPRESSION=x[from[i]]*a")
            .exit_status,
        0
    );
    let spec = fs::read_to_string(machine.resolve_path("k.yaml"))
        .unwrap()
        .replace("x, type: float, count: ", "x, type: float, count: 24")
        .replace("y, type: float, count: ", "y, type: float, count: 32")
        .replace("count: ,", "count: 24,")
        .replace("global:", "global: 24\nexpect: { kernel: plain }");
    machine.write_file("k.yaml", &spec);
    assert_verified(&machine.run_clscope("check k.yaml --json").list_results());
    for mutation in ["x[from[i]]", "x[to[i]]*a"] {
        machine.write_file("k.yaml", spec.replace("x[from[i]]*a", mutation));
        assert_outcome(
            &machine.run_clscope("profile k.yaml --json").list_results(),
            "wrong: ",
        );
    }
}
