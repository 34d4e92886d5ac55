//! Classifies an AMD GPU instruction from its text.

use crate::inspect::classify_by_prefix;
use crate::inspect::model::InstructionClass::{self, *};
use crate::inspect::model::{ControlFlow, Instruction, MemorySpace, NotableOperation};

const CLASS_PREFIXES: [(InstructionClass, &str); 8] = [
    (Branch, "s_branch s_cbranch s_setpc s_endpgm"),
    (Call, "s_swappc s_call"),
    (Barrier, "s_barrier"),
    (
        Other,
        "s_wait s_nop s_delay s_clause s_sendmsg s_set s_code_end s_inst_ s_sleep s_denorm s_round v_nop \
             buffer_gl buffer_wb buffer_inv global_wb global_inv (",
    ),
    (Matrix, "v_mfma v_smfmac v_wmma v_swmmac"),
    (
        Shuffle,
        "ds_bpermute ds_permute ds_swizzle v_permlane v_readlane v_readfirstlane v_writelane",
    ),
    (Divide, "v_rcp v_rsq v_sqrt v_sin v_cos v_exp v_log v_s_"),
    (
        Move,
        "v_mov s_mov s_cmov v_cndmask s_cselect v_accvgpr v_swap v_dual_mov v_dual_cndmask s_getpc",
    ),
];

/// With `has_spills`, scratch memory at a constant address counts as a spill slot. An array that
/// is in memory has a variable index.
pub fn classify_instruction(text: String, has_spills: bool) -> Instruction {
    let mnemonic = text.split(' ').next().unwrap_or_default();
    let parts = Vec::from_iter(mnemonic.split('_'));
    let has_part = |prefixes: &[&str]| {
        parts
            .iter()
            .any(|part| prefixes.iter().any(|prefix| part.starts_with(prefix)))
    };
    let float_bits = [("f64", 64), ("f32", 32), ("f16", 16), ("bf16", 16)]
        .into_iter()
        .find_map(|(name, bits)| parts.contains(&name).then_some(bits));
    let is_memory_access = matches!(
        parts[0],
        "global" | "flat" | "image" | "buffer" | "tbuffer" | "scratch" | "ds"
    );
    let class = classify_by_prefix(&CLASS_PREFIXES, mnemonic).unwrap_or(match float_bits {
        _ if has_part(&["atomic"]) => Atomic,
        _ if has_part(&["load", "read", "sample", "gather"]) => Load,
        _ if has_part(&["store", "write"]) => Store,
        _ if parts[0] == "ds" => Atomic,
        _ if is_memory_access => Other,
        Some(_) => Float,
        None => Integer,
    });
    let get_scratch_space = |has_variable_address: bool| match has_spills && !has_variable_address {
        true => MemorySpace::Spill,
        false => MemorySpace::Private,
    };
    let memory_space = matches!(class, Load | Store | Atomic).then(|| match parts[0] {
        "ds" => MemorySpace::Local,
        "s" => MemorySpace::Constant,
        // The address is a store's first operand, and a load's second.
        "scratch" => {
            get_scratch_space(text.split(' ').nth(1 + usize::from(class == Load)) != Some("off,"))
        }
        // OpenCL C kernels use other buffers only through images.
        "buffer" if !has_part(&["format"]) => get_scratch_space(text.contains("offen")),
        _ => MemorySpace::Global,
    });
    let operation = [
        ("v_rcp_iflag", NotableOperation::IntegerDivide),
        ("v_cvt_f64_f32", NotableOperation::FloatToDouble),
        ("v_cvt_f32_f64", NotableOperation::DoubleToFloat),
    ];
    let control_flow = match parts.get(1).copied().filter(|_| class == Branch) {
        None => ControlFlow::Next,
        Some("branch") => ControlFlow::Jump(0),
        Some("cbranch") => ControlFlow::ConditionalJump(0),
        Some(_) => ControlFlow::Return,
    };
    Instruction {
        class,
        operation: operation
            .into_iter()
            .find_map(|(prefix, operation)| mnemonic.starts_with(prefix).then_some(operation)),
        element_bits: float_bits.unwrap_or(0),
        memory_space,
        control_flow,
        text,
        ..Instruction::default()
    }
}

#[cfg(test)]
mod tests {
    use MemorySpace::{Constant, Global, Local, Private, Spill};

    use super::*;

    #[test]
    fn classifies_operations_and_memory_spaces() {
        for (text, class, memory_space) in [
            (
                "v_dual_fmac_f32 v1, v2, v3 :: v_dual_mov_b32 v4, v5",
                Float,
                None,
            ),
            ("v_readfirstlane_b32 s0, v1", Shuffle, None),
            ("v_add_co_u32 v0, vcc_lo, s0, v0", Integer, None),
            ("s_load_b64 s[0:1], s[0:1], 0x18", Load, Some(Constant)),
            ("global_atomic_add_f32 v0, v1, s[2:3]", Atomic, Some(Global)),
            ("ds_write2_b32 v0, v1, v2", Store, Some(Local)),
            ("ds_add_rtn_u32 v0, v1, v2", Atomic, Some(Local)),
            (
                "scratch_store_b64 off, v[2:3], off offset:3960",
                Store,
                Some(Spill),
            ),
            ("scratch_load_b32 v0, v1, off", Load, Some(Private)),
            (
                "buffer_load_dword v2, off, s[0:3], 0 offset:2936",
                Load,
                Some(Spill),
            ),
            (
                "buffer_store_dword v18, v1, s[0:3], 0 offen",
                Store,
                Some(Private),
            ),
            ("s_wait_loadcnt 0x0", Other, None),
            ("", Integer, None),
        ] {
            let instruction = classify_instruction(text.into(), true);
            assert_eq!(
                (instruction.class, instruction.memory_space),
                (class, memory_space),
                "{text}"
            );
        }
    }
}
