// Twelve independent chains of multiply-adds on TYPE, enough to fill two pipelines with a latency
// of six.
//
// Every operand is loaded from memory, which prevents constant folding. Every value is an integer
// that TYPE represents exactly, so the host can verify each result exactly.

#ifdef cl_khr_fp16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#endif
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#include "vector.h"

typedef VECTOR_NAME(TYPE) Vector;

// Macros replace loops, because some compilers ignore unroll pragmas.
#define FOR_EACH_CHAIN(f, argument) \
    f(0, argument) f(1, argument) f(2, argument) f(3, argument) f(4, argument) f(5, argument) \
    f(6, argument) f(7, argument) f(8, argument) f(9, argument) f(10, argument) f(11, argument)
#define FOUR_STEPS(addend) \
    FOR_EACH_CHAIN(EVEN_STEP, addend) FOR_EACH_CHAIN(STEP, other_addend) \
    FOR_EACH_CHAIN(EVEN_STEP, other_addend) FOR_EACH_CHAIN(STEP, other_addend)

#ifdef INTEGER
// Integer arithmetic is associative, so steps with a fixed factor could be merged into one.
#define STEP(chain, addend) x[chain] = x[chain] * x[(chain + 1) % 12] + addend;
#elif defined(ACCUMULATE)
// RDNA3 dual-issues only multiply-adds that accumulate in place and read different register banks.
// The host's `factor` is -1, so each pair of steps has the same result as in the default form.
#define EVEN_STEP(chain, addend) x[chain] = fma(minus_one[chain], addend[chain], x[chain]);
#define STEP(chain, addend) x[chain] = fma(one[chain], addend[chain], x[chain]);
#else
#define STEP(chain, addend) x[chain] = x[chain] * factor + addend;
#endif
#ifndef EVEN_STEP
#define EVEN_STEP STEP
#endif
#define LOAD_CHAIN(chain, address) \
    x[chain] = JOIN(convert_, VECTOR_NAME(TYPE))(load_uints(address + chain * PITCH));
#define ADD_CHAIN(chain, sum) sum += sum_integer_lanes(x[chain]);

// Converts each lane separately, because Intel's 2022 CPU compiler aborts on `convert_uint16`.
static inline uint sum_integer_lanes(const Vector vector) {
    const union {
        Vector packed;
        TYPE lanes[WIDTH];
    } parts = {vector};
    uint sum = 0;
    for (uint lane = 0; lane < WIDTH; lane++) sum += (uint)parts.lanes[lane];
    return sum;
}

// `table` holds three constants, then a row of PITCH starting values for each chain.
KERNEL(Vector) run_iterations(global const uint *table, global uint *sums,
                              const uint iteration_count) {
#ifdef ACCUMULATE
    // Volatile loads give each chain its own registers.
    volatile global const int *constants = (volatile global const int *)table;
    Vector minus_one[12], one[12], first_addend[12], other_addend[12];
#define LOAD_CONSTANTS(chain, unused) \
    minus_one[chain] = constants[0], one[chain] = -constants[0]; \
    first_addend[chain] = constants[1], other_addend[chain] = constants[2];
    FOR_EACH_CHAIN(LOAD_CONSTANTS, 0)
#else
    const Vector factor = (TYPE)(int)table[0],
                 first_addend = (TYPE)table[1], other_addend = (TYPE)table[2];
#endif
    Vector x[12];
    FOR_EACH_CHAIN(LOAD_CHAIN, table + 3 + get_global_id(0) % COLUMNS)
    for (uint iteration = 0; iteration < iteration_count; iteration++) {
        FOUR_STEPS(first_addend) FOUR_STEPS(other_addend)
        FOUR_STEPS(other_addend) FOUR_STEPS(other_addend)
    }
    uint sum = 0;
    FOR_EACH_CHAIN(ADD_CHAIN, sum)
    sums[get_global_id(0)] = sum;
}
