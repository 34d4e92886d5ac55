//! Reads x86-64 machine code where unwind tables do not suffice: for generated code, for a blocked
//! thread's frame pointer, and for a function that left the stack by a tail call.

use super::target::MemoryReader;
use crate::os::introspection::Registers;

const MAX_SCAN_WORDS: u64 = 2048;
const MAX_FRAME_BYTES: u64 = 64 << 20;
/// The longest call instruction, without prefixes.
const MAX_CALL_BYTES: usize = 7;
const MAX_PROLOGUE_BYTES: u64 = 256;
const MOV_RBP_RSP: &[u8] = b"\x48\x89\xe5";
const ENDBR64: &[u8] = b"\xf3\x0f\x1e\xfa";
const BND_PREFIX: &[u8] = b"\xf2";

/// Whether `code` ends with a call instruction.
fn ends_with_call(code: &[u8; MAX_CALL_BYTES]) -> bool {
    let is_indirect_call = |length: usize| {
        let [opcode, mod_rm, ..] = code[MAX_CALL_BYTES - length..] else {
            return false;
        };
        let (mode, base) = (mod_rm >> 6, mod_rm & 7);
        let displacement_bytes = match (mode, base) {
            (0, 5) | (2, _) => 4,
            (1, _) => 1,
            _ => 0,
        };
        let index_bytes = usize::from(mode != 3 && base == 4);
        opcode == 0xff && mod_rm >> 3 & 7 == 2 && length == 2 + index_bytes + displacement_bytes
    };
    code[2] == 0xe8 || (2..=MAX_CALL_BYTES).any(is_indirect_call)
}

/// Finds the first word at or above `start_address` that points just after a call instruction.
/// Returns its address and its value.
fn find_return_address(memory: &mut MemoryReader, start_address: u64) -> Option<(u64, u64)> {
    if !cfg!(target_arch = "x86_64") {
        return None;
    }
    for index in 0..MAX_SCAN_WORDS {
        let address = start_address.checked_add(8 * index)?;
        let value = memory.read_word(address)?;
        if memory.is_executable(value)
            && read_call_instruction(memory, value).is_some_and(|code| ends_with_call(&code))
        {
            return Some((address, value));
        }
    }
    None
}

fn read_call_instruction(
    memory: &mut MemoryReader,
    return_address: u64,
) -> Option<[u8; MAX_CALL_BYTES]> {
    let start_address = return_address.checked_sub(MAX_CALL_BYTES as u64)?;
    memory
        .read_bytes(start_address, MAX_CALL_BYTES)
        .try_into()
        .ok()
}

/// Unwinds a frame that has no unwind table. A stale return address can add a false frame.
pub fn infer_caller_registers(callee: &Registers, memory: &mut MemoryReader) -> Option<Registers> {
    let stack_pointer = callee.stack_pointer();
    let frame_pointer = (callee.get_register(Registers::FRAME_POINTER_REGISTER))
        .filter(|&address| address >= stack_pointer && address - stack_pointer < MAX_FRAME_BYTES);
    // A CPU driver's kernel can have a frame of megabytes, which only its frame pointer skips.
    let (address, return_address) = find_return_address(memory, stack_pointer)
        .or_else(|| find_return_address(memory, frame_pointer? + 8))?;
    let mut caller = Registers::new(return_address, address + 8);
    let caller_frame_pointer = match frame_pointer {
        Some(saved_at) if saved_at + 8 == address => memory.read_word(saved_at),
        unchanged => unchanged.filter(|&frame_pointer| frame_pointer > address),
    };
    caller.set_register(Registers::FRAME_POINTER_REGISTER, caller_frame_pointer);
    Some(caller)
}

