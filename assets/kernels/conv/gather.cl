// Sums the partial outputs of a layer whose channels were split into parts.

#include "stage.h"

typedef struct {
    uint groups;
    uint parts;
    // The number of outputs per group and image.
    uint length;
    uint unused[5];
} PartGeometry;

// `source` is [image][group][part][output].
STAGE sum_parts(global const float *restrict source, global float *restrict target, const Pass pass,
                const PartGeometry dims) {
    uint block = get_global_id(0);
    const uint output = pop_coordinate(&block, dims.length);
    if (block >= pass.images * dims.groups) return;
    source += block * dims.parts * dims.length + output;
    float sum = 0.0f;
    _Pragma("unroll 8") for (uint part = 0; part < dims.parts; part++)
        sum += source[part * dims.length];
    target[pass.target_start + get_global_id(0)] = sum;
}
