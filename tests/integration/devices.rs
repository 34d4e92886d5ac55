//! `clscope devices`, and finding and loading drivers.

use std::process::Command;

use crate::common::Driver::{Faulty, Oclgrind, Pocl, Rusticl};
use crate::common::{Machine, collect_output, retry_with_doubled_seconds, wait_until};
use serde_json::{Value, json};

fn collect_strings(json: &Value, list: &str, key: &str) -> Vec<String> {
    json[list]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item[key].as_str().unwrap().into())
        .collect()
}

#[test]
fn properties_match_clinfo() {
    for driver in [Pocl, Rusticl, Oclgrind] {
        let json = Machine::with_drivers(&[driver])
            .run_clscope("devices --json")
            .parse_json();
        let properties = &json["devices"][0]["properties"];
        let mut clinfo = Command::new("clinfo");
        clinfo
            .arg("--raw")
            .env("OCL_ICD_VENDORS", driver.path())
            .env("RUSTICL_ENABLE", "llvmpipe");
        let clinfo_output = collect_output(&mut clinfo).stdout;
        let mut compared_count = 0;
        for line in clinfo_output
            .lines()
            .filter(|line| !line.contains("CL_ICDL_"))
        {
            let Some((name, value)) = line
                .find("CL_")
                .and_then(|offset| line[offset..].split_once(' '))
            else {
                continue;
            };
            let value = value.trim();
            let actual = &properties[name];
            match actual {
                Value::Null => panic!("{name} is missing"),
                // PoCL derives these from the currently free memory.
                _ if ["CL_DEVICE_GLOBAL_MEM_SIZE", "CL_DEVICE_MAX_MEM_ALLOC_SIZE"]
                    .contains(&name) => {}
                // A provisional extension, whose bits clinfo names after an older revision.
                _ if name == "CL_DEVICE_COMMAND_BUFFER_CAPABILITIES_KHR" => {}
                Value::Bool(actual) => assert_eq!(*actual, value == "CL_TRUE", "{name}"),
                Value::Number(actual) => assert!(
                    [
                        actual.to_string(),
                        format!("{:#x}", actual.as_u64().unwrap())
                    ]
                    .contains(&value.into()),
                    "{name}"
                ),
                Value::String(actual) if !value.starts_with("0x") => {
                    assert_eq!(actual, value, "{name}")
                }
                Value::Array(actual) if value.starts_with("CL_") && value != "CL_NONE" => {
                    assert!(
                        value.split(" | ").all(|flag| actual.contains(&json!(flag))),
                        "{name}: {actual:?}"
                    );
                }
                _ => {}
            }
            compared_count += 1;
        }
        assert!(
            json["loader"]["name"]
                .as_str()
                .unwrap()
                .starts_with("ocl-icd 2.")
        );
        assert!(compared_count > 70, "{clinfo_output}");
    }
}

#[test]
fn image_formats_are_listed_and_compared() {
    let machine = Machine::with_drivers(&[Pocl, Oclgrind]);
    let listing = machine
        .run_clscope("devices --device oclgrind --search CL_RG/")
        .stdout;
    assert!(
        listing.contains("CL_RG/CL_UNORM_INT8") && !listing.contains("CL_RGBA/"),
        "{listing}"
    );
    let comparison = machine.run_clscope("compare oclgrind pocl --quick").stdout;
    assert!(comparison.contains(" image formats"), "{comparison}");

    // A source without the property has unknown formats, which are neither lost nor gained.
    let mut json = machine
        .run_clscope("devices --device pocl --json")
        .parse_json();
    let properties = json["devices"][0]["properties"].as_object_mut().unwrap();
    let formats = properties.remove("CL_SUPPORTED_IMAGE_FORMATS").unwrap();
    assert!(
        formats
            .as_array()
            .unwrap()
            .contains(&json!("CL_RGBA/CL_FLOAT"))
    );
    machine.write_file("old.json", json.to_string());
    let json = machine
        .run_clscope("compare old.json pocl --quick --all --json")
        .parse_json();
    let mut rows = json["properties"].as_array().unwrap().iter();
    let row = rows
        .find(|row| row["name"] == "CL_SUPPORTED_IMAGE_FORMATS")
        .unwrap();
    assert_eq!(
        (&row["unknown"], &row["differs"]),
        (&json!([0]), &json!(false))
    );
}

