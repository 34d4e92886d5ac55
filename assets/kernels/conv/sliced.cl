// Convolution for workloads too small to occupy a GPU with large tiles: one launch, with no padded
// copy.
//
// A work-group computes FILTERS filters at COLUMNS pixels. It splits each sum into SLICES partial
// sums, and reduces them in local memory. There are too few work-groups to hide memory latency, so
// reads are prefetched one step ahead.
//
// PADDED means that a window can extend past its image, so that each read needs a bounds check.
// COMPACT omits the prefetch and the second buffer, for four waves per SIMD on AMD's gfx906.

#include "stage.h"

#define SLICES (ITEMS / COLUMNS)
// The work-items of a slice each sum four pixels for this many filters.
#define HEIGHT (FILTERS / 4)
// The taps of one step, STEP for each slice.
#define TAPS (SLICES * STEP)
#define WEIGHT_READS (TAPS * FILTERS / 4 / ITEMS)
#if COMPACT
#define BUFFERS 1
// A compiler keeps the operands of all unrolled products in registers.
#define UNROLL_PRODUCTS NO_UNROLL
#else
#define BUFFERS 2
#define UNROLL_PRODUCTS UNROLL
#endif

typedef struct {
    uint groups;
    // Per group.
    uint filters;
    uint channels;
    uint steps;
    uint size;
    uint output_size;
    uint stride;
    uint pad;
} SlicedGeometry;

// The position of a pixel's window. Negative coordinates wrap around, so one comparison with `size`
// checks both edges.
typedef struct {
    uint corner;
    uint left;
    uint top;
    uint size;
} Window;

// A work-item's prefetched data: its part of one step, and the taps of the next step.
typedef struct {
    float inputs[STEP];
    float4 weights[WEIGHT_READS];
    uint4 tap_pairs[STEP / 2];
} Prefetch;

typedef struct {
    float4 inputs[TAPS][COLUMNS / 4];
    float4 weights[TAPS * FILTERS / 4];
} StepBuffer;

static inline void read_taps(Prefetch *prefetched, global const uint4 *taps) {
    UNROLL for (uint k = 0; k < STEP / 2; k++) prefetched->tap_pairs[k] = taps[k];
}

static inline void read_step(Prefetch *prefetched, uint step, const Window window,
                             global const float *source, global const float4 *weights,
                             global const uint4 *taps) {
    UNROLL for (uint i = 0; i < WEIGHT_READS; i++)
        prefetched->weights[i] = weights[(step * WEIGHT_READS + i) * ITEMS];
    UNROLL for (uint k = 0; k < STEP; k++) {
        const uint2 tap = k % 2 ? prefetched->tap_pairs[k / 2].hi : prefetched->tap_pairs[k / 2].lo;
        const bool is_inside =
            !PADDED || (window.top + (tap.y >> 16) < window.size) &
                           (window.left + (tap.y & 0xffff) < window.size);
        prefetched->inputs[k] = is_inside ? source[window.corner + tap.x] : 0.0f;
    }
    read_taps(prefetched, taps + (step + 1) * (TAPS / 2));
}

// `weights` is [group][filter tile][tap][FILTERS]. A tap is its offset in the input, and (y << 16 |
// x) in the window. Both arrays are padded to whole steps, and `taps` by one more step. Padding has
// zero weights, offset 0 and coordinates outside every image.
STAGE convolve(global const float *restrict source, global float *restrict target, const Pass pass,
               const SlicedGeometry dims, global const float4 *restrict weights,
               global const uint4 *restrict taps) {
    // A second buffer saves one barrier per step.
    local union {
        StepBuffer stages[BUFFERS];
        float4 partial_sums[SLICES][FILTERS][COLUMNS / 4];
    } shared;

    const uint item = get_local_id(0), lane = item % COLUMNS, slice = item / COLUMNS;
    uint index = get_group_id(0);
    const uint filter_tiles = ceil_div(dims.filters, FILTERS),
               tile = pop_coordinate(&index, filter_tiles);
    const uint group = pop_coordinate(&index, dims.groups);
    uint image = index * COLUMNS + lane;
    const uint x = pop_coordinate(&image, dims.output_size);
    const uint y = pop_coordinate(&image, dims.output_size);
    const uint left = x * dims.stride - dims.pad, top = y * dims.stride - dims.pad;
    // An out-of-range column reads nothing or, without bounds checks, reads the first image.
    const uint source_image = !PADDED && image >= pass.images ? 0 : image;
    const uint corner =
        ((source_image * dims.groups + group) * dims.channels * dims.size + top) * dims.size + left;
    const Window window = {corner, left, top, image < pass.images ? dims.size : 0};
    source += pass.source_start;
    taps += slice * (STEP / 2);
    weights += (group * filter_tiles + tile) * dims.steps * (WEIGHT_READS * ITEMS) + item;

    const uint quad = lane % (COLUMNS / 4), first_row = lane / (COLUMNS / 4) * HEIGHT;
    float4 sums[HEIGHT];
    UNROLL for (uint row = 0; row < HEIGHT; row++) sums[row] = 0.0f;
    Prefetch prefetched;
    read_taps(&prefetched, taps);
    if (!COMPACT) read_step(&prefetched, 0, window, source, weights, taps);
    for (uint step = 0; step < dims.steps; step++) {
        local StepBuffer *stage = shared.stages + step % BUFFERS;
        if (COMPACT) {
            read_taps(&prefetched, taps + step * (TAPS / 2));
            read_step(&prefetched, step, window, source, weights, taps);
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        UNROLL for (uint k = 0; k < STEP; k++)
            ((local float *)stage->inputs[slice * STEP + k])[lane] = prefetched.inputs[k];
        UNROLL for (uint i = 0; i < WEIGHT_READS; i++)
            stage->weights[i * ITEMS + item] = prefetched.weights[i];
        if (!COMPACT && step + 1 < dims.steps)
            read_step(&prefetched, step + 1, window, source, weights, taps);
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL_PRODUCTS for (uint k = 0; k < STEP; k++) {
            const float4 inputs = stage->inputs[slice * STEP + k][quad];
            local const float4 *column =
                stage->weights + ((slice * STEP + k) * FILTERS + first_row) / 4;
            UNROLL for (uint i = 0; i < HEIGHT / 4; i++) {
                const float4 packed = column[i];
                const float row_weights[4] = {packed.x, packed.y, packed.z, packed.w};
                UNROLL for (uint row = 0; row < 4; row++)
                    sums[4 * i + row] += row_weights[row] * inputs;
            }
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (uint row = 0; row < HEIGHT; row++)
        shared.partial_sums[slice][first_row + row][quad] = sums[row];
    barrier(CLK_LOCAL_MEM_FENCE);

    UNROLL for (uint i = 0; i < FILTERS / SLICES; i++) {
        const uint row = i * SLICES + slice, filter = tile * FILTERS + row;
        float sum = 0.0f;
        UNROLL for (uint part = 0; part < SLICES; part++)
            sum += ((local float *)shared.partial_sums[part][row])[lane];
        if (image < pass.images && filter < dims.filters) {
            const uint plane = (image * dims.groups + group) * dims.filters + filter;
            target[pass.target_start + (plane * dims.output_size + y) * dims.output_size + x] = sum;
        }
    }
}
