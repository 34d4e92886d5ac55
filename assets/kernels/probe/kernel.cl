// The trivial kernel. Each probe that needs only a buffer writes 3 * i + 1 to element i.
kernel void probe(global uint *data) {
    uint i = get_global_id(0);
    data[i] = 3 * data[i] + 1;
}
