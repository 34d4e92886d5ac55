use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::compare::properties::are_values_equivalent;
use crate::compare::tests::compare_records;
use crate::compare::{RowSection, input};

const TEXT_DUMP: &str = include_str!("../../../tests/clinfo/h100.txt");
const RAW_DUMP: &str = include_str!("../../../tests/clinfo/h100.raw");
const JSON_DUMP: &str = include_str!("../../../tests/clinfo/h100.json");
const PASTED_DUMP: &str = include_str!("../../../tests/clinfo/pasted.txt");

fn parse_single_record(content: &str) -> Record {
    let mut records = input::parse_records(content).unwrap();
    assert_eq!(records.len(), 1);
    records.remove(0)
}

fn parse_properties(content: &str) -> PropertyMap {
    parse_single_record(content).devices.remove(0).properties
}

#[test]
fn every_label_and_alias_resolves() {
    for row in labels::LABELS_CSV
        .lines()
        .skip(1)
        .map(|row| row.split(',').collect::<Vec<_>>())
    {
        let label = row[0].split(';').next().unwrap().to_lowercase();
        let entries = &labels::LABEL_DEFINITIONS[&label].property_definitions;
        assert_eq!(entries.len(), row[1].split(' ').count(), "{row:?}");
    }
    for row in value::ALIASES_CSV.lines().skip(1) {
        let alias = row.split([';', ',']).next().unwrap();
        assert!(
            PROPERTY_DEFINITIONS
                .values()
                .any(|entry| value::resolve_constant(entry, alias).is_some()),
            "{row}"
        );
    }
}

#[test]
fn text_raw_and_json_formats_parse_identically() {
    let text = parse_single_record(TEXT_DUMP);
    let device = &text.devices[0];
    assert_eq!(
        (device.id.as_str(), text.devices.len(), text.is_partial),
        ("nvidia-580.178/gpu", 1, false)
    );
    for (name, value) in [
        ("CL_DEVICE_GLOBAL_MEM_SIZE", json!(85_017_493_504u64)),
        ("CL_DEVICE_MAX_WORK_ITEM_SIZES", json!([1024, 1024, 64])),
        (
            "CL_DEVICE_SVM_CAPABILITIES",
            json!(["CL_DEVICE_SVM_COARSE_GRAIN_BUFFER"]),
        ),
        ("CL_DEVICE_PCI_BUS_INFO_KHR", json!("0000:00:06.0")),
        (
            "CL_DEVICE_OPENCL_C_ALL_VERSIONS",
            json!([
                "OpenCL C 1.0.0",
                "OpenCL C 1.1.0",
                "OpenCL C 1.2.0",
                "OpenCL C 3.0.0"
            ]),
        ),
        (
            "CL_DEVICE_SEMAPHORE_TYPES_KHR",
            json!({ "error": "CL_INVALID_VALUE (-30)" }),
        ),
        ("CL_PLATFORM_ICD_SUFFIX_KHR", json!("NV")),
    ] {
        assert_eq!(device.properties[name], value);
    }
    assert!(device.properties.len() > 130);
    assert_eq!(parse_properties(RAW_DUMP), device.properties);
    assert_eq!(parse_properties(JSON_DUMP), device.properties);
    assert!(
        !parse_single_record(RAW_DUMP).is_partial && !parse_single_record(JSON_DUMP).is_partial
    );
}

