#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#else
#pragma OPENCL EXTENSION cl_amd_fp64 : enable
#endif

// Single precision would lose the small term when added to 2^40. The conversions are signed,
// since Intel's 2022 CPU compiler aborts on unsigned ones, which is unrelated to fp64 support.
kernel void probe(global uint *data) {
    uint i = get_global_id(0);
    volatile double sum = 0x1p40 + 3.0 * (int)data[i];
    data[i] = (int)(sum - 0x1p40) + 1;
}
