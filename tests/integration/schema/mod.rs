//! Pins the key paths, value types and enum values of every JSON output and stored file.
//!
//! The expected schemas are in `tests/schemas`. After an intended change to a format, run these
//! tests with `CLSCOPE_TEST_UPDATE_SCHEMAS=1` and review the difference.

mod commands;
mod stored;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::common::{Driver, Machine, collect_output};

const UPDATE_VARIABLE: &str = "CLSCOPE_TEST_UPDATE_SCHEMAS";

/// Keys whose values are pinned, and not only their types.
const ENUM_KEYS: &str = "benchmark cat class code family feature filter format from kind \
    outcome ph phase \
    severity signal status step suite throttling tracker type unit verification";
/// Keys that are pinned without their values, which depend on the machine or its load.
const MASKED_KEYS: &str = "disturbance disturbances environment found_by ignores lacks obeys processes set shadows \
    stack_profile";
/// Objects whose keys depend on the driver.
const OPAQUE_OBJECT_KEYS: &str = "properties null_platform";
/// Keys whose value depends on timing, but must be one of these.
const TIMING_DEPENDENT_ENUMS: [(&str, &str); 3] = [
    ("clock", "device wall"),
    ("kernel_clock", "device wall"),
    ("verdict", "faster slower same unclear"),
];

/// With `MODE` from 0 to 3, `k` is correct, is wrong, writes out of bounds, or does not compile.
const KERNEL_SOURCE: &str = "kernel void k(global float *y, global const float *x, float a) {
    int i = get_global_id(0);
    y[i] = MODE == 1 ? 0 : a * x[i];
#if MODE == 2
    y[1L << 44] = 0;
#elif MODE == 3
#error invalid mode
#endif
}
kernel void reference(global float *y, global const float *x, float a) {
    y[get_global_id(0)] = x[get_global_id(0)] * a;
}
";
const SPEC_YAML: &str = "source: k.cl
kernel: k
parameters: { MODE: [0, 1, 2, 3] }
global: 16
local: 4
args:
  - { name: y, type: float, count: 16, output: true }
  - { name: x, type: float, count: 16 }
  - { name: a, type: float, value: 2 }
expect: { kernel: reference }
flops: 16
bytes: 128
";
/// Has an error with a note, and a warning.
const INVALID_KERNEL: &str =
    "#define BAD (1 + undeclared)\n#warning text\nkernel void k(global int *a) { a[0] = BAD; }\n";
const CONV_COMMAND: &str = "conv --layer channels=2,size=4,filters=2,kernel=1 --batch 1";
const FILTER_COMMAND: &str = "filter --kind 2d --size 16x1 --path copy,system";
const PEAK_COMMAND: &str = "peak --only integer,upload-pageable,round-trip";

fn create_machine(drivers: &[Driver]) -> Machine {
    let machine = Machine::with_drivers(drivers);
    machine.copy_kernels(&["saxpy.cl", "trigger_fault.cl"]);
    machine.write_file("k.cl", KERNEL_SOURCE);
    machine.write_file("k.yaml", SPEC_YAML);
    machine.write_file("invalid.cl", INVALID_KERNEL);
    machine
}

fn contains_word(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|candidate| candidate == word)
}

/// The types or enum values at each key path. The items of an array share the path `key[]`.
#[derive(Default)]
struct Schema(BTreeMap<String, BTreeSet<String>>);

impl Schema {
    fn add_value(&mut self, path: &str, key: &str, value: &Value) {
        let timing_enum = TIMING_DEPENDENT_ENUMS.iter().find(|(name, values)| {
            *name == key
                && value
                    .as_str()
                    .is_some_and(|text| contains_word(values, text))
        });
        let description = match value {
            _ if contains_word(MASKED_KEYS, key) || path == ".timings[].notes" => "(masked)".into(),
            _ if let Some((_, values)) = timing_enum => format!("one of ({values})"),
            Value::Object(_)
                if contains_word(OPAQUE_OBJECT_KEYS, key) || path == ".drivers[].platforms[]" =>
            {
                "object (masked)".into()
            }
            Value::Object(object) => {
                for (child_key, child) in object {
                    self.add_value(&format!("{path}.{child_key}"), child_key, child);
                }
                "object".into()
            }
            Value::Array(items) => {
                for item in items {
                    if !depends_on_load(key, item) {
                        let item_key = if item.is_object() { "" } else { key };
                        self.add_value(&format!("{path}[]"), item_key, item);
                    }
                }
                "array".into()
            }
            Value::Null => "null".into(),
            _ if contains_word(ENUM_KEYS, key) => value.to_string(),
            // A recipe is read back to repeat a run, so its strings are part of the format.
            Value::String(_) if path.contains(".recipe") && !is_volatile_recipe_key(key) => {
                value.to_string()
            }
            Value::String(_) => "string".into(),
            Value::Number(_) => "number".into(),
            Value::Bool(_) => "boolean".into(),
        };
        self.0.entry(path.into()).or_default().insert(description);
    }
}

/// Whether the presence of `item` in the array `key` depends on the machine's load.
fn depends_on_load(key: &str, item: &Value) -> bool {
    match key {
        "findings" => item["severity"] != "error",
        "regressions" => item["kind"] == "slower",
        _ => false,
    }
}

fn is_volatile_recipe_key(key: &str) -> bool {
    contains_word("options path", key)
}

/// The schemas of several outputs, compared with one file of `tests/schemas`.
#[derive(Default)]
struct SchemaFile {
    text: String,
}

impl SchemaFile {
    fn add_section(&mut self, title: &str, value: &Value) {
        let mut schema = Schema::default();
        schema.add_value("", "", value);
        self.text += &format!("# {title}\n");
        for (path, descriptions) in schema.0.into_iter().skip(1) {
            self.text += &format!("{path}: {}\n", Vec::from_iter(descriptions).join(" | "));
        }
        self.text.push('\n');
    }

    /// Runs `clscope --json` with `arguments`, and adds its output.
    fn add_command(&mut self, machine: &Machine, arguments: &str) {
        let mut command = machine.create_command(&format!("{arguments} --json"));
        // An empty system root hides this machine's hardware from the doctor.
        let output = collect_output(command.env("CLSCOPE_ROOT", machine.resolve_path("root")));
        self.add_section(arguments, &output.parse_json());
    }

    fn assert_matches(&self, name: &str) {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/schemas/{name}.txt"));
        let actual = format!("{}\n", self.text.trim_end());
        if std::env::var_os(UPDATE_VARIABLE).is_some() {
            fs::write(&path, &actual).unwrap();
        }
        let expected = fs::read_to_string(&path).unwrap();
        let difference = similar::TextDiff::from_lines(&expected, &actual);
        assert!(
            actual == expected,
            "the output differs from {}:\n{}",
            path.display(),
            difference.unified_diff().header("expected", "actual")
        );
    }
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}
