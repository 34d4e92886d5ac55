// The inline PTX of `tensor_tile.cl`: asynchronous copies to local memory, and one product step
// with `mma`.
//
// A step multiplies FILTERS filters by COLUMNS positions over 16 channels. Both operands are in
// local memory, each as two octets of rows. Each warp accumulates four patches of 16 filters by 64
// positions, as sums[patch][8 positions][4].

#ifndef TENSOR_PTX_H
#define TENSOR_PTX_H

#include "tensor.h"

static inline void start_copy(local uint4 *destination, global const uint4 *source) {
    __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                     ::"r"(get_local_address(destination)), "l"(source)
                     : "memory");
}

static inline void finish_copies(void) {
    __asm__ volatile("cp.async.wait_all;" ::: "memory");
}

static inline void multiply_step(float sums[4][8][4], local const uint4 *weights,
                                 local const uint4 *values) {
    const uint lane = get_local_id(0) % 32, warp = get_local_id(0) / 32;
    uint a[4][4], b[8 * 2];
    UNROLL for (uint i = 0; i < 4; i++) {
        load_matrices(a[i], weights + lane / 16 * FILTERS + i * 16 + lane % 16);
        load_matrices(b + i * 4, values + lane / 8 % 2 * WINDOW + warp * 64 +
                                     i * 16 + lane / 16 * 8 + lane % 8);
    }
    UNROLL for (uint patch = 0; patch < 4; patch++) {
        UNROLL for (uint i = 0; i < 8; i++) {
            float *sum = sums[patch][i];
            __asm__ volatile("mma.sync.aligned.m16n8k16.row.col.f32." FORMAT "." FORMAT ".f32 "
                             "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                             : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
                             : "r"(a[patch][0]), "r"(a[patch][1]), "r"(a[patch][2]),
                             "r"(a[patch][3]), "r"(b[i * 2]),
                               "r"(b[i * 2 + 1]));
        }
    }
}

#endif
