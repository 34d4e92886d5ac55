// Finds the next collision of Woodcock tracking within a zone.
//
// Without CLEARANCES, the zone's majorant applies everywhere. With them, a voxel also stores a
// lower bound on its distance to the zone's dense materials, and a flight uses the majorant of the
// other, light materials for that distance. A majorant may vary along a flight if it is known in
// advance, so the distribution of real collisions is unchanged.

#pragma once

#include "histories.h"

typedef struct {
    // From the start of the flight. The collision does not happen if it is past the zone's exit.
    Real distance;
    Real majorant, acceptance;
    // The optical depth from the zone's exit to the collision.
    Real depth_past_exit;
} Collision;

// Mirrored by `ClearanceEncoding` on the host.
INLINE Real decode_clearance(const Scene *scene, Word voxel_entry) {
    const Real level = TO_REAL(voxel_entry & ~scene->material_mask);
    return level * level * scene->clearance_unit;
}

#ifdef CLEARANCES

typedef struct {
    Real light, dense, inverse_light, inverse_dense;
    // The distance that a flight gains per unit of clearance, over one at the dense majorant.
    Real gain;
} MajorantPair;

INLINE Real convert_depth_to_distance(MajorantPair pair, Real depth, Real clearance) {
    return min_real(depth * pair.inverse_light, depth * pair.inverse_dense + clearance * pair.gain);
}

// If the first collision is fictitious, continues to the second, which costs far less than another
// flight. Continuing further needs more random bits and registers, and is slower.
INLINE Collision find_collision(const Scene *scene, const Tables *tables, const Photon *photon,
                                Ray ray, Flight flight, Row majorants, Real to_exit) {
    const Real inverse_dense = reciprocal(majorants.x);
    const MajorantPair pair = {majorants.y, majorants.x, reciprocal(majorants.y), inverse_dense,
                               1.0f - majorants.y * inverse_dense};
    Real start = (Real)0.0f, clearance = photon->clearance;
    const Real to_first = convert_depth_to_distance(pair, flight.depth, clearance);
    const Mask is_in_zone = !photon->is_outside & (photon->energy > 0.0f) & (to_first < to_exit);
    if (ANY(is_in_zone)) {
        // Rounding can put the point past a face. The caller looks up a real collision's voxel
        // again, so this index only has to be safe.
        const Word voxel =
            min(get_voxel_index(scene, add_scaled(photon->position, ray.along, to_first)),
                (Word)(scene->padded_voxel_count - 1));
        const Word entry = load_byte(tables->voxels, is_in_zone ? voxel : (Word)0);
        const Real attenuation = load_row_end(
            tables->attenuation, (entry & scene->material_mask) * scene->energy_bin_count +
                                     get_energy_bin(photon->energy));
        const Real majorant = to_first < clearance ? pair.light : pair.dense,
                   excess = flight.acceptance * majorant - attenuation;
        const Mask is_fictitious = is_in_zone & (excess >= 0.0f);
        start = is_fictitious ? to_first : start;
        clearance = is_fictitious ? decode_clearance(scene, entry) : clearance;
        // After a rejection, the variate is uniform over the fictitious part of the majorant.
        flight.acceptance =
            is_fictitious ? excess * reciprocal(majorant - attenuation) : flight.acceptance;
        flight.depth = is_fictitious ? to_optical_depth(flight.spare_bits) : flight.depth;
    }
    const Real step = convert_depth_to_distance(pair, flight.depth, clearance),
               remaining = to_exit - start;
    const Real depth_to_exit =
        max_real(remaining * pair.light, (remaining - clearance * pair.gain) * pair.dense);
    return (Collision){start + step, step < clearance ? pair.light : pair.dense, flight.acceptance,
                       flight.depth - depth_to_exit};
}

#else

INLINE Collision find_collision(const Scene *scene, const Tables *tables, const Photon *photon,
                                Ray ray, Flight flight, Row majorants, Real to_exit) {
    return (Collision){flight.depth * majorants.y, majorants.x, flight.acceptance,
                       flight.depth - to_exit * majorants.x};
}

#endif
