// The index spaces of `fused.cl`.
//
// Pixel: an output, in the order [image][strip][y][x]. A wide image is divided into vertical
// strips, which keeps a tile's window small.
//
// Position: a cell of the padded input, in the order [image][strip][row][column]. A cell is one
// input pixel or, if the stride is folded into the channels, PHASES by PHASES of them.
//
// Slot: the index of a position in local memory. A row is ordered by the phase of STRIDE, and
// padded to SLOT_PITCH, so that the inputs of eight consecutive pixels are in different banks.

#ifndef FUSED_LAYOUT_H
#define FUSED_LAYOUT_H

#include "fused_ptx.h"

#define PLANE (OUTPUT_SIZE * OUTPUT_SIZE)
#define STRIPS ceil_div(OUTPUT_SIZE, STRIP_WIDTH)
#define TAP_SPAN ((TAPS - 1) * DILATION)
#define ROWS ((OUTPUT_SIZE - 1) * STRIDE + TAP_SPAN + 1)
#define COLUMNS ((STRIP_WIDTH - 1) * STRIDE + TAP_SPAN + 1)

#define TEAMS (PACKED ? 2 : 1)
#define WARP_PIXELS (16 * FRAGMENTS)
#define TILE_PIXELS (4 * CONSUMERS * WARP_PIXELS)
#define FILTER_TILES ceil_div(FILTERS, TILE_FILTERS)

// A step is one tap of a block of 16 channels. A chunk is BLOCKS blocks by TAP_ROWS rows of taps.
#define STEPS (BLOCKS * TAP_ROWS * TAPS)
#define ROW_GROUPS (TAPS / TAP_ROWS)
#define CELL_CHANNELS (CHANNELS * PHASES * PHASES)
// The blocks of a group, padded to whole chunks.
#define BLOCK_COUNT (ceil_div(CELL_CHANNELS, 16 * BLOCKS) * BLOCKS)
// The chunks of one split of a tile.
#define CHUNKS (BLOCK_COUNT / BLOCKS * ROW_GROUPS / SPLITS)

// The layer is defined by macros, so that offsets are immediates and divisions are by constants.
typedef struct {
    uint unused[8];
} FusedGeometry;

// The operands of one chunk. Each element is an octet of 16-bit channels.
typedef struct {
    uint4 weights[STEPS][PARTS][2][TILE_FILTERS];
    uint4 inputs[BLOCKS][PARTS][2][SLOTS];
} ChunkBuffer;

typedef struct {
    ChunkBuffer buffers[BUFFERS];
    // Eight filters of each consumer warp. The padding avoids bank conflicts.
    float staging[4 * CONSUMERS * TEAMS][8][WARP_PIXELS + 4];
    // The barriers that hand each buffer to the consumers, and back to the producers.
    ulong full[BUFFERS];
    ulong empty[BUFFERS];
    // A team has consumed its tile's chunks, so the other one can wait for the next chunks.
    ulong finished[TEAMS];
} LocalStorage;

typedef struct {
    uint split;
    // The same for all splits.
    uint index;
    uint filter_tile;
    uint group;
    uint first_pixel;
    uint last_pixel;
} Tile;

INLINE Tile locate_tile(uint index, uint pixel_count) {
    Tile tile;
    tile.split = pop_coordinate(&index, SPLITS);
    tile.index = index;
    tile.filter_tile = pop_coordinate(&index, FILTER_TILES);
    tile.group = pop_coordinate(&index, GROUPS);
    tile.first_pixel = index * TILE_PIXELS;
    tile.last_pixel = min(tile.first_pixel + TILE_PIXELS, pixel_count) - 1;
    return tile;
}

// The row of the pixel's first tap, counted over all images and strips.
INLINE uint get_pixel_row(uint pixel) {
    return pixel / STRIP_WIDTH * STRIDE +
           pixel / (STRIP_WIDTH * OUTPUT_SIZE) * (ROWS - OUTPUT_SIZE * STRIDE);
}

INLINE uint get_pixel_position(uint pixel) {
    return get_pixel_row(pixel) * COLUMNS + pixel % STRIP_WIDTH * STRIDE;
}

INLINE uint get_slot(uint row, uint column) {
    return row * SLOT_PITCH + column % STRIDE * ceil_div(COLUMNS, STRIDE) + column / STRIDE;
}

// With QUADS, a work-item stores four consecutive pixels, so slots are ordered by `pixel % 4`.
INLINE uint get_pixel_slot(uint pixel) {
    return QUADS ? pixel % 4 * (TILE_PIXELS / 4 + 2) + pixel / 4
                 : get_pixel_row(pixel) * SLOT_PITCH + pixel % STRIP_WIDTH;
}

// With PACKED, slots are [consumer][fragment][warp][row], while a warp's pixels are consecutive.
INLINE uint get_packed_slot(uint tile_pixel) {
    const uint row = pop_coordinate(&tile_pixel, 16);
    const uint fragment = pop_coordinate(&tile_pixel, FRAGMENTS);
    const uint warp = pop_coordinate(&tile_pixel, 4);
    return ((tile_pixel * FRAGMENTS + fragment) * 4 + warp) * 16 + row;
}

#endif
