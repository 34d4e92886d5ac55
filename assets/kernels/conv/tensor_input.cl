// Pads the input and converts it to the 16-bit planes of `tensor.h`.

#include "tensor.h"

typedef struct {
    uint groups;
    uint octets;
    uint pitch;
    uint tail;
    // The channels of one group.
    uint channels;
    uint size;
    uint stride;
    uint pad;
} InputGeometry;

// A work-item writes one position of one octet. For each channel of each octet, `origins` holds the
// input channel and the stride phase as (channel << 16 | y << 8 | x). An out-of-range channel is
// padding.
STAGE convert_planes(global const float *restrict source, global uint4 *restrict target,
                     const Pass pass, const InputGeometry dims,
                     global const uint8 *restrict origins) {
    const uint length = get_plane_length(pass.images, dims.pitch, dims.tail);
    // Octets vary faster than position ranges, because the phases of a stride share cache lines.
    uint index = get_group_id(0);
    const uint octet = pop_coordinate(&index, dims.octets);
    const uint group = pop_coordinate(&index, dims.groups);
    uint image = index * ITEMS + get_local_id(0);
    if (image >= length) return;
    target += (group * PARTS * dims.octets + octet) * length + image;
    const uint left = pop_coordinate(&image, dims.pitch) * dims.stride - dims.pad;
    const uint top = pop_coordinate(&image, dims.pitch) * dims.stride - dims.pad;
    source +=
        pass.source_start + (image * dims.groups + group) * dims.channels * dims.size * dims.size;

    uint origin[8];
    vstore8(origins[octet], 0, origin);
    float values[8];
    UNROLL for (uint i = 0; i < 8; i++) {
        const uint channel = origin[i] >> 16, y = top + (origin[i] >> 8 & 255),
                   x = left + (origin[i] & 255);
        const bool is_inside =
            image < pass.images && channel < dims.channels && y < dims.size && x < dims.size;
        values[i] = is_inside ? source[(channel * dims.size + y) * dims.size + x] : 0.0f;
    }
    UNROLL for (uint part = 0; part < PARTS; part++)
        target[part * dims.octets * length] = extract_part(values);
}
