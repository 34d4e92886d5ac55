// Occupies the queue for `iteration_count` dependent multiply-adds, while the host enqueues the
// launches to time.

kernel void delay_queue(global float *value, const uint iteration_count) {
    float x = *value;
    for (uint i = 0; i < iteration_count; i++) x = x * x + 0.125f;
    *value = x;
}
