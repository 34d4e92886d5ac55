// Reads a buffer once. Each work-group reads a separate block, as STREAMS interleaved streams.

#include "vector.h"

// Writes an arithmetic sequence, whose sum the host computes in closed form.
kernel void fill_sequence(global uint *words, const uint first, const uint step) {
    words[get_global_id(0)] = first + step * (uint)get_global_id(0);
}

KERNEL(UintVector) sum_buffer(global const UintVector *restrict words, global uint *restrict sums) {
    words += get_group_id(0) * (STREAMS * READS * GROUP) + get_local_id(0);
    UintVector sum = 0;
    for (uint read = 0; read < READS; read++) {
#pragma unroll
        for (uint stream = 0; stream < STREAMS; stream++)
            sum += words[(stream * READS + read) * GROUP];
    }
    sums[get_global_id(0)] = sum_lanes(sum);
}
