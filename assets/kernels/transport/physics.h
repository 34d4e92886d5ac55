// The source and the four interactions.

#pragma once

#include "random.h"
#include "scene.h"

// A direction of an isotropic source, within a rectangular field around +z.
//
// With half-angles a and b, the solid angle out to the azimuth p about y is asin(sin p sin b),
// which inverts exactly. `field` holds that solid angle for p = a, the same divided by sin b, and
// sin b.
INLINE Vector sample_beam_direction(float4 field, Word azimuth_bits, Word along) {
    const Real signed_fraction = 2.0f * to_uniform(azimuth_bits) - 1.0f;
    const Real sine = signed_fraction * field.y * sinc(signed_fraction * field.x),
               cosine = pythagorean_complement(sine);
    const Real limit = field.z * cosine * reciprocal_sqrt(1.0f - field.z * field.z * sine * sine);
    const Real y = (2.0f * to_uniform(along) - 1.0f) * limit, radius = pythagorean_complement(y);
    return (Vector){sine * radius, y, cosine * radius};
}

INLINE Real sample_source_energy(const Scene *scene, const Tables *tables, Word line,
                                 Word alias_bits) {
    if (scene->spectrum_lines == 1) {
        return (Real)scene->source.w;
    }
    const Row row = load_row(tables->spectrum, multiply_wide(line, scene->spectrum_lines).high);
    return to_uniform(alias_bits) < row.x ? row.y : row.z;
}

// Samples 1 - cos(angle). `kind` is 0 for Rayleigh and 1 for Compton scattering.
// The node and the half of the distribution are chosen by low bits, which `to_uniform` ignores.
INLINE Real sample_versine(const Scene *scene, const Tables *tables, Word material, Word kind,
                           Real energy, RandomBits random) {
    // Rounding the energy up or down at random interpolates between two distributions.
    const Word dither = (random.z & 0x1ffu) << (ANGLE_NODE_SHIFT - 9);
    const Word node = (material * 2 + kind) * scene->angle_node_count +
                      ((get_energy_bits(energy) + dither) >> ANGLE_NODE_SHIFT);
    // The square root concentrates the segments at both ends, where the distributions have their
    // tails.
    const Real from_end = square_root(to_uniform(random.z)) * (ANGLE_PIECES / 2);
    const Word segment = TO_WORD(min_real(from_end, (Real)(ANGLE_PIECES / 2 - 0.5f)));
    const Word half_start = (random.y >> 8 & 1) * (ANGLE_PIECES / 2);
    const Row row = load_row(tables->angles, node * ANGLE_PIECES + half_start + segment);
    const Real segment_offset = from_end - TO_REAL(segment);
    return row.x + row.y * segment_offset * reciprocal(1.0f + row.z * segment_offset);
}

// Rotates a unit vector by the angle whose 1 - cos is `versine`, about a random azimuth.
INLINE Vector rotate_direction(Vector d, Real versine, Word azimuth) {
    const Real sine = square_root(max_real(versine * (2.0f - versine), (Real)0.0f));
#ifdef NATIVE_MATH
    const Real angle = (to_uniform(azimuth) - 0.5f) * (2.0f * M_PI_F);
    const Real u = sine * native_cos(angle), v = sine * native_sin(angle);
#else
    const Real angle = (to_uniform(azimuth << 1) - 0.5f) * M_PI_F,
               azimuth_sine = angle * sinc(angle);
    const Real u = sine * flip_sign(pythagorean_complement(azimuth_sine), azimuth),
               v = sine * azimuth_sine;
#endif
    // The reflection that maps the farther pole to `d` transforms the new direction from that
    // pole's frame.
    const Real pole = flip_sign((Real)1.0f, AS_WORD(d.z)), w = pole * (versine - 1.0f),
               z = d.z + pole;
    const Real reflection_scale = (u * d.x + v * d.y + w * z) * pole * reciprocal(z);
    const Vector result = {u - reflection_scale * d.x, v - reflection_scale * d.y,
                           w - reflection_scale * z};
    // Renormalizes with one Newton step, so that rounding errors do not accumulate.
    return scale_vector(
        result, 1.5f - 0.5f * (result.x * result.x + result.y * result.y + result.z * result.z));
}

typedef struct {
    // False for a fictitious collision.
    Mask is_real;
    // Whether the photon is now one of two annihilation photons.
    Mask is_pair_production;
    // The energy transferred to electrons.
    Real transferred_energy;
} Interaction;

// Samples an interaction for each stopped photon. An absorbed photon's energy becomes zero.
INLINE Interaction sample_interaction(const Scene *scene, const Tables *tables, Photon *photon,
                                      FlightEnd flight_end, RandomBits random) {
    const Real energy = photon->energy;
    const Row sums = load_row(tables->attenuation, flight_end.material * scene->energy_bin_count +
                                                       get_energy_bin(energy));
    const Real threshold = flight_end.acceptance * flight_end.majorant;
    const Mask is_real = flight_end.is_stopped & (threshold < sums.w),
               rayleigh = threshold < sums.x, scattered = threshold < sums.y;

    Real versine = sample_versine(scene, tables, flight_end.material, rayleigh ? (Word)0 : (Word)1,
                                  energy, random);
    // Compton's formula gives the loss, which is rounded to the nearest electronvolt so that
    // tallies are exact.
    const Real lost_energy = energy * energy * versine * reciprocal(ELECTRON_EV + energy * versine);
    Real remaining_energy = rayleigh ? energy : energy - TO_REAL(TO_WORD(lost_energy + 0.5f));
    remaining_energy =
        (scattered & (remaining_energy >= CUTOFF_EV)) ? remaining_energy : (Real)0.0f;
    Real outgoing_energy = remaining_energy;
    Mask is_pair_production = MASK_FALSE;
#ifdef PAIR_PRODUCTION
    is_pair_production = is_real & !scattered & (threshold < sums.z);
    versine = is_pair_production ? 2.0f * to_uniform(random.z) : versine;
    remaining_energy = is_pair_production ? (Real)ELECTRON_EV : remaining_energy;
    outgoing_energy = is_pair_production ? (Real)(2.0f * ELECTRON_EV) : outgoing_energy;
#endif
    photon->direction = select_vector(
        is_real, rotate_direction(photon->direction, versine, random.w), photon->direction);
    photon->energy = is_real ? remaining_energy : energy;
    return (Interaction){is_real, is_pair_production,
                         is_real ? energy - outgoing_energy : (Real)0.0f};
}