#[test]
fn pasted_dump_parses_like_original() {
    let wrap_extensions = |line: &str| {
        if line.matches("cl_").count() > 9 && !line.contains(':') {
            line.replace(" cl_nv", "\ncl_nv") + "\n"
        } else {
            format!("{line}\n")
        }
    };
    for dump in [TEXT_DUMP, RAW_DUMP] {
        let map_lines = |convert: fn(&str) -> String| dump.lines().map(convert).collect::<String>();
        let expected = parse_properties(dump);
        for pasted in [
            map_lines(|line| format!("{line}\r\n\r\n")),
            map_lines(|line| format!("> > {line}\n")),
            map_lines(|line| format!("node7: {line}\n")),
            map_lines(|line| Vec::from_iter(line.split_whitespace()).join(" ") + "\n"),
            map_lines(|line| line.replace(' ', "\u{a0}") + "\n"),
            map_lines(wrap_extensions),
            format!(
                "Device Name is what I am after:\n```\n$ clinfo\n{dump}```\n\
                 Device Name should be longer. Thanks\n"
            ),
        ] {
            let actual = parse_properties(&pasted);
            assert_eq!(actual.len(), expected.len(), "{pasted}");
            for (name, value) in &expected {
                assert!(
                    are_values_equivalent(name, value, &actual[name], false),
                    "{name}"
                );
            }
        }
    }
    let invalid = JSON_DUMP
        .replacen("\"NVIDIA H100 80GB HBM3\"", "\"NVIDIA \"H100\"\"", 1)
        .replacen("132,", "132,,", 1);
    let actual = parse_properties(&invalid);
    assert_eq!(
        (
            &actual["CL_DEVICE_NAME"],
            &actual["CL_DEVICE_MAX_COMPUTE_UNITS"]
        ),
        (&json!("NVIDIA \"H100\""), &json!(132))
    );
    assert_eq!(
        input::parse_records(&format!("before:\n\n{TEXT_DUMP}\nand after:\n{RAW_DUMP}"))
            .unwrap()
            .len(),
        2
    );
}

#[test]
fn partial_dump_keeps_implausible_values_and_omits_truncated_ones() {
    let record = parse_single_record(PASTED_DUMP);
    let actual = &record.devices[0].properties;
    assert!(
        record.is_partial && record.devices.len() == 1 && record.devices[0].id == "example-4.2/gpu"
    );
    assert_eq!(
        (
            &actual["CL_DEVICE_MAX_CLOCK_FREQUENCY"],
            &actual["CL_DEVICE_PARTITION_PROPERTIES"]
        ),
        (&json!(0), &json!(["0x7f1200000000"]))
    );
    assert!(
        [
            "CL_DEVICE_EXTENSIONS",
            "CL_DEVICE_SINGLE_FP_CONFIG",
            "CL_DEVICE_HALF_FP_CONFIG"
        ]
        .iter()
        .all(|name| !actual.contains_key(*name))
    );
    let comparison = compare_records([parse_single_record(TEXT_DUMP), record]);
    assert!(
        comparison.tables[0]
            .rows
            .iter()
            .all(|row| row.machine_name != "CL_DEVICE_EXTENSIONS" || !row.has_difference())
    );
    assert!(
        !comparison.format_summary(1).contains("lose")
            && comparison.format_summary(1).contains("unknown")
    );
}

