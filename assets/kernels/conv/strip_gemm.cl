// Convolution on a CPU as one launch. A task multiplies the windows of a strip, read in place, by
// some panels of filters.

#define IS_INDEXED true
#define PHASES 1

#include "panel.h"
#include "strip.h"
#include "task_queue.h"

#define PREFETCH_CHANNEL_DISTANCE 4

// `weights` is [group][panel][depth][PANEL_WIDTH]. `table` has the offset of each filter tap in the
// strip, and then that of each output pixel.
STAGE convolve(global const float *source, global float *target, const Pass pass,
               const LayerGeometry dims, global const Vector *weights,
               global const StripLayout *table, global float *workspace, uint worker_length) {
    const StripLayout layout = *table;
    global const uint *offsets = (global const uint *)(table + 1);
    const uint size = dims.output_size, plane_stride = size * size;
    const uint strip_count = ceil_div(size, layout.output_rows);
    const uint panel_count = ceil_div(dims.filters, PANEL_WIDTH);
    const uint part_count = ceil_div(panel_count, layout.task_size);
    const uint task_count = dims.groups * part_count * pass.images * strip_count;
    global float *strip = get_worker_memory(workspace, worker_length);
    global Vector *products = (global Vector *)(strip + dims.channels * layout.channel_stride);
    source += pass.source_start;
    target += pass.target_start;

    for (uint task; take_task(workspace, task_count, &task);) {
        const uint top = pop_coordinate(&task, strip_count) * layout.output_rows;
        const uint image = pop_coordinate(&task, pass.images);
        const uint first_panel = pop_coordinate(&task, part_count) * layout.task_size;
        const uint group = task, image_group = image * dims.groups + group;
        copy_strip(dims, layout, source + image_group * dims.channels * dims.size * dims.size, top,
                   PREFETCH_CHANNEL_DISTANCE, strip);

        const uint pixel_count = min(layout.output_rows, size - top) * size;
        const Matrix matrix = {strip, pixel_count, dims.depth, offsets + dims.depth, offsets};
        const uint end_panel = min(first_panel + layout.task_size, panel_count);
        for (uint panel = first_panel; panel < end_panel; panel++) {
            const uint first_filter = panel * PANEL_WIDTH;
            const uint filter_count = min(dims.filters - first_filter, (uint)PANEL_WIDTH);
            global float *planes =
                target + ((image_group * dims.filters + first_filter) * size + top) * size;
            Prefetcher prefetcher =
                create_prefetcher(planes, pixel_count, plane_stride, filter_count,
                                  count_prefetch_calls(pixel_count, dims.depth));
            multiply_panel(matrix, weights + (group * panel_count + panel) * dims.depth * VECTORS,
                           products, &prefetcher);
            NO_UNROLL for (uint filter = 0; filter < filter_count; filter += LANES)
                store_planes(products + filter / LANES, VECTORS, pixel_count,
                             planes + filter * plane_stride, plane_stride, filter_count - filter);
        }
    }
}
