// The transforms around Winograd's method, which gives a TILE by TILE block of outputs from POINTS
// by POINTS products. CPUs with vectors use `blocked_winograd.cl` instead.
//
// An ordinary matrix product for each point runs between the transforms. Its matrices are laid out
// as [block][point][channel][BLOCK tiles], so it treats each block as an image and each point as a
// group.

#include "winograd.h"

typedef struct {
    uint channels;
    uint filters;
    // The source planes' size, and the padding still to be added to them.
    uint size;
    uint pad;
    uint output_size;
    // Tiles along one side of an image.
    uint tiles;
    uint unused[2];
} WinogradGeometry;

// What one work-item transforms: one tile of one channel.
typedef struct {
    uint tile;
    uint channel;
    // The matrix index of the first point's values.
    uint start;
} TileIndex;

typedef struct {
    uint image;
    uint y;
    uint x;
} Tile;

static inline TileIndex get_tile_index(uint channels) {
    uint block = get_global_id(0);
    const uint column = pop_coordinate(&block, BLOCK);
    const uint channel = pop_coordinate(&block, channels);
    return (TileIndex){block * BLOCK + column, channel,
                       (block * POINTS * POINTS * channels + channel) * BLOCK + column};
}

static inline Tile locate_tile(const WinogradGeometry dims, uint index) {
    const uint x = pop_coordinate(&index, dims.tiles);
    const uint y = pop_coordinate(&index, dims.tiles);
    return (Tile){index, y * TILE, x * TILE};
}

STAGE transform_input(global const float *restrict source, global float *restrict target,
                      const Pass pass, const WinogradGeometry dims) {
    const float matrix[POINTS * POINTS] = {INPUT_MATRIX};
    const TileIndex index = get_tile_index(dims.channels);
    Tile tile = locate_tile(dims, index.tile);
    source += pass.source_start + index.channel * dims.size * dims.size;

    float patch[POINTS][POINTS];
    const uint top = tile.y - dims.pad, left = tile.x - dims.pad;
    global const float *corner =
        source + (int)((tile.image * dims.channels * dims.size + top) * dims.size + left);
    UNROLL for (uint y = 0; y < POINTS; y++, corner += dims.size) {
        UNROLL for (uint x = 0; x < POINTS; x++) {
            const bool is_inside =
                tile.image < pass.images && top + y < dims.size && left + x < dims.size;
            patch[y][x] = is_inside ? corner[x] : 0.0f;
        }
    }

    float columns[POINTS][POINTS];
    UNROLL for (uint y = 0; y < POINTS; y++) {
        UNROLL for (uint x = 0; x < POINTS; x++)
            columns[x][y] = multiply_row(matrix + x * POINTS, patch[y]);
    }
    UNROLL for (uint x = 0; x < POINTS; x++) {
        UNROLL for (uint y = 0; y < POINTS; y++) {
            global float *point = target + (index.start + (y * POINTS + x) * dims.channels * BLOCK);
            *point = multiply_row(matrix + y * POINTS, columns[x]);
        }
    }
}

STAGE transform_output(global const float *restrict source, global float *restrict target,
                       const Pass pass, const WinogradGeometry dims) {
    const float matrix[TILE * POINTS] = {OUTPUT_MATRIX};
    const TileIndex index = get_tile_index(dims.filters);
    const uint size = dims.output_size;
    Tile tile = locate_tile(dims, index.tile);
    target += pass.target_start + index.channel * size * size;

    float columns[TILE][POINTS], outputs[TILE][TILE];
    UNROLL for (uint y = 0; y < POINTS; y++) {
        float row[POINTS];
        UNROLL for (uint x = 0; x < POINTS; x++) {
            row[x] = source[index.start + (y * POINTS + x) * dims.filters * BLOCK];
        }
        UNROLL for (uint x = 0; x < TILE; x++)
            columns[x][y] = multiply_row(matrix + x * POINTS, row);
    }
    UNROLL for (uint y = 0; y < TILE; y++) {
        UNROLL for (uint x = 0; x < TILE; x++)
            outputs[y][x] = multiply_row(matrix + y * POINTS, columns[x]);
    }

    // Tiles are transposed through local memory, so that adjacent work-items write adjacent pixels.
    local float strip[TILE][BLOCK * TILE];
    local Tile tiles[BLOCK];
    const uint item = get_local_id(0);
    tiles[item] = tile;
    UNROLL for (uint y = 0; y < TILE; y++) {
        UNROLL for (uint x = 0; x < TILE; x++) strip[y][item * TILE + x] = outputs[y][x];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (uint part = 0; part < TILE; part++) {
        const uint column = part * BLOCK + item;
        tile = tiles[column / TILE];
        tile.x += column % TILE;
        const uint top = (tile.image * dims.filters * size + tile.y) * size + tile.x;
        UNROLL for (uint y = 0; y < TILE; y++) {
            const bool is_inside = tile.image < pass.images && tile.x < size && tile.y + y < size;
            if (is_inside) target[top + y * size] = strip[y][column];
        }
    }
}
