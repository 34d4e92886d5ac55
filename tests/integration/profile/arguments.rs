//! The arguments, launches and programs of real kernels, as a spec describes them.

use super::{assert_outcome, assert_verified, run_profile};
use crate::common::Driver::{Oclgrind, Pocl, Rusticl};
use crate::common::Machine;

fn write_floats(machine: &Machine, name: &str, values: impl Iterator<Item = f32>) {
    machine.write_file(name, Vec::from_iter(values.flat_map(f32::to_le_bytes)));
}

const STRUCT_KERNELS: &str = "
typedef struct { char tag; float v[2]; } Inner;
typedef struct { uchar flag; float3 position; Inner inner[2]; } Particle;
typedef struct __attribute__((packed)) { char sign; float scale; long shift; } Settings;
void update(global Particle *out, global const Particle *in, Settings s, float error) {
    Particle p = in[get_global_id(0)];
    global Particle *o = out + get_global_id(0);
    o->flag = p.flag + s.shift;
    o->position = p.position * s.scale * s.sign;
    for (int i = 0; i < 2; i++) {
        o->inner[i].tag = p.inner[i].tag;
        o->inner[i].v[0] = p.inner[i].v[1];
        o->inner[i].v[1] = p.inner[i].v[0] * (i == 1 && get_global_id(0) == 5 ? error : 1.0f);
    }
}
kernel void k(global Particle *out, global const Particle *in, Settings s, float error) {
    update(out, in, s, error);
    ((global uchar *)(out + get_global_id(0)))[1] = 7; /* padding */
}
kernel void plain(global Particle *out, global const Particle *in, Settings s) {
    update(out, in, s, 1.0f);
}";

const STRUCT_SPEC: &str = "global: 16
types:
  Inner: { fields: [{ name: tag, type: char }, { name: v, type: float, count: 2 }] }
  Particle:
    fields:
      - { name: flag, type: uchar }
      - { name: position, type: float3 }
      - { name: inner, type: Inner, count: 2 }
  Settings:
    packed: true
    fields: [{ name: sign, type: char }, { name: scale, type: float }, { name: shift, type: long }]
args:
  - { name: out, type: Particle, count: 16, output: true }
  - { name: in, type: Particle, count: 16, fill: random, fields: { flag: { fill: ramp } } }
  - { name: s, type: Settings, value: { sign: -1, scale: 1.5, shift: 3 } }
  - { name: error, type: float, value: 1.0000002 }
expect: { kernel: plain, args: [out, in, s] }";

#[test]
fn struct_fields_are_compared_by_type_and_padding_is_ignored() {
    let machine = Machine::with_drivers(&[Pocl]);
    let profile = |old, new| run_profile(&machine, STRUCT_KERNELS, &STRUCT_SPEC.replace(old, new));
    let results = profile("", "");
    assert_verified(&results);
    assert!(results[0]["max_error"].as_f64() > Some(0.0));
    assert_outcome(
        &profile("1.0000002", "1.001"),
        "wrong: 1 of the 64 values of out.inner.v differ: out[5].inner[1].v[1] = ",
    );
    assert_outcome(
        &profile("packed: true", ""),
        "a struct Settings of 16 bytes, but sizeof(Settings) is 13",
    );
    assert_outcome(
        &profile("name: v, type: float", "name: v, type: int"),
        "at offset 36 the compiler has float, and `types` has int",
    );
}

const VIEW_KERNEL: &str = "
kernel void k(global float *low, global float *high, global float *x, global float *same,
              global float *nothing, int2 opaque) {
    size_t i = get_global_id(0);
    low[i] = same == x && !nothing ? x[i] + opaque.y : 0;
    if (i == 1000) high[0] = high[1023] + 1;
    if (i == opaque.x) same[i] = -1;
}";

const VIEW_SPEC: &str = "global: 1000\noffset: 24\nlocal: 8
buffers: [{ name: pool, type: float, count: 2048, fill: ramp, output: true }]
args:
  - { name: low, buffer: pool, count: 1536 }
  - { name: high, buffer: pool, byte_offset: 4096 }
  - { name: x, type: float, file: x.bin, read_only: true }
  - { name: same, buffer: x }
  - { name: nothing, null_pointer: true }
  - { name: opaque, type: bytes, hex: 00000000 05000000 }
expect: { files: { pool: pool.bin } }";

