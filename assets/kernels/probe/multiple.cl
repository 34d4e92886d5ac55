// A minimal kernel, to query the preferred work-group size multiple and to warm up a compiler.
kernel void probe(global float *values) { values[get_global_id(0)] += 1.0f; }
