// The phantom and photon types that all parts of a kernel share.
//
// Positions are in voxels from the grid's corner, distances in centimetres, and energies in whole
// electronvolts.

#pragma once

#include "maths.h"

// The lower bound of a remaining optical depth. It still moves a photon out of any vacuum.
#define MIN_OPTICAL_DEPTH 1e-10f

// Mirrored by `Scene` on the host.
typedef struct {
    float4 size;
    float4 voxels_per_cm;
    // A photon beyond these corners has escaped.
    float4 world_low, world_high;
    // The source's position, and its energy if it is monoenergetic.
    float4 source;
    // The three constants of `sample_beam_direction`.
    float4 field;
    // The strides of y and z, and the length of one copy of the tallies.
    uint row_pitch, layer_pitch, padded_voxel_count, surroundings;
    uint energy_bin_count, angle_node_count, spectrum_lines;
    // The bits of a voxel's entry that hold its material. The others encode its clearance.
    uint material_mask;
    float clearance_unit;
    uint padding[3];
} Scene;

typedef struct {
    // The material and clearance of each voxel, then the zone of each. Zone indices are read only
    // at zone faces, so storing them separately keeps the cache footprint small. Stepping orders
    // the materials differently.
    global const uchar *restrict voxels;
    // For each zone, its first and last face on each axis in 16 bits each, then the start of its
    // majorants above 9 bits for its material.
    global const float4 *restrict zones;
    // By set of materials and energy: the largest attenuation and its inverse, then those of the
    // surroundings. With CLEARANCES, the second value is the light materials' largest attenuation.
    global const float4 *restrict majorants;
    // By material and energy: attenuation summed over Rayleigh, Compton, pair production and
    // photoelectric effect.
    global const float4 *restrict attenuation;
    // By material, scattering type and energy: the segments of the inverse CDF of 1 - cos(angle).
    global const float4 *restrict angles;
    // An alias table: the probability of the first energy, and two energies.
    global const float4 *restrict spectrum;
} Tables;

typedef struct {
    Vector position, direction;
    // Zero in a lane that has no photon.
    Real energy;
    Word zone;
    Mask is_outside;
    // A lower bound on the distance to the zone's dense materials. See `collision.h`.
    Real clearance;
} Photon;

// A direction in voxels per centimetre, and its reciprocal for plane intersections.
typedef struct {
    Vector along, inverse;
} Ray;

// A photon's state at the end of a flight.
typedef struct {
    // Whether it may interact here. If not, it has reached a face or left the grid.
    Mask is_stopped;
    Word voxel, material;
    // The attenuation that the flight assumed. Its excess over the material's is fictitious.
    Real majorant;
    // The remaining optical depth when the photon left the grid.
    Real depth;
    // A uniform variate. The collision is real if this fraction of `majorant` is below the
    // material's attenuation.
    Real acceptance;
} FlightEnd;

// Tables are spaced like the top bits of a float, which is nearly logarithmic and needs no
// logarithm.
INLINE Word get_energy_bits(Real energy) {
    return AS_WORD(max_real(energy, (Real)TABLE_START_EV)) - as_uint(TABLE_START_EV);
}

INLINE Word get_energy_bin(Real energy) {
    return get_energy_bits(energy) >> ENERGY_BIN_SHIFT;
}

INLINE Ray make_ray(const Scene *scene, Vector direction) {
    // The epsilon keeps the reciprocal finite for a photon that moves along an axis.
    const Vector along = {direction.x * scene->voxels_per_cm.x + 1e-20f,
                          direction.y * scene->voxels_per_cm.y + 1e-20f,
                          direction.z * scene->voxels_per_cm.z + 1e-20f};
    return (Ray){along, {reciprocal(along.x), reciprocal(along.y), reciprocal(along.z)}};
}

// The distance along a ray to one plane across each axis.
INLINE Vector intersect_planes(Vector from, Vector planes, Ray ray) {
    return (Vector){(planes.x - from.x) * ray.inverse.x, (planes.y - from.y) * ray.inverse.y,
                    (planes.z - from.z) * ray.inverse.z};
}

// A face belongs to the voxel above it. This is the last coordinate in the voxel below.
INLINE Real get_coordinate_below(Real face) {
    return face * (1.0f - 0x1p-24f) - 1e-10f;
}

// The nearest point in the grid. Whatever the input, even NaN, the result is safe to index with.
INLINE Vector clamp_to_grid(const Scene *scene, Vector v) {
    const Vector size = broadcast_vector(scene->size),
                 last = {get_coordinate_below(size.x), get_coordinate_below(size.y),
                         get_coordinate_below(size.z)};
    const Real first = (Real)0.0f;
    return (Vector){min_real(max_real(v.x, first), last.x), min_real(max_real(v.y, first), last.y),
                    min_real(max_real(v.z, first), last.z)};
}

INLINE Word get_voxel_index(const Scene *scene, Vector inside) {
    return TO_WORD(inside.x) + TO_WORD(inside.y) * scene->row_pitch +
           TO_WORD(inside.z) * scene->layer_pitch;
}

INLINE void copy_photon_masked(Mask condition, Photon *to, const Photon *from) {
    to->position = select_vector(condition, from->position, to->position);
    to->direction = select_vector(condition, from->direction, to->direction);
    to->energy = condition ? from->energy : to->energy;
    to->zone = condition ? from->zone : to->zone;
    to->is_outside = condition ? from->is_outside : to->is_outside;
    to->clearance = condition ? from->clearance : to->clearance;
}