#[test]
fn replays_views_null_pointers_and_a_global_offset() {
    let machine = Machine::with_drivers(&[Pocl, Oclgrind]);
    write_floats(&machine, "x.bin", (0..1024).map(|index| index as f32 / 2.0));
    let expected = (0..2048).map(|index| match index {
        24..1024 => index as f32 / 2.0 + 5.0,
        1024 => 2048.0,
        _ => index as f32,
    });
    write_floats(&machine, "pool.bin", expected);
    let profile = |old, new| run_profile(&machine, VIEW_KERNEL, &VIEW_SPEC.replace(old, new));
    assert_verified(&profile("", ""));
    assert_verified(&machine.run_clscope("check k.yaml --json").list_results());

    let results = profile("00000000 05", "30000000 05");
    assert_outcome(&results, "wrong: a kernel wrote x[48], but x is read-only");
    assert_outcome(
        &machine.run_clscope("check k.yaml --json").list_results(),
        "wrong: k.cl:7: invalid write to read-only buffer",
    );
    let results = profile("byte_offset: 4096", "byte_offset: 4092");
    assert_outcome(
        &results,
        "unsupported: sub-buffer `high` has byte_offset 4092",
    );
    assert_verified(&profile("fill: ramp", "fill: ramp, memory: svm-coarse"));
}

#[test]
fn repeats_a_linked_program_with_rotated_buffers() {
    let machine = Machine::with_drivers(&[Pocl, Rusticl, Oclgrind]);
    machine.write_file(
        "lib/add.cl",
        "#include \"add.h\"\nint add(int a, int b) { return ADD; }",
    );
    machine.write_file("lib/include/add.h", "#define ADD a + b * SHARED * OWN");
    machine.write_file("last.bin", bytemuck::cast_slice(&[144_i32; 4]));
    let code = "int add(int a, int b);
        kernel void k(global int *a, global int *b, global int *c) {
            size_t i = get_global_id(0);
            c[i] = add(a[i], b[i]) * (OWN - 1);
        }";
    // The tenth launch writes the twelfth Fibonacci number to `c`.
    let spec = "global: 4\noptions: -D SHARED=1\nsource_options: -D OWN=2
link: [{ source: lib/add.cl, options: -D OWN=1 -I lib/include }]
repeat: 10\nswap: [a, b, c]
args:
  - { name: a, type: int, count: 4, fill: ones }
  - { name: b, type: int, count: 4, fill: ones }
  - { name: c, type: int, count: 4, output: true }
expect: { files: { c: last.bin } }";
    assert_verified(&run_profile(&machine, code, spec));
    assert_verified(&machine.run_clscope("check k.yaml --json").list_results());

    machine.write_file(
        "lib/add.cl",
        "\n\nint add(int a, int b) { volatile int t[1] = {0}; return t[a]; }",
    );
    assert_outcome(
        &machine.run_clscope("check k.yaml --json").list_results(),
        "wrong: lib/add.cl:3: ",
    );
    machine.write_file("lib/add.cl", "\nint add(int a, int b) { return missing; }");
    let result = machine
        .run_clscope("build k.yaml --device pocl --json")
        .get_result("pocl");
    let diagnostic = &result["diagnostics"][0];
    assert_eq!(
        (&diagnostic["file"], &diagnostic["line"]),
        (&"lib/add.cl".into(), &2.into())
    );
}

#[test]
fn images_have_the_given_type_and_channel_order() {
    let machine = Machine::with_drivers(&[Pocl, Oclgrind]);
    let code = "kernel void k(global float4 *out, read_only image2d_array_t layers,
                              read_only image1d_buffer_t line, sampler_t s) {
        int i = get_global_id(0);
        out[i] = round(255 * read_imagef(layers, s, (int4)(0, 0, i, 0))) + read_imagef(line, i).x;
    }";
    let spec = "global: 2
buffers: [{ name: table, type: float, count: 2, fill: 100 }]
args:
  - { name: out, type: float4, count: 2, output: true }
  - { name: layers, type: uchar4, image: [2, 1, 2], image_type: 2d-array, channel_order: BGRA,
      channel_type: UNORM_INT8, fill: ramp, read_only: true }
  - { name: line, type: float, image: 2, buffer: table }
  - { name: s, type: sampler, value: nearest none }
expect: { files: { out: out.bin } }";
    let expected = [102.0, 101.0, 100.0, 103.0, 110.0, 109.0, 108.0, 111.0];
    write_floats(&machine, "out.bin", expected.into_iter());
    assert_verified(&run_profile(&machine, code, spec));
    assert_verified(&machine.run_clscope("check k.yaml --json").list_results());
    assert_outcome(
        &run_profile(&machine, code, &spec.replace("2d-array", "3d")),
        "does not match argument `layers`, a 3d image",
    );
}
