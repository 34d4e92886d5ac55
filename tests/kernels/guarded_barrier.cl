kernel void trips(global int *out) {
    local int s[256];
    int l = get_local_id(0), n = get_local_size(0), sum = 0;
    s[l] = l;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = 0; i < 2 + l; i++) {
        sum += i;
        if (i < 1) { s[l] = sum + 3 * l; barrier(CLK_LOCAL_MEM_FENCE); }
    }
    out[get_global_id(0)] = sum + s[(l + 1) % n];
}
