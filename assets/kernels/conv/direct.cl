// Direct convolution, for groups with too few filters to fill a tile, as in depthwise layers. These
// are memory-bound, so the input is read in place. A work-item computes ROWS output rows, which
// share most of their inputs. TAP_COLUMNS columns of the filter are unrolled.

#include "stage.h"

typedef struct {
    uint groups;
    // Per group.
    uint channels;
    uint filters;
    uint size;
    uint pad;
    uint output_size;
    uint unused[2];
} DirectGeometry;

#define INPUT_ROWS ((ROWS - 1) * STRIDE + (KERNEL - 1) * DILATION + 1)

INLINE void accumulate_columns(float sums[ROWS], global const float *row,
                               global const float *weights, uint top, uint left, uint size) {
    UNROLL for (int i = 0; i < INPUT_ROWS; i++, row += size) {
        UNROLL for (int tap_x = 0; tap_x < TAP_COLUMNS; tap_x++) {
            const uint x = left + tap_x * DILATION;
            const float value = top + i < size && x < size ? row[(int)x] : 0.0f;
            UNROLL for (int tap_y = 0; tap_y < KERNEL; tap_y++) {
                const int position = i - tap_y * DILATION;
                if (position >= 0 && position % STRIDE == 0 && position / STRIDE < ROWS)
                    sums[position / STRIDE] += weights[tap_y * KERNEL + tap_x] * value;
            }
        }
    }
}

// Writes ROWS outputs, downward from (`x`, `y`), for one image, one group and one filter.
static inline void convolve_strip(const DirectGeometry dims, global const float *source,
                                  global const float *weights, uint x, uint y,
                                  global float *target) {
    const uint top = y * STRIDE - dims.pad, left = x * STRIDE - dims.pad;
    float sums[ROWS];
    UNROLL for (uint i = 0; i < ROWS; i++) sums[i] = 0.0f;
    for (uint channel = 0; channel < dims.channels; channel++, weights += KERNEL * KERNEL) {
        global const float *row = source + (int)((channel * dims.size + top) * dims.size);
        _Pragma("unroll 1") for (int first_x = 0; first_x < KERNEL; first_x += TAP_COLUMNS)
            accumulate_columns(sums, row, weights + first_x, top, left + first_x * DILATION,
                               dims.size);
    }
    UNROLL for (uint i = 0; i < ROWS; i++) {
        if (y + i < dims.output_size) target[(y + i) * dims.output_size + x] = sums[i];
    }
}

// A work-item processes one column of its rows.
STAGE convolve(global const float *restrict source, global float *restrict target, const Pass pass,
               const DirectGeometry dims, global const float *restrict weights) {
    uint index = get_global_id(0);
    const uint x = pop_coordinate(&index, dims.output_size);
    const uint y = pop_coordinate(&index, ceil_div(dims.output_size, ROWS)) * ROWS;
    const uint plane = index;
    if (plane >= pass.images * dims.groups * dims.filters) return;
    source += pass.source_start + plane / dims.filters * dims.channels * dims.size * dims.size;
    target += pass.target_start + plane * dims.output_size * dims.output_size;
    weights += plane % (dims.groups * dims.filters) * dims.channels * KERNEL * KERNEL;
    convolve_strip(dims, source, weights, x, y, target);
}
