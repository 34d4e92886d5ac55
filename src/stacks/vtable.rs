//! Names a stripped function by the table through which it was called: a driver's ICD dispatch
//! table, or the virtual table of an LLVM pass.
//!
//! The object of the call starts with a pointer to that table, and its address is nearly always
//! still in a register or on the stack.

use std::ffi::CStr;

use indexmap::IndexSet;

use super::target::MemoryReader;
use crate::os::introspection::Registers;

/// The members of `cl_icd_dispatch`, without their prefix.
const DISPATCH_ENTRY_NAMES: &str = "\
    GetPlatformIDs GetPlatformInfo GetDeviceIDs GetDeviceInfo CreateContext \
    CreateContextFromType RetainContext ReleaseContext GetContextInfo CreateCommandQueue \
    RetainCommandQueue ReleaseCommandQueue GetCommandQueueInfo SetCommandQueueProperty \
    CreateBuffer CreateImage2D CreateImage3D RetainMemObject ReleaseMemObject \
    GetSupportedImageFormats GetMemObjectInfo GetImageInfo CreateSampler RetainSampler \
    ReleaseSampler GetSamplerInfo CreateProgramWithSource CreateProgramWithBinary RetainProgram \
    ReleaseProgram BuildProgram UnloadCompiler GetProgramInfo GetProgramBuildInfo CreateKernel \
    CreateKernelsInProgram RetainKernel ReleaseKernel SetKernelArg GetKernelInfo \
    GetKernelWorkGroupInfo WaitForEvents GetEventInfo RetainEvent ReleaseEvent \
    GetEventProfilingInfo Flush Finish EnqueueReadBuffer EnqueueWriteBuffer EnqueueCopyBuffer \
    EnqueueReadImage EnqueueWriteImage EnqueueCopyImage EnqueueCopyImageToBuffer \
    EnqueueCopyBufferToImage EnqueueMapBuffer EnqueueMapImage EnqueueUnmapMemObject \
    EnqueueNDRangeKernel EnqueueTask EnqueueNativeKernel EnqueueMarker EnqueueWaitForEvents \
    EnqueueBarrier GetExtensionFunctionAddress CreateFromGLBuffer CreateFromGLTexture2D \
    CreateFromGLTexture3D CreateFromGLRenderbuffer GetGLObjectInfo GetGLTextureInfo \
    EnqueueAcquireGLObjects EnqueueReleaseGLObjects GetGLContextInfoKHR GetDeviceIDsFromD3D10KHR \
    CreateFromD3D10BufferKHR CreateFromD3D10Texture2DKHR CreateFromD3D10Texture3DKHR \
    EnqueueAcquireD3D10ObjectsKHR EnqueueReleaseD3D10ObjectsKHR SetEventCallback CreateSubBuffer \
    SetMemObjectDestructorCallback CreateUserEvent SetUserEventStatus EnqueueReadBufferRect \
    EnqueueWriteBufferRect EnqueueCopyBufferRect CreateSubDevicesEXT RetainDeviceEXT \
    ReleaseDeviceEXT CreateEventFromGLsyncKHR CreateSubDevices RetainDevice ReleaseDevice \
    CreateImage CreateProgramWithBuiltInKernels CompileProgram LinkProgram \
    UnloadPlatformCompiler GetKernelArgInfo EnqueueFillBuffer EnqueueFillImage \
    EnqueueMigrateMemObjects EnqueueMarkerWithWaitList EnqueueBarrierWithWaitList \
    GetExtensionFunctionAddressForPlatform CreateFromGLTexture GetDeviceIDsFromD3D11KHR \
    CreateFromD3D11BufferKHR CreateFromD3D11Texture2DKHR CreateFromD3D11Texture3DKHR \
    CreateFromDX9MediaSurfaceKHR EnqueueAcquireD3D11ObjectsKHR EnqueueReleaseD3D11ObjectsKHR \
    GetDeviceIDsFromDX9MediaAdapterKHR EnqueueAcquireDX9MediaSurfacesKHR \
    EnqueueReleaseDX9MediaSurfacesKHR CreateFromEGLImageKHR EnqueueAcquireEGLObjectsKHR \
    EnqueueReleaseEGLObjectsKHR CreateEventFromEGLSyncKHR CreateCommandQueueWithProperties \
    CreatePipe GetPipeInfo SVMAlloc SVMFree EnqueueSVMFree EnqueueSVMMemcpy EnqueueSVMMemFill \
    EnqueueSVMMap EnqueueSVMUnmap CreateSamplerWithProperties SetKernelArgSVMPointer \
    SetKernelExecInfo GetKernelSubGroupInfoKHR CloneKernel CreateProgramWithIL \
    EnqueueSVMMigrateMem GetDeviceAndHostTimer GetHostTimer GetKernelSubGroupInfo \
    SetDefaultDeviceCommandQueue SetProgramReleaseCallback SetProgramSpecializationConstant \
    CreateBufferWithProperties CreateImageWithProperties SetContextDestructorCallback";
const MAX_TABLE_BYTES: usize = 8 * 149;
/// A driver implements nearly all of OpenCL 1.0, whose entries come first.
const CORE_ENTRY_COUNT: usize = 65;
const MAX_MISSING_ENTRY_COUNT: usize = 4;
/// How much of an entry point is searched for a tail call.
const MAX_ENTRY_BYTES: u64 = 256;
const JMP_OPCODE: u8 = 0xe9;
const MAX_TYPE_NAME_BYTES: usize = 1024;
/// The stack that is searched for objects, below and above the caller's stack pointer.
const CALLEE_SCAN_BYTES: u64 = 4096;
const CALLER_SCAN_BYTES: u64 = 512;

