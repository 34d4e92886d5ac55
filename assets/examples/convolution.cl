// A 2D convolution with a TAPS by TAPS filter. The input is padded, so reads need no bounds checks.
//
// A work-group computes a block of the output. Each work-item computes TILE_X by TILE_Y pixels,
// GROUP_X apart so that reads are coalesced. With STAGE, the block's input is staged in local
// memory.

#define PITCH (SIZE + TAPS - 1)
#define BLOCK_X (GROUP_X * TILE_X)
#define BLOCK_Y (GROUP_Y * TILE_Y)

kernel void convolve(global float *out, global const float *in, constant float *filter) {
    int x = get_local_id(0), y = get_local_id(1);
    int left = get_group_id(0) * BLOCK_X, top = get_group_id(1) * BLOCK_Y;
#if STAGE
    local float block[BLOCK_Y + TAPS - 1][BLOCK_X + TAPS - 1];
    for (int row = y; row < BLOCK_Y + TAPS - 1; row += GROUP_Y) {
        for (int column = x; column < BLOCK_X + TAPS - 1; column += GROUP_X) {
            block[row][column] = in[(top + row) * PITCH + left + column];
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#define PIXEL(row, column) block[row][column]
#else
#define PIXEL(row, column) in[(top + (row)) * PITCH + left + (column)]
#endif

    float sums[TILE_Y][TILE_X] = {{0.0f}};
#pragma unroll
    for (int i = 0; i < TAPS; i++) {
#pragma unroll
        for (int j = 0; j < TAPS; j++) {
            for (int v = 0; v < TILE_Y; v++) {
                for (int u = 0; u < TILE_X; u++) {
                    sums[v][u] +=
                        filter[i * TAPS + j] * PIXEL(y * TILE_Y + v + i, x + u * GROUP_X + j);
                }
            }
        }
    }
    for (int v = 0; v < TILE_Y; v++) {
        for (int u = 0; u < TILE_X; u++) {
            out[(top + y * TILE_Y + v) * SIZE + left + x + u * GROUP_X] = sums[v][u];
        }
    }
}

// The reference implementation.
kernel void convolve_plain(global float *out, global const float *in, constant float *filter) {
    int x = get_global_id(0), y = get_global_id(1);
    float sum = 0.0f;
    for (int i = 0; i < TAPS; i++) {
        for (int j = 0; j < TAPS; j++) {
            sum += filter[i * TAPS + j] * in[(y + i) * PITCH + x + j];
        }
    }
    out[y * SIZE + x] = sum;
}
