// Convolution on Hopper's tensor cores in one launch, from fp32 NCHW to fp32 NCHW.
//
// Each compute unit runs one persistent work-group, which iterates over tiles of pixels by filters.
// PRODUCERS warpgroups of 128 work-items fill a ring of BUFFERS buffers in local memory, and
// CONSUMERS warpgroups multiply their contents. The producers continue with the next tile while the
// consumers write their sums.
//
// With PACKED, `fused_pack.cl` has converted the input, and one work-item copies both operands.
// Two TEAMS of consumers then take alternate tiles, so that one multiplies while the other writes.

#include "fused_consumer.h"
#include "fused_producer.h"

// `weights` is [group][filter tile][chunk][step][part][octet][filter].
STAGE convolve(global const float *restrict source, global float *restrict target, const Pass pass,
               const FusedGeometry dims, global const uint4 *restrict weights,
               global uint *scratch) {
    local LocalStorage storage __attribute__((aligned(128)));
    if (get_local_id(0) < BUFFERS) {
        // The four warps of one producer, and its bulk copy. With PACKED, two bulk copies.
        init_barrier(storage.full + get_local_id(0), PACKED ? 2 : 4 + 1);
        init_barrier(storage.empty + get_local_id(0), 4 * CONSUMERS);
        if (TEAMS > 1 && get_local_id(0) < TEAMS)
            init_barrier(storage.finished + get_local_id(0), 4 * CONSUMERS);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    const uint warp = broadcast_value(get_local_id(0) / 32);
    const uint pixel_count = pass.images * STRIPS * STRIP_WIDTH * OUTPUT_SIZE;
    const uint tile_count = ceil_div(pixel_count, TILE_PIXELS) * GROUPS * FILTER_TILES * SPLITS;
    const uint first_tile = get_group_id(0), tile_stride = get_num_groups(0);
    if (warp < 4 * CONSUMERS * TEAMS) {
        set_register_count("inc", CONSUMER_REGISTERS);
        for (uint iteration = TEAMS == 1 ? 0 : warp / (4 * CONSUMERS);; iteration += TEAMS) {
            const uint index = first_tile + iteration * tile_stride;
            if (index >= tile_count) break;
            consume_tile(&storage, iteration, locate_tile(index, pixel_count), warp,
                         target + pass.target_start, scratch);
        }
    } else {
        set_register_count("dec", PRODUCER_REGISTERS);
        if (PACKED && get_local_id(0) % 128 != 0) return;
        // A barrier's parity is unambiguous because PRODUCERS is at most BUFFERS.
        for (uint sequence = warp / 4 - CONSUMERS * TEAMS;; sequence += PRODUCERS) {
            const uint index = first_tile + sequence / CHUNKS * tile_stride;
            if (index >= tile_count) break;
            produce_chunk(&storage, sequence, locate_tile(index, pixel_count),
                          source + pass.source_start, weights);
        }
    }
}
