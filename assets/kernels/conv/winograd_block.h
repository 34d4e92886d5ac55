// The Winograd transforms on a CPU, with channels along the vector. They work on a block: a
// rectangle of tiles in one image and group.
//
// Each of the STRIDE by STRIDE phases of an input channel is a channel of the transformed input.
// Points are numbered column by column.

#ifndef WINOGRAD_BLOCK_H
#define WINOGRAD_BLOCK_H

#define IS_INDEXED false

#include "panel.h"
#include "winograd.h"

typedef struct {
    uint groups;
    // Per group.
    uint channels;
    uint filters;
    uint size;
    uint pad;
    uint output_size;
    // The size of a full block, in tiles.
    uint block_height;
    uint block_width;
} BlockGeometry;

typedef struct {
    uint group;
    uint image;
    // In tiles.
    uint top;
    uint left;
    uint height;
    uint width;
} Block;

// A block's rows in the matrices of all points. The strides are in vectors.
typedef struct {
    global Vector *start;
    size_t point_stride;
    uint tiles_per_row;
} BlockMatrices;

// The input rows that fill one vector of channels, with STRIDE adjacent values each.
#define ROWS_PER_VECTOR (LANES / STRIDE)

INLINE uint get_depth(const BlockGeometry dims) { return dims.channels * STRIDE * STRIDE; }

// Loads `height` by `width` padded pixels of the vector of channels with index `vector`. It may
// write up to LANES further pixels.
INLINE void load_pixels(const BlockGeometry dims, global const float *planes, uint vector, int top,
                        int left, int height, int width, global Vector *pixels) {
    const int size = dims.size;
    for (int y = 0; y < height; y++, pixels += width) {
        global const float *rows[ROWS_PER_VECTOR];
        int widths[ROWS_PER_VECTOR];
        UNROLL for (uint i = 0; i < ROWS_PER_VECTOR; i++) {
            // Lanes past the last channel repeat it, and the product ignores them.
            const uint channel = min((vector * ROWS_PER_VECTOR + i) / STRIDE, dims.channels - 1);
            const uint row = top + y * STRIDE + (vector * ROWS_PER_VECTOR + i) % STRIDE;
            widths[i] = row < dims.size ? size : 0;
            rows[i] = planes + (channel * size + (row < dims.size ? row : 0)) * size;
        }
        for (int x = 0; x < width; x += ROWS_PER_VECTOR) {
            const int column = left + x * STRIDE;
            if (column <= -LANES || column >= (STRIDE == 1 ? widths[0] : size)) {
                UNROLL for (uint i = 0; i < ROWS_PER_VECTOR; i++) pixels[x + i] = 0.0f;
                continue;
            }
            Vector vectors[ROWS_PER_VECTOR];
            UNROLL for (uint i = 0; i < ROWS_PER_VECTOR; i++)
                vectors[i] = mask_columns(load_vector(rows[i] + column), column, widths[i]);
            TRANSPOSE(vectors, STRIDE);
            UNROLL for (uint i = 0; i < ROWS_PER_VECTOR; i++) pixels[x + i] = vectors[i];
        }
    }
}

INLINE void transform_input_tile(global const Vector *row, size_t width, global Vector *point,
                                 size_t point_stride) {
    const float matrix[POINTS * POINTS] = {INPUT_MATRIX};
    Vector columns[POINTS][POINTS], values[POINTS];
    NO_UNROLL for (uint y = 0; y < POINTS; y++, row += width) {
        UNROLL for (uint x = 0; x < POINTS; x++) values[x] = row[x];
        UNROLL for (uint x = 0; x < POINTS; x++)
            columns[x][y] = multiply_row(matrix + x * POINTS, values);
    }
    NO_UNROLL for (uint x = 0; x < POINTS; x++) {
        UNROLL for (uint y = 0; y < POINTS; y++) values[y] = columns[x][y];
        UNROLL for (uint y = 0; y < POINTS; y++, point += point_stride)
            *point = multiply_row(matrix + y * POINTS, values);
    }
}

