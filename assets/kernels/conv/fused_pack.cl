// Converts the input of a layer with one tap to the layout of `ChunkBuffer::inputs`, for `fused.cl`
// with PACKED. Each value is then read and converted once, instead of once for each filter tile.

#include "fused_producer.h"

// A work-item converts one unit. `target` is [pixel tile][group][block][part][octet][slot].
STAGE pack_input(global const float *restrict source, global uint4 *restrict target,
                 const Pass pass, const FusedGeometry dims) {
    const uint pixel_count = pass.images * PLANE;
    uint index = get_global_id(0);
    const uint tile_pixel = pop_coordinate(&index, TILE_PIXELS);
    target += index * BLOCK_SLOTS + get_packed_slot(tile_pixel);
    const uint block = pop_coordinate(&index, BLOCK_COUNT), group = pop_coordinate(&index, GROUPS);
    if (index * TILE_PIXELS >= pixel_count) return;

    const uint pixel = index * TILE_PIXELS + tile_pixel;
    float values[16];
    load_unit(values, source + pass.source_start + group * CHANNELS * SIZE * SIZE, pixel, 0, block,
              pixel < pixel_count);
    UNROLL for (uint octet = 0; octet < 2 * PARTS; octet++)
        target[octet * SLOTS] = extract_part(values + octet % 2 * 8);
}
