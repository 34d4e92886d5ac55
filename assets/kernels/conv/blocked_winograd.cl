// Winograd's method on a CPU.
//
// `convolve` does all three steps for one block at a time, within the L2 cache, and reads all the
// weights for each block. Layers with many weights run each step as a launch over the whole pass
// instead, which reads the weights once.

#include "task_queue.h"
#include "winograd_block.h"

#define POINT_COUNT (POINTS * POINTS)

INLINE uint count_side_tiles(const BlockGeometry dims) { return ceil_div(dims.output_size, TILE); }

INLINE uint count_tiles(const BlockGeometry dims, const Pass pass) {
    return pass.images * count_side_tiles(dims) * count_side_tiles(dims);
}

INLINE uint count_blocks(const BlockGeometry dims, const Pass pass) {
    return dims.groups * pass.images * ceil_div(count_side_tiles(dims), dims.block_height) *
           ceil_div(count_side_tiles(dims), dims.block_width);
}

INLINE Block locate_block(const BlockGeometry dims, const Pass pass, uint index) {
    const uint tiles = count_side_tiles(dims);
    const uint left = pop_coordinate(&index, ceil_div(tiles, dims.block_width)) * dims.block_width;
    const uint top = pop_coordinate(&index, ceil_div(tiles, dims.block_height)) * dims.block_height;
    const uint image = pop_coordinate(&index, pass.images);
    return (Block){index, image, top, left, min(dims.block_height, tiles - top),
                   min(dims.block_width, tiles - left)};
}

// The vectors from one point's matrix to the next. An odd count avoids cache set conflicts.
INLINE size_t get_point_stride(uint tile_count, uint column_count) {
    return round_up(tile_count, ROWS) * (column_count / LANES) | 1;
}

INLINE size_t get_input_stride(uint tile_count, uint depth) {
    return get_point_stride(tile_count, round_up(depth, get_row_length(depth)));
}

// `weights` is [group][panel][point][depth][PANEL_WIDTH].
STAGE convolve(global const float *source, global float *target, const Pass pass,
               const BlockGeometry dims, global const Vector *weights, global float *workspace,
               uint worker_length) {
    const uint depth = get_depth(dims), panel_count = ceil_div(dims.filters, PANEL_WIDTH);
    const uint max_tile_count = dims.block_height * dims.block_width;
    const size_t input_stride = get_input_stride(max_tile_count, depth);
    const size_t product_stride = get_point_stride(max_tile_count, PANEL_WIDTH);
    global Vector *inputs = (global Vector *)get_worker_memory(workspace, worker_length);
    global Vector *products = inputs + POINT_COUNT * input_stride;
    global Vector *pixels = products + POINT_COUNT * product_stride;

    for (uint task; take_task(workspace, count_blocks(dims, pass), &task);) {
        const Block block = locate_block(dims, pass, task);
        const uint tile_count = block.height * block.width;
        for (uint channel = 0; channel < depth; channel += BLOCK_DEPTH) {
            global Vector *start = inputs + channel / LANES * round_up(tile_count, ROWS);
            transform_input_block(dims, block, channel, source + pass.source_start, pixels,
                                  (BlockMatrices){start, input_stride, block.width});
        }
        global const Vector *weight =
            weights + block.group * panel_count * POINT_COUNT * depth * VECTORS;
        for (uint panel = 0; panel < panel_count; panel++) {
            const OutputRegion region =
                locate_output(dims, block, panel, target + pass.target_start);
            Prefetcher prefetcher = create_output_prefetcher(
                dims, block, region, POINT_COUNT * count_prefetch_calls(tile_count, depth));
            NO_UNROLL for (uint point = 0; point < POINT_COUNT; point++) {
                const Matrix matrix = {(global float *)(inputs + point * input_stride), tile_count,
                                       depth, 0, 0};
                multiply_panel(matrix, weight, products + point * product_stride, &prefetcher);
                weight += depth * VECTORS;
            }
            transform_output_block(dims, block,
                                   (BlockMatrices){products, product_stride, block.width}, pixels,
                                   region, &prefetcher);
        }
    }
}

