use object::elf::{EM_AARCH64, EM_RISCV, EM_X86_64};
use proptest::prelude::*;

use super::list_classes;
use crate::inspect::model::{MemorySpace, NotableOperation};
use crate::inspect::{FileTable, KernelCode, ReadError, read_program_binary};
use crate::testing::{make_proptest_config, make_source};

/// Returns an object file with the functions `k` and `helper`.
fn create_object(machine: u16, kernel_code: &[u8], helper_code: &[u8]) -> Vec<u8> {
    const HEADER_BYTES: u64 = 64;
    let encode = |fields: &[(u64, usize)]| -> Vec<u8> {
        fields
            .iter()
            .flat_map(|(value, size)| value.to_le_bytes().into_iter().take(*size))
            .collect()
    };
    let encode_symbol = |name_offset, address: usize, code: &[u8]| {
        // A global function in section 1.
        encode(&[
            (name_offset, 4),
            (0x12, 2),
            (1, 2),
            (address as u64, 8),
            (code.len() as u64, 8),
        ])
    };
    let symbols = [
        vec![0; 24],
        encode_symbol(1, 0, kernel_code),
        encode_symbol(3, kernel_code.len(), helper_code),
    ];
    // Each with its type, flags, linked section and entry size.
    let sections = [
        ([kernel_code, helper_code].concat(), 1, 6, 0, 0),
        (symbols.concat(), 2, 0, 3, 24),
        (b"\0k\0helper\0".to_vec(), 3, 0, 0, 0),
    ];
    let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    file.extend(encode(&[
        (1, 2),
        (machine.into(), 2),
        (1, 4),
        (0, 8),
        (0, 8),
        (HEADER_BYTES, 8),
        (0, 4),
    ]));
    file.extend(encode(&[
        (HEADER_BYTES, 2),
        (0, 4),
        (HEADER_BYTES, 2),
        (4, 2),
        (3, 2),
    ]));
    file.extend([0; HEADER_BYTES as usize]);
    let mut offset = 5 * HEADER_BYTES;
    for (content, kind, flags, link, entry_bytes) in &sections {
        let size = content.len() as u64;
        file.extend(encode(&[
            (0, 4),
            (*kind, 4),
            (*flags, 8),
            (0, 8),
            (offset, 8),
            (size, 8),
            (*link, 8),
            (1, 8),
            (*entry_bytes, 8),
        ]));
        offset += size;
    }
    file.extend(sections.into_iter().flat_map(|(content, ..)| content));
    file
}

fn read_binary(binary: &[u8]) -> Result<KernelCode, ReadError> {
    let (_, source, _) = make_source(&[("k.cl", "")]);
    Ok(read_program_binary(binary, &["k"], &mut FileTable::new(&source))?.remove(0))
}

#[test]
fn reads_aarch64_with_its_loop_spill_and_callee() {
    let words: [u32; 12] = [
        0xd10083ff, 0x3d8007e8, 0x3cc10420, 0x4e22cc01, 0xf1001042, 0x54ffffa1, 0x1e22c000,
        0x1ac30c00, 0xb8200081, 0x65a10000, 0x94000002, 0xd65f03c0,
    ];
    let code = words.map(u32::to_le_bytes).concat();
    let kernel = read_binary(&create_object(EM_AARCH64.0, &code, &code[44..])).unwrap();
    let listing = &kernel.listing;
    assert_eq!(
        list_classes(listing),
        "integer store load float integer branch float divide atomic float call branch branch"
    );
    assert_eq!(
        [3, 5, 9, 10].map(|index| listing.instructions[index].text.as_str()),
        [
            "fmla v1.4s, v0.4s, v2.4s",
            "b.ne .L1",
            ".inst 0x65a10000  ; SVE",
            "bl helper"
        ]
    );
    assert_eq!(
        listing.instructions[6].operation,
        Some(NotableOperation::FloatToDouble)
    );
    assert_eq!(listing.loops[0].instruction_range, 2..6);
    assert_eq!(
        (
            listing.loops[0].summary.vector_bits,
            listing.loops[0].summary.lane_count
        ),
        (Some(128), Some(4))
    );
    let resources = &kernel.resources;
    assert_eq!(
        [
            resources.register_count,
            resources.spill_bytes,
            resources.private_bytes
        ],
        [4, 16, 32].map(Some)
    );
}

#[test]
fn reads_x86_with_its_loop_spill_and_tail_call() {
    let code = hex::decode(
        "4883ec40c5fc100487c4e26d920c86c4e275b85c2420c5e857d24883c0f875e4f0830201c5fa5ac0f7f9eb00",
    );
    let kernel = read_binary(&create_object(EM_X86_64.0, &code.unwrap(), &[0xc3])).unwrap();
    let listing = &kernel.listing;
    assert_eq!(
        list_classes(listing),
        "integer load gather float move integer branch atomic float divide call branch"
    );
    assert_eq!(
        [3, 5, 6, 10].map(|index| listing.instructions[index].text.as_str()),
        [
            "vfmadd231ps ymm3, ymm1, [rsp+0x20]",
            "add rax, -0x8",
            "jne .L1",
            "jmp helper"
        ]
    );
    assert_eq!(
        listing.instructions[3].memory_space,
        Some(MemorySpace::Spill)
    );
    assert_eq!(listing.hot_loop().unwrap().instruction_range, 1..7);
    assert_eq!(
        (listing.summary.vector_bits, listing.summary.lane_count),
        (Some(256), Some(8))
    );
    let resources = &kernel.resources;
    assert_eq!(
        [
            resources.register_count,
            resources.spill_bytes,
            resources.private_bytes
        ],
        [4, 32, 64].map(Some)
    );
}

#[test]
fn names_the_reason_why_a_binary_has_no_listing() {
    let get_message = |binary: &[u8]| read_binary(binary).unwrap_err().to_string();
    assert!(get_message(b"BC\xc0\xde").ends_with("contains no machine code"));
    assert!(get_message(b"poclbin\0").ends_with("contains no machine code"));
    assert!(get_message(b"\x7fELF").starts_with("invalid ELF file"));
    assert!(get_message(&create_object(EM_RISCV.0, &[0; 4], &[])).ends_with("Riscv64"));
}

proptest! {
    #![proptest_config(make_proptest_config())]

    #[test]
    fn any_bytes_decode_to_a_listing(code in prop::collection::vec(any::<u8>(), 4..400), is_x86: bool) {
        let machine = if is_x86 { EM_X86_64 } else { EM_AARCH64 };
        let listing = read_binary(&create_object(machine.0, &code, &[])).unwrap().listing;
        prop_assert!(listing.instructions.len() >= code.len() / 15);
        prop_assert_eq!(listing.summary.instruction_count as usize, listing.instructions.len());
    }

    #[test]
    fn a_corrupted_object_does_not_panic(changes in prop::collection::vec((0..400usize, any::<u8>()), 1..6)) {
        let mut object = create_object(EM_X86_64.0, &[0x90, 0xeb, 0xfd], &[0xc3]);
        for (offset, byte) in changes {
            object[offset] = byte;
        }
        prop_assert!(read_binary(&object).map_or(true, |kernel| kernel.name == "k"));
    }
}
