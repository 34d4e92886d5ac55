// The inline PTX of `fused.cl`: memory barriers, bulk copies, predicated loads and `wgmma`.

#ifndef FUSED_PTX_H
#define FUSED_PTX_H

#include "ptx.h"

// The OpenCL compiler rejects Hopper's instructions, so they are emitted as PTX comments. The host
// uncomments them and rebuilds the PTX for sm_90a.
#define HOPPER(instruction) "//sm_90a " instruction "\n"
#define QUOTE_EXPANDED(text) #text
#define QUOTE(text) QUOTE_EXPANDED(text)

#if CONSUMER_REGISTERS > PRODUCER_REGISTERS
#define set_register_count(direction, count) \
    __asm__ volatile(HOPPER("setmaxnreg." direction ".sync.aligned.u32 " QUOTE(count) ";"))
#else
#define set_register_count(direction, count)
#endif

// Returns lane 0's `value`. The compiler then knows that it is uniform.
INLINE uint broadcast_value(uint value) {
    __asm__ volatile("shfl.sync.idx.b32 %0, %0, 0, 31, 0xffffffff;" : "+r"(value));
    return value;
}

// Without its qualifier, the fence would cover global memory, and take about a microsecond.
INLINE void init_barrier(local ulong *state, uint arrival_count) {
    __asm__ volatile("mbarrier.init.shared.b64 [%0], %1;\n"
                     HOPPER("fence.proxy.async.shared::cta;")
                     ::"r"(get_local_address(state)), "r"(arrival_count)
                     : "memory");
}

// Counts one arrival for the whole warp.
INLINE void arrive_at_barrier(local ulong *state) {
    warp_barrier();
    if (get_local_id(0) % 32 == 0)
        __asm__ volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(get_local_address(state))
                         : "memory");
}

// Waits until the barrier's phase with `parity` has completed.
INLINE void wait_for_barrier(local ulong *state, uint parity) {
    __asm__ volatile("{ .reg .pred done;\n"
                     HOPPER("RETRY: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;")
                     HOPPER("@!done bra RETRY;") "}"
                     ::"r"(get_local_address(state)), "r"(parity)
                     : "memory");
}

// Counts one arrival at `state`, which takes effect when the copy has completed.
INLINE void start_bulk_copy(local uint4 *destination, global const uint4 *source, uint byte_count,
                            local ulong *state) {
    __asm__ volatile(HOPPER("mbarrier.arrive.expect_tx.shared.b64 _, [%3], %2;")
                     HOPPER("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
                            "[%0], [%1], %2, [%3];")
                     ::"r"(get_local_address(destination)), "l"(source), "r"(byte_count),
                     "r"(get_local_address(state))
                     : "memory");
}

// An input that cannot stay in the L2 cache is evicted first, so that the other data does stay.
#if STREAMS_INPUT
#define LOAD_POLICY ".L1::no_allocate"
#else
#define LOAD_POLICY ""
#endif
// Prefetching adjacent lines wastes bandwidth if the stride skips input rows.
#if CELL_STRIDE > PHASES
#define LOAD "ld.global.nc" LOAD_POLICY
#else
#define LOAD "ld.global.nc" LOAD_POLICY ".L2::256B"
#endif
#define LOAD_IF(condition) "{ .reg .pred p; setp.ne.u32 p, " condition ", 0; @p " LOAD

// Loads LOAD_WIDTH values, or zeros. Unlike a branch, a predicate keeps all loads in flight.
INLINE void load_values(float *values, global const float *source, uint is_inside) {
    UNROLL for (uint i = 0; i < LOAD_WIDTH; i++) values[i] = 0.0f;
#if LOAD_WIDTH == 1
    __asm__ volatile(LOAD_IF("%2") ".f32 %0, [%1]; }"
                     : "+f"(values[0])
                     : "l"(source), "r"(is_inside));
#elif LOAD_WIDTH == 2
    __asm__ volatile(LOAD_IF("%3") ".v2.f32 {%0, %1}, [%2]; }"
                     : "+f"(values[0]), "+f"(values[1])
                     : "l"(source), "r"(is_inside));
#else
    __asm__ volatile(LOAD_IF("%5") ".v4.f32 {%0, %1, %2, %3}, [%4]; }"
                     : "+f"(values[0]), "+f"(values[1]), "+f"(values[2]), "+f"(values[3])
                     : "l"(source), "r"(is_inside));
#endif
}

#if (STRIP_WIDTH >= OUTPUT_SIZE ? OUTPUT_SIZE * OUTPUT_SIZE : OUTPUT_SIZE) % 4 == 0
#define STORE_WIDTH 4
typedef float4 OutputVector;
#else
#define STORE_WIDTH 1
typedef float OutputVector;
#endif

// With PACKED or skipped rows, outputs are evicted from the L2 cache before the operands, which
// other filter tiles read again.
INLINE void store_output(global float *target, const OutputVector value) {
#if !PACKED && CELL_STRIDE == PHASES
    *(global OutputVector *)target = value;
#elif STORE_WIDTH == 1
    __asm__ volatile("st.global.cs.f32 [%0], %1;" ::"l"(target), "f"(value));
#else
    __asm__ volatile("st.global.cs.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(target), "f"(value.x),
                     "f"(value.y), "f"(value.z), "f"(value.w));
#endif
}

