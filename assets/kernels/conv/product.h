// A convolution as a matrix product: filters by depth, times depth by columns.
//
// The second matrix is implicit. Each column is an output pixel with a base address in the source,
// and `offsets` holds the offset of each of its `depth` values. The source is already padded, so no
// bounds checks are needed.

#ifndef PRODUCT_H
#define PRODUCT_H

#include "stage.h"

typedef struct {
    uint groups;
    // Per group.
    uint filters;
    uint depth;
    // The size of an output plane.
    uint width;
    uint height;
    // The strides between rows, groups and images of the source.
    uint pitch;
    uint group_stride;
    uint image_stride;
} ProductGeometry;

// The source index of a column's first value.
static inline uint get_source_index(const ProductGeometry dims, uint group, uint column) {
    const uint x = pop_coordinate(&column, dims.width);
    const uint y = pop_coordinate(&column, dims.height);
    return column * dims.image_stride + group * dims.group_stride + y * dims.pitch + x;
}

// The target index of a column's result for the group's first filter.
static inline uint get_target_index(const ProductGeometry dims, uint group, uint column) {
    const uint pixels = dims.width * dims.height;
    const uint pixel = pop_coordinate(&column, pixels);
    return (column * dims.groups + group) * dims.filters * pixels + pixel;
}

#endif
