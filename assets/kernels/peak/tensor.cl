// FP16 products with fp32 sums on NVIDIA tensor cores. In each step a warp multiplies 16 rows by 64
// columns over a depth of 16, with eight `mma` instructions or a quarter of a `wgmma`.
//
// Every value is a small integer, so the host can verify each sum exactly.

#define STEPS 16
#define UNROLL _Pragma("unroll")
// See `conv/fused_ptx.h`.
#define HOPPER(instruction) "//sm_90a " instruction "\n"
#define BIND_4(s) "+f"(s[0]), "+f"(s[1]), "+f"(s[2]), "+f"(s[3])
#define BIND_16(s, n) BIND_4(s[n]), BIND_4(s[n + 1]), BIND_4(s[n + 2]), BIND_4(s[n + 3])
#define BIND_32(s) BIND_16(s, 0), BIND_16(s, 4)

// `table` holds 16 rows of the first matrix and 8 columns of the second, which repeat, as 8 pairs
// of values each. The initial values of 32 sums follow.
kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
run_iterations(global const uint *table, global uint *checksums, const uint iteration_count) {
    global const uint *columns = table + 16 * 8, *initial_values = columns + 8 * 8;
    const uint item = get_local_id(0), pair = item % 32 / 4 * 8 + item % 4;
    const uint a[4] = {table[pair], table[pair + 64], table[pair + 4], table[pair + 68]};
    float sums[8][4];
    UNROLL for (uint i = 0; i < 32; i++) sums[i / 4][i % 4] = initial_values[i];

#if WGMMA
    // [octet][column][pair]
    local uint tile[2 * 64 * 4] __attribute__((aligned(128)));
    for (uint i = item; i < 2 * 64 * 4; i += GROUP)
        tile[i] = columns[i / 4 % 8 * 8 + i / 256 * 4 + i % 4];
    __asm__ volatile(HOPPER("fence.proxy.async;") ::: "memory");
    barrier(CLK_LOCAL_MEM_FENCE);
    const ulong descriptor = upsample(8u, 64u << 16 | ((uint)(size_t)tile >> 4 & 0x3fff));
    for (uint iteration = 0; iteration < iteration_count; iteration++) {
        __asm__ volatile(HOPPER("wgmma.fence.sync.aligned;") : BIND_32(sums)::"memory");
        UNROLL for (uint step = 0; step < STEPS; step++)
            __asm__ volatile(HOPPER("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 "
                                    "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, "
                                    "%14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, "
                                    "%26, %27, %28, %29, %30, %31}, "
                                    "{%32, %33, %34, %35}, %36, 1, 1, 1, 0;")
                             : BIND_32(sums)
                             : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor));
        __asm__ volatile(HOPPER("wgmma.commit_group.sync.aligned;")
                         HOPPER("wgmma.wait_group.sync.aligned 0;")
                         : BIND_32(sums)::"memory");
    }
#else
    const uint b[2] = {columns[pair], columns[pair + 4]};
    for (uint iteration = 0; iteration < iteration_count; iteration++) {
        UNROLL for (uint i = 0; i < STEPS * 8; i++)
            __asm__ volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                             "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                             : BIND_4(sums[i % 8])
                             : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
    }
#endif

    uint checksum = 0;
    UNROLL for (uint i = 0; i < 32; i++) checksum += (uint)sums[i / 4][i % 4];
    checksums[get_global_id(0)] = checksum;
}
