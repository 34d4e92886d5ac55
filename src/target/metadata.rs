//! Reads the kernel metadata in an AMD code object and in Intel's `zebin` format.

use object::read::elf::{ElfFile64, SectionHeader};
use object::{LittleEndian, Object, ObjectSection};
use serde_json::Value;

use crate::opencl::{ArgumentInfo, ImageAccess, PointerAddressSpace};

const NT_AMDGPU_METADATA: u32 = 32;
/// The entry under which Intel's compiler lists the functions that are not kernels.
const INTEL_FUNCTION_TABLE_NAME: &str = "Intel_Symbol_Table_Void_Program";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct KernelMetadata {
    pub name: String,
    pub argument_declarations: Vec<String>,
    /// The work-items of an AMD wave, or of an Intel hardware thread.
    pub simd_width: u64,
    /// AMD's vector registers, or the size of Intel's register file.
    pub register_count: u64,
    /// Only on AMD.
    pub scalar_register_count: u64,
    /// Whether a work-group may span both compute units of an AMD work-group processor.
    pub uses_work_group_processor: bool,
    /// Per work-item on AMD, and per hardware thread on Intel.
    pub spill_bytes: u64,
    /// Per work-item.
    pub private_bytes: Option<u64>,
    pub local_bytes: u64,
    pub max_work_group_size: Option<u64>,
    pub required_work_group_size: Option<[usize; 3]>,
}

pub struct AmdCodeObject {
    /// Such as "gfx90a:xnack-".
    pub architecture: String,
    pub kernels: Vec<KernelMetadata>,
}

fn list_items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// YAML reads a name such as `null` or `true` as another type.
fn format_name(name: &Value) -> String {
    name.as_str().map_or_else(|| name.to_string(), Into::into)
}

fn parse_work_group_size(list: &Value) -> Option<[usize; 3]> {
    let get_size = |index: usize| Some(list[index].as_u64()? as usize);
    Some([get_size(0)?, get_size(1)?, get_size(2)?])
}

fn format_declaration(
    name: &Value,
    type_name: &Value,
    address_space: &Value,
    is_const: bool,
) -> String {
    // Intel appends the size, as in "float*;8".
    let type_name = type_name.as_str().and_then(|name| name.split(';').next());
    let (false, Some(type_name)) = (name.is_null(), type_name) else {
        return "?".into();
    };
    let info = ArgumentInfo {
        name: format_name(name),
        type_name: type_name.into(),
        address_space: match address_space
            .as_str()
            .map(|name| name.trim_start_matches('_'))
        {
            Some("global") => Some(PointerAddressSpace::Global),
            Some("constant") => Some(PointerAddressSpace::Constant),
            Some("local") => Some(PointerAddressSpace::Local),
            _ => None,
        },
        image_access: ImageAccess::ReadOnly,
        is_const,
        is_pipe: false,
    };
    info.format_declaration()
}

/// Returns `None` unless `binary` is an AMD code object of version 4 or later.
pub fn read_amd_metadata(binary: &[u8]) -> Option<AmdCodeObject> {
    let elf = ElfFile64::<LittleEndian>::parse(binary).ok()?;
    let section = elf.section_by_name(".note")?;
    let notes = section
        .elf_section_header()
        .notes(LittleEndian, binary)
        .ok()??;
    let note = notes.map_while(Result::ok).find(|note| {
        note.name() == b"AMDGPU" && note.n_type(LittleEndian).0 == NT_AMDGPU_METADATA
    })?;
    let document: Value = rmp_serde::from_slice(note.desc()).ok()?;
    let read_kernel = |kernel: &Value| {
        let get_number = |key: &str| kernel[key].as_u64().unwrap_or(0);
        let arguments = list_items(&kernel[".args"]).iter().filter(|argument| {
            !argument[".value_kind"]
                .as_str()
                .is_some_and(|kind| kind.starts_with("hidden_"))
        });
        KernelMetadata {
            name: format_name(&kernel[".name"]),
            argument_declarations: arguments
                .map(|argument| {
                    format_declaration(
                        &argument[".name"],
                        &argument[".type_name"],
                        &argument[".address_space"],
                        argument[".is_const"] == true,
                    )
                })
                .collect(),
            simd_width: get_number(".wavefront_size"),
            register_count: get_number(".vgpr_count"),
            scalar_register_count: get_number(".sgpr_count"),
            // Older code objects omit the mode, which is the default from gfx10 on.
            uses_work_group_processor: match &kernel[".workgroup_processor_mode"] {
                Value::Null => get_number(".wavefront_size") == 32,
                mode => mode == 1 || mode == true,
            },
            // Scalar registers spill to the lanes of vector registers.
            spill_bytes: get_number(".vgpr_spill_count").saturating_mul(4),
            private_bytes: kernel[".private_segment_fixed_size"].as_u64(),
            local_bytes: get_number(".group_segment_fixed_size"),
            max_work_group_size: kernel[".max_flat_workgroup_size"].as_u64(),
            required_work_group_size: parse_work_group_size(&kernel[".reqd_workgroup_size"]),
        }
    };
    Some(AmdCodeObject {
        architecture: document["amdhsa.target"]
            .as_str()?
            .split_once("--")?
            .1
            .into(),
        kernels: list_items(&document["amdhsa.kernels"])
            .iter()
            .map(read_kernel)
            .collect(),
    })
}