#[test]
fn parses_amd_format_with_type_first_and_name_last() {
    let format_device = |name| {
        format!(
            "  Device Type:\t\t CL_DEVICE_TYPE_GPU\n  Vendor ID:\t 1002h\n  \
             Max clock frequency:\t 900Mhz\n  SVM capabilities:\t\n    \
             Coarse grain buffer:\t Yes\n    Fine grain buffer:\t Yes\n    \
             Fine grain system:\t No\n    Atomics:\t No\n  Name:\t\t {name}\n  \
             Driver version:\t 3614.0 (HSA1.1,LC)\n  Version:\t OpenCL 2.0\n  \
             Extensions:\t cl_khr_fp16 \n\n"
        )
    };
    let name = "  Platform Name:\t AMD Accelerated Parallel Processing\n";
    let dump = format!(
        "Number of platforms:\t 1\n  Platform Version:\t OpenCL 2.1\n{name}\n\
         {name}Number of devices:\t 2\n{}{}",
        format_device("gfx1"),
        format_device("gfx2")
    );
    let record = parse_single_record(&dump);
    assert_eq!(
        Vec::from_iter(
            record
                .devices
                .iter()
                .map(|device| format!("{} {}", device.id, device.name))
        ),
        ["amd-3614.0/gpu-1 gfx1", "amd-3614.0/gpu-2 gfx2"]
    );
    let actual = &record.devices[1].properties;
    assert_eq!(
        [
            &actual["CL_DEVICE_VENDOR_ID"],
            &actual["CL_DEVICE_MAX_CLOCK_FREQUENCY"],
            &actual["CL_PLATFORM_VERSION"]
        ],
        [&json!(0x1002), &json!(900), &json!("OpenCL 2.1")]
    );
    assert_eq!(
        actual["CL_DEVICE_SVM_CAPABILITIES"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

#[test]
fn ignores_prose_after_truncated_dump() {
    let dump = include_str!("../../../tests/clinfo/trailing-prose.txt");
    for prose in [
        "",
        "Name: a\nVersion: 2\nVendor: b\n",
        "Device name is wrong\n",
        "Device name: a\nMax size: 4\n",
    ] {
        let record = parse_single_record(&format!("{dump}{prose}"));
        assert!(
            record.is_partial && record.devices.len() == 1,
            "{prose}: {:?}",
            record.devices
        );
        assert_eq!(
            (
                record.devices[0].name.as_str(),
                record.devices[0].properties.len()
            ),
            ("Acme G1", 6)
        );
    }
}

#[test]
fn amd_work_item_sizes_are_read_only_when_complete() {
    let dump = include_str!("../../../tests/clinfo/amd-format.txt");
    assert_eq!(
        parse_properties(dump)["CL_DEVICE_MAX_WORK_ITEM_SIZES"],
        json!([1024, 1024, 1024])
    );
    assert_eq!(
        parse_single_record(&format!("{dump}\nname: other\n")).devices[0].name,
        "acme1"
    );
    let truncated = &dump[..dump.find("    Max work items[2]").unwrap()];
    assert!(!parse_properties(truncated).contains_key("CL_DEVICE_MAX_WORK_ITEM_SIZES"));
}

#[test]
fn missing_device_type_is_unknown() {
    let dump = include_str!("../../../tests/clinfo/truncated.txt");
    let device = parse_single_record(dump).devices.remove(0);
    assert_eq!(
        (device.id.as_str(), device.device_type.as_str()),
        ("intel-0/unknown", "unknown")
    );
    assert_eq!(
        parse_single_record(&format!("{dump}  Device Type  Custom\n")).devices[0].device_type,
        crate::history::StoredDeviceType::Custom
    );
}

#[test]
fn parses_listing_of_cl_constants() {
    let format_device = |name: &str| {
        format!(
            "CL_DEVICE_VENDOR:Acme\nCL_DEVICE_NAME: \"{name}\"\n\
             CL_DEVICE_TYPE: 4\nCL_DEVICE_IMAGE_SUPPORT: 1\n\
             CL_DEVICE_MAX_WORK_ITEM_SIZES:\t1024 / 1024 / 64\n\
             CL_DEVICE_GLOBAL_MEM_SIZE:\t2048 MByte\n\
             CL_DEVICE_LOCAL_MEM_SIZE: 48KB\nCL_DEVICE_MAX_MEM_ALLOC_SIZE: 1.5 GB\n\
             CL_DEVICE_LOCAL_MEM_TYPE: 1\n\
             CL_DEVICE_QUEUE_PROPERTIES: CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE\n\
             CL_DEVICE_QUEUE_PROPERTIES: CL_QUEUE_PROFILING_ENABLE\n\
             CL_DEVICE_SINGLE_FP_CONFIG: CL_FP_DENORM CL_FP_FMA\n\
             CL_DEVICE_MAX_CLOCK_FREQUENCY: 1500 MHz\n"
        )
    };
    let listing = format!(
        "CL_PLATFORM_NAME: Acme Platform\n{}{}",
        format_device("G1"),
        format_device("G2")
    );
    let expected = json!({
        "CL_DEVICE_VENDOR": "Acme",
        "CL_DEVICE_NAME": "G2",
        "CL_DEVICE_TYPE": ["CL_DEVICE_TYPE_GPU"],
        "CL_DEVICE_IMAGE_SUPPORT": true,
        "CL_DEVICE_MAX_WORK_ITEM_SIZES": [1024, 1024, 64],
        "CL_DEVICE_GLOBAL_MEM_SIZE": 1u64 << 31,
        "CL_DEVICE_LOCAL_MEM_SIZE": 48 << 10,
        "CL_DEVICE_LOCAL_MEM_TYPE": "CL_LOCAL",
        "CL_DEVICE_QUEUE_PROPERTIES": [
            "CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE",
            "CL_QUEUE_PROFILING_ENABLE",
        ],
        "CL_DEVICE_SINGLE_FP_CONFIG": ["CL_FP_DENORM", "CL_FP_FMA"],
        "CL_DEVICE_MAX_CLOCK_FREQUENCY": 1500,
        "CL_PLATFORM_NAME": "Acme Platform",
    });
    for variant in [
        listing.clone(),
        listing.replace(':', " = "),
        listing.replace("\nCL_", "\n[info] CL_"),
    ] {
        let record = parse_single_record(&variant);
        assert_eq!(
            Vec::from_iter(record.devices.iter().map(|device| &device.id)),
            ["acme-0/gpu-1", "acme-0/gpu-2"]
        );
        assert_eq!(json!(record.devices[1].properties), expected, "{variant}");
    }
    assert_eq!(
        input::parse_records(&format!("{PASTED_DUMP}\n{listing}"))
            .unwrap()
            .len(),
        2
    );
}

proptest! {
    #![proptest_config(crate::testing::make_proptest_config())]

    #[test]
    fn truncated_dump_has_no_differences(format_index in 0..3usize, fraction in 0.0..1.0f64) {
        let dump = [TEXT_DUMP, RAW_DUMP, JSON_DUMP][format_index];
        if let Ok(mut records) = parse_dumps(&dump[..(dump.len() as f64 * fraction) as usize]) {
            let comparison = compare_records([parse_single_record(TEXT_DUMP), records.remove(0)]);
            for row in comparison.tables.iter().flat_map(|table| &table.rows) {
                let is_setup = row.section == RowSection::Setup;
                prop_assert!(is_setup || !row.has_difference(), "{}", row.machine_name);
            }
            prop_assert!(!comparison.format_summary(1).contains("lacks"));
        }
    }

    #[test]
    fn arbitrary_value_is_parsed_or_unknown(
        index in 0..PROPERTY_DEFINITIONS.len(),
        text in "[0-9xkMGB ,./(\\[\"é|-]{0,24}",
    ) {
        let name = &PROPERTY_DEFINITIONS[index].name;
        let listing = format!("CL_DEVICE_NAME: a\nCL_DEVICE_VENDOR: b\n{name}: {text}\n");
        let record = parse_single_record(&listing);
        prop_assert_eq!((record.devices.len(), record.devices[0].name.as_str()), (1, "a"));
    }

    #[test]
    fn corrupted_dump_is_parsed_or_rejected(
        format_index in 0..3usize,
        fraction in 0.0..1.0f64,
        length in 0..400usize,
        noise in "\\PC{0,12}",
    ) {
        let dump = [TEXT_DUMP, RAW_DUMP, JSON_DUMP][format_index];
        let start = (dump.len() as f64 * fraction) as usize;
        let end = (start + length).min(dump.len());
        match input::parse_records(&format!("{}{noise}{}", &dump[..start], &dump[end..])) {
            Ok(records) => {
                let baseline = parse_single_record(RAW_DUMP);
                let comparison = compare_records([baseline, records[0].clone()]);
                prop_assert!(!comparison.format_summary(1).is_empty());
            }
            Err(error) => prop_assert!(error.to_string().contains("clinfo")),
        }
    }
}
