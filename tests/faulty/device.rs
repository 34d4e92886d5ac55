//! Faults in platform and device properties, sub-devices and SVM.

use std::ptr::null_mut;

use super::{
    GetInfo, Handle, block_forever, get_original_function, has_fault, index, raise_segfault,
    write_info,
};

const CL_PLATFORM_NAME: u32 = 0x0902;
const CL_DEVICE_TYPE: u32 = 0x1000;
const CL_DEVICE_MAX_CLOCK_FREQUENCY: u32 = 0x100C;
const CL_DEVICE_MAX_SAMPLERS: u32 = 0x1018;
const CL_DEVICE_GLOBAL_MEM_CACHE_SIZE: u32 = 0x101E;
const CL_DEVICE_NAME: u32 = 0x102B;
const CL_DRIVER_VERSION: u32 = 0x102D;
const CL_DEVICE_VERSION: u32 = 0x102F;
const CL_DEVICE_EXTENSIONS: u32 = 0x1030;
const CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT: u32 = 0x103A;
const CL_DEVICE_PARENT_DEVICE: u32 = 0x1042;
const CL_DEVICE_SVM_CAPABILITIES: u32 = 0x1053;
const CL_DEVICE_PARTITION_TYPES_EXT: u32 = 0x4055;
const CL_DEVICE_AFFINITY_DOMAINS_EXT: u32 = 0x4056;
const CL_DEVICE_PCI_BUS_INFO_KHR: u32 = 0x410F;

const CL_DEVICE_TYPE_GPU: u64 = 4;
const CL_DEVICE_PARTITION_EQUALLY: u64 = 0x1086;
const CL_DEVICE_PARTITION_BY_COUNTS: u64 = 0x1087;
const EQUALLY_EXT: u64 = 0x4050;
const BY_COUNTS_EXT: u64 = 0x4051;
const BY_AFFINITY_EXT: u64 = 0x4053;
const L3_CACHE_DOMAIN_EXT: u64 = 0x3;
const NUMA_DOMAIN_EXT: u64 = 0x10;

const CL_INVALID_VALUE: i32 = -30;
const CL_DEVICE_PARTITION_FAILED_EXT: i32 = -1057;

pub unsafe extern "C" fn get_platform_info(
    platform: Handle,
    name: u32,
    capacity: usize,
    value: Handle,
    size: *mut usize,
) -> i32 {
    unsafe {
        match name {
            CL_PLATFORM_NAME if has_fault("nvidia") => write_info(b"NVIDIA CUDA\0", value, size),
            CL_PLATFORM_NAME => write_info(b"Faulty\0", value, size),
            _ => get_original_function::<GetInfo>(index::PLATFORM_INFO)(
                platform, name, capacity, value, size,
            ),
        }
    }
}

/// The bytes that replace PoCL's value of the device property `name`.
fn get_property_override(name: u32) -> Option<Vec<u8>> {
    let is_invalid = has_fault("nonsense");
    Some(match name {
        CL_DRIVER_VERSION => b"1.0\0".into(),
        CL_DEVICE_NAME if is_invalid => "escape\x1b[2J\u{9b}name\0".into(),
        CL_DEVICE_MAX_CLOCK_FREQUENCY if is_invalid => 0u32.to_ne_bytes().into(),
        CL_DEVICE_GLOBAL_MEM_CACHE_SIZE if is_invalid => vec![1, 2, 3],
        CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT if has_fault("lanes-4") => 4u32.to_ne_bytes().into(),
        CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT if has_fault("lanes-8") => 8u32.to_ne_bytes().into(),
        CL_DEVICE_VERSION if has_fault("old-with-ext") => b"OpenCL 1.2\0".into(),
        CL_DEVICE_SVM_CAPABILITIES if has_fault("new-without-svm") => 0u64.to_ne_bytes().into(),
        CL_DEVICE_EXTENSIONS if has_fault("old-with-ext") || has_fault("new-without-svm") => {
            b"cl_ext_device_fission\0".into()
        }
        CL_DEVICE_PARTITION_TYPES_EXT => [EQUALLY_EXT, BY_COUNTS_EXT, BY_AFFINITY_EXT]
            .map(u64::to_ne_bytes)
            .concat(),
        CL_DEVICE_AFFINITY_DOMAINS_EXT => [NUMA_DOMAIN_EXT, L3_CACHE_DOMAIN_EXT]
            .map(u64::to_ne_bytes)
            .concat(),
        CL_DEVICE_EXTENSIONS if has_fault("nvidia") => b"cl_khr_pci_bus_info\0".into(),
        CL_DEVICE_PCI_BUS_INFO_KHR => [0xfffe, 3, 0, 0].map(u32::to_ne_bytes).concat(),
        CL_DEVICE_TYPE if has_fault("gpu") || has_fault("nvidia") => {
            CL_DEVICE_TYPE_GPU.to_ne_bytes().into()
        }
        _ => return None,
    })
}

