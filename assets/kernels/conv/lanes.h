// Masks and permutations of the lanes of a CPU's vectors.

#ifndef LANES_H
#define LANES_H

#include "stage.h"

typedef JOIN(uint, LANES) IndexVector;

// The list `f(0, x), f(1, x), ...`, with one element for each lane.
#define MAP_4(f, x) f(0, x), f(1, x), f(2, x), f(3, x)
#define MAP_8(f, x) MAP_4(f, x), f(4, x), f(5, x), f(6, x), f(7, x)
#define MAP_12(f, x) MAP_8(f, x), f(8, x), f(9, x), f(10, x), f(11, x)
#define MAP_16(f, x) MAP_12(f, x), f(12, x), f(13, x), f(14, x), f(15, x)
#define MAP_LANES JOIN(MAP_, LANES)

// The source lanes that select the even or the odd elements of `width` lanes each.
#define EVEN(lane, width) (lane + lane / width * width)
#define ODD(lane, width) (EVEN(lane, width) + width)
#define ADD(lane, offset) (lane + offset)

// LLVM splits `.even` and `.odd` into half vectors, and `shuffle2` is a scalar loop on PoCL 7.
#if HAS_BUILTIN(__builtin_shufflevector)
#define deinterleave(low, high, parity, width) \
    __builtin_shufflevector(low, high, MAP_LANES(parity, width))
#else
#define deinterleave(low, high, parity, width) \
    shuffle2(low, high, (IndexVector)(MAP_LANES(parity, width)))
#endif

// Transposes a square matrix whose elements have `width` lanes, with one row in each vector.
#define TRANSPOSE(rows, width) \
    UNROLL for (uint step = width; step < LANES; step *= 2) { \
        Vector shuffled[LANES / width]; \
        UNROLL for (uint i = 0; i < LANES / width / 2; i++) { \
            shuffled[i] = deinterleave(rows[2 * i], rows[2 * i + 1], EVEN, width); \
            shuffled[i + LANES / width / 2] = \
                deinterleave(rows[2 * i], rows[2 * i + 1], ODD, width); \
        } \
        UNROLL for (uint i = 0; i < LANES / width; i++) rows[i] = shuffled[i]; \
    }

// Zeros the lanes of the vector at column `x` of a row that are outside its `width` columns. Loads
// may therefore extend up to LANES values past a row, into the padding around the input buffer.
INLINE Vector mask_columns(Vector values, int x, int width) {
    return (IndexVector)(MAP_LANES(ADD, 0)) + (uint)x < (uint)width ? values : 0.0f;
}

#endif
