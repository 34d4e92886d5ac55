//! A thread's general-purpose registers, indexed by their DWARF numbers.

const REGISTER_COUNT: usize = 32;

/// The registers of one frame. Those that are unknown read as `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    pub program_counter: u64,
    values: [u64; REGISTER_COUNT],
    known_register_mask: u32,
}

impl Registers {
    pub const STACK_POINTER_REGISTER: u16 = if cfg!(target_arch = "x86_64") { 7 } else { 31 };
    pub const FRAME_POINTER_REGISTER: u16 = if cfg!(target_arch = "x86_64") { 6 } else { 29 };

    pub fn new(program_counter: u64, stack_pointer: u64) -> Self {
        let mut registers = Self {
            program_counter,
            ..Self::default()
        };
        registers.set_register(Self::STACK_POINTER_REGISTER, Some(stack_pointer));
        registers
    }

    /// `values` starts at DWARF register 0.
    pub fn from_values(program_counter: u64, values: &[u64]) -> Self {
        let mut registers = Self::new(program_counter, 0);
        for (register_number, &value) in (0..).zip(values) {
            registers.set_register(register_number, Some(value));
        }
        registers
    }

    pub fn get_register(&self, register_number: u16) -> Option<u64> {
        let value = *self.values.get(usize::from(register_number))?;
        (self.known_register_mask >> register_number & 1 == 1).then_some(value)
    }

    /// Ignores the numbers of vector and other special registers.
    pub fn set_register(&mut self, register_number: u16, value: Option<u64>) {
        if let Some(slot) = self.values.get_mut(usize::from(register_number)) {
            *slot = value.unwrap_or(0);
            self.known_register_mask &= !(1 << register_number);
            self.known_register_mask |= u32::from(value.is_some()) << register_number;
        }
    }

    pub fn stack_pointer(&self) -> u64 {
        self.values[usize::from(Self::STACK_POINTER_REGISTER)]
    }

    /// The program counter and then every register, for [`Self::from_values`].
    pub(in crate::os) fn to_words(self) -> [u64; REGISTER_COUNT + 1] {
        let mut words = [self.program_counter; REGISTER_COUNT + 1];
        words[1..].copy_from_slice(&self.values);
        words
    }

    /// Converts the `NT_PRSTATUS` register set. `None` for a 32-bit process, whose set is shorter,
    /// and on other architectures.
    pub(super) fn from_register_set(words: &[u64]) -> Option<Self> {
        if cfg!(target_arch = "x86_64") && words.len() == 27 {
            // Indices in `user_regs_struct`: rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8 to r15.
            let indices = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0];
            Some(Self::from_values(
                words[16],
                &indices.map(|index| words[index]),
            ))
        } else if cfg!(target_arch = "aarch64") && words.len() == 34 {
            Some(Self::from_values(words[32], &words[..32]))
        } else {
            None
        }
    }

    #[cfg(target_arch = "x86_64")]
    pub(in crate::os) fn from_signal_context(context: &libc::ucontext_t) -> Self {
        // The indices in `gregs` of the same registers as above.
        let indices = [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7];
        let get_value = |index: usize| context.uc_mcontext.gregs[index] as u64;
        Self::from_values(get_value(libc::REG_RIP as usize), &indices.map(get_value))
    }

    #[cfg(target_arch = "aarch64")]
    pub(in crate::os) fn from_signal_context(context: &libc::ucontext_t) -> Self {
        let mut registers = Self::from_values(context.uc_mcontext.pc, &context.uc_mcontext.regs);
        registers.set(Self::STACK_POINTER, Some(context.uc_mcontext.sp));
        registers
    }

    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    pub(in crate::os) fn from_signal_context(_: &libc::ucontext_t) -> Self {
        Self::default()
    }
}