pub unsafe extern "C" fn get_device_info(
    device: Handle,
    name: u32,
    capacity: usize,
    value: Handle,
    size: *mut usize,
) -> i32 {
    if name == CL_DEVICE_MAX_SAMPLERS && has_fault("nonsense") {
        return CL_INVALID_VALUE;
    }
    unsafe {
        match get_property_override(name) {
            Some(bytes) => write_info(&bytes, value, size),
            None => get_original_function::<GetInfo>(index::DEVICE_INFO)(
                device, name, capacity, value, size,
            ),
        }
    }
}

/// With `unconfined-sub-devices`, a sub-device's work runs on its parent.
unsafe fn get_executing_device(device: Handle) -> Handle {
    let mut parent: Handle = null_mut();
    if has_fault("unconfined-sub-devices") {
        unsafe {
            get_original_function::<GetInfo>(index::DEVICE_INFO)(
                device,
                CL_DEVICE_PARENT_DEVICE,
                size_of::<Handle>(),
                (&raw mut parent).cast(),
                null_mut(),
            )
        };
    }
    if parent.is_null() { device } else { parent }
}

pub unsafe extern "C" fn create_context(
    properties: Handle,
    device_count: u32,
    devices: *const Handle,
    callback: Handle,
    user_data: Handle,
    status: Handle,
) -> Handle {
    type CreateContext =
        unsafe extern "C" fn(Handle, u32, *const Handle, Handle, Handle, Handle) -> Handle;
    unsafe {
        let devices: Vec<Handle> = (0..device_count as usize)
            .map(|device_index| get_executing_device(*devices.add(device_index)))
            .collect();
        let original = get_original_function::<CreateContext>(index::CREATE_CONTEXT);
        original(
            properties,
            device_count,
            devices.as_ptr(),
            callback,
            user_data,
            status,
        )
    }
}

pub unsafe extern "C" fn create_queue(
    context: Handle,
    device: Handle,
    properties: u64,
    status: Handle,
) -> Handle {
    type CreateQueue = unsafe extern "C" fn(Handle, Handle, u64, Handle) -> Handle;
    unsafe {
        let original = get_original_function::<CreateQueue>(index::CREATE_COMMAND_QUEUE);
        original(context, get_executing_device(device), properties, status)
    }
}

/// `clCreateSubDevicesEXT` in terms of the core call. Only the L3 cache domain can be partitioned.
pub unsafe extern "C" fn create_sub_devices_ext(
    device: Handle,
    properties: *const [u64; 3],
    capacity: u32,
    sub_devices: Handle,
    count: *mut u32,
) -> i32 {
    type CreateSubDevices = unsafe extern "C" fn(Handle, *const u64, u32, Handle, *mut u32) -> i32;
    let core_properties = match unsafe { *properties } {
        _ if has_fault("new-without-svm") => return CL_DEVICE_PARTITION_FAILED_EXT,
        [EQUALLY_EXT, unit_count, 0] => [CL_DEVICE_PARTITION_EQUALLY, unit_count, 0, 0, 0],
        [BY_COUNTS_EXT, first, second] => [CL_DEVICE_PARTITION_BY_COUNTS, first, second, 0, 0],
        [BY_AFFINITY_EXT, L3_CACHE_DOMAIN_EXT, 0] => [CL_DEVICE_PARTITION_BY_COUNTS, 1, 0, 0, 0],
        _ => return CL_DEVICE_PARTITION_FAILED_EXT,
    };
    unsafe {
        let original = get_original_function::<CreateSubDevices>(index::CREATE_SUB_DEVICES);
        original(
            device,
            core_properties.as_ptr(),
            capacity,
            sub_devices,
            count,
        )
    }
}

pub unsafe extern "C" fn allocate_svm(
    context: Handle,
    flags: u64,
    size: usize,
    alignment: u32,
) -> Handle {
    type SvmAlloc = unsafe extern "C" fn(Handle, u64, usize, u32) -> Handle;
    const FINE_GRAIN: u64 = 1 << 10;
    const ATOMICS: u64 = 1 << 11;
    match flags & (FINE_GRAIN | ATOMICS) {
        FINE_GRAIN if has_fault("fine-svm-crash") => raise_segfault(),
        FINE_GRAIN if has_fault("fine-svm-hang") => block_forever(),
        _ => {}
    }
    unsafe { get_original_function::<SvmAlloc>(index::SVM_ALLOC)(context, flags, size, alignment) }
}
