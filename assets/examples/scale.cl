// y = a * x + y, with WIDTH elements per work-item.

kernel void scale(global float *y, global const float *x, float a, int count) {
    int first = get_global_id(0) * WIDTH;
    for (int i = first; i < first + WIDTH; i++) {
        if (i < count) {
            y[i] += a * x[i];
        }
    }
}

// The reference implementation.
kernel void scale_plain(global float *y, global const float *x, float a, int count) {
    int i = get_global_id(0);
    y[i] += a * x[i];
}
