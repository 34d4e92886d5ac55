//! NVIDIA's tensor core instructions, which kernels reach through inline PTX.

use std::fmt;

use crate::opencl::Capabilities;

const AMPERE_COMPUTE_CAPABILITY: (u32, u32) = (8, 0);
const HOPPER_COMPUTE_CAPABILITY: (u32, u32) = (9, 0);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TensorInstruction {
    /// Four warps multiply asynchronously, with one operand in local memory. Requires Hopper.
    Wgmma,
    /// Each warp multiplies from its registers. Requires Ampere or later.
    Mma,
}

impl TensorInstruction {
    pub const ALL: [Self; 2] = [Self::Wgmma, Self::Mma];

    pub fn is_supported(self, capabilities: &Capabilities) -> bool {
        capabilities
            .nvidia_compute_capability
            .is_some_and(|architecture| match self {
                Self::Wgmma => architecture == HOPPER_COMPUTE_CAPABILITY,
                Self::Mma => architecture >= AMPERE_COMPUTE_CAPABILITY,
            })
    }
}

impl fmt::Display for TensorInstruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Wgmma => "wgmma",
            Self::Mma => "mma",
        })
    }
}

/// Uncomments the instructions that kernels wrap in `HOPPER`, and sets the target to `sm_90a`.
///
/// With one work-group per compute unit, the assembler gives a kernel that uses `setmaxnreg` every
/// register.
pub fn enable_hopper_instructions(ptx: &str) -> String {
    ptx.replace("//sm_90a ", "")
        .replacen(".target sm_90,", ".target sm_90a,", 1)
        .replace(".reqntid ", ".minnctapersm 1\n.reqntid ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patch_enables_hopper_instructions_and_target() {
        let ptx = ".target sm_90, texmode_independent\n.reqntid 512, 1, 1\n//sm_90a wgmma.fence;";
        assert_eq!(
            enable_hopper_instructions(ptx),
            ".target sm_90a, texmode_independent\n.minnctapersm 1\n.reqntid 512, 1, 1\nwgmma.fence;"
        );
    }
}
