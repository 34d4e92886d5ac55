//! A stub of NVML for a hot, throttled GPU. `NVML_FAULT` makes its initialization `hang` or
//! `crash`, removes its counters (`no-gpm`, `no-counters`), or adds another process (`busy`).

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Handle, block_forever, c_char, raise_segfault};

const NVML_ERROR_NOT_SUPPORTED: i32 = 3;
const NVML_ERROR_NOT_FOUND: i32 = 6;
const THERMAL_SLOWDOWN: u64 = 0x20;

unsafe fn write_output<T>(target: *mut T, value: T) -> i32 {
    unsafe { target.write(value) };
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit_v2() -> i32 {
    println!("\x1b[2JNVML output");
    match std::env::var("NVML_FAULT").as_deref() {
        Ok("hang") => block_forever(),
        Ok("crash") => raise_segfault(),
        _ => {}
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetHandleByPciBusId_v2(
    address: *const c_char,
    device: *mut Handle,
) -> i32 {
    unsafe {
        if std::ffi::CStr::from_ptr(address) == c"fffe:03:00.0" {
            write_output(device, device.cast())
        } else {
            NVML_ERROR_NOT_FOUND
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetUtilizationRates(_: Handle, rates: *mut [u32; 2]) -> i32 {
    unsafe { write_output(rates, [97, 40]) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetTemperature(_: Handle, _: u32, degrees: *mut u32) -> i32 {
    unsafe { write_output(degrees, 88) }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetPowerUsage(_: Handle, _: *mut u32) -> i32 {
    NVML_ERROR_NOT_SUPPORTED
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetCurrentClocksThrottleReasons(
    _: Handle,
    reasons: *mut u64,
) -> i32 {
    unsafe { write_output(reasons, THERMAL_SLOWDOWN) }
}

/// The counters see the launches of this process, since the stub is also its OpenCL driver.
static TOTAL_MILLIJOULES: AtomicU64 = AtomicU64::new(0);

/// A launch takes 1 J at a work-group size of 4, and 1 J more for each work-item of difference.
pub fn record_launch(local_size: usize) {
    TOTAL_MILLIJOULES.fetch_add(1000 * (1 + local_size.abs_diff(4) as u64), Relaxed);
}

fn has_nvml_fault(names: &[&str]) -> bool {
    std::env::var("NVML_FAULT").is_ok_and(|fault| names.contains(&fault.as_str()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetTotalEnergyConsumption(_: Handle, millijoules: *mut u64) -> i32 {
    if has_nvml_fault(&["no-counters"]) {
        return NVML_ERROR_NOT_SUPPORTED;
    }
    // The idle power: 1 mJ in each 100 ms.
    let idle_millijoules = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 / 100;
    unsafe {
        write_output(
            millijoules,
            TOTAL_MILLIJOULES.load(Relaxed) + idle_millijoules,
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlGpmQueryDeviceSupport(_: Handle, support: *mut [u32; 2]) -> i32 {
    let is_supported = !has_nvml_fault(&["no-gpm", "no-counters"]);
    unsafe { write_output(support, [1, is_supported.into()]) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlGpmSampleAlloc(sample: *mut *mut u64) -> i32 {
    unsafe { write_output(sample, Box::into_raw(Box::new(0))) }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlGpmSampleFree(_: Box<u64>) -> i32 {
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlGpmSampleGet(_: Handle, sample: *mut u64) -> i32 {
    unsafe { write_output(sample, TOTAL_MILLIJOULES.load(Relaxed)) }
}

#[repr(C)]
struct GpmMetric {
    metric_id: u32,
    status: i32,
    percentage: f64,
    names: [Handle; 3],
}

#[repr(C)]
struct GpmRequest {
    version: u32,
    metric_count: u32,
    samples: [&'static u64; 2],
    metrics: [GpmMetric; 98],
}

/// During launches the SMs and the FP32 pipe are saturated, and the tensor pipe has no counter.
#[unsafe(no_mangle)]
extern "C" fn nvmlGpmMetricsGet(request: &mut GpmRequest) -> i32 {
    const GRAPHICS_UTIL: u32 = 1;
    const SM_UTIL: u32 = 2;
    const ANY_TENSOR_UTIL: u32 = 5;
    const FP32_UTIL: u32 = 12;
    let has_launches = request.samples[0] != request.samples[1];
    for metric in &mut request.metrics[..request.metric_count as usize] {
        match metric.metric_id {
            GRAPHICS_UTIL | SM_UTIL | FP32_UTIL if has_launches => metric.percentage = 100.0,
            GRAPHICS_UTIL if has_nvml_fault(&["busy"]) => metric.percentage = 40.0,
            ANY_TENSOR_UTIL => metric.status = NVML_ERROR_NOT_SUPPORTED,
            _ => {}
        }
    }
    0
}
