// The matrix product on NVIDIA tensor cores. A work-group of four warps computes FILTERS filters at
// COLUMNS positions.
//
// A chunk is a window of 16 channels with up to STEPS taps inside it. The next chunk is copied to
// local memory while the current one is multiplied. Padding positions are computed and then
// discarded.

#define FILTERS 64
#define WINDOW (COLUMNS + HALO)
#define STEP_WEIGHTS (2 * FILTERS)
#define CHUNK_LENGTH (2 * WINDOW + STEPS * STEP_WEIGHTS)
// The stride in floats between filters in the output staging buffer. Its padding avoids bank
// conflicts.
#define STAGING_PITCH 72

#include "tensor_ptx.h"

typedef struct {
    uint groups;
    uint octets;
    uint pitch;
    uint tail;
    // The filters of one group.
    uint filters;
    uint output_size;
    uint chunks;
    uint steps;
} TensorGeometry;

typedef struct {
    // The first of its two planes, and the window's offset from the output positions.
    uint plane;
    uint start;
    // The number of window positions beyond COLUMNS, at most HALO.
    uint halo;
    uint steps;
    // The offset of each step's tap in the window.
    uint shifts[STEPS];
} Chunk;

static inline void start_chunk_copy(local uint4 *destination, global const Chunk *chunk,
                                    global const uint4 *planes, uint length,
                                    global const uint4 *weights) {
    const uint item = get_local_id(0), halo = chunk->halo, steps = chunk->steps;
    global const uint4 *window = planes + (chunk->plane * length + chunk->start + item);
    UNROLL for (uint i = 0; i < WINDOW; i += ITEMS) {
        if (i >= COLUMNS && i - COLUMNS + item >= halo) break;
        start_copy(destination + item + i, window + i);
        start_copy(destination + item + WINDOW + i, window + length + i);
    }
    destination += 2 * WINDOW + item;
    UNROLL for (uint step = 0; step < STEPS; step++) {
        if (step < steps)
            start_copy(destination + step * STEP_WEIGHTS, weights + item + step * STEP_WEIGHTS);
    }
}

// A lane holds two positions of many filters. Transposing through `staging` lets a warp write 32
// consecutive positions of one filter.
static inline void write_patch(const TensorGeometry dims, float sums[8][4], local float *staging,
                               uint first_position, uint images, int filters,
                               global float *target) {
    const uint lane = get_local_id(0) % 32, pixels = dims.output_size * dims.output_size;
    UNROLL for (uint i = 0; i < 8; i++) {
        local float2 *pair =
            (local float2 *)(staging + lane / 4 * STAGING_PITCH) + i * 4 + lane % 4;
        pair[0] = (float2)(sums[i][0], sums[i][1]);
        pair[4 * STAGING_PITCH] = (float2)(sums[i][2], sums[i][3]);
    }
    warp_barrier();
    UNROLL for (uint position = 0; position < 64; position += 32) {
        uint image = first_position + position + lane;
        const uint x = pop_coordinate(&image, dims.pitch);
        const uint y = pop_coordinate(&image, dims.pitch);
        const int count =
            image < images && x < dims.output_size && y < dims.output_size ? filters : 0;
        global float *pixel =
            target + (image * dims.groups * dims.filters * pixels + y * dims.output_size + x);
        UNROLL for (int filter = 0; filter < 16; filter++) {
            const float sum = staging[filter * STAGING_PITCH + position + lane];
            if (filter < count) pixel[filter * pixels] = sum;
        }
    }
    warp_barrier();
}

// `weights` is [group][filter tile][step][octet][filter].
STAGE multiply(global const uint4 *restrict source, global float *restrict target, const Pass pass,
               const TensorGeometry dims, global const uint4 *restrict weights,
               global const Chunk *restrict chunks) {
    local uint4 buffers[2][CHUNK_LENGTH] __attribute__((aligned(128)));

    const uint length = get_plane_length(pass.images, dims.pitch, dims.tail);
    const uint filter_tiles = ceil_div(dims.filters, FILTERS);
    uint index = get_group_id(0);
    const uint tile = pop_coordinate(&index, filter_tiles);
    const uint group = pop_coordinate(&index, dims.groups);
    const uint first_position = index * COLUMNS;
    source += group * PARTS * dims.octets * length + first_position;
    weights += (group * filter_tiles + tile) * dims.steps * STEP_WEIGHTS;

    float sums[4][8][4] = {{{0.0f}}};
    start_chunk_copy(buffers[0], chunks, source, length, weights);
    for (uint chunk_index = 0; chunk_index < dims.chunks; chunk_index++, chunks++) {
        const uint steps = chunks->steps;
        uint shifts[STEPS];
        UNROLL for (uint step = 0; step < STEPS; step++) shifts[step] = chunks->shifts[step];
        weights += steps * STEP_WEIGHTS;
        finish_copies();
        barrier(CLK_LOCAL_MEM_FENCE);
        if (chunk_index + 1 < dims.chunks)
            start_chunk_copy(buffers[(chunk_index + 1) % 2], chunks + 1, source, length, weights);

        local const uint4 *buffer = buffers[chunk_index % 2];
        UNROLL for (uint step = 0; step < STEPS; step++) {
            if (step < steps)
                multiply_step(sums, buffer + 2 * WINDOW + step * STEP_WEIGHTS,
                              buffer + shifts[step]);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    const uint warp = get_local_id(0) / 32;
    local float *staging = (local float *)buffers + warp * 16 * STAGING_PITCH;
    UNROLL for (uint patch = 0; patch < 4; patch++) {
        const uint filter = tile * FILTERS + patch * 16;
        global float *plane = target + pass.target_start +
                              (group * dims.filters + filter) * dims.output_size * dims.output_size;
        const uint position = first_position + warp * 64;
        write_patch(dims, sums[patch], staging, position, pass.images,
                    (int)dims.filters - (int)filter, plane);
    }
}
