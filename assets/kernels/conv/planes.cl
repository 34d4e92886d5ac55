// Copies each channel into `phases` by `phases` padded planes, in which a strided window moves one
// element at a time.
//
// With one phase per filter tap, this is im2col. With one phase per step of the stride, it only
// pads and reorders, and the data size is unchanged.

#include "stage.h"

typedef struct {
    uint channels;
    uint size;
    uint stride;
    uint pad;
    uint phases;
    // Input pixels from one phase to the next.
    uint phase_step;
    uint rows;
    uint pitch;
} PlaneGeometry;

// The input coordinate of a plane's row or column. In the padding, it wraps around or is at least
// `size`.
static inline uint get_input_coordinate(const PlaneGeometry dims, uint phase, uint position) {
    return position * dims.stride + phase * dims.phase_step - dims.pad;
}

#if LANES == 1

// Adjacent work-items write adjacent elements. Each handles several channels, to amortize its
// divisions.
STAGE split_planes(global const float *restrict source, global float *restrict target,
                   const Pass pass, const PlaneGeometry dims) {
    const uint channel_length = dims.phases * dims.phases * dims.rows * dims.pitch;
    const uint channels = pass.images * dims.channels;
    uint index = get_global_id(0);
    const uint column = pop_coordinate(&index, dims.pitch);
    const uint phase_x = pop_coordinate(&index, dims.phases);
    const uint row = pop_coordinate(&index, dims.rows);
    const uint phase_y = pop_coordinate(&index, dims.phases);
    const uint first = index * CHANNELS;
    const uint x = get_input_coordinate(dims, phase_x, column),
               y = get_input_coordinate(dims, phase_y, row);
    const uint position =
        ((phase_y * dims.phases + phase_x) * dims.rows + row) * dims.pitch + column;
    source += pass.source_start;

    float values[CHANNELS];
    UNROLL for (uint c = 0; c < CHANNELS; c++) {
        const bool is_inside = x < dims.size && y < dims.size && first + c < channels;
        values[c] = is_inside ? source[((first + c) * dims.size + y) * dims.size + x] : 0.0f;
    }
    UNROLL for (uint c = 0; c < CHANNELS; c++) {
        if (first + c < channels) target[(first + c) * channel_length + position] = values[c];
    }
}

#else

// A work-item writes one plane. The padding is never written, and keeps the buffer's initial zeros.
STAGE split_planes(global const float *restrict source, global float *restrict target,
                   const Pass pass, const PlaneGeometry dims) {
    uint index = get_global_id(0);
    target += index * dims.rows * dims.pitch;
    const uint phase_x = pop_coordinate(&index, dims.phases);
    const uint phase_y = pop_coordinate(&index, dims.phases);
    source += pass.source_start + index * dims.size * dims.size;

    uint first = 0, end = dims.pitch;
    while (first < end && get_input_coordinate(dims, phase_x, first) >= dims.size) first++;
    while (first < end && get_input_coordinate(dims, phase_x, end - 1) >= dims.size) end--;
    const uint count = end - first;
    if (count == 0) return;

    for (uint row = 0; row < dims.rows; row++) {
        const uint y = get_input_coordinate(dims, phase_y, row);
        if (y >= dims.size) continue;
        global const float *input_row =
            source + y * dims.size + get_input_coordinate(dims, phase_x, first);
        global float *output_row = target + row * dims.pitch + first;
        if (dims.stride == 1 && count >= LANES) {
            for (uint x = 0; x < count; x += LANES) {
                // The last vector overlaps the one before it.
                const uint start = min(x, count - LANES);
                store_vector(load_vector(input_row + start), output_row + start);
            }
        } else {
            for (size_t x = 0; x < count; x++) output_row[x] = input_row[x * dims.stride];
        }
    }
}

#endif
