// The input layout for NVIDIA tensor cores: planes with eight 16-bit channels at each position.
//
// A plane holds all padded images of a pass contiguously. For a contiguous range of outputs, the
// inputs of one filter tap are therefore a contiguous range, and those of the next tap are the same
// range shifted.
//
// Planes are ordered [group][part][octet of channels].

#ifndef TENSOR_H
#define TENSOR_H

#include "ptx.h"

// The number of positions that one work-group multiplies.
#define COLUMNS 256

// `pitch` is the side length of a padded image, and `tail` is the number of positions read past
// those of the last work-group.
static inline uint get_plane_length(uint images, uint pitch, uint tail) {
    return ceil_div(images * pitch * pitch, COLUMNS) * COLUMNS + tail;
}

#endif
