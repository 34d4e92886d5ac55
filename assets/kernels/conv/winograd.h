// Shared by the Winograd transforms for CPUs and GPUs.

#ifndef WINOGRAD_H
#define WINOGRAD_H

#include "stage.h"

// The dot product of a constant matrix row and `values`. Unrolling eliminates the zeros and ones.
INLINE Vector multiply_row(const float *row, const Vector *values) {
    Vector sum = -0.0f;
    UNROLL for (uint i = 0; i < POINTS; i++) {
        if (row[i] != 0.0f) sum += row[i] * values[i];
    }
    return sum;
}

#endif
