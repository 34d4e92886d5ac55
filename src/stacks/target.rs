//! Walks the stacks of one address space: a live process, or a crash dump.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::rc::Rc;
use std::sync::Arc;

use super::symbols::{CodeLocation, Symbolizer};
use super::{FunctionId, StackFrame, classify, heuristic, vtable};
use crate::os::CrashDump;
use crate::os::introspection::{MemoryMap, MemoryMapping, Registers, StackCopy, TargetProcess};

/// An 8 MiB stack holds at most this many frames.
const MAX_FRAME_COUNT: usize = 1 << 19;
/// Corrupted signal frames could form a cycle.
const MAX_SIGNAL_FRAME_COUNT: usize = 64;
/// Bounds the cache for a program that generates code continuously.
const MAX_LOCATION_COUNT: usize = 1 << 16;
const CHUNK_BYTES: usize = 16 << 10;

pub enum MemorySource {
    Process(TargetProcess),
    Dump(Arc<CrashDump>, MemoryMap),
}

impl MemorySource {
    pub fn memory_map(&self) -> &MemoryMap {
        match self {
            Self::Process(process) => &process.memory_map,
            Self::Dump(_, memory_map) => memory_map,
        }
    }

    pub fn read_memory(&self, address: u64, max_length: usize) -> Vec<u8> {
        match self {
            Self::Process(process) => process.read_memory(address, max_length),
            Self::Dump(dump, memory_map) => dump.read_memory(memory_map, address, max_length),
        }
    }

    pub fn open_mapped_file(&self, mapping: &MemoryMapping) -> Option<File> {
        match self {
            Self::Process(process) => process.open_mapped_file(mapping),
            Self::Dump(..) => mapping.open_file(),
        }
    }
}

/// Reads from a copy of the stack, and beyond it from the source.
pub struct MemoryReader<'a> {
    source: &'a MemorySource,
    stack_copy: &'a StackCopy,
    chunk_address: u64,
    chunk: Vec<u8>,
}

impl MemoryReader<'_> {
    pub fn read_word(&mut self, address: u64) -> Option<u64> {
        let get_word = |bytes: &[u8], start_address: u64| {
            let offset = usize::try_from(address.checked_sub(start_address)?).ok()?;
            Some(u64::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
        };
        get_word(&self.stack_copy.bytes, self.stack_copy.start_address)
            .or_else(|| get_word(&self.chunk, self.chunk_address))
            .or_else(|| {
                self.chunk_address = address;
                self.chunk = self.source.read_memory(address, CHUNK_BYTES);
                get_word(&self.chunk, address)
            })
    }

    pub fn read_bytes(&self, address: u64, max_length: usize) -> Vec<u8> {
        self.source.read_memory(address, max_length)
    }

    pub fn find_mapping(&self, address: u64) -> Option<&MemoryMapping> {
        self.source.memory_map().find_mapping(address)
    }

    pub fn is_executable(&self, address: u64) -> bool {
        self.source.memory_map().is_executable(address)
    }
}

pub struct AddressSpace {
    pub source: MemorySource,
    location_cache: HashMap<u64, Rc<CodeLocation>>,
    /// By call site and callee: the OpenCL function between the two, if any.
    api_frames: HashMap<(u64, FunctionId), Option<StackFrame>>,
    /// The callers and stripped callees that were checked for being a pass.
    visited_callees: HashSet<(FunctionId, FunctionId)>,
    /// Whether a walk has reached an address that the memory map does not have.
    pub is_map_stale: bool,
}

impl AddressSpace {
    pub fn new(source: MemorySource) -> Self {
        Self {
            source,
            location_cache: HashMap::new(),
            api_frames: HashMap::new(),
            visited_callees: HashSet::new(),
            is_map_stale: false,
        }
    }

    /// Keeps the cached locations unless code was mapped or unmapped.
    pub fn replace_source(&mut self, source: MemorySource) {
        let previous_code = self.source.memory_map().iter_executable_mappings();
        if previous_code.eq(source.memory_map().iter_executable_mappings()) {
            self.source = source;
            self.is_map_stale = false;
        } else {
            *self = Self::new(source);
        }
    }

