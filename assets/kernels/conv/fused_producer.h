// The producers of `fused.cl`. A warpgroup reads a chunk's window from the NCHW input, pads and
// converts it, and writes it to a buffer. The chunk's weights arrive by a bulk copy.
//
// A unit is one block of 16 channels at one position. A work-item has UNITS of them in flight.

#ifndef FUSED_PRODUCER_H
#define FUSED_PRODUCER_H

#include "fused_layout.h"

#define BLOCK_SLOTS (PARTS * 2 * SLOTS)
#define has_channel(channel) (CELL_CHANNELS % (16 * BLOCKS) == 0 || (channel) < CHANNELS)

#if QUADS

// A pointwise layer: each load reads four consecutive pixels of one channel.
INLINE void load_units(float values[4][16], int slots[4], const Tile tile, uint chunk,
                       uint first_unit, global const float *source) {
    uint block = first_unit / 4 + get_local_id(0) % 128;
    const uint quad = pop_coordinate(&block, WINDOW / 4);
    uint image = tile.first_pixel + 4 * quad;
    const bool is_needed = (block < BLOCKS) & (image <= tile.last_pixel);
    const uint pixel = pop_coordinate(&image, PLANE), first_channel = (chunk * BLOCKS + block) * 16;
    source += (image * GROUPS * CHANNELS + first_channel) * PLANE + pixel;
    UNROLL for (uint channel = 0; channel < 16; channel++) {
        float pixels[4];
        load_values(pixels, source + channel * PLANE,
                    is_needed & has_channel(first_channel + channel));
        UNROLL for (uint i = 0; i < 4; i++) values[i][channel] = pixels[i];
    }
    UNROLL for (uint i = 0; i < 4; i++)
        slots[i] = is_needed ? block * BLOCK_SLOTS + get_pixel_slot(i) + quad : -1;
}

#else

INLINE void load_unit(float values[16], global const float *source, uint position, uint row_offset,
                      uint block, bool is_needed) {
    const uint column = pop_coordinate(&position, COLUMNS);
    const uint row = pop_coordinate(&position, ROWS) + row_offset;
    const uint strip = pop_coordinate(&position, STRIPS), image = position;
    // Negative coordinates wrap around, so one comparison with SIZE checks both edges.
    const uint left = (strip * STRIP_WIDTH * STRIDE + column) * CELL_STRIDE - PAD;
    const uint top = row * CELL_STRIDE - PAD;
    // If a block holds whole cells, the offsets of its values are constants.
    const bool has_whole_cells = 16 % (PHASES * PHASES) == 0;
    const uint first_channel = has_whole_cells ? block * (16 / (PHASES * PHASES)) : 0;
    const uint first_index = has_whole_cells ? 0 : block * 16;
    source += (int)((image * GROUPS * CHANNELS * SIZE + top) * SIZE + left);
    source += first_channel * SIZE * SIZE;
    UNROLL for (uint i = 0; i < 16; i += LOAD_WIDTH) {
        uint channel = first_index + i;
        const uint x = pop_coordinate(&channel, PHASES), y = pop_coordinate(&channel, PHASES);
        load_values(values + i, source + ((channel * SIZE + y) * SIZE + x),
                    is_needed & has_channel(first_channel + channel) & (top + y < SIZE) &
                        (left + x < SIZE));
    }
}

INLINE void load_units(float values[UNITS][16], int slots[UNITS], const Tile tile, uint chunk,
                       uint first_unit, global const float *source) {
    const uint first = get_pixel_position(tile.first_pixel);
    const uint last =
        get_pixel_position(tile.last_pixel) + (TAP_ROWS - 1) * DILATION * COLUMNS + TAP_SPAN;
    const uint first_slot = get_pixel_slot(tile.first_pixel);
    UNROLL for (uint i = 0; i < UNITS; i++) {
        const uint unit = first_unit + i * 128 + get_local_id(0) % 128;
        const uint block = BLOCKS == 1 ? 0 : unit / WINDOW;
        const uint position = first + unit - block * WINDOW;
        const bool is_needed = (block < BLOCKS) & (position <= last);
        load_unit(values[i], source, position, chunk % ROW_GROUPS * TAP_ROWS * DILATION,
                  chunk / ROW_GROUPS * BLOCKS + block, is_needed);
        const uint slot = get_slot(position / COLUMNS, position % COLUMNS) - first_slot;
        slots[i] = is_needed ? block * BLOCK_SLOTS + slot : -1;
    }
}

#endif

// `sequence` counts the work-group's chunks over all of its tiles.
INLINE void produce_chunk(local LocalStorage *storage, uint sequence, const Tile tile,
                          global const float *source, global const uint4 *weights) {
    const uint chunk = tile.split * CHUNKS + sequence % CHUNKS, index = sequence % BUFFERS;
    local ChunkBuffer *buffer = storage->buffers + index;
    weights += ((tile.group * FILTER_TILES + tile.filter_tile) * SPLITS * CHUNKS + chunk) *
               (uint)(sizeof(buffer->weights) / sizeof(uint4));
#if PACKED
    const uint first_block =
        (tile.first_pixel / TILE_PIXELS * GROUPS + tile.group) * BLOCK_COUNT + chunk * BLOCKS;
    wait_for_barrier(storage->empty + index, ~(sequence / BUFFERS) & 1);
    start_bulk_copy((local uint4 *)buffer->weights, weights, sizeof(buffer->weights),
                    storage->full + index);
    start_bulk_copy((local uint4 *)buffer->inputs,
                    (global const uint4 *)source + first_block * BLOCK_SLOTS,
                    sizeof(buffer->inputs), storage->full + index);
#else
    source += tile.group * CHANNELS * SIZE * SIZE;
    _Pragma("unroll 1") for (uint unit = 0; unit < BLOCKS * WINDOW; unit += 128 * UNITS) {
        float values[UNITS][16];
        int slots[UNITS];
        load_units(values, slots, tile, chunk, unit, source);
        // The first loads are in flight while the consumers still use the buffer.
        if (unit == 0) {
            wait_for_barrier(storage->empty + index, ~(sequence / BUFFERS) & 1);
            if (get_local_id(0) % 128 == 0)
                start_bulk_copy((local uint4 *)buffer->weights, weights, sizeof(buffer->weights),
                                storage->full + index);
        }
        UNROLL for (uint i = 0; i < UNITS; i++) {
            if (slots[i] < 0) continue;
            local uint4 *slot = (local uint4 *)buffer->inputs + slots[i];
            UNROLL for (uint octet = 0; octet < 2 * PARTS; octet++)
                slot[octet * SLOTS] = extract_part(values[i] + octet % 2 * 8);
        }
    }
    arrive_at_barrier(storage->full + index);
#endif
}

#endif
