// Accumulates a batch into each voxel's total, and into its between-batch squared deviations.

#pragma once

// A work-item processes one chunk of 16 voxels along x, four at a time to need few registers. The
// host builds the depth curve from `chunk_sums`, and the slice plot from `slice`, the plane at y =
// `slice_row`.
kernel void fold(global uint4 *low, global uint4 *carries, global ulong4 *totals,
                 global float4 *squared_deviations, global ulong *chunk_sums, global ulong4 *slice,
                 uint copy_count, uint4 chunk_grid, uint slice_row, float previous_histories,
                 float batch_histories) {
    const uint chunk = get_global_id(0), chunk_count = chunk_grid.x * chunk_grid.y * chunk_grid.z;
    if (chunk >= chunk_count) {
        return;
    }
    const uint row = chunk / chunk_grid.x,
               slice_chunk = row / chunk_grid.y * chunk_grid.x + chunk % chunk_grid.x;
    ulong4 sum = 0;
#pragma unroll 1
    for (uint part = 0; part < 4; part++) {
        const uint index = chunk * 4 + part;
        ulong4 batch = convert_ulong4(carries[index]) << 32;
        carries[index] = 0;
#pragma unroll 1
        for (uint copy = 0; copy < copy_count; copy++) {
            batch += convert_ulong4(low[copy * chunk_count * 4 + index]);
            low[copy * chunk_count * 4 + index] = 0;
        }
        const ulong4 previous_total = totals[index];
        totals[index] = previous_total + batch;
        if (previous_histories > 0.0f) {
            // Welford's update, weighted by history count. Unlike a sum of squares, it avoids
            // cancellation.
            const float4 mean_difference =
                convert_float4(batch) * (1.0f / batch_histories) -
                convert_float4(previous_total) * (1.0f / previous_histories);
            squared_deviations[index] +=
                mean_difference * mean_difference *
                (batch_histories * previous_histories / (batch_histories + previous_histories));
        }
        if (row % chunk_grid.y == slice_row) {
            slice[slice_chunk * 4 + part] = previous_total + batch;
        }
        sum += batch;
    }
    chunk_sums[chunk] = sum.x + sum.y + sum.z + sum.w;
}
