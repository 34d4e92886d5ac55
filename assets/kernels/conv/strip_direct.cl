// Direct convolution on a CPU, for groups with too few filters to fill a vector. Pixels are along
// the vector, and a register tile is ROWS rows by FILTERS filters.
//
// A step of the sum applies TAPS weights from one column of each filter, so the rows of the tile
// share their loads. PHASES is the layer's stride.

#include "strip.h"
#include "task_queue.h"

INLINE void accumulate_column(Vector sums[FILTERS][ROWS], global const float *row,
                              size_t row_stride, global const float *weights) {
    UNROLL for (int i = 0; i < ROWS + TAPS - 1; i++, row += row_stride) {
        const Vector values = load_vector(row);
        UNROLL for (int tap = 0; tap < TAPS; tap++) {
            UNROLL for (int f = 0; f < FILTERS; f++) {
                if (i >= tap && i - tap < ROWS)
                    sums[f][i - tap] += weights[tap * FILTERS + f] * values;
            }
        }
    }
}

// Writes a vector to each of `row_count` rows, from `start` on. If rows are shorter than vectors, a
// store extends into the next rows, which are written later, but never past `end`.
INLINE void store_rows(const Vector *rows, uint row_count, size_t width, global float *plane,
                       size_t start, size_t end) {
    NO_UNROLL for (uint row = 0; row < row_count; row++, start += width) {
        if (start + LANES <= end) {
            store_vector(rows[row], plane + start);
        } else {
            NO_UNROLL for (size_t x = 0; x < width; x++)
                plane[start + x] = ((const float *)(rows + row))[x];
        }
    }
}

// Writes `height` rows of up to FILTERS planes.
INLINE void convolve_strip(const LayerGeometry dims, global const float *strip, size_t row_stride,
                           global const uint *offsets, global const float *weights, uint height,
                           global float *planes, uint plane_count, Prefetcher prefetchers[2]) {
    const uint size = dims.output_size;
    for (uint y = 0; y < height; y += ROWS) {
        for (uint next_x = 0; next_x < size; next_x += LANES) {
            // The last vector overlaps the one before it.
            const uint x = min(next_x, max(size, (uint)LANES) - LANES);
            Vector sums[FILTERS][ROWS], results[FILTERS][ROWS];
            UNROLL for (uint i = 0; i < FILTERS * ROWS; i++) sums[i / ROWS][i % ROWS] = 0.0f;
            NO_UNROLL for (size_t k = 0; k < dims.depth; k++) {
                // If unrolled, the loads below are scheduled before the prefetches, and spill.
                NO_UNROLL for (uint i = 0; i < 2; i++) advance_prefetcher(prefetchers + i);
                accumulate_column(sums, strip + y * row_stride + x + offsets[k], row_stride,
                                  weights + k * TAPS * FILTERS);
            }
            // A variable index into `sums` would keep it out of registers.
            UNROLL for (uint i = 0; i < FILTERS * ROWS; i++)
                results[i / ROWS][i % ROWS] = sums[i / ROWS][i % ROWS];
            NO_UNROLL for (uint f = 0; f < min(plane_count, (uint)FILTERS); f++)
                store_rows(results[f], min(height - y, (uint)ROWS), size, planes + f * size * size,
                           y * size + x, height * size);
        }
    }
}

// `weights` is [group][filter tile][depth][TAPS][FILTERS]. A task is the same strip of consecutive
// groups, and prefetches the input and output of the next group.
STAGE convolve(global const float *source, global float *target, const Pass pass,
               const LayerGeometry dims, global const float *weights,
               global const StripLayout *table, global float *workspace, uint worker_length) {
    const StripLayout layout = *table;
    const uint size = dims.output_size, strip_count = ceil_div(size, layout.output_rows);
    const uint group_count = pass.images * dims.groups;
    const uint task_count = ceil_div(group_count, layout.task_size) * strip_count;
    const uint tile_count = ceil_div(dims.filters, FILTERS);
    const uint input_length = dims.channels * dims.size * dims.size;
    const uint output_length = dims.filters * size * size;
    global float *strip = get_worker_memory(workspace, worker_length);

    for (uint task; take_task(workspace, task_count, &task);) {
        const uint top = pop_coordinate(&task, strip_count) * layout.output_rows;
        const uint height = min(layout.output_rows, size - top);
        const uint input_top = max(top * PHASES, dims.pad) - dims.pad;
        const uint call_count =
            tile_count * ceil_div(height, ROWS) * ceil_div(size, LANES) * dims.depth;
        const uint end_group = min((task + 1) * layout.task_size, group_count);
        for (uint group = task * layout.task_size; group < end_group; group++) {
            global const float *input = source + pass.source_start + group * input_length;
            global float *output = target + pass.target_start + group * output_length + top * size;
            copy_strip(dims, layout, input, top, 0, strip);
            Prefetcher prefetchers[2] = {
                create_prefetcher(input + input_length + input_top * dims.size,
                                  min(layout.rows, dims.size) * dims.size, dims.size * dims.size,
                                  dims.channels, call_count),
                create_prefetcher(output + output_length, height * size, size * size, dims.filters,
                                  call_count)};
            for (uint tile = 0; tile < tile_count; tile++) {
                const uint first_step = (group % dims.groups * tile_count + tile) * dims.depth;
                convolve_strip(dims, strip, layout.pitch * PHASES * PHASES,
                               (global const uint *)(table + 1),
                               weights + first_step * TAPS * FILTERS, height,
                               output + tile * FILTERS * size * size,
                               dims.filters - tile * FILTERS, prefetchers);
            }
        }
    }
}
