// The consumers of `fused.cl`. A warp accumulates FRAGMENTS fragments of 16 pixels by TILE_FILTERS
// filters. It gathers each tap's inputs into registers, so no sums are computed for the padding.
//
// Tensor cores truncate each sum. With two parts, the small products therefore have their own sums.

#ifndef FUSED_CONSUMER_H
#define FUSED_CONSUMER_H

#include "fused_layout.h"

#define SUM_COUNT (TILE_FILTERS / 2)
#define PRODUCTS (STEPS * FRAGMENTS)

#if PACKED

// Both operands are in local memory, so the products continue while the next chunk's are issued.
INLINE void multiply_chunks(float sums[PARTS][FRAGMENTS][MAX_SUMS], local LocalStorage *storage,
                            uint sequence, const Tile tile, uint warp) {
    _Pragma("unroll 1") for (uint chunk = 0; chunk < CHUNKS; chunk++, sequence++) {
        local const ChunkBuffer *buffer = storage->buffers + sequence % BUFFERS;
        const uint first_weight = get_matrix_index(buffer->weights);
        const uint first_input = get_matrix_index(buffer->inputs) + warp / 4 * FRAGMENTS * 64;
        wait_for_barrier(storage->full + sequence % BUFFERS, sequence / BUFFERS & 1);
        begin_products();
        UNROLL for (uint i = 0; i < PRODUCTS; i++) {
            const uint fragment = i % FRAGMENTS, first_octet = i / FRAGMENTS * PARTS * 2;
            const uint weight = first_weight + first_octet * TILE_FILTERS;
            const uint input = first_input + first_octet * SLOTS + fragment * 64;
#if PARTS == 2
            multiply_packed_fragment(sums[1][fragment], input + 2 * SLOTS, weight);
            multiply_packed_fragment(sums[1][fragment], input, weight + 2 * TILE_FILTERS);
#endif
            multiply_packed_fragment(sums[0][fragment], input, weight);
        }
        commit_products();
        wait_for_products(1);
        if (chunk > 0) arrive_at_barrier(storage->empty + (sequence - 1) % BUFFERS);
    }
    wait_for_products(0);
    arrive_at_barrier(storage->empty + (sequence - 1) % BUFFERS);
}

#else

// Commits BATCH products at a time, and loads their inputs while the previous batch runs.
INLINE void multiply_chunk(float sums[PARTS][FRAGMENTS][MAX_SUMS], local const ChunkBuffer *buffer,
                           const uint slots[FRAGMENTS]) {
    const uint first_weight = get_matrix_index(buffer->weights);
    UNROLL for (uint first = 0; first < PRODUCTS; first += BATCH) {
        uint inputs[BATCH][PARTS][4];
        if (first >= 2 * BATCH) wait_for_products(1);
        UNROLL for (uint i = 0; i < BATCH; i++) {
            if (first + i >= PRODUCTS) continue;
            uint block = first + i;
            const uint fragment = pop_coordinate(&block, FRAGMENTS);
            const uint x = pop_coordinate(&block, TAPS), y = pop_coordinate(&block, TAP_ROWS);
            local const uint4 *slot = (local const uint4 *)buffer->inputs + slots[fragment];
            slot += get_slot(y * DILATION, x * DILATION);
            UNROLL for (uint part = 0; part < PARTS; part++)
                load_matrices(inputs[i][part], slot + (block * PARTS + part) * 2 * SLOTS);
        }
        begin_products();
        UNROLL for (uint i = 0; i < BATCH; i++) {
            if (first + i >= PRODUCTS) continue;
            uint step = first + i;
            const uint fragment = pop_coordinate(&step, FRAGMENTS);
            const uint weight = first_weight + step * PARTS * 2 * TILE_FILTERS;
#if PARTS == 2
            multiply_fragment(sums[1][fragment], inputs[i][1], weight);
            multiply_fragment(sums[1][fragment], inputs[i][0], weight + 2 * TILE_FILTERS);
#endif
            multiply_fragment(sums[0][fragment], inputs[i][0], weight);
        }
        commit_products();
    }
    wait_for_products(0);
}

INLINE void multiply_chunks(float sums[PARTS][FRAGMENTS][MAX_SUMS], local LocalStorage *storage,
                            uint sequence, const Tile tile, uint warp) {
    const uint lane = get_local_id(0) % 32;
    uint slots[FRAGMENTS];
    UNROLL for (uint i = 0; i < FRAGMENTS; i++) {
        const uint pixel = tile.first_pixel + warp * WARP_PIXELS + i * 16 + lane % 16;
        slots[i] = get_pixel_slot(min(pixel, tile.last_pixel)) - get_pixel_slot(tile.first_pixel) +
                   lane / 16 * SLOTS;
    }
    _Pragma("unroll 1") for (uint chunk = 0; chunk < CHUNKS; chunk++, sequence++) {
        const uint index = sequence % BUFFERS;
        wait_for_barrier(storage->full + index, sequence / BUFFERS & 1);
        multiply_chunk(sums, storage->buffers + index, slots);
        arrive_at_barrier(storage->empty + index);
    }
}

#endif