/// Returns `None` unless `binary` is a `zebin` file.
pub fn read_intel_metadata(binary: &[u8]) -> Option<Vec<KernelMetadata>> {
    let elf = ElfFile64::<LittleEndian>::parse(binary).ok()?;
    let yaml = std::str::from_utf8(elf.section_by_name(".ze_info")?.data().ok()?).ok()?;
    parse_ze_info(yaml.trim_end_matches('\0'))
}

fn parse_ze_info(yaml: &str) -> Option<Vec<KernelMetadata>> {
    let document: Value = serde_yaml::from_str(yaml).ok()?;
    let read_kernel = |kernel: &Value| {
        let environment = &kernel["execution_env"];
        let get_number = |key: &str| environment[key].as_u64().unwrap_or(0);
        let details = list_items(&document["kernels_misc_info"])
            .iter()
            .find(|details| details["name"] == kernel["name"]);
        let arguments = details.map_or(&[][..], |details| list_items(&details["args_info"]));
        let simd_width = get_number("simd_size");
        let private_buffer = list_items(&kernel["per_thread_memory_buffers"])
            .iter()
            .find(|buffer| buffer["usage"] == "private_space");
        let private_bytes = match private_buffer {
            Some(buffer) if buffer["is_simt_thread"] == true => buffer["size"].as_u64(),
            Some(buffer) => buffer["size"]
                .as_u64()
                .and_then(|size| size.checked_div(simd_width)),
            None => get_number("private_size").checked_div(simd_width),
        };
        let has_scratch = !list_items(&kernel["per_thread_memory_buffers"]).is_empty();
        KernelMetadata {
            name: format_name(&kernel["name"]),
            argument_declarations: arguments
                .iter()
                .map(|argument| {
                    let is_const = argument["type_qualifiers"]
                        .as_str()
                        .is_some_and(|names| names.contains("const"));
                    format_declaration(
                        &argument["name"],
                        &argument["type_name"],
                        &argument["address_qualifier"],
                        is_const,
                    )
                })
                .collect(),
            simd_width,
            register_count: get_number("grf_count"),
            scalar_register_count: 0,
            uses_work_group_processor: false,
            spill_bytes: get_number("spill_size"),
            // Older compilers give one rounded size for the spills and the private arrays.
            private_bytes: private_bytes.filter(|&bytes| bytes > 0 || !has_scratch),
            local_bytes: get_number("slm_size"),
            max_work_group_size: None,
            required_work_group_size: parse_work_group_size(
                &environment["required_work_group_size"],
            ),
        }
    };
    let kernels = list_items(&document["kernels"]).iter();
    Some(
        kernels
            .filter(|kernel| kernel["name"] != INTEL_FUNCTION_TABLE_NAME)
            .map(read_kernel)
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_sizes_of_newer_intel_compilers() {
        let kernels = parse_ze_info(
            "kernels:
  - name: true
    execution_env: { simd_size: 16, grf_count: 256, spill_size: 640, private_size: 1024, slm_size: 8 }
  - name: Intel_Symbol_Table_Void_Program
",
        );
        let expected = KernelMetadata {
            name: "true".into(),
            simd_width: 16,
            register_count: 256,
            spill_bytes: 640,
            private_bytes: Some(64),
            local_bytes: 8,
            ..KernelMetadata::default()
        };
        assert_eq!(kernels, Some(vec![expected]));
    }

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn any_ze_info_yields_at_most_one_kernel_per_item(
            yaml in "kernels:(\n- name: k|\n- 1|\n  execution_env: \\{simd_size: 0, private_size: 9\\}|\
                     \n  per_thread_memory_buffers: \\[\\{usage: private_space\\}, 2\\]| |:){0,12}"
        ) {
            let kernel_count = parse_ze_info(&yaml).map_or(0, |kernels| kernels.len());
            prop_assert!(kernel_count <= yaml.matches("\n- ").count());
        }
    }
}
