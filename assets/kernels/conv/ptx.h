// Inline PTX that all tensor core kernels use.
//
// With one part, a value is an FP16. With two, it is a BF16 plus the BF16 of the remainder, which
// preserves 16 significant bits and the range of a float.

#ifndef PTX_H
#define PTX_H

#include "stage.h"

#if PARTS == 1
#define FORMAT "f16"
#else
#define FORMAT "bf16"
#endif

#define get_local_address(pointer) ((uint)(size_t)(pointer))

INLINE void warp_barrier(void) {
    __asm__ volatile("bar.warp.sync 0xffffffff;" ::: "memory");
}

// Returns the next part of eight values, and leaves their remainders in `values`.
INLINE uint4 extract_part(float values[8]) {
    uint pairs[4];
    UNROLL for (uint i = 0; i < 4; i++) {
        __asm__("cvt.rn." FORMAT "x2.f32 %0, %1, %2;"
                : "=r"(pairs[i])
                : "f"(values[2 * i + 1]), "f"(values[2 * i]));
        values[2 * i] -= as_float(pairs[i] << 16);
        values[2 * i + 1] -= as_float(pairs[i] & 0xffff0000);
    }
    return (uint4)(pairs[0], pairs[1], pairs[2], pairs[3]);
}

// Loads four matrices of eight rows. Each lane supplies the address of one row.
INLINE void load_matrices(uint *matrices, local const uint4 *row) {
    __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
                     : "r"(get_local_address(row))
                     : "memory");
}

#endif
