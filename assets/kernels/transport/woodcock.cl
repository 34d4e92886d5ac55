// Woodcock tracking: samples flights with the maximum attenuation, and rejects fictitious
// collisions.
//
// The grid is partitioned into box-shaped zones, each with its own majorant, so a dense insert
// slows only the photons near it.

#include "collision.h"

// A photon that is already outside the grid keeps its whole optical depth.
INLINE Real get_remaining_depth(const Photon *photon, Flight flight, Collision collision) {
    return photon->is_outside ? flight.depth
                              : max_real(collision.depth_past_exit, (Real)MIN_OPTICAL_DEPTH);
}

#ifdef SINGLE_ZONE

INLINE FlightEnd track_in_grid(const Scene *scene, const Tables *tables, Photon *photon, Ray ray,
                               Flight flight, Row zone, Row majorants) {
    const Vector size = broadcast_vector(scene->size);
    const Vector face = {ray.inverse.x > 0.0f ? size.x : (Real)0.0f,
                         ray.inverse.y > 0.0f ? size.y : (Real)0.0f,
                         ray.inverse.z > 0.0f ? size.z : (Real)0.0f};
    const Vector to_face = intersect_planes(photon->position, face, ray);
    const Real to_exit = min_real(min_real(to_face.x, to_face.y), to_face.z);
    const Collision collision =
        find_collision(scene, tables, photon, ray, flight, majorants, to_exit);
    const Real remaining_depth = get_remaining_depth(photon, flight, collision);
    const Mask is_stopped = !photon->is_outside & (collision.distance < to_exit);
    photon->position =
        add_scaled(photon->position, ray.along,
                   photon->is_outside ? (Real)0.0f : min_real(collision.distance, to_exit));
    photon->is_outside = !is_stopped;

    const Word voxel = get_voxel_index(scene, clamp_to_grid(scene, photon->position));
    Word entry = (Word)0;
    if (ANY(is_stopped)) {
        entry = load_byte(tables->voxels, is_stopped ? voxel : (Word)0);
    }
    photon->clearance = is_stopped ? decode_clearance(scene, entry) : (Real)0.0f;
    return (FlightEnd){is_stopped, voxel, entry & scene->material_mask, collision.majorant,
                       remaining_depth, collision.acceptance};
}

#else

// The material code of a zone that contains several materials.
#define MIXED_MATERIAL 0x100u

// `faces` holds both of a zone's faces on one axis.
INLINE Real get_exit_face(Real faces, Real inverse) {
    return TO_REAL(inverse > 0.0f ? AS_WORD(faces) >> 16 : AS_WORD(faces) & 0xffffu);
}

// Keeps a coordinate on the correct side of a face. Rounding could otherwise tally a collision in
// lead in the adjacent air voxel, whose low mass would give a large kerma.
INLINE Real clamp_to_face(Real coordinate, Real face, Real inverse, Mask is_crossing) {
    const Real below = get_coordinate_below(face);
    // Nested conditionals would compile to branches.
    const Real before = inverse > 0.0f ? min_real(coordinate, below) : max_real(coordinate, face),
               after = inverse > 0.0f ? face : below;
    return is_crossing ? after : before;
}

INLINE FlightEnd track_in_grid(const Scene *scene, const Tables *tables, Photon *photon, Ray ray,
                               Flight flight, Row zone, Row majorants) {
    const Vector from = photon->position, inverse = ray.inverse;
    const Vector face = {get_exit_face(zone.x, inverse.x), get_exit_face(zone.y, inverse.y),
                         get_exit_face(zone.z, inverse.z)};
    const Vector to_face = intersect_planes(from, face, ray);
    const Real to_exit = min_real(min_real(to_face.x, to_face.y), to_face.z);
    const Collision collision =
        find_collision(scene, tables, photon, ray, flight, majorants, to_exit);
    const Real distance = min_real(collision.distance, to_exit);
    const Vector end = add_scaled(from, ray.along, distance);
    const Vector to = {clamp_to_face(end.x, face.x, inverse.x, to_face.x == distance),
                       clamp_to_face(end.y, face.y, inverse.y, to_face.y == distance),
                       clamp_to_face(end.z, face.z, inverse.z, to_face.z == distance)};
    const Real remaining_depth = get_remaining_depth(photon, flight, collision);
    photon->position = select_vector(photon->is_outside, from, to);
    photon->is_outside |= !is_inside_box(to, (float4)0.0f, scene->size);

    const Word voxel = photon->is_outside ? (Word)0 : get_voxel_index(scene, to);
    const Mask is_stopped = collision.distance < to_exit;
    Word entry = AS_WORD(zone.w) & 0x1ffu;
    const Mask needs_lookup = !photon->is_outside & (!is_stopped | (entry == MIXED_MATERIAL));
    if (ANY(needs_lookup)) {
        // A collision needs the material and a crossing needs the zone, so one lookup serves both.
        const Word table_entry = load_byte(
            tables->voxels,
            needs_lookup ? (is_stopped ? voxel : voxel + scene->padded_voxel_count) : (Word)0);
        photon->zone = (needs_lookup & !is_stopped) ? table_entry : photon->zone;
        entry = (needs_lookup & is_stopped) ? table_entry : entry;
    }
    photon->clearance =
        (is_stopped & !photon->is_outside) ? decode_clearance(scene, entry) : (Real)0.0f;
    return (FlightEnd){is_stopped, voxel, entry & scene->material_mask, collision.majorant,
                       remaining_depth, collision.acceptance};
}

#endif
