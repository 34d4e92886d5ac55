// The host launches one work-item, which enqueues the child kernel.
kernel void probe(global uint *data, uint count) {
    enqueue_kernel(get_default_queue(), CLK_ENQUEUE_FLAGS_WAIT_KERNEL, ndrange_1D(count), ^{
        uint i = get_global_id(0);
        data[i] = 3 * data[i] + 1;
    });
}
