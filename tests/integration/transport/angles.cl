// Scatters photons of one energy once, with the benchmark's own code, and reports where they went.

#include "physics.h"

kernel void scatter(global float4 *angles, uint angle_node_count, uint kind, float energy,
                    global Real *versines, global Real *azimuths, const RandomStream stream) {
    const Scene scene = {.angle_node_count = angle_node_count};
    const Tables tables = {.angles = angles};
    const uint item = get_global_id(0);
    const RandomBits random = generate_random(stream, item * LANES + LANE_NUMBERS, (Word)1);

    // (2, 3, -6) / 7, (3, -6, -2) / 7 and (6, 2, 3) / 7 are at right angles to each other.
    const Vector before = broadcast_vector((float4)(2.0f, 3.0f, -6.0f, 0.0f) / 7.0f);
    const Real versine = sample_versine(&scene, &tables, (Word)0, (Word)kind, (Real)energy, random);
    const Vector d = add_scaled(rotate_direction(before, versine, random.w), before, (Real)-1.0f);
    versines[item] = (d.x * d.x + d.y * d.y + d.z * d.z) / 2.0f;
    azimuths[item] =
        atan2(3.0f * d.x - 6.0f * d.y - 2.0f * d.z, 6.0f * d.x + 2.0f * d.y + 3.0f * d.z);
}

kernel void first_draw(global uint4 *out, const RandomStream stream) {
    const RandomBits random = generate_random(stream, (Word)0, (Word)0);
    *out = (uint4)(LANE(random.x, 0), LANE(random.y, 0), LANE(random.z, 0), LANE(random.w, 0));
}
