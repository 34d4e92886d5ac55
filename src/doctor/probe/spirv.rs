//! The trivial kernel as a SPIR-V 1.0 module, assembled here to avoid a binary asset and an
//! external assembler.

use super::{ProbeContext, WORK_ITEM_COUNT};
use crate::opencl::Program;
use crate::outcome::{Failure, Phase};

pub fn probe_spirv(probe: &mut ProbeContext) -> Result<(), Failure> {
    let address_bits_property = "CL_DEVICE_ADDRESS_BITS";
    let module = assemble_module(
        probe
            .context
            .device
            .query_property(address_bits_property)
            .get_number(address_bits_property)
            != Some(32),
    );
    (probe.report_phase)(Phase::Compile);
    let kernel = probe
        .finish_build(
            Program::from_il(probe.context, bytemuck::cast_slice(&module))?,
            "",
        )?
        .create_kernel("probe")?;
    probe.verify_transform(|probe, data| {
        probe.launch_and_wait(&kernel, &[data.as_arg()], &[WORK_ITEM_COUNT])
    })
}

/// `data[i] = 3 * data[i] + 1`, for 64-bit or 32-bit addresses.
fn assemble_module(is_64_bit: bool) -> Vec<u32> {
    const MAGIC_NUMBER: u32 = 0x0723_0203;
    const VERSION_1_0: u32 = 0x0001_0000;
    const ID_BOUND: u32 = 20;
    const STORAGE_CLASS_INPUT: u32 = 1;
    const STORAGE_CLASS_CROSS_WORKGROUP: u32 = 5;
    let [
        probe,
        ids_variable,
        void,
        uint,
        ulong,
        vector,
        vector_pointer,
        pointer,
        signature,
        three,
        one,
        data,
    ] = std::array::from_fn(|index| index as u32 + 1);
    let [block, ids, index, element, value, tripled, result] =
        std::array::from_fn(|index| index as u32 + 13);
    let size = if is_64_bit { ulong } else { uint };
    let [name_word_0, name_word_1] = [*b"prob", *b"e\0\0\0"].map(u32::from_le_bytes);

    let mut words = vec![MAGIC_NUMBER, VERSION_1_0, 0, ID_BOUND, 0];
    let mut emit_instruction = |code: u32, operands: &[u32]| {
        words.push((operands.len() as u32 + 1) << 16 | code);
        words.extend(operands);
    };
    emit_instruction(17, &[4]); // OpCapability Addresses
    emit_instruction(17, &[6]); // OpCapability Kernel
    if is_64_bit {
        emit_instruction(17, &[11]); // OpCapability Int64
    }
    // OpMemoryModel Physical64 or Physical32, OpenCL
    emit_instruction(14, &[if is_64_bit { 2 } else { 1 }, 2]);
    // OpEntryPoint Kernel
    emit_instruction(15, &[6, probe, name_word_0, name_word_1, ids_variable]);
    emit_instruction(3, &[3, 102_000]); // OpSource OpenCL_C 1.2
    emit_instruction(71, &[ids_variable, 11, 28]); // OpDecorate BuiltIn GlobalInvocationId
    emit_instruction(71, &[ids_variable, 22]); // OpDecorate Constant
    emit_instruction(19, &[void]); // OpTypeVoid
    emit_instruction(21, &[uint, 32, 0]); // OpTypeInt
    if is_64_bit {
        emit_instruction(21, &[ulong, 64, 0]);
    }
    emit_instruction(23, &[vector, size, 3]); // OpTypeVector
    emit_instruction(32, &[vector_pointer, STORAGE_CLASS_INPUT, vector]); // OpTypePointer
    emit_instruction(32, &[pointer, STORAGE_CLASS_CROSS_WORKGROUP, uint]);
    emit_instruction(33, &[signature, void, pointer]); // OpTypeFunction
    emit_instruction(43, &[uint, three, 3]); // OpConstant
    emit_instruction(43, &[uint, one, 1]);
    emit_instruction(59, &[vector_pointer, ids_variable, STORAGE_CLASS_INPUT]); // OpVariable
    emit_instruction(54, &[void, probe, 0, signature]); // OpFunction
    emit_instruction(55, &[pointer, data]); // OpFunctionParameter
    emit_instruction(248, &[block]); // OpLabel
    emit_instruction(61, &[vector, ids, ids_variable]); // OpLoad
    emit_instruction(81, &[size, index, ids, 0]); // OpCompositeExtract
    emit_instruction(70, &[pointer, element, data, index]); // OpInBoundsPtrAccessChain
    emit_instruction(61, &[uint, value, element]); // OpLoad
    emit_instruction(132, &[uint, tripled, value, three]); // OpIMul
    emit_instruction(128, &[uint, result, tripled, one]); // OpIAdd
    emit_instruction(62, &[element, result]); // OpStore
    emit_instruction(253, &[]); // OpReturn
    emit_instruction(56, &[]); // OpFunctionEnd
    words
}
