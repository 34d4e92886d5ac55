#if __OPENCL_C_VERSION__ == 200 || defined(__opencl_c_atomic_scope_all_devices)
#define ADD(counter, amount) \
    atomic_fetch_add_explicit((global atomic_uint *)(counter), amount, memory_order_relaxed, \
                              memory_scope_all_svm_devices)
#else
#define ADD(counter, amount) atomic_add(counter, amount)
#endif

// The host increments counters[0] concurrently. counters[1] counts how often the kernel observed
// a host increment.
kernel void probe(global uint *counters, uint count) {
    uint expected = ADD(counters, 0), overlap_count = 0;
    for (uint iteration = 0; iteration < count; iteration++) {
        uint actual = ADD(counters, 1);
        overlap_count += actual != expected;
        expected = actual + 1;
    }
    ADD(counters + 1, overlap_count);
}
