// Counts the work-groups that run at once. Each has one work-item.
enum { ACTIVE_COUNT, MAX_ACTIVE_COUNT, CHECKSUM };

kernel void probe(volatile global uint *counters, uint step_count) {
    uint active_count = atomic_inc(&counters[ACTIVE_COUNT]) + 1;
    atomic_max(&counters[MAX_ACTIVE_COUNT], active_count);
    // The chain depends on one atomic and feeds another, so the compiler cannot move it.
    uint state = active_count;
    for (uint step = 0; step < step_count; step++) {
        state ^= state << 13;
        state ^= state >> 17;
        state ^= state << 5;
    }
    atomic_xor(&counters[CHECKSUM], state);
    atomic_dec(&counters[ACTIVE_COUNT]);
}