    /// Returns the frames from the innermost to the outermost.
    pub fn walk_stack(
        &mut self,
        stack_copy: &StackCopy,
        symbolizer: &mut Symbolizer,
    ) -> Vec<StackFrame> {
        if self.location_cache.len() > MAX_LOCATION_COUNT {
            self.location_cache.clear();
        }
        let source = &self.source;
        let mut memory = MemoryReader {
            source,
            stack_copy,
            chunk_address: 0,
            chunk: Vec::new(),
        };
        let mut registers = stack_copy.registers;
        let mut frames: Vec<StackFrame> = Vec::new();
        let mut is_return_address = false;
        let mut callee_address = 0;
        let mut api_frame = None;
        let mut signal_frame_count = 0;
        self.is_map_stale |= stack_copy.bytes.is_empty();
        while frames.len() < MAX_FRAME_COUNT && signal_frame_count < MAX_SIGNAL_FRAME_COUNT {
            // A call can be the last instruction of its function.
            let address = registers.program_counter - u64::from(is_return_address);
            let location = (self.location_cache.entry(address))
                .or_insert_with(|| Rc::new(symbolizer.resolve_address(source, address)));
            let location = location.clone();
            if !location.is_mapped {
                self.is_map_stale = true;
                if is_return_address {
                    break;
                }
            }
            if let Some(&callee) = frames.last() {
                let caller = location.frame.function_id;
                let call = CallSite {
                    callee_id: callee.function_id,
                    function_address: symbolizer.find_start_address(callee, callee_address),
                    registers: &registers,
                };
                if !symbolizer.get_function(callee.function_id).is_named
                    && self.visited_callees.insert((caller, callee.function_id))
                {
                    resolve_stripped_pass_name(&call, caller, &mut memory, symbolizer);
                }
                if symbolizer.is_library_boundary(callee.function_id, caller) {
                    let entry = self.api_frames.entry((address, callee.function_id));
                    let frame =
                        entry.or_insert_with(|| find_api_frame(&call, &mut memory, symbolizer));
                    api_frame = frame.map(|frame| (frames.len(), frame)).or(api_frame);
                }
            }
            callee_address = address;
            let is_signal_frame = location.is_signal_frame();
            if is_signal_frame && matches!(source, MemorySource::Dump(..)) {
                // The frames so far are those of a driver's own crash handler.
                frames.clear();
                api_frame = None;
            } else {
                frames.push(location.frame);
            }
            let Some(caller) = find_caller(&location, address, registers, &mut memory) else {
                break;
            };
            let has_advanced = caller.stack_pointer() > registers.stack_pointer()
                || (!is_return_address && caller.stack_pointer() == registers.stack_pointer());
            if caller.program_counter == 0 || !(has_advanced || is_signal_frame) {
                break;
            }
            signal_frame_count += usize::from(is_signal_frame);
            is_return_address = !is_signal_frame;
            registers = caller;
        }
        // A call from a driver's own callee back into the driver is no API call.
        if let Some((index, frame)) = api_frame
            && (frames[index..].iter()).all(|outer| {
                symbolizer.is_library_boundary(frames[index - 1].function_id, outer.function_id)
            })
        {
            frames.insert(index, frame);
        }
        frames
    }
}

/// A call that is on the stack.
struct CallSite<'a> {
    callee_id: FunctionId,
    /// The callee's first instruction, in the address space.
    function_address: u64,
    /// The caller's.
    registers: &'a Registers,
}

fn resolve_stripped_pass_name(
    call: &CallSite,
    caller: FunctionId,
    memory: &mut MemoryReader,
    symbolizer: &mut Symbolizer,
) {
    if let Some(method) = classify::find_pass_method(&symbolizer.get_function(caller).name)
        && let Some(class) = vtable::find_class_name(call.function_address, call.registers, memory)
    {
        symbolizer.set_function_name(call.callee_id, &format!("{class}::{method}"));
    }
}

fn find_caller(
    location: &CodeLocation,
    address: u64,
    mut registers: Registers,
    memory: &mut MemoryReader,
) -> Option<Registers> {
    let Some((image, rule)) = &location.unwind_rule else {
        return heuristic::infer_caller_registers(&registers, memory);
    };
    if rule.needs_frame_pointer()
        && registers
            .get_register(Registers::FRAME_POINTER_REGISTER)
            .is_none()
    {
        let offset_in_function = location
            .frame
            .offset_bytes
            .checked_sub(rule.function_address)?;
        let frame_pointer = heuristic::infer_frame_pointer(
            &registers,
            address.checked_sub(offset_in_function)?,
            rule.count_saved_bytes(),
            memory,
        );
        registers.set_register(Registers::FRAME_POINTER_REGISTER, frame_pointer);
    }
    rule.unwind_frame(image, &registers, memory)
}

/// Most loaders jump to the driver, which leaves no frame with the API function's name.
fn find_api_frame(
    call: &CallSite,
    memory: &mut MemoryReader,
    symbolizer: &mut Symbolizer,
) -> Option<StackFrame> {
    let function = symbolizer.get_function(call.callee_id);
    if function.get_api_name().is_some() {
        return None;
    }
    let is_driver = (function.library.as_ref()).is_some_and(|library| library.is_driver);
    let offset = function.address;
    if let Some(address) = heuristic::find_imported_callee(memory, call.registers.program_counter)
        && memory.is_executable(address)
    {
        let frame = symbolizer.resolve_address(memory.source, address).frame;
        if symbolizer
            .get_function(frame.function_id)
            .get_api_name()
            .is_some()
        {
            return Some(frame);
        }
    }
    if !is_driver {
        return None;
    }
    let name = vtable::find_entry_name(call.function_address, call.registers, memory)?;
    let function = symbolizer.intern_entry_point(name, call.callee_id);
    Some(StackFrame {
        function_id: function,
        offset_bytes: offset,
    })
}
