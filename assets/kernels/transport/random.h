// Random numbers from Philox4x32-7 (Salmon, Moraes, Dror and Shaw, 2011).
//
// The output is a function of the seed, the history and the step, so it is independent of lane
// assignment and timing.

#pragma once

#include "maths.h"

typedef struct {
    Word x, y, z, w;
} RandomBits;

// Mirrored by `RandomStream` on the host, which derives the keys from the seed. A kernel that
// derived them would hold them in 12 registers.
typedef struct {
    uint2 round_keys[7];
    // The part of the history number that a whole launch shares.
    uint history_high, padding;
} RandomStream;

typedef struct {
    Word low, high;
} WideProduct;

INLINE WideProduct multiply_wide(Word a, uint b) {
    WideProduct product;
#ifdef PTX
    // The C version compiles to three instructions instead of one.
    asm("{ .reg .b64 whole; mul.wide.u32 whole, %2, %3; mov.b64 {%0, %1}, whole; }"
        : "=r"(product.low), "=r"(product.high)
        : "r"(a), "r"(b));
#else
    product.low = a * b;
    product.high = WIDE(convert_uint)(TO_COUNTER(a) * (ulong)b >> 32);
#endif
    return product;
}

INLINE RandomBits philox_round(RandomBits d, uint2 key) {
    const WideProduct first = multiply_wide(d.x, 0xD2511F53u),
                      second = multiply_wide(d.z, 0xCD9E8D57u);
    return (RandomBits){second.high ^ d.y ^ key.x, second.low, first.high ^ d.w ^ key.y, first.low};
}

INLINE RandomBits generate_random(RandomStream stream, Word history, Word step) {
    RandomBits d = {history, step, (Word)stream.history_high, (Word)0};
#pragma unroll
    for (uint round = 0; round < 7; round++) {
        d = philox_round(d, stream.round_keys[round]);
    }
    return d;
}

// The top 23 bits as a number strictly between 0 and 1.
INLINE Real to_uniform(Word bits) {
    return AS_REAL(bits >> 9 | as_uint(1.0f)) - (1.0f - 0x1p-24f);
}

// Samples a free path, in mean free paths.
INLINE Real to_optical_depth(Word bits) {
    return -natural_logarithm(to_uniform(bits));
}

// A fifth variate, in the top 24 bits. A step uses the low byte of `z`, and of no other word.
INLINE Word collect_spare_bits(RandomBits random) {
    return random.x << 24 | (random.y & 0xffu) << 16 | (random.w & 0xffu) << 8;
}
