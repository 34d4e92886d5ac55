// Definitions shared by all convolution kernels. A variant is a chain of kernels, each reading the
// previous one's output.

#ifndef STAGE_H
#define STAGE_H

// The part of the batch that one launch covers.
typedef struct {
    uint source_start;
    uint target_start;
    uint images;
} Pass;

#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define INLINE static inline __attribute__((always_inline))
#define JOIN_EXPANDED(a, b) a##b
#define JOIN(a, b) JOIN_EXPANDED(a, b)

// A work-item's vector type: a SIMD register on a CPU, or a scalar if the device maps work-items to
// lanes.
#if LANES == 1
typedef float Vector;
#define load_vector(address) (*(address))
#define store_vector(value, address) (*(address) = (value))
#else
typedef JOIN(float, LANES) Vector;
// PoCL splits `vload16` and `vstore16` into 128-bit accesses.
typedef struct __attribute__((packed, aligned(4))) {
    Vector lanes;
} UnalignedVector;
#define load_vector(address) (((global const UnalignedVector *)(address))->lanes)
#define store_vector(value, address) (((global UnalignedVector *)(address))->lanes = (value))
#endif

// Without this attribute, LLVM splits 512-bit vectors in half for Intel's CPUs, and spills.
#if LANES == 16
#define VECTOR_WIDTH __attribute__((min_vector_width(512)))
#else
#define VECTOR_WIDTH
#endif

#ifdef __has_builtin
#define HAS_BUILTIN(name) __has_builtin(name)
#else
#define HAS_BUILTIN(name) 0
#endif

// Every launch is one-dimensional, in work-groups of ITEMS. The hint stops Intel's compiler from
// spending seconds on vectorizing explicitly vectorized code.
#define STAGE \
    kernel VECTOR_WIDTH \
    __attribute__((reqd_work_group_size(ITEMS, 1, 1), vec_type_hint(Vector))) void

#define ceil_div(count, size) (((count) + (size) - 1) / (size))
#define round_up(count, size) (ceil_div(count, size) * (size))

// Removes the fastest-changing coordinate from a flat index, and returns it.
static inline uint pop_coordinate(uint *index, uint extent) {
    const uint quotient = *index / extent;
    const uint coordinate = *index - quotient * extent;
    *index = quotient;
    return coordinate;
}

#endif