#[test]
fn driver_load_faults_are_isolated() {
    let machine = Machine::with_drivers(&[
        Faulty("load-hang"),
        Faulty("load-crash"),
        Faulty("load-exit"),
        Faulty("print"),
        Pocl,
    ]);
    let output = retry_with_doubled_seconds(|seconds| {
        let output = machine.run_clscope(&format!("devices --json --timeout {seconds}s"));
        let statuses = collect_strings(&output.parse_json(), "drivers", "status");
        (!statuses[1..].contains(&"timed-out".into())).then_some(output)
    });
    let json = output.parse_json();
    assert_eq!(output.exit_status, 0);
    assert_eq!(
        collect_strings(&json, "drivers", "status"),
        ["timed-out", "crashed", "crashed", "ok", "ok"]
    );
    assert_eq!(
        json["drivers"][1]["message"],
        "SIGSEGV in libfaulty_driver.so while loading the driver"
    );
    assert_eq!(json["drivers"][1]["output"], "injected crash");
    assert_eq!(
        json["drivers"][2]["message"],
        "exit status 0 while loading the driver"
    );
    assert!(json["drivers"][3]["output"].as_str().unwrap().len() < 20_000);
    assert_eq!(
        collect_strings(&json, "devices", "platform"),
        ["Faulty", "Portable Computing Language"]
    );
    wait_until("every worker has exited", || {
        machine.list_workers().is_empty()
    });
    assert_eq!(machine.count_temporary_files(), 0);
}

#[test]
fn compiler_crash_does_not_hide_the_device() {
    let machine = Machine::with_drivers(&[Faulty("build-crash")]);
    let json = collect_output(
        machine
            .create_command("devices --json")
            .env("XDG_CACHE_HOME", machine.resolve_path("cache")),
    )
    .parse_json();
    let multiple =
        &json["devices"][0]["properties"]["CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE"];
    assert_eq!(json["drivers"][0]["status"], "ok");
    assert_eq!(
        multiple["error"],
        "SIGSEGV in libfaulty_driver.so while compiling"
    );
}

#[test]
fn failed_queries_and_invalid_values_are_marked_and_escaped() {
    let machine = Machine::with_drivers(&[Faulty("nonsense")]);
    let text = machine.run_clscope("devices --properties").stdout;
    for expected in [
        "0 MHz (invalid: value cannot be zero)",
        "query failed: CL_INVALID_VALUE (-30)",
        "3 bytes",
        r"escape\u{1b}[2J",
    ] {
        assert!(text.contains(expected), "{expected} in {text}");
    }
    let output = machine.run_clscope("devices --json");
    assert!(!(text + &output.stdout).contains(['\x1b', '\u{9b}']));
    assert_eq!(
        output.parse_json()["devices"][0]["name"],
        "escape\x1b[2J\u{9b}name"
    );
    assert_eq!(
        output.parse_json()["devices"][0]["nonsense"]["CL_DEVICE_MAX_CLOCK_FREQUENCY"],
        "value cannot be zero"
    );
}

#[test]
fn invalid_icd_files_report_the_underlying_error() {
    let machine = Machine::with_drivers(&[]);
    machine.write_file("vendors/a.icd", "libnowhere.so.1\n");
    machine.write_file("vendors/b.icd", "libm.so.6\n");
    machine.write_file("vendors/c.icd", "");
    let output = machine.run_clscope("devices --json --driver vendors");
    let messages = collect_strings(&output.parse_json(), "drivers", "message");
    assert!(
        messages[0].contains("libnowhere.so.1: cannot open shared object file"),
        "{messages:?}"
    );
    assert_eq!(
        messages[1..],
        [
            "the library is not an OpenCL driver",
            "the .icd file contains no library path"
        ]
    );
    assert_eq!(output.exit_status, 3);
    assert!(output.stderr.contains("apt install"));
}

#[test]
fn drivers_from_variables_and_prefixes_are_deduplicated() {
    let machine = Machine::with_drivers(&[]);
    let pocl = std::fs::read_to_string(Pocl.path()).unwrap();
    machine.write_file(
        "prefix/etc/OpenCL/vendors/pocl.icd",
        format!("{}\r\n", pocl.trim()),
    );
    machine.write_file("system.yaml", "load_timeout: 2m");
    let mut command = machine.create_command("devices --json --config system.yaml --driver prefix");
    let json = collect_output(
        command
            .env("OCL_ICD_VENDORS", Pocl.path())
            .env("OCL_ICD_FILENAMES", Oclgrind.path()),
    )
    .parse_json();
    assert_eq!(
        collect_strings(&json, "drivers", "status"),
        ["ok", "ok", "ok"]
    );
    assert_eq!(
        collect_strings(&json, "devices", "platform"),
        ["Portable Computing Language", "Oclgrind"]
    );
    assert!(
        json["drivers"][1]["message"]
            .as_str()
            .unwrap()
            .starts_with("registers the same library as")
    );

    let isolated_json = machine
        .run_clscope("devices --json --config system.yaml --no-system-drivers --driver prefix")
        .parse_json();
    assert_eq!(collect_strings(&isolated_json, "drivers", "status"), ["ok"]);
}

