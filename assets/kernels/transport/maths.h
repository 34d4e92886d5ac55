// Elementary functions and 3-vectors.
//
// The built-in functions are slow on CPU drivers, and the precision of the native ones is
// unspecified. Only NVIDIA's and AMD's are used, since their instruction sets document it.

#pragma once

#include "lanes.h"

#if defined(PTX) || defined(__AMDGCN__)
#define NATIVE_MATH
#endif

#ifdef NATIVE_MATH

#define min_real fmin
#define max_real fmax

#ifdef PTX
// Unlike `native_sqrt` and the like, these spend no instructions on denormals, which never occur
// here.
#define APPROXIMATE(name, instruction)                                                             \
    INLINE float name(float x) {                                                                   \
        float result;                                                                              \
        asm(instruction ".approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));                        \
        return result;                                                                             \
    }
APPROXIMATE(reciprocal, "rcp")
APPROXIMATE(square_root, "sqrt")
APPROXIMATE(reciprocal_sqrt, "rsqrt")
APPROXIMATE(binary_logarithm, "lg2")
#else
// `native_sqrt` compiles to a correctly rounded sequence.
#define reciprocal native_recip
#define square_root __builtin_amdgcn_sqrtf
#define reciprocal_sqrt native_rsqrt
#define binary_logarithm native_log2
#endif

INLINE float natural_logarithm(float x) {
    return binary_logarithm(x) * M_LN2_F;
}

#else

// Both return `b` if `a` is NaN.
INLINE Real min_real(Real a, Real b) {
    return a < b ? a : b;
}

INLINE Real max_real(Real a, Real b) {
    return a > b ? a : b;
}

INLINE Real reciprocal(Real x) {
    return 1.0f / x;
}

#define square_root sqrt

INLINE Real reciprocal_sqrt(Real x) {
    return reciprocal(square_root(x));
}

// Extracts the exponent to leave a mantissa m near 1, whose logarithm is the series of 2 atanh((m -
// 1) / (m + 1)).
INLINE Real natural_logarithm(Real x) {
    const Mask exponent = WIDE(as_int)(AS_WORD(x) - as_uint(M_SQRT1_2_F)) >> 23;
    const Real m = AS_REAL(AS_WORD(x) - (AS_WORD(exponent) << 23));
    const Real s = (m - 1.0f) / (m + 1.0f), s2 = s * s;
    return TO_REAL(exponent) * M_LN2_F +
           s * (2.0f + s2 * (2.0f / 3 + s2 * (2.0f / 5 + s2 * (2.0f / 7))));
}

#endif

// sin(x) / x for |x| up to pi / 2, by Taylor's series.
INLINE Real sinc(Real x) {
    const Real x2 = x * x;
    return 1.0f + x2 * (-1.0f / 6 + x2 * (1.0f / 120 + x2 * (-1.0f / 5040 +
                                                             x2 * (1.0f / 362880 - x2 * 2.5e-8f))));
}

// sqrt(1 - x^2): converts a sine to a cosine, or the reverse.
INLINE Real pythagorean_complement(Real x) {
    return square_root(max_real(1.0f - x * x, (Real)0.0f));
}

// `x`, negated where the top bit of `sign` is set.
INLINE Real flip_sign(Real x, Word sign) {
    return AS_REAL(AS_WORD(x) ^ (sign & 0x80000000u));
}

typedef struct {
    Real x, y, z;
} Vector;

INLINE Vector broadcast_vector(float4 v) {
    return (Vector){(Real)v.x, (Real)v.y, (Real)v.z};
}

INLINE Vector select_vector(Mask condition, Vector a, Vector b) {
    return (Vector){condition ? a.x : b.x, condition ? a.y : b.y, condition ? a.z : b.z};
}

INLINE Vector scale_vector(Vector v, Real factor) {
    return (Vector){v.x * factor, v.y * factor, v.z * factor};
}

INLINE Vector add_scaled(Vector from, Vector along, Real distance) {
    return (Vector){from.x + along.x * distance, from.y + along.y * distance,
                    from.z + along.z * distance};
}

INLINE Mask is_inside_box(Vector v, float4 low, float4 high) {
    return (v.x >= low.x) & (v.x < high.x) & (v.y >= low.y) & (v.y < high.y) & (v.z >= low.z) &
           (v.z < high.z);
}
