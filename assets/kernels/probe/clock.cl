// A chain of dependent steps, which the compiler cannot shorten.
kernel void probe(global uint *data, uint step_count) {
    uint state = data[0] | 1;
    for (uint step = 0; step < step_count; step++) {
        state ^= state << 13;
        state ^= state >> 17;
        state ^= state << 5;
    }
    data[0] = state;
}
