// The CPU matrix product with filters along the vector, and the conversion of its result to NCHW.
//
// A panel is VECTORS vectors of filters, and a register tile is ROWS pixels of one panel. Inputs
// are broadcast, so any stride or image size fills the lanes.

#ifndef PANEL_H
#define PANEL_H

#include "lanes.h"
#include "prefetch.h"

#define PANEL_WIDTH (VECTORS * LANES)

// The left operand. Its rows are padded to a multiple of ROWS.
typedef struct {
    global const float *values;
    uint row_count;
    uint depth;
    // An element is at the sum of two offsets if IS_INDEXED is true.
    global const uint *row_offsets;
    global const uint *column_offsets;
} Matrix;

// Otherwise the layout is [depth block][row][row length].
INLINE uint get_row_length(uint depth) { return min(round_up(depth, LANES), (uint)BLOCK_DEPTH); }

// The columns between two calls of `advance_prefetcher`. Eight calls cover the cache lines that a
// tile writes to the output. Winograd's products are written by the first block of weights.
INLINE uint get_prefetch_interval(uint depth) {
    return IS_INDEXED ? clamp(depth / 64 * 8, 8u, (uint)BLOCK_DEPTH) : 8;
}

// How often `multiply_panel` calls `advance_prefetcher`.
INLINE uint count_prefetch_calls(uint row_count, uint depth) {
    return ceil_div(row_count, ROWS) * ceil_div(depth, get_prefetch_interval(depth));
}

// Multiplies `matrix` by `weights`, which is [depth][PANEL_WIDTH], into [row][PANEL_WIDTH]. A block
// of BLOCK_DEPTH rows of weights stays in the L1 cache, while the next one is prefetched.
INLINE void multiply_panel(const Matrix matrix, global const Vector *weights,
                           global Vector *products, Prefetcher *prefetcher) {
    const uint tile_count = ceil_div(matrix.row_count, ROWS);
    const size_t row_length = get_row_length(matrix.depth);
    const size_t interval = get_prefetch_interval(matrix.depth);
    const size_t prefetch_step = min((uint)LINE_LENGTH, ceil_div(PANEL_WIDTH, tile_count));
    for (size_t first = 0; first < matrix.depth; first += BLOCK_DEPTH) {
        const size_t end = min((uint)first + BLOCK_DEPTH, matrix.depth);
        global const float *next_weights = (global const float *)(weights + end * VECTORS);
        global Vector *tile = products;
        for (size_t row = 0; row < matrix.row_count; row += ROWS, tile += ROWS * VECTORS) {
            global const float *rows[ROWS];
            UNROLL for (uint r = 0; r < ROWS; r++) {
                const size_t offset = first * (tile_count * ROWS - 1) + (row + r) * row_length;
                rows[r] = matrix.values + (IS_INDEXED ? matrix.row_offsets[row + r] : offset);
            }
            Vector sums[ROWS * VECTORS];
            UNROLL for (uint i = 0; i < ROWS * VECTORS; i++) sums[i] = 0.0f;
            global const Vector *weight = weights + first * VECTORS;
            size_t k = first;
            NO_UNROLL do {
                advance_prefetcher(prefetcher);
                const size_t step_end = k + interval < end ? k + interval : end;
                // If unrolled, its loads are scheduled before the prefetches, and spill.
                NO_UNROLL do {
                    const size_t column = IS_INDEXED ? matrix.column_offsets[k] : k;
                    prefetch_line(next_weights);
                    next_weights += prefetch_step;
                    UNROLL for (uint r = 0; r < ROWS; r++) {
                        UNROLL for (uint v = 0; v < VECTORS; v++)
                            sums[r * VECTORS + v] += rows[r][column] * weight[v];
                    }
                    weight += VECTORS;
                } while (++k < step_end);
            } while (k < end);
            if (first > 0) {
                UNROLL for (uint i = 0; i < ROWS * VECTORS; i++) sums[i] += tile[i];
            }
            UNROLL for (uint i = 0; i < ROWS * VECTORS; i++) tile[i] = sums[i];
        }
    }
}

// Writes lane `i` of `pixel_count` vectors, which are `pixel_stride` vectors apart, to plane `i`.
INLINE void store_planes(global const Vector *pixels, size_t pixel_stride, uint pixel_count,
                         global float *planes, size_t plane_stride, uint plane_count) {
    if (pixel_count < LANES) {
        NO_UNROLL for (uint lane = 0; lane < min(plane_count, (uint)LANES); lane++) {
            global const float *values = (global const float *)pixels + lane;
            NO_UNROLL for (size_t i = 0; i < pixel_count; i++)
                planes[lane * plane_stride + i] = values[i * pixel_stride * LANES];
        }
        return;
    }
    for (uint next = 0; next < pixel_count; next += LANES) {
        // The last vector overlaps the one before it.
        const size_t start = min(next, pixel_count - LANES);
        Vector vectors[LANES];
        UNROLL for (uint i = 0; i < LANES; i++) vectors[i] = pixels[(start + i) * pixel_stride];
        TRANSPOSE(vectors, 1);
        global float *plane = planes + start;
        UNROLL for (uint lane = 0; lane < LANES; lane++, plane += plane_stride) {
            if (lane < plane_count) store_vector(vectors[lane], plane);
        }
    }
}

#endif
