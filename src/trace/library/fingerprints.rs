//! Hashes each build's sources and options, which identifies it in another run of the program.
//!
//! Specs store the hash, so its definition must not change.

use super::call::{HookedCall, borrow_c_string, borrow_slice, read_c_string};
use super::state::ProcessState;
use super::wire::{BuildStep, NO_FINGERPRINT, ProgramOrigin};

const FNV_OFFSET_BASIS: u64 = 0xCBF2_9CE4_8422_2325;
const FNV_PRIME: u64 = 0x100_0000_01B3;
/// pyopencl appends a declaration with this prefix and a random suffix to each source.
const PYOPENCL_NONCE: &[u8] = b"\n\n__constant int pyopencl_defeat_cache_";

#[derive(Clone, Default)]
pub struct ProgramIdentity {
    /// [`NO_FINGERPRINT`] for a binary.
    content_hash: u64,
    pub has_spirv: bool,
    /// Of the latest build.
    pub fingerprint: u64,
    pub options: String,
}

/// FNV-1a, over the length and then the bytes.
fn hash_field(hash: u64, bytes: &[u8]) -> u64 {
    let length = (bytes.len() as u64).to_le_bytes();
    (length.iter().chain(bytes)).fold(hash, |hash, byte| {
        (hash ^ u64::from(*byte)).wrapping_mul(FNV_PRIME)
    })
}

impl ProgramIdentity {
    pub fn new(origin: ProgramOrigin, content: &[u8]) -> Self {
        let content_hash = match origin {
            ProgramOrigin::Source => {
                let mut windows = content.windows(PYOPENCL_NONCE.len());
                let nonce_offset = windows.rposition(|window| window == PYOPENCL_NONCE);
                hash_field(
                    FNV_OFFSET_BASIS,
                    &content[..nonce_offset.unwrap_or(content.len())],
                )
            }
            ProgramOrigin::SpirV => hash_field(FNV_OFFSET_BASIS, content),
            _ => NO_FINGERPRINT,
        };
        Self {
            content_hash,
            has_spirv: origin == ProgramOrigin::SpirV,
            ..Self::default()
        }
    }

    /// Some drivers count constants as program-scope variables, and OpenCL C 1.x has no others.
    pub fn may_have_variables(&self) -> bool {
        let mut flags = self.options.split_whitespace();
        self.has_spirv
            || flags.any(|flag| flag.starts_with("-cl-std=") && !flag.starts_with("-cl-std=CL1"))
    }
}

impl ProcessState {
    pub fn get_fingerprint(&self, program: usize) -> u64 {
        (self.program_identities.get(&program)).map_or(NO_FINGERPRINT, |found| found.fingerprint)
    }
}

/// Records the build, compile or link `call` as the latest of `program`.
pub unsafe fn record_build(call: &HookedCall, step: BuildStep, program: usize) {
    let borrow_handles = |index: usize| -> &[usize] {
        unsafe { borrow_slice(call.arguments[index], call.get_u32_argument(4)) }
    };
    let options = unsafe { read_c_string(call.arguments[3]) };
    let mut hash = hash_field(FNV_OFFSET_BASIS, options.trim().as_bytes());
    let identities = &mut call.process.lock_state().program_identities;
    let get_identity = |handle: &usize| identities.get(handle).cloned().unwrap_or_default();
    let mut identity = ProgramIdentity::default();
    let mut input_hashes = Vec::new();
    if step == BuildStep::Link {
        for input in borrow_handles(5).iter().map(get_identity) {
            identity.has_spirv |= input.has_spirv;
            input_hashes.push(input.fingerprint);
            identity.options += &format!("{} ", input.options);
        }
    } else {
        identity = ProgramIdentity {
            fingerprint: NO_FINGERPRINT,
            options: String::new(),
            ..get_identity(&program)
        };
        input_hashes.push(identity.content_hash);
    }
    if step == BuildStep::Compile {
        for (header, name) in borrow_handles(5).iter().zip(borrow_handles(6)) {
            input_hashes.push(get_identity(header).content_hash);
            hash = hash_field(hash, unsafe { borrow_c_string(*name) });
        }
    }
    identity.options += &options;
    if !input_hashes.contains(&NO_FINGERPRINT) {
        identity.fingerprint =
            (input_hashes.iter()).fold(hash, |hash, input| hash_field(hash, &input.to_le_bytes()));
    }
    identities.insert(program, identity);
}
