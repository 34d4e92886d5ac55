// The matrix product for CPUs: each work-item keeps FILTERS by VECTORS sums in SIMD registers, with
// no barriers.
//
// A vector is LANES consecutive positions of a padded source plane, and may span rows. This fills
// the lanes even on a 7x7 image, at the cost of a few discarded sums over the padding.

#include "product.h"

// Writes one vector's sums for `filters` filters. Its first lane is at `x` and `y` of the padded
// plane.
static inline void scatter_sums(const ProductGeometry dims, const float *sums, uint filters, uint x,
                                uint y, global float *target) {
    const size_t pixels = dims.width * dims.height;
    for (uint lane = 0; lane < LANES && y < dims.height; lane++) {
        if (x < dims.width) {
            global float *pixel = target + y * dims.width + x;
            UNROLL for (uint f = 0; f < FILTERS; f++) {
                if (f < filters) pixel[f * pixels] = sums[f * LANES + lane];
            }
        }
        if (++x == dims.pitch) {
            x = 0;
            y++;
        }
    }
}

// `weights` is [group][filter tile][depth][FILTERS]. A work-item processes up to SPAN filter tiles
// sequentially.
STAGE multiply(global const float *restrict source, global float *restrict target, const Pass pass,
               const ProductGeometry dims, global const float *restrict weights,
               global const uint *restrict offsets) {
    const uint pixels = dims.width * dims.height;
    const uint image_vectors = ceil_div((dims.height - 1) * dims.pitch + dims.width, LANES);
    const uint vectors = pass.images * image_vectors;
    const uint filter_tiles = ceil_div(dims.filters, FILTERS);
    uint index = get_global_id(0);
    const uint first_tile = pop_coordinate(&index, ceil_div(filter_tiles, SPAN)) * SPAN;
    const uint first_vector = pop_coordinate(&index, ceil_div(vectors, VECTORS)) * VECTORS;
    const uint group = index;
    if (group >= dims.groups) return;

    global const float *sources[VECTORS];
    global float *targets[VECTORS];
    uint x[VECTORS], y[VECTORS];
    UNROLL for (uint v = 0; v < VECTORS; v++) {
        // A tile that extends past the end repeats the last vector.
        uint image = min(first_vector + v, vectors - 1);
        y[v] = pop_coordinate(&image, image_vectors) * LANES;
        sources[v] = source + pass.source_start + image * dims.image_stride +
                     group * dims.group_stride + y[v];
        targets[v] =
            target + pass.target_start + (image * dims.groups + group) * dims.filters * pixels;
        x[v] = pop_coordinate(&y[v], dims.pitch);
    }

    for (uint tile = first_tile; tile < min(first_tile + SPAN, filter_tiles); tile++) {
        global const float *weight = weights + (group * filter_tiles + tile) * dims.depth * FILTERS;
        Vector sums[VECTORS][FILTERS];
        UNROLL for (uint v = 0; v < VECTORS; v++) {
            UNROLL for (uint f = 0; f < FILTERS; f++) sums[v][f] = 0.0f;
        }
        for (uint k = 0; k < dims.depth; k++, weight += FILTERS) {
            Vector values[VECTORS];
            UNROLL for (uint v = 0; v < VECTORS; v++)
                values[v] = load_vector(sources[v] + offsets[k]);
            UNROLL for (uint f = 0; f < FILTERS; f++) {
                UNROLL for (uint v = 0; v < VECTORS; v++) sums[v][f] += weight[f] * values[v];
            }
        }

        const uint filters = min((uint)FILTERS, dims.filters - tile * FILTERS);
        UNROLL for (uint v = 0; v < VECTORS; v++) {
            global float *plane = targets[v] + tile * FILTERS * pixels;
            if (x[v] + LANES <= dims.width && filters == FILTERS) {
                global float *pixel = plane + y[v] * dims.width + x[v];
                UNROLL for (uint f = 0; f < FILTERS; f++)
                    store_vector(sums[v][f], pixel + f * pixels);
            } else {
                Vector spilled[FILTERS];
                UNROLL for (uint f = 0; f < FILTERS; f++) spilled[f] = sums[v][f];
                scatter_sums(dims, (const float *)spilled, filters, x[v], y[v], plane);
            }
        }
    }
}
