// Face stepping: moves from voxel to voxel, finding the nearest face at each, as EGSnrc's `howfar`
// does.
//
// It is scalar and branch-heavy, like production code of this kind, which makes it a representative
// compiler test.

#include "histories.h"

// A flight ends after this many faces to limit divergence between work-items. Free paths are
// memoryless, so the next flight samples a new optical depth.
#define FACES_PER_FLIGHT 16

// A flight's progress along one axis.
typedef struct {
    // The distance from the flight's start to the next face, and between faces.
    float to_face, face_spacing;
    // The voxels between the current one and the grid's face. Negative outside the grid.
    int remaining_count;
    int index_stride;
} AxisState;

INLINE AxisState start_axis(float position, float inverse, float size, int pitch) {
    const int cell = position;
    const bool is_ascending = inverse > 0.0f;
    return (AxisState){((is_ascending ? cell + 1 : cell) - position) * inverse, fabs(inverse),
                       is_ascending ? (int)size - 1 - cell : cell, is_ascending ? pitch : -pitch};
}

// Crosses the next face if it is at `distance`. A ray through an edge crosses on several axes.
INLINE void cross_face(AxisState *axis, float distance, uint *index) {
#ifdef PTX
    // The C version compiles to selects, which take twice as many instructions.
    asm("{ .reg .pred p; setp.eq.f32 p, %0, %3; @p add.f32 %0, %0, %4; @p sub.s32 %1, %1, 1; "
        "@p add.s32 %2, %2, %5; }"
        : "+f"(axis->to_face), "+r"(axis->remaining_count), "+r"(*index)
        : "f"(distance), "f"(axis->face_spacing), "r"(axis->index_stride));
#else
    if (axis->to_face == distance) {
        axis->to_face += axis->face_spacing;
        axis->remaining_count -= 1;
        *index += axis->index_stride;
    }
#endif
}

// Rounding could otherwise put `coordinate` in a voxel next to the current one.
INLINE float clamp_to_voxel(float coordinate, AxisState axis, float inverse, float size) {
    const float face = inverse > 0.0f ? size - 1 - axis.remaining_count : axis.remaining_count;
    return min_real(max_real(coordinate, face), get_coordinate_below(face + 1));
}

INLINE FlightEnd track_in_grid(const Scene *scene, const Tables *tables, Photon *photon, Ray ray,
                               Flight flight, Row zone, Row majorants) {
    float depth = flight.depth;
    FlightEnd flight_end = {false, 0, 0, 0.0f, depth, flight.acceptance};
    if (photon->is_outside) {
        return flight_end;
    }
    const Vector from = clamp_to_grid(scene, photon->position);
    // Materials are ordered by y, x and z, so that most steps along the beam stay in a cache line.
    const int x_pitch = scene->size.z, y_pitch = x_pitch * (int)scene->size.x;
    AxisState x = start_axis(from.x, ray.inverse.x, scene->size.x, x_pitch),
              y = start_axis(from.y, ray.inverse.y, scene->size.y, y_pitch),
              z = start_axis(from.z, ray.inverse.z, scene->size.z, 1);
    uint index = (int)from.x * x_pitch + (int)from.y * y_pitch + (int)from.z;
    const uint bin = get_energy_bin(photon->energy);
    flight_end.material = UINT_MAX;
    float distance = 0.0f;
    int face_count = 0;
    // A single exit keeps the loop short on a GPU. `depth` becomes negative past a collision.
    do {
        const uint material = tables->voxels[index];
        if (material != flight_end.material) {
            flight_end.material = material;
            flight_end.majorant = tables->attenuation[material * scene->energy_bin_count + bin].w;
        }
        const float to_face = min_real(min_real(x.to_face, y.to_face), z.to_face);
        depth -= (to_face - distance) * flight_end.majorant;
        distance = to_face;
        const float crossed_distance = depth < 0.0f ? -1.0f : distance;
        cross_face(&x, crossed_distance, &index);
        cross_face(&y, crossed_distance, &index);
        cross_face(&z, crossed_distance, &index);
    } while ((depth >= 0.0f) & ((x.remaining_count | y.remaining_count | z.remaining_count) >= 0) &
             (++face_count < FACES_PER_FLIGHT));

    flight_end.is_stopped = depth < 0.0f;
    distance += flight_end.is_stopped ? depth * reciprocal(flight_end.majorant) : 0.0f;
    const Vector to = add_scaled(from, ray.along, distance);
    photon->position = (Vector){clamp_to_voxel(to.x, x, ray.inverse.x, scene->size.x),
                                clamp_to_voxel(to.y, y, ray.inverse.y, scene->size.y),
                                clamp_to_voxel(to.z, z, ray.inverse.z, scene->size.z)};
    photon->is_outside = (x.remaining_count | y.remaining_count | z.remaining_count) < 0;
    flight_end.voxel = flight_end.is_stopped ? get_voxel_index(scene, photon->position) : 0;
    flight_end.depth = max_real(depth, MIN_OPTICAL_DEPTH);
    return flight_end;
}
