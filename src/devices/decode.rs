//! Decodes the bytes of a query result, validating their length and content.

use super::catalog::{self, PropertyDefinition, PropertyKind};
use super::{Property, PropertyValue};
use crate::opencl::{decode_integer, decode_string};

pub fn decode_property(definition: &PropertyDefinition, bytes: &[u8]) -> Property {
    match decode_value(definition, bytes) {
        Some(value) => Property {
            validation_error: validate_value(definition, &value, bytes),
            value,
        },
        None => PropertyValue::Failed(format!(
            "result size of {} bytes does not match the property's type",
            bytes.len()
        ))
        .into(),
    }
}

fn decode_value(definition: &PropertyDefinition, bytes: &[u8]) -> Option<PropertyValue> {
    let format_hex = |bytes: &[u8]| {
        bytes
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect::<String>()
    };
    let get_constant_name = |code: u64| {
        let named_constant = catalog::list_constants(&definition.unit_or_family)
            .find(|constant| constant.numeric_value == code);
        named_constant.map_or_else(|| format!("{code:#x}"), |constant| constant.name.clone())
    };
    let decode_constant_list = |width| {
        Some(
            decode_integers(bytes, width)?
                .into_iter()
                .filter(|&code| code != 0)
                .map(get_constant_name)
                .collect(),
        )
    };
    Some(match definition.kind {
        PropertyKind::Text => PropertyValue::Text(decode_string(bytes)),
        PropertyKind::Words => PropertyValue::Names(
            decode_string(bytes)
                .replace(';', " ")
                .split_whitespace()
                .map(Into::into)
                .collect(),
        ),
        PropertyKind::Bool => PropertyValue::Bool(decode_integer(bytes)? != 0),
        PropertyKind::Number | PropertyKind::Hex | PropertyKind::Kernel => {
            PropertyValue::Number(decode_integer(bytes)?)
        }
        PropertyKind::Sizes => PropertyValue::Numbers(decode_integers(bytes, size_of::<usize>())?),
        PropertyKind::Version => {
            PropertyValue::Text(definition.format_version(decode_integer(bytes)?))
        }
        PropertyKind::Versioned => PropertyValue::Names(decode_records(bytes, 68, |record| {
            Some(format!(
                "{} {}",
                decode_string(&record[4..]),
                definition.format_version(decode_integer(&record[..4])?)
            ))
        })?),
        PropertyKind::Flags => {
            let flags = decode_integer(bytes)?;
            PropertyValue::Names(
                (0..64)
                    .map(|bit| 1 << bit)
                    .filter(|bit| flags & bit != 0)
                    .map(get_constant_name)
                    .collect(),
            )
        }
        PropertyKind::Enum => PropertyValue::Text(get_constant_name(decode_integer(bytes)?)),
        PropertyKind::List => PropertyValue::Names(decode_constant_list(4)?),
        PropertyKind::WideList => PropertyValue::Names(decode_constant_list(8)?),
        PropertyKind::Uuid if bytes.len() == 16 => PropertyValue::Text(
            [0..4, 4..6, 6..8, 8..10, 10..16]
                .map(|part| format_hex(&bytes[part]))
                .join("-"),
        ),
        PropertyKind::Luid if bytes.len() == 8 => PropertyValue::Text(format!(
            "{}-{}",
            format_hex(&bytes[..2]),
            format_hex(&bytes[2..])
        )),
        PropertyKind::Pci => {
            let [domain, bus, device, function] = decode_integers(bytes, 4)?.try_into().ok()?;
            PropertyValue::Text(format!("{domain:04x}:{bus:02x}:{device:02x}.{function}"))
        }
        PropertyKind::Topology if bytes.len() == 24 => PropertyValue::Text(format!(
            "0000:{:02x}:{:02x}.{}",
            bytes[21], bytes[22], bytes[23]
        )),
        PropertyKind::Families => PropertyValue::Names(decode_records(bytes, 88, |record| {
            Some(format!(
                "{} × {}",
                decode_string(&record[20..84]),
                decode_integer(&record[16..20])?
            ))
        })?),
        PropertyKind::Uuid
        | PropertyKind::Luid
        | PropertyKind::Topology
        | PropertyKind::ImageFormats => return None,
    })
}