// Finds and prefetches a block's rows in matrices that have a row for every tile of the pass. The
// rows are contiguous, because a block has one row of tiles or the full width.
INLINE BlockMatrices prefetch_block_rows(const BlockGeometry dims, const Block block,
                                         global Vector *matrices, size_t point_stride,
                                         uint row_length) {
    const uint tiles = count_side_tiles(dims);
    matrices += ((block.image * tiles + block.top) * tiles + block.left) * (row_length / LANES);
    NO_UNROLL for (uint point = 0; point < POINT_COUNT; point++) {
        NO_UNROLL for (uint i = 0; i < block.height * block.width * row_length; i += LINE_LENGTH)
            prefetch_line((global float *)(matrices + point * point_stride) + i);
    }
    return (BlockMatrices){matrices, point_stride, tiles};
}

// `target` is [group][point] matrices.
STAGE transform_input(global const float *source, global Vector *target, const Pass pass,
                      const BlockGeometry dims, global float *workspace, uint worker_length) {
    const uint depth = get_depth(dims), part_count = ceil_div(depth, BLOCK_DEPTH);
    const uint row_count = round_up(count_tiles(dims, pass), ROWS);
    const size_t stride = get_input_stride(row_count, depth);
    global Vector *pixels = (global Vector *)get_worker_memory(workspace, worker_length);
    for (uint task; take_task(workspace, count_blocks(dims, pass) * part_count, &task);) {
        const uint channel = pop_coordinate(&task, part_count) * BLOCK_DEPTH;
        const Block block = locate_block(dims, pass, task);
        global Vector *matrices =
            target + block.group * POINT_COUNT * stride + channel / LANES * row_count;
        transform_input_block(
            dims, block, channel, source + pass.source_start, pixels,
            prefetch_block_rows(dims, block, matrices, stride, get_row_length(depth)));
    }
}

// `weights` and `target` are [group][point][panel] matrices.
STAGE multiply(global const Vector *source, global Vector *target, const Pass pass,
               const BlockGeometry dims, global const Vector *weights, global float *workspace,
               uint worker_length) {
    const uint depth = get_depth(dims), panel_count = ceil_div(dims.filters, PANEL_WIDTH);
    const uint tile_count = count_tiles(dims, pass);
    for (uint task; take_task(workspace, dims.groups * POINT_COUNT, &task);) {
        global const Vector *inputs = source + task * get_input_stride(tile_count, depth);
        const Matrix matrix = {(global const float *)inputs, tile_count, depth, 0, 0};
        for (uint panel = task * panel_count; panel < (task + 1) * panel_count; panel++) {
            global Vector *products = target + panel * get_point_stride(tile_count, PANEL_WIDTH);
            // The first block of weights writes every row.
            Prefetcher prefetcher =
                create_prefetcher((global float *)products, tile_count * PANEL_WIDTH, 0, 1, 1);
            multiply_panel(matrix, weights + panel * depth * VECTORS, products, &prefetcher);
        }
    }
}

STAGE transform_output(global Vector *source, global float *target, const Pass pass,
                       const BlockGeometry dims, global float *workspace, uint worker_length) {
    const uint panel_count = ceil_div(dims.filters, PANEL_WIDTH);
    const uint block_count = count_blocks(dims, pass);
    const size_t stride = get_point_stride(count_tiles(dims, pass), PANEL_WIDTH);
    global Vector *pixels = (global Vector *)get_worker_memory(workspace, worker_length);
    for (uint task; take_task(workspace, block_count * panel_count, &task);) {
        const Block block = locate_block(dims, pass, pop_coordinate(&task, block_count));
        const uint panel = task;
        global Vector *matrices =
            source + (block.group * POINT_COUNT * panel_count + panel) * stride;
        const BlockMatrices products =
            prefetch_block_rows(dims, block, matrices, panel_count * stride, PANEL_WIDTH);
        const OutputRegion region = locate_output(dims, block, panel, target + pass.target_start);
        Prefetcher prefetcher = create_output_prefetcher(dims, block, region, 0);
        transform_output_block(dims, block, products, pixels, region, &prefetcher);
    }
}
