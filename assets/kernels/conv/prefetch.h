// Software prefetching into a CPU's L2 cache. A prefetch never faults, so any address is valid.

#ifndef PREFETCH_H
#define PREFETCH_H

#include "stage.h"

// The floats in a cache line.
#define LINE_LENGTH 16
// A longer burst fills the core's miss buffers, and stalls its loads.
#define BURST_LINE_COUNT 3

// OpenCL's `prefetch` does nothing on PoCL.
#if HAS_BUILTIN(__builtin_prefetch)
#define prefetch_line(address) __builtin_prefetch((const void *)(size_t)(address), 0, 2)
#else
#define prefetch_line(address) prefetch(address, 1)
#endif

// Spreads the prefetches of a region over the iterations of a loop, so that memory transfers
// overlap arithmetic. The region is the same range of consecutive planes.
typedef struct {
    global const float *range;
    size_t offset;
    size_t range_length;
    size_t plane_stride;
    size_t step;
} Prefetcher;

// Covers `plane_count` planes in about `call_count` calls of `advance_prefetcher`.
INLINE Prefetcher create_prefetcher(global const float *range, uint range_length, uint plane_stride,
                                    uint plane_count, uint call_count) {
    const uint step = ceil_div(range_length, max(1u, call_count / plane_count));
    return (Prefetcher){range, 0, range_length, plane_stride,
                        min(step, (uint)BURST_LINE_COUNT * LINE_LENGTH)};
}

INLINE void advance_prefetcher(Prefetcher *prefetcher) {
    UNROLL for (uint line = 0; line < BURST_LINE_COUNT; line++)
        prefetch_line(prefetcher->range + prefetcher->offset + line * LINE_LENGTH);
    if ((prefetcher->offset += prefetcher->step) >= prefetcher->range_length) {
        prefetcher->offset = 0;
        prefetcher->range += prefetcher->plane_stride;
    }
}

#endif
