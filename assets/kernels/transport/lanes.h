// Types and memory access for LANES photons at once, so that one source serves GPUs (1) and CPU
// vector units.
//
// Comparisons, `&&`, `||`, `!` and `?:` act on each lane, and mean the same for scalars and
// vectors.

#pragma once

// Some CPU drivers do not inline calls, and then pass every vector through memory.
#define INLINE static inline __attribute__((always_inline))

// GCN runs four waves per SIMD only with at most 64 registers, so AMD GPUs keep the state that
// changes once per history in local memory.
#ifdef __AMDGCN__
#define LOCAL_COLD_STATE
#endif
#ifdef LOCAL_COLD_STATE
#define COLD local
#else
#define COLD
#endif

#define PASTE_TOKENS(a, b) a##b
#define PASTE(a, b) PASTE_TOKENS(a, b)

#if LANES == 1
#define WIDE(name) name
#define ANY(condition) (condition)
#define LANE_NUMBERS 0u
#define EACH_LANE(action) action()
#define LANE(vector, lane) (vector)
#elif LANES == 16
#define WIDE(name) PASTE(name, 16)
#define ANY(condition) any_lane(condition)
#define LANE_NUMBERS (uint16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
#define EACH_LANE(action)                                                                          \
    action(0), action(1), action(2), action(3), action(4), action(5), action(6), action(7),        \
        action(8), action(9), action(a), action(b), action(c), action(d), action(e), action(f)
#define LANE(vector, lane) (vector).s##lane
#endif

typedef WIDE(float) Real;
typedef WIDE(uint) Word;
typedef WIDE(int) Mask;
typedef WIDE(ulong) Counter;

#define MASK_FALSE ((Mask)0)
#define MASK_TRUE (MASK_FALSE == MASK_FALSE)

#define AS_REAL WIDE(as_float)
#define AS_WORD WIDE(as_uint)
// Conversions go through signed integers, for which every vector unit has an instruction.
#define TO_REAL(word) WIDE(convert_float)(WIDE(as_int)(word))
#define TO_COUNTER WIDE(convert_ulong)
#if LANES == 1
// AMD's `convert_int` saturates, which takes six instructions and four registers.
#define TO_WORD(real) ((uint)(int)(real))
#elif defined(__clang__)
// Intel's 2022 CPU compiler aborts on `convert_int16` unless it targets AVX-512.
#define TO_WORD(real) AS_WORD(__builtin_convertvector(real, Mask))
#else
#define TO_WORD(real) AS_WORD(WIDE(convert_int)(real))
#endif

// One table row of four values for each lane.
typedef struct {
    Real x, y, z, w;
} Row;

#if LANES == 1

INLINE Row load_row(global const float4 *table, Word index) {
    const float4 row = table[index];
    return (Row){row.x, row.y, row.z, row.w};
}

#else

INLINE bool any_lane(Mask condition) {
    const int8 reduced8 = condition.lo | condition.hi;
    const int4 reduced4 = reduced8.lo | reduced8.hi;
    return (reduced4.x | reduced4.y | reduced4.z | reduced4.w) != 0;
}

// Loading whole rows and transposing them is several times faster than four gather instructions.
INLINE Row load_row(global const float4 *table, Word index) {
    const Real a = (Real)(table[index.s0], table[index.s4], table[index.s8], table[index.sc]);
    const Real b = (Real)(table[index.s1], table[index.s5], table[index.s9], table[index.sd]);
    const Real c = (Real)(table[index.s2], table[index.s6], table[index.sa], table[index.se]);
    const Real d = (Real)(table[index.s3], table[index.s7], table[index.sb], table[index.sf]);
#define LOW_PAIRS(p, q) (Real)(p.s01, q.s01, p.s45, q.s45, p.s89, q.s89, p.scd, q.scd)
#define HIGH_PAIRS(p, q) (Real)(p.s23, q.s23, p.s67, q.s67, p.sab, q.sab, p.sef, q.sef)
#define EVENS(p, q) (Real)(p.s02, q.s02, p.s46, q.s46, p.s8a, q.s8a, p.sce, q.sce)
#define ODDS(p, q) (Real)(p.s13, q.s13, p.s57, q.s57, p.s9b, q.s9b, p.sdf, q.sdf)
    const Real ab_xy = LOW_PAIRS(a, b), cd_xy = LOW_PAIRS(c, d), ab_zw = HIGH_PAIRS(a, b),
               cd_zw = HIGH_PAIRS(c, d);
    return (Row){EVENS(ab_xy, cd_xy), ODDS(ab_xy, cd_xy), EVENS(ab_zw, cd_zw), ODDS(ab_zw, cd_zw)};
}

#endif

// The last value of each row.
INLINE Real load_row_end(global const float4 *table, Word index) {
#define LOAD_END(lane) ((global const float *)&table[LANE(index, lane)])[3]
    return (Real)(EACH_LANE(LOAD_END));
}

INLINE Word load_byte(global const uchar *table, Word index) {
#define LOAD(lane) (uint) table[LANE(index, lane)]
    return (Word)(EACH_LANE(LOAD));
}