fn validate_value(
    definition: &PropertyDefinition,
    value: &PropertyValue,
    bytes: &[u8],
) -> Option<String> {
    let is_undefined = |name: &String| name.starts_with("0x");
    let reason = match value {
        PropertyValue::Bool(_) if decode_integer(bytes) > Some(1) => "boolean is neither 0 nor 1",
        PropertyValue::Number(0) if definition.requires_nonzero => "value cannot be zero",
        PropertyValue::Number(u64::MAX) if definition.kind == PropertyKind::Number => {
            "value has all bits set"
        }
        PropertyValue::Numbers(numbers) if definition.requires_nonzero && numbers.contains(&0) => {
            "a size cannot be zero"
        }
        PropertyValue::Text(text) if definition.requires_nonzero && text.is_empty() => {
            "string cannot be empty"
        }
        PropertyValue::Text(text)
            if text.contains(|c: char| c.is_control() || c == char::REPLACEMENT_CHARACTER) =>
        {
            "string contains control characters or invalid UTF-8"
        }
        PropertyValue::Text(text)
            if definition.kind == PropertyKind::Enum && is_undefined(text) =>
        {
            "undefined enum constant"
        }
        PropertyValue::Names(names) if definition.requires_nonzero && names.is_empty() => {
            "list cannot be empty"
        }
        PropertyValue::Names(names)
            if definition.kind == PropertyKind::WideList && names.iter().any(is_undefined) =>
        {
            "undefined enum constant"
        }
        _ => return None,
    };
    Some(reason.into())
}

fn decode_records<T>(
    bytes: &[u8],
    record_bytes: usize,
    decode_record: impl Fn(&[u8]) -> Option<T>,
) -> Option<Vec<T>> {
    if !bytes.len().is_multiple_of(record_bytes) {
        return None;
    }
    bytes.chunks(record_bytes).map(decode_record).collect()
}

fn decode_integers(bytes: &[u8], integer_bytes: usize) -> Option<Vec<u64>> {
    decode_records(bytes, integer_bytes, decode_integer)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::catalog::PROPERTY_DEFINITIONS;
    use super::*;

    fn format_property<T: bytemuck::Pod>(name: &str, raw_values: &[T]) -> String {
        let definition = &PROPERTY_DEFINITIONS[name];
        decode_property(definition, bytemuck::cast_slice(raw_values))
            .format_items(definition)
            .join("; ")
    }

    #[test]
    fn decodes_values_with_units() {
        assert_eq!(
            format_property("CL_DEVICE_LOCAL_MEM_SIZE", &[49152u64]),
            "48 KiB"
        );
        assert_eq!(
            format_property("CL_DEVICE_NUMERIC_VERSION", &[0x402003u32]),
            "1.2.3"
        );
        assert_eq!(
            [0xc_0701u32, 0x030d_c008]
                .map(|packed| format_property("CL_DEVICE_IP_VERSION_INTEL", &[packed])),
            ["12.7.1", "12.55.8"]
        );
        assert_eq!(
            format_property("CL_DEVICE_PCI_BUS_INFO_KHR", &[0u32, 0x1b, 6, 1]),
            "0000:1b:06.1"
        );
        assert_eq!(
            format_property("CL_DEVICE_SVM_CAPABILITIES", &[0x109u64]),
            "coarse-grained buffers; atomics; 0x100"
        );
        assert_eq!(
            format_property("CL_DEVICE_PARTITION_PROPERTIES", &[0u64]),
            "none"
        );
        let uuid: Vec<u8> = (0..16).collect();
        assert_eq!(
            format_property("CL_DEVICE_UUID_KHR", &uuid),
            "00010203-0405-0607-0809-0a0b0c0d0e0f"
        );
    }

    #[test]
    fn marks_invalid_values() {
        assert_eq!(
            format_property("CL_DEVICE_MAX_CLOCK_FREQUENCY", &[0u32]),
            "0 MHz (invalid: value cannot be zero)"
        );
        assert_eq!(
            format_property("CL_DEVICE_PARTITION_PROPERTIES", &[0x7f12_0000_0000u64]),
            "0x7f1200000000 (invalid: undefined enum constant)"
        );
        assert_eq!(
            format_property("CL_DEVICE_PCI_BUS_INFO_KHR", &[1u8; 3]),
            "query failed: result size of 3 bytes does not match the property's type"
        );
    }

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn formats_arbitrary_bytes(bytes in prop::collection::vec(any::<u8>(), 0..180)) {
            for definition in PROPERTY_DEFINITIONS.values() {
                prop_assert!(!decode_property(definition, &bytes).format_items(definition).is_empty());
            }
        }
    }
}