INLINE void fence_sums(float sums[PARTS][FRAGMENTS][MAX_SUMS]) {
    UNROLL for (uint i = 0; i < PARTS * FRAGMENTS; i++) {
        UNROLL for (uint j = 0; j < SUM_COUNT; j++) fence_register(sums[i % PARTS][i / PARTS][j]);
    }
}

// Publishes a split's sums. The warp that finishes last receives the totals, and returns true.
// `scratch` holds COUNTERS counters, which return to zero, and then the sums of every split.
INLINE bool combine_splits(float sums[FRAGMENTS][MAX_SUMS], const Tile tile, uint warp,
                           global uint *scratch) {
    const uint index = tile.index * 4 * CONSUMERS + warp, length = FRAGMENTS * SUM_COUNT / 4;
    global float4 *partial_sums =
        (global float4 *)(scratch + COUNTERS) + index * SPLITS * length * 32 + get_local_id(0) % 32;
    UNROLL for (uint i = 0; i < length; i++) {
        const float *sum = sums[i % FRAGMENTS] + i / FRAGMENTS * 4;
        partial_sums[(tile.split * length + i) * 32] = (float4)(sum[0], sum[1], sum[2], sum[3]);
    }
    if (increment_counter(scratch + index, SPLITS) != SPLITS - 1) return false;
    UNROLL for (uint i = 0; i < length; i++) {
        float4 total = 0.0f;
        UNROLL for (uint split = 0; split < SPLITS; split++)
            total += load_coherent(partial_sums + (split * length + i) * 32);
        float *sum = sums[i % FRAGMENTS] + i / FRAGMENTS * 4;
        sum[0] = total.x, sum[1] = total.y, sum[2] = total.z, sum[3] = total.w;
    }
    return true;
}

// The lanes that write one filter's pixels.
#define FILTER_LANES (WARP_PIXELS / STORE_WIDTH)

// A lane holds a few pixels of many filters. Transposing through `staging` coalesces the writes.
INLINE void write_sums(local float staging[8][WARP_PIXELS + 4], float sums[FRAGMENTS][MAX_SUMS],
                       const Tile tile, uint warp, global float *target) {
    const uint lane = get_local_id(0) % 32;
    const uint column = lane % FILTER_LANES * STORE_WIDTH, lane_filter = lane / FILTER_LANES;
    const uint first_filter = tile.filter_tile * TILE_FILTERS + lane_filter;
    const uint pixel = tile.first_pixel + warp * WARP_PIXELS + column;
    uint image = pixel;
    const uint strip_x = pop_coordinate(&image, STRIP_WIDTH);
    const uint y = pop_coordinate(&image, OUTPUT_SIZE);
    const uint x = pop_coordinate(&image, STRIPS) * STRIP_WIDTH + strip_x;
    const bool is_inside = pixel <= tile.last_pixel && x < OUTPUT_SIZE;
    const uint plane = (image * GROUPS + tile.group) * FILTERS + first_filter;
    target += plane * PLANE + y * OUTPUT_SIZE + x;
    UNROLL for (uint first = 0; first < TILE_FILTERS; first += 8) {
        UNROLL for (uint i = 0; i < 4 * FRAGMENTS; i++)
            staging[lane % 4 * 2 + i % 2][i / 2 * 8 + lane / 4] = sums[i / 4][first / 2 + i % 4];
        warp_barrier();
        UNROLL for (uint i = 0; i < 8; i += 32 / FILTER_LANES) {
            const OutputVector sum = *(local OutputVector *)&staging[lane_filter + i][column];
            if (is_inside && (FILTERS % TILE_FILTERS == 0 || first_filter + first + i < FILTERS))
                store_output(target + (first + i) * PLANE, sum);
        }
        warp_barrier();
    }
}

// `iteration` is the number of tiles that the work-group has consumed.
INLINE void consume_tile(local LocalStorage *storage, uint iteration, const Tile tile, uint warp,
                         global float *target, global uint *scratch) {
    const uint team_warp = TEAMS == 1 ? warp : warp % (4 * CONSUMERS);
    float sums[PARTS][FRAGMENTS][MAX_SUMS];
    UNROLL for (uint i = 0; i < FRAGMENTS; i++) {
        UNROLL for (uint j = 0; j < MAX_SUMS; j++) sums[0][i][j] = sums[PARTS - 1][i][j] = 0.0f;
    }
    fence_sums(sums);
    if (TEAMS > 1 && iteration > 0)
        wait_for_barrier(storage->finished + (iteration - 1) % TEAMS, (iteration - 1) / TEAMS & 1);
    multiply_chunks(sums, storage, iteration * CHUNKS, tile, team_warp);
    if (TEAMS > 1) arrive_at_barrier(storage->finished + iteration % TEAMS);
    fence_sums(sums);
#if PARTS == 2
    UNROLL for (uint i = 0; i < FRAGMENTS; i++) {
        UNROLL for (uint j = 0; j < SUM_COUNT; j++) sums[0][i][j] += sums[1][i][j];
    }
#endif
    if (SPLITS == 1 || combine_splits(sums[0], tile, team_warp, scratch))
        write_sums(storage->staging[warp], sums[0], tile, team_warp, target);
}

#endif