// Increments `counter` modulo `period` once for the whole warp, and returns the previous value.
// Orders the warp's global memory accesses with those of the other warps that increment it.
INLINE uint increment_counter(global uint *counter, uint period) {
    uint previous = 0;
    warp_barrier();
    if (get_local_id(0) % 32 == 0)
        __asm__ volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                         : "=r"(previous)
                         : "l"(counter), "r"(period - 1)
                         : "memory");
    warp_barrier();
    return broadcast_value(previous);
}

// Bypasses the L1 cache, which does not see the writes of other compute units.
INLINE float4 load_coherent(global const float4 *source) {
    float x, y, z, w;
    __asm__ volatile("ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%4];"
                     : "=f"(x), "=f"(y), "=f"(z), "=f"(w)
                     : "l"(source)
                     : "memory");
    return (float4)(x, y, z, w);
}

#define begin_products() __asm__ volatile(HOPPER("wgmma.fence.sync.aligned;") ::: "memory")
#define commit_products() __asm__ volatile(HOPPER("wgmma.commit_group.sync.aligned;") ::: "memory")
#define wait_for_products(pending_count) \
    __asm__ volatile(HOPPER("wgmma.wait_group.sync.aligned " #pending_count ";") ::: "memory")
// Stops the compiler from moving an access to a sum into the range of an asynchronous product.
#define fence_register(value) __asm__ volatile("" : "+f"(value)::"memory")

// The operand names of a work-item's sums, for each value of TILE_FILTERS.
#define NAMES_4(n) ", %" #n "0, %" #n "1, %" #n "2, %" #n "3"
#define NAMES_8(n) NAMES_4(n) ", %" #n "4, %" #n "5, %" #n "6, %" #n "7"
#define NAMES_10(n) NAMES_8(n) ", %" #n "8, %" #n "9"
#define SUMS_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define SUMS_32 SUMS_16 ", %8, %9" NAMES_4(1) ", %14, %15"
#define SUMS_48 SUMS_32 ", %16, %17, %18, %19" NAMES_4(2)
#define SUMS_64 SUMS_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define SUMS_80 SUMS_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define SUMS_96 SUMS_80 NAMES_8(4)
#define SUMS_128 SUMS_80 NAMES_10(4) NAMES_10(5) NAMES_4(6)
#define SUMS_160 SUMS_80 NAMES_10(4) NAMES_10(5) NAMES_10(6) NAMES_10(7)
#define SUMS_192 SUMS_160 NAMES_10(8) NAMES_4(9) ", %94, %95"
#define SUMS_256 SUMS_160 NAMES_10(8) NAMES_10(9) NAMES_10(10) NAMES_10(11) NAMES_8(12)
// Every tile binds this many operands, so that the others have fixed numbers. The assembler removes
// those that are not named.
#define MAX_SUMS 128
#define BIND_4(s, n) "+f"(s[n]), "+f"(s[n + 1]), "+f"(s[n + 2]), "+f"(s[n + 3])
#define BIND_16(s, n) BIND_4(s, n), BIND_4(s, n + 4), BIND_4(s, n + 8), BIND_4(s, n + 12)
#define BIND_64(s, n) BIND_16(s, n), BIND_16(s, n + 16), BIND_16(s, n + 32), BIND_16(s, n + 48)

#define WGMMA \
    "wgmma.mma_async.sync.aligned.m64n" QUOTE(TILE_FILTERS) "k16.f32." FORMAT "." FORMAT " {" \
        JOIN(SUMS_, TILE_FILTERS) "}, "

// The address of a matrix in local memory, in units of 16 bytes.
#define get_matrix_index(pointer) (get_local_address(pointer) >> 4 & 0x3fff)
// For [octet][row]: the start, and the strides to the next octet and to the next eight rows.
#define describe_matrix(index, row_count) upsample(8u, (row_count) << 16 | (index))

// A warpgroup multiplies 64 pixels by TILE_FILTERS filters over 16 channels.
INLINE void multiply_fragment(float sums[MAX_SUMS], const uint inputs[4], uint weight_index) {
    __asm__ volatile(HOPPER(WGMMA "{%128, %129, %130, %131}, %132, 1, 1, 1, 0;")
                     : BIND_64(sums, 0), BIND_64(sums, 64)
                     : "r"(inputs[0]), "r"(inputs[1]), "r"(inputs[2]), "r"(inputs[3]),
                       "l"(describe_matrix(weight_index, TILE_FILTERS)));
}

// The same, with the inputs in local memory.
INLINE void multiply_packed_fragment(float sums[MAX_SUMS], uint input_index, uint weight_index) {
    __asm__ volatile(HOPPER(WGMMA "%128, %129, 1, 1, 1, 0, 0;")
                     : BIND_64(sums, 0), BIND_64(sums, 64)
                     : "l"(describe_matrix(input_index, SLOTS)),
                       "l"(describe_matrix(weight_index, TILE_FILTERS)));
}

#endif
