// A strip is a padded copy of the input rows that some consecutive output rows need, for all
// channels of a group. It is small enough for a CPU's L2 cache.

#ifndef STRIP_H
#define STRIP_H

#include "lanes.h"
#include "prefetch.h"

typedef struct {
    uint groups;
    // Per group.
    uint channels;
    uint filters;
    uint size;
    uint pad;
    uint output_size;
    uint stride;
    // The number of strip offsets, one for each step of a sum.
    uint depth;
} LayerGeometry;

// The start of the lookup table. The offsets follow it.
typedef struct {
    uint output_rows;
    uint rows;
    // Input rows from one row of the strip to the next.
    uint row_step;
    uint pitch;
    uint channel_stride;
    // The panels or groups in one task.
    uint task_size;
} StripLayout;

INLINE Vector load_padded(global const float *row, int x, int width) {
    return mask_columns(load_vector(row + clamp(x, -LANES, width)), x, width);
}

// Copies the strip of the output rows from `top` on. If PHASES is 2, each row is stored as its even
// columns and then its odd ones. `prefetch_distance` is in channels.
INLINE void copy_strip(const LayerGeometry dims, const StripLayout layout,
                       global const float *source, uint top, uint prefetch_distance,
                       global float *strip) {
    const size_t plane_stride = dims.size * dims.size, pitch = layout.pitch;
    for (uint channel = 0; channel < dims.channels; channel++, source += plane_stride) {
        // The last vector of a row may extend into the next row, so it is written first.
        for (int x = (pitch - 1) / LANES * LANES; x >= 0; x -= LANES) {
            const int column = x * PHASES - dims.pad;
            global float *row = strip + channel * layout.channel_stride + x;
            uint y = top * dims.stride - dims.pad;
            NO_UNROLL for (uint i = 0; i < layout.rows; i++) {
                Vector low = 0.0f, high = 0.0f;
                if (y < dims.size) {
                    global const float *input = source + y * dims.size;
                    if (prefetch_distance > 0)
                        prefetch_line(input + column + prefetch_distance * plane_stride);
                    low = load_padded(input, column, dims.size);
                    if (PHASES == 2) high = load_padded(input, column + LANES, dims.size);
                }
                store_vector(PHASES == 2 ? deinterleave(low, high, EVEN, 1) : low, row);
                if (PHASES == 2) store_vector(deinterleave(low, high, ODD, 1), row + pitch);
                y += layout.row_step;
                row += PHASES * pitch;
            }
        }
    }
}

#endif
