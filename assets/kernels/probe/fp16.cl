#pragma OPENCL EXTENSION cl_khr_fp16 : enable

// Arithmetic in half precision, which represents these integers exactly.
kernel void probe(global uint *data) {
    uint i = get_global_id(0);
    half2 pair = (half2)(convert_half(data[i]), 1.0h);
    data[i] = convert_uint(pair.x * 3.0h + pair.y);
}
