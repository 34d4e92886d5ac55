//! Compares the parameters of a kernel and of its replacement.

use super::super::call::{DispatchTable, GET_KERNEL_INFO};
use super::super::wire::ReplaceOutcome;

pub const ADDRESS_LOCAL: u32 = 0x119C;
pub const ADDRESS_PRIVATE: u32 = 0x119E;
const GET_KERNEL_ARG_INFO: usize = 101;
const KERNEL_ARGUMENT_COUNT: usize = 0x1191;
const ARG_ADDRESS_QUALIFIER: usize = 0x1196;
const ARG_TYPE_NAME: usize = 0x1198;
const ARG_NAME: usize = 0x119A;

pub struct KernelParameter {
    pub address_space: u32,
    type_name: String,
    name: String,
}

impl KernelParameter {
    /// A pointer may change its vector width, and move between global and constant memory.
    fn get_abi_key(&self) -> (bool, bool, &str) {
        let pointee = self.type_name.strip_suffix('*');
        let type_name = pointee.map_or(&self.type_name[..], |pointee| {
            pointee
                .trim_end()
                .trim_end_matches(|c: char| c.is_ascii_digit())
        });
        (
            pointee.is_some(),
            self.address_space == ADDRESS_LOCAL,
            type_name,
        )
    }

    fn format_declaration(&self) -> String {
        let qualifier = if self.address_space == ADDRESS_LOCAL {
            "local "
        } else {
            ""
        };
        format!("{qualifier}{} {}", self.type_name, self.name)
    }
}

pub unsafe fn count_parameters(table: &DispatchTable, kernel: usize) -> usize {
    let count = unsafe { table.query_value(GET_KERNEL_INFO, &[kernel, KERNEL_ARGUMENT_COUNT]) };
    count.unwrap_or(0u32) as usize
}

/// `None` if the driver has no argument information.
pub unsafe fn query_parameters(
    table: &DispatchTable,
    kernel: usize,
) -> Option<Vec<KernelParameter>> {
    let query_parameter = |index| unsafe {
        let query_string = |name| table.query_string(GET_KERNEL_ARG_INFO, &[kernel, index, name]);
        Some(KernelParameter {
            address_space: table
                .query_value(GET_KERNEL_ARG_INFO, &[kernel, index, ARG_ADDRESS_QUALIFIER])?,
            type_name: Some(query_string(ARG_TYPE_NAME)).filter(|name| !name.is_empty())?,
            name: query_string(ARG_NAME),
        })
    };
    (0..unsafe { count_parameters(table, kernel) })
        .map(query_parameter)
        .collect()
}

/// A parameter may be renamed, but not to the name of another, which is a reordering.
pub fn compare_parameters(
    original: &[KernelParameter],
    replacement: &[KernelParameter],
) -> Result<(), ReplaceOutcome> {
    for (index, (old, new)) in original.iter().zip(replacement).enumerate() {
        let is_moved = old.name != new.name && original.iter().any(|other| other.name == new.name);
        if is_moved || old.get_abi_key() != new.get_abi_key() {
            return Err(ReplaceOutcome::ArgumentType {
                argument_index: index as u64,
                original: old.format_declaration(),
                replacement: new.format_declaration(),
            });
        }
    }
    Ok(())
}
