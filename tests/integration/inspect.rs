//! `clscope inspect` on PoCL, and on drivers without machine code.

use serde_json::{Value, json};

use crate::common::Driver::{Faulty, Oclgrind, Pocl, Rusticl};
use crate::common::Machine;

const SOURCE: &str = "#include \"square.h\"
kernel void scale(global float *restrict y, global const float *restrict x, local float *unused) {
  size_t i = get_global_id(0);
  y[i] = square(x[i]) + OFFSET;
}
kernel void other(global int *y) { y[0] = 1; }
";
const HEADER: &str = "static inline float square(float x) {\n  return x * x;\n}\n";
/// The define needs quoting, so it is prepended to the source.
const SPEC: &str = "source: k.cl
kernel: scale
options: -D 'OFFSET=(1 + 2)'
parameters: { GROUP: [64, 1] }
global: 64
local: GROUP
args:
  - { name: y, type: float, count: 64, output: true }
  - { name: x, type: float, count: 64 }
  - { name: unused, type: float, count: 25, memory: local }
";

fn list_items(array: &Value) -> &[Value] {
    array.as_array().unwrap()
}

#[test]
#[cfg(target_arch = "x86_64")]
fn names_ten_known_causes_and_none_in_their_fixed_versions() {
    use crate::common::{Driver::SystemPocl, collect_output};

    let machine = Machine::with_drivers(&[SystemPocl]);
    machine.copy_kernels(&["slow_causes.cl"]);
    machine.set_job_timeout(120);
    // The code must not depend on the host. It is never run.
    let environment = [
        ("POCL_LLVM_CPU_NAME", "skylake"),
        ("POCL_KERNELLIB_NAME", "avx2"),
    ];
    let output = collect_output(
        machine
            .create_command("inspect slow_causes.cl --json")
            .envs(environment),
    );
    assert_eq!(output.exit_status, 0, "{}", output.stdout);
    let result = output.get_result("pocl");
    let find_kernel = |name: &str| {
        list_items(&result["kernels"])
            .iter()
            .find(|kernel| kernel["name"] == name)
            .unwrap()
    };
    let lines = (1..).zip(include_str!("../kernels/slow_causes.cl").lines());
    let causes = Vec::from_iter(
        lines.filter_map(|(number, line)| Some((number, line.split_once(" // ")?.1))),
    );
    assert_eq!(
        (causes.len(), list_items(&result["kernels"]).len()),
        (10, 20)
    );
    for (line_number, code) in causes {
        let name = code.replace('-', "_");
        let kernel = find_kernel(&name);
        let finding = &kernel["findings"][0];
        assert_eq!(finding["code"], code, "{}", kernel["findings"]);
        let evidence = &finding["evidence"];
        assert_eq!(
            evidence["lines"][0],
            json!({ "file": "slow_causes.cl", "line": line_number }),
            "{code}"
        );
        let end = evidence["instructions"][0]["end"].as_u64().unwrap() as usize;
        assert_eq!(
            kernel["instructions"][end - 1]["loop"],
            kernel["hot_loop"],
            "{code}"
        );
        let fixed = find_kernel(&format!("{name}_fixed"));
        assert_eq!(
            (&fixed["findings"], &fixed["vector_bits"]),
            (&json!([]), &json!(256)),
            "{code}"
        );
    }
}

#[test]
fn shows_the_code_that_a_spec_runs_with_lines_in_its_header() {
    let machine = Machine::with_drivers(&[Pocl]);
    machine.write_file("k.cl", SOURCE);
    machine.write_file("square.h", HEADER);
    machine.write_file("k.yaml", SPEC);
    let result = machine
        .run_clscope("inspect k.yaml --json")
        .get_result("pocl");
    let [kernel] = list_items(&result["kernels"]) else {
        panic!("{result}");
    };
    assert_eq!(
        (&kernel["work_group_size"], &kernel["local_bytes"]),
        (&json!([64, 1, 1]), &json!(100))
    );
    assert!(kernel["vector_bits"].as_u64() >= Some(128), "{kernel}");
    let multiplication = list_items(&kernel["instructions"])
        .iter()
        .find(|instruction| instruction["text"].as_str().unwrap().contains("mul"));
    let location = ["file", "line", "call_site"].map(|key| multiplication.unwrap()[key].clone());
    assert_eq!(
        location,
        [
            json!("square.h"),
            json!(2),
            json!({ "file": "k.cl", "line": 4 })
        ]
    );

    let text = machine.run_clscope("inspect k.yaml --set GROUP=1").stdout;
    for expected in [
        "work-group  1×1×1",
        "The kernel is scalar",
        "square.h:2 return x * x;",
        " 0 loops",
    ] {
        assert!(text.contains(expected), "{expected}: {text}");
    }
}

#[test]
fn reports_drivers_without_code_failed_builds_and_invalid_input() {
    let machine = Machine::with_drivers(&[Rusticl, Oclgrind]);
    machine.copy_kernels(&["saxpy.cl"]);
    machine.write_file("k.cl", SOURCE);
    machine.write_file("square.h", HEADER);
    machine.write_file("k.yaml", SPEC);
    let output = machine.run_clscope("inspect saxpy.cl --device rusticl --device oclgrind --json");
    assert_eq!((output.exit_status, output.list_results().len()), (3, 2));
    for result in output.list_results() {
        assert_eq!(
            (&result["outcome"], &result["kernels"]),
            (&json!("unsupported"), &json!([]))
        );
        assert!(
            result["message"]
                .as_str()
                .unwrap()
                .ends_with("no machine code")
        );
    }
    for (arguments, exit_status, expected) in [
        (
            "k.cl --device oclgrind",
            1,
            "k.cl:4:25: error: use of undeclared identifier 'OFFSET'",
        ),
        ("k.yaml --kernel other", 2, "k.yaml has no kernel `other`"),
        ("k.cl --set GROUP=1", 2, "--set needs a spec"),
        ("missing.cl", 2, "missing.cl: "),
    ] {
        let output = machine.run_clscope(&format!("inspect {arguments}"));
        let text = output.stdout + &output.stderr;
        assert!(
            output.exit_status == exit_status && text.contains(expected),
            "{arguments}: {text}"
        );
    }
}

#[test]
fn a_compiler_that_crashes_is_a_result() {
    let machine = Machine::with_drivers(&[Faulty("codegen-crash+no-compile")]);
    machine.copy_kernels(&["trigger_fault.cl"]);
    let output = machine.run_clscope("inspect trigger_fault.cl --json");
    assert_eq!(
        (output.exit_status, &output.get_result("faulty")["outcome"]),
        (1, &json!("crashed"))
    );
}