/// The pointers at the address that an object starts with.
struct FunctionTable {
    address: u64,
    entries: Vec<u64>,
}

fn read_pointer(memory: &MemoryReader, address: u64) -> Option<u64> {
    Some(u64::from_ne_bytes(
        memory.read_bytes(address, 8).try_into().ok()?,
    ))
}

/// `caller` has the registers of the frame that made the call.
fn find_function_tables<'a>(
    caller: &Registers,
    memory: &'a mut MemoryReader,
) -> impl Iterator<Item = FunctionTable> + 'a {
    let stack_pointer = caller.stack_pointer();
    let addresses = stack_pointer.saturating_sub(CALLEE_SCAN_BYTES)
        ..stack_pointer.saturating_add(CALLER_SCAN_BYTES);
    let mut objects: IndexSet<u64> = (0..32)
        .filter_map(|number| caller.get_register(number))
        .collect();
    objects.extend(
        addresses
            .step_by(8)
            .filter_map(|address| memory.read_word(address)),
    );
    objects.into_iter().filter_map(move |object| {
        let address = read_pointer(memory, object)?;
        let bytes = memory.read_bytes(address, MAX_TABLE_BYTES);
        let entries = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes));
        Some(FunctionTable { address, entries })
    })
}

/// The OpenCL function that the function at `function_address` implements.
pub fn find_entry_name(
    function_address: u64,
    caller: &Registers,
    memory: &mut MemoryReader,
) -> Option<String> {
    let code = memory.find_mapping(function_address)?.address_range.clone();
    let table = find_function_tables(caller, memory).find(|table| {
        let Some(entries) = table.entries.get(..CORE_ENTRY_COUNT) else {
            return false;
        };
        let mut missing = entries.iter().filter(|entry| !code.contains(entry));
        missing.clone().count() <= MAX_MISSING_ENTRY_COUNT && missing.all(|entry| *entry == 0)
    })?;
    let index = (table.entries.iter())
        .position(|&entry| entry == function_address)
        .or_else(|| {
            let read_code = |address, length| memory.read_bytes(address, length);
            find_tail_caller(&table.entries, function_address, read_code)
        })?;
    Some(format!("cl{}", DISPATCH_ENTRY_NAMES.split(' ').nth(index)?))
}

/// The index of the only entry whose x86-64 code jumps to `function_address`.
fn find_tail_caller(
    entries: &[u64],
    function_address: u64,
    read_code: impl Fn(u64, usize) -> Vec<u8>,
) -> Option<usize> {
    let has_jump = |start: u64| {
        let next_entry = entries.iter().filter(|&&entry| entry > start).min();
        let length = next_entry.map_or(MAX_ENTRY_BYTES, |next| (next - start).min(MAX_ENTRY_BYTES));
        let code = read_code(start, length as usize);
        (5..).zip(code.array_windows()).any(
            |(end, &[opcode, displacement @ ..]): (u64, &[u8; 5])| {
                let target = start
                    .wrapping_add(end)
                    .wrapping_add_signed(i32::from_le_bytes(displacement).into());
                opcode == JMP_OPCODE && target == function_address
            },
        )
    };
    let mut indices = (0..entries.len()).filter(|&index| has_jump(entries[index]));
    let index = indices.next()?;
    indices.next().is_none().then_some(index)
}

/// The class that has the virtual method at `function_address`, from its run-time type information.
/// See "Virtual Table Layout" in the Itanium C++ ABI.
pub fn find_class_name(
    function_address: u64,
    caller: &Registers,
    memory: &mut MemoryReader,
) -> Option<String> {
    let tables = Vec::from_iter(find_function_tables(caller, memory));
    tables.into_iter().find_map(|table| {
        let index = table
            .entries
            .iter()
            .position(|&entry| entry == function_address)?;
        // Otherwise the function is in a later class's table.
        let preceding = &table.entries[..index];
        if !preceding.iter().all(|&entry| memory.is_executable(entry)) {
            return None;
        }
        let type_info = read_pointer(memory, table.address.checked_sub(8)?)?;
        let name_address = read_pointer(memory, type_info.checked_add(8)?)?;
        let bytes = memory.read_bytes(name_address, MAX_TYPE_NAME_BYTES);
        let name = CStr::from_bytes_until_nul(&bytes).ok()?.to_str().ok()?;
        // GCC marks the names of local types with an asterisk.
        let symbol = format!("_ZTS{}", name.trim_start_matches('*'));
        let description = cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok()?;
        Some(description.strip_prefix("typeinfo name for ")?.into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_only_entry_with_a_tail_call() {
        // The entries at 0 and 5 jump to 0x40, and the one at 10 to 0x50.
        let code = b"\xe9\x3b\0\0\0\xe9\x36\0\0\0\x90\xe9\x40\0\0\0";
        let read_code =
            |start, length| Vec::from_iter(code.iter().copied().skip(start as usize).take(length));
        let find_index = |address| find_tail_caller(&[10, 0, 5], address, read_code);
        assert_eq!([0x50, 0x40, 0x60].map(find_index), [Some(0), None, None]);
    }

    #[test]
    fn names_follow_the_dispatch_table() {
        let names = Vec::from_iter(DISPATCH_ENTRY_NAMES.split(' '));
        assert_eq!(names.len() * 8, MAX_TABLE_BYTES);
        assert_eq!(
            [1, 30, 47, 59].map(|index| names[index]),
            [
                "GetPlatformInfo",
                "BuildProgram",
                "Finish",
                "EnqueueNDRangeKernel"
            ]
        );
    }
}