/// The kernel does not show a blocked thread's frame pointer. The prologue gives the frame's
/// minimum size, and the return address is the first one above that.
pub fn infer_frame_pointer(
    registers: &Registers,
    function_address: u64,
    saved_bytes: u64,
    memory: &mut MemoryReader,
) -> Option<u64> {
    let executed_bytes = registers.program_counter.checked_sub(function_address)?;
    let prologue = memory.read_bytes(
        function_address,
        executed_bytes.min(MAX_PROLOGUE_BYTES) as usize,
    );
    let frame_bytes = parse_frame_size(&prologue).saturating_add(saved_bytes);
    let start_address = registers.stack_pointer().checked_add(frame_bytes)?;
    let (address, _) = find_return_address(memory, start_address.checked_sub(8)?)?;
    address.checked_sub(8)
}

/// The operand of the first `sub rsp` after the frame pointer is set up.
fn parse_frame_size(prologue: &[u8]) -> u64 {
    let start = memchr::memmem::find(prologue, MOV_RBP_RSP).unwrap_or(prologue.len());
    let mut suffixes = (start..prologue.len())
        .take(64)
        .map(|index| &prologue[index..]);
    let size = suffixes.find_map(|code| match *code {
        [0x48, 0x83, 0xec, size @ ..0x80, ..] => Some(u32::from(size)),
        [0x48, 0x81, 0xec, a, b, c, d, ..] => Some(u32::from_le_bytes([a, b, c, d])),
        _ => None,
    });
    size.unwrap_or(0).into()
}

/// Returns the function in another library that the instruction before `return_address` called,
/// through the procedure linkage table or a global pointer.
pub fn find_imported_callee(memory: &mut MemoryReader, return_address: u64) -> Option<u64> {
    if !cfg!(target_arch = "x86_64") {
        return None;
    }
    let add_displacement = |address: u64, bytes: [u8; 4]| {
        address.wrapping_add_signed(i32::from_le_bytes(bytes).into())
    };
    let pointer_address = match read_call_instruction(memory, return_address)? {
        [_, 0xff, 0x15, displacement @ ..] => add_displacement(return_address, displacement),
        [_, _, 0xe8, displacement @ ..] => {
            let stub_address = add_displacement(return_address, displacement);
            let stub = memory.read_bytes(stub_address, 16);
            let jump = stub.strip_prefix(ENDBR64).unwrap_or(&stub);
            let jump = jump.strip_prefix(BND_PREFIX).unwrap_or(jump);
            let [0xff, 0x25, displacement @ ..] = *jump.first_chunk::<6>()? else {
                return None;
            };
            let jump_end = stub_address + (stub.len() - jump.len() + 6) as u64;
            add_displacement(jump_end, displacement)
        }
        _ => return None,
    };
    let bytes = memory.read_bytes(pointer_address, 8);
    Some(u64::from_ne_bytes(bytes.try_into().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recognizes_direct_and_indirect_calls() {
        for code in [
            b"\x90\x90\xe8\x01\x02\x03\x04",
            b"\x90\x90\x90\x90\x90\xff\xd0",
            b"\x90\x90\x90\x90\xff\x50\x10",
            b"\x90\xff\x15\x01\x02\x03\x04",
            b"\xff\x94\x24\x01\x02\x03\x04",
        ] {
            assert!(ends_with_call(code), "{code:x?}");
        }
        // A jump, and padding before a function.
        assert!(!ends_with_call(b"\x90\xff\x25\x01\x02\x03\x04"));
        assert!(!ends_with_call(b"\x0f\x1f\x80\x00\x00\x00\x00"));
    }

    #[test]
    fn reads_the_frame_size_from_a_prologue() {
        assert_eq!(
            parse_frame_size(b"\x55\x48\x89\xe5\x53\x48\x83\xec\x28"),
            0x28
        );
        assert_eq!(
            parse_frame_size(b"\x55\x48\x89\xe5\x48\x81\xec\x00\x02\x00\x00"),
            0x200
        );
        assert_eq!(parse_frame_size(b"\x48\x83\xec\x28"), 0);
    }
}