// Transforms up to BLOCK_DEPTH channels from `first_channel` on. `pixels` is scratch memory.
INLINE void transform_input_block(const BlockGeometry dims, const Block block, uint first_channel,
                                  global const float *source, global Vector *pixels,
                                  const BlockMatrices inputs) {
    const uint row_length = get_row_length(get_depth(dims)) / LANES;
    const uint vector_count = min(row_length, ceil_div(get_depth(dims) - first_channel, LANES));
    const uint height = (block.height - 1) * TILE + POINTS;
    const uint width = (block.width - 1) * TILE + POINTS;
    source += (block.image * dims.groups + block.group) * dims.channels * dims.size * dims.size;
    for (uint v = 0; v < vector_count; v++) {
        load_pixels(dims, source, first_channel / LANES + v, block.top * TILE * STRIDE - dims.pad,
                    block.left * TILE * STRIDE - dims.pad, height, width, pixels);
        for (uint y = 0; y < block.height; y++) {
            for (uint x = 0; x < block.width; x++)
                transform_input_tile(pixels + (y * width + x) * TILE, width,
                                     inputs.start + (y * inputs.tiles_per_row + x) * row_length + v,
                                     inputs.point_stride);
        }
    }
}

INLINE void transform_output_tile(global const Vector *point, size_t point_stride,
                                  global Vector *row, size_t width, Prefetcher *prefetcher) {
    const float matrix[TILE * POINTS] = {OUTPUT_MATRIX};
    Vector rows[TILE][POINTS], values[POINTS];
    NO_UNROLL for (uint x = 0; x < POINTS; x++) {
        advance_prefetcher(prefetcher);
        UNROLL for (uint y = 0; y < POINTS; y++, point += point_stride) values[y] = *point;
        UNROLL for (uint y = 0; y < TILE; y++)
            rows[y][x] = multiply_row(matrix + y * POINTS, values);
    }
    NO_UNROLL for (uint y = 0; y < TILE; y++, row += width) {
        UNROLL for (uint x = 0; x < POINTS; x++) values[x] = rows[y][x];
        UNROLL for (uint x = 0; x < TILE; x++) row[x] = multiply_row(matrix + x * POINTS, values);
    }
}

// The output pixels of one block and panel.
typedef struct {
    global float *planes;
    uint plane_count;
    uint height;
    uint width;
} OutputRegion;

INLINE OutputRegion locate_output(const BlockGeometry dims, const Block block, uint panel,
                                  global float *target) {
    const uint size = dims.output_size, top = block.top * TILE, left = block.left * TILE;
    const uint first_filter = panel * PANEL_WIDTH;
    const uint plane = (block.image * dims.groups + block.group) * dims.filters + first_filter;
    return (OutputRegion){target + (plane * size + top) * size + left,
                          min(dims.filters - first_filter, (uint)PANEL_WIDTH),
                          min(block.height * TILE, size - top),
                          min(block.width * TILE, size - left)};
}

// The prefetcher covers `region` before the last vector of filters is transformed. `call_count` is
// the number of calls before the transform.
INLINE Prefetcher create_output_prefetcher(const BlockGeometry dims, const Block block,
                                           const OutputRegion region, uint call_count) {
    const uint size = dims.output_size;
    return create_prefetcher(region.planes, (region.height - 1) * size + region.width, size * size,
                             region.plane_count,
                             call_count + block.height * block.width * POINTS * (VECTORS - 1));
}

// `pixels` is scratch memory.
INLINE void transform_output_block(const BlockGeometry dims, const Block block,
                                   const BlockMatrices products, global Vector *pixels,
                                   const OutputRegion region, Prefetcher *prefetcher) {
    const uint size = dims.output_size;
    for (uint filter = 0; filter < region.plane_count; filter += LANES) {
        for (uint y = 0; y < block.height; y++) {
            // The last tile of a row may extend into the next row, so it is written first.
            for (uint x = block.width; x-- > 0;) {
                const uint tile = y * products.tiles_per_row + x;
                transform_output_tile(products.start + tile * VECTORS + filter / LANES,
                                      products.point_stride, pixels + (y * region.width + x) * TILE,
                                      region.width, prefetcher);
            }
        }
        // Full rows are contiguous in a plane.
        const uint row_count = region.width == size ? region.height : 1;
        for (uint y = 0; y < region.height; y += row_count)
            store_planes(pixels + y * region.width, 1, row_count * region.width,
                         region.planes + (filter * size + y) * size, size * size,
                         region.plane_count - filter);
    }
}

#endif