#[test]
fn ignores_configuration_in_the_working_directory() {
    let machine = Machine::with_drivers(&[]);
    let settings = format!("drivers: [{{ path: {:?} }}]", Oclgrind.path());
    for name in [
        "config.yaml",
        "clscope.yaml",
        "clscope/config.yaml",
        ".config/clscope/config.yaml",
    ] {
        machine.write_file(name, &settings);
    }
    machine.write_file("stray.icd", Oclgrind.path().to_str().unwrap());
    let mut command = machine.create_command("devices --json");
    let json = collect_output(
        command
            .env("HOME", ".")
            .env("XDG_CONFIG_HOME", ".")
            .env("OCL_ICD_VENDORS", ""),
    )
    .parse_json();
    let platforms = collect_strings(&json, "devices", "platform");
    assert!(
        platforms.contains(&"Portable Computing Language".into())
            && !platforms.contains(&"Oclgrind".into())
    );
}

#[test]
fn missing_loader_prints_install_instructions() {
    let machine = Machine::with_drivers(&[Pocl]);
    machine.write_file("lib/libOpenCL.so.1", "not a library");
    let output = collect_output(
        machine
            .create_command("devices")
            .env("LD_LIBRARY_PATH", machine.resolve_path("lib")),
    );
    assert_eq!(output.exit_status, 3);
    assert!(
        output.stdout.contains("no loader") && output.stderr.contains("ocl-icd-libopencl1"),
        "{}",
        output.stdout
    );
}

#[test]
fn invalid_arguments_report_the_error_and_choices() {
    let machine = Machine::with_drivers(&[Faulty("none")]);
    machine.write_file("bad.yaml", "memory: 1GiB\n");
    for (line, expected) in [
        ("devices --device fautly", "the choices are: faulty-1.0/cpu"),
        ("devices --config bad.yaml", "`memory_limit`"),
        ("devices --config gone.yaml", "gone.yaml: No such file"),
        ("devices --driver gone.icd", "gone.icd: No such file"),
        ("devices --timeout 5", "such as 500ms"),
        ("devcies", "did you mean `devices`?"),
        ("build gone.cl", "gone.cl: No such file"),
    ] {
        let output = machine.run_clscope(line);
        assert!(
            output.exit_status == 2 && output.stderr.contains(expected),
            "{line}: {}",
            output.stderr
        );
    }
    assert!(
        machine
            .run_clscope("devices --json --device qq")
            .parse_json()["error"]
            .as_str()
            .unwrap()
            .contains("no device matches `qq`")
    );
}

#[test]
fn duplicate_ids_get_suffixes_and_a_full_id_selects_one() {
    let machine = Machine::with_drivers(&[Faulty("one"), Faulty("one-more")]);
    let list_ids = |line| collect_strings(&machine.run_clscope(line).parse_json(), "devices", "id");
    assert_eq!(
        list_ids("devices --json --device FAULTY"),
        ["faulty-1.0/cpu-one", "faulty-1.0/cpu-one-more"]
    );
    assert_eq!(
        list_ids("devices --json --device faulty-1.0/cpu-one"),
        ["faulty-1.0/cpu-one"]
    );
}

#[test]
fn differences_are_printed_side_by_side() {
    // The second driver also advertises no fp64 extension.
    let text = Machine::with_drivers(&[Faulty("intact"), Faulty("new-without-svm")])
        .run_clscope("devices --differences --search 'extensions fp64'")
        .stdout;
    let row = text
        .lines()
        .find(|line| line.starts_with("≠ Extensions"))
        .unwrap();
    assert_eq!(
        row.split_whitespace().collect::<Vec<_>>(),
        ["≠", "Extensions", "cl_khr_fp64", "–"]
    );
}

#[test]
fn work_group_multiple_is_cached_until_the_driver_changes() {
    let machine = Machine::with_drivers(&[]);
    std::fs::copy(Faulty("").path(), machine.resolve_path("driver.so")).unwrap();
    let query_multiple = |fault| {
        let mut command = machine.create_command("devices --json --driver driver.so");
        let json = collect_output(
            command
                .env("FAULT", fault)
                .env("XDG_CACHE_HOME", machine.resolve_path("cache")),
        )
        .parse_json();
        json["devices"][0]["properties"]["CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE"].as_u64()
    };
    let initial_multiple = query_multiple("none");
    assert!(initial_multiple > Some(0) && query_multiple("build-crash") == initial_multiple);
    std::fs::File::open(machine.resolve_path("driver.so"))
        .unwrap()
        .set_modified(std::time::UNIX_EPOCH)
        .unwrap();
    assert_eq!(query_multiple("build-crash"), None);
}
