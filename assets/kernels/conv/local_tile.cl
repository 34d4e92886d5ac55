// The matrix product for GPUs: a work-group computes FILTERS filters by ITEMS columns in local
// memory.
//
// Each work-item keeps 8 columns by FILTERS / 8 filters in registers, or 4 by 4 if FILTERS is 16.
// Local memory is double-buffered: the next STEP rows of both matrices are fetched while the
// current ones are multiplied, so a step needs one barrier.
//
// ALIGNED means that an image is a single row whose length is a multiple of four, so that columns
// are accessed as `float4`.

#include "product.h"

// A quad is the four columns in one `float4` of local memory.
#define QUADS (ITEMS / 4)
#define ITEM_QUADS (FILTERS < 32 ? 1 : 2)
#define ITEM_FILTERS (FILTERS / (4 * ITEM_QUADS))
#define STEP_WEIGHTS (STEP * FILTERS / 4)
#define WEIGHT_LOADS ceil_div(STEP_WEIGHTS, ITEMS)

// In both layouts, global memory accesses of adjacent work-items are coalesced.
static inline uint get_quad_column(uint quad, uint part) {
    return ALIGNED ? quad * 4 + part : quad + part * QUADS;
}

static inline float4 load_quad(global const float *row, const uint *starts) {
    if (ALIGNED) return *(global const float4 *)(row + starts[0]);
    return (float4)(row[starts[0]], row[starts[1]], row[starts[2]], row[starts[3]]);
}

// `weights` is [group][filter tile][depth][FILTERS]. It and `offsets` are padded to whole steps.
STAGE multiply(global const float *restrict source, global float *restrict target, const Pass pass,
               const ProductGeometry dims, global const float4 *restrict weights,
               global const uint *restrict offsets) {
    local float4 weight_tile[2][STEP_WEIGHTS];
    local float4 source_tile[2][STEP * QUADS];

    const uint item = get_local_id(0);
    const uint pixels = dims.width * dims.height;
    const uint columns = pass.images * pixels;
    const uint steps = ceil_div(dims.depth, STEP);
    const uint filter_tiles = ceil_div(dims.filters, FILTERS);
    uint index = get_group_id(0);
    const uint tile = pop_coordinate(&index, filter_tiles);
    const uint first_column = pop_coordinate(&index, ceil_div(columns, ITEMS)) * ITEMS;
    const uint group = index;
    source += pass.source_start;
    weights += (group * filter_tiles + tile) * steps * STEP_WEIGHTS + item;
    offsets += item / QUADS;

    uint starts[4];
    UNROLL for (uint part = 0; part < 4; part++) {
        const uint column = first_column + get_quad_column(item % QUADS, part);
        starts[part] = get_source_index(dims, group, column < columns ? column : 0);
    }
    // Offsets are prefetched one step ahead of their values, to avoid two dependent memory
    // latencies.
    uint next_offsets[STEP / 4];
    UNROLL for (uint i = 0; i < STEP / 4; i++) next_offsets[i] = offsets[i * 4];

    const uint item_quad = item % (QUADS / ITEM_QUADS), item_row = item / (QUADS / ITEM_QUADS);
    float4 sums[ITEM_FILTERS][2];
    UNROLL for (uint f = 0; f < ITEM_FILTERS; f++) sums[f][0] = sums[f][1] = 0.0f;

    float4 next_weights[WEIGHT_LOADS], next_values[STEP / 4];
#define FETCH_STEP() \
    UNROLL for (uint i = 0; i < WEIGHT_LOADS; i++) { \
        if ((i + 1) * ITEMS <= STEP_WEIGHTS || i * ITEMS + item < STEP_WEIGHTS) \
            next_weights[i] = weights[i * ITEMS]; \
    } \
    weights += STEP_WEIGHTS; \
    offsets += STEP; \
    UNROLL for (uint i = 0; i < STEP / 4; i++) { \
        next_values[i] = load_quad(source + next_offsets[i], starts); \
        next_offsets[i] = offsets[i * 4]; \
    }

    FETCH_STEP()
    for (uint step = 0; step < steps; step++) {
        local float4 *step_weights = weight_tile[step % 2], *step_values = source_tile[step % 2];
        UNROLL for (uint i = 0; i < WEIGHT_LOADS; i++) {
            if ((i + 1) * ITEMS <= STEP_WEIGHTS || i * ITEMS + item < STEP_WEIGHTS) {
                step_weights[i * ITEMS + item] = next_weights[i];
            }
        }
        UNROLL for (uint i = 0; i < STEP / 4; i++) step_values[i * ITEMS + item] = next_values[i];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (step + 1 < steps) {
            FETCH_STEP()
        }
        UNROLL for (uint k = 0; k < STEP; k++) {
            const float4 left = step_values[k * QUADS + item_quad];
            const float4 right = step_values[k * QUADS + item_quad + (ITEM_QUADS - 1) * QUADS / 2];
            UNROLL for (uint f = 0; f < ITEM_FILTERS; f += 4) {
                const float4 packed = step_weights[k * FILTERS / 4 + f * 2 + item_row];
                const float weight[4] = {packed.x, packed.y, packed.z, packed.w};
                UNROLL for (uint i = 0; i < 4; i++) {
                    sums[f + i][0] += weight[i] * left;
                    if (ITEM_QUADS == 2) sums[f + i][1] += weight[i] * right;
                }
            }
        }
    }

    const uint first_filter = tile * FILTERS + item_row * 4;
    target += pass.target_start + first_filter * pixels;
    UNROLL for (uint side = 0; side < ITEM_QUADS; side++) {
        UNROLL for (uint part = 0; part < (ALIGNED ? 1 : 4); part++) {
            const uint column = first_column + get_quad_column(item_quad + side * QUADS / 2, part);
            if (column >= columns) continue;
            global float *pixel = target + get_target_index(dims, group, column);
            UNROLL for (uint f = 0; f < ITEM_FILTERS; f++) {
                const uint filter = f / 4 * 32 + f % 4;
                if (first_filter + filter >= dims.filters) continue;
                const float4 sum = sums[f][side];
                if (ALIGNED) {
                    *(global float4 *)(pixel + filter * pixels) = sum;
                } else {
                    pixel[filter * pixels] =
                        part == 0 ? sum.x : part == 1 ? sum.y : part == 2 ? sum.z : sum.w;
                }
            }
        }
    }
}
