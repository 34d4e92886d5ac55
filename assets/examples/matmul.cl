// C = A B for row-major square matrices of SIZE.
//
// Each work-item keeps ROWS vectors of WIDTH columns in registers. With STAGE, a work-group shares
// DEPTH columns of A and rows of B at a time through local memory, which suits a GPU and not a CPU.

#if WIDTH == 4
typedef float4 vector;
#elif WIDTH == 8
typedef float8 vector;
#else
typedef float16 vector;
#endif

#define VECTORS (SIZE / WIDTH)

kernel void multiply(global vector *c, global const float *a, global const vector *b) {
    int column = get_global_id(0), first_row = get_global_id(1) * ROWS;
    vector sums[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        sums[r] = 0.0f;
    }
#if STAGE
    local float part_a[GROUP_Y * ROWS][DEPTH + 1];
    local vector part_b[DEPTH][GROUP_X];
    int x = get_local_id(0), y = get_local_id(1);
    for (int start = 0; start < SIZE; start += DEPTH) {
        for (int k = x; k < DEPTH; k += GROUP_X) {
            for (int r = 0; r < ROWS; r++) {
                part_a[y * ROWS + r][k] = a[(first_row + r) * SIZE + start + k];
            }
        }
        for (int k = y; k < DEPTH; k += GROUP_Y) {
            part_b[k][x] = b[(start + k) * VECTORS + column];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < DEPTH; k++) {
#pragma unroll
            for (int r = 0; r < ROWS; r++) {
                sums[r] += part_a[y * ROWS + r][k] * part_b[k][x];
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
#else
    for (int k = 0; k < SIZE; k++) {
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            sums[r] += a[(first_row + r) * SIZE + k] * b[k * VECTORS + column];
        }
    }
#endif
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        c[(first_row + r) * VECTORS + column] = sums[r];
    }
}

// The reference implementation.
kernel void multiply_plain(global float *c, global const float *a, global const float *b) {
    int column = get_global_id(0), row = get_global_id(1);
    float sum = 0.0f;
    for (int k = 0; k < SIZE; k++) {
        sum += a[row * SIZE + k] * b[k * SIZE + column];
    }
    c[row * SIZE + column] = sum;
}
