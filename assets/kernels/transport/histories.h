// The history loop, from emission to absorption or escape. The including file defines the tracker.
//
// Each lane starts its next history as soon as one ends, so lanes do not wait for each other.

#pragma once

#include "fold.h"
#include "physics.h"
#include "tally.h"

// Mirrored by `MAX_WORK_GROUP_SIZE` on the host.
#define MAX_GROUP_SIZE 128

// Far above any valid history's step count. A history that reaches it is dropped, so that the run
// fails instead of hanging the device.
#define MAX_STEPS 0x100000u

// Starting a history costs a vector or warp the same for one lane as for several, so starts are
// batched. With clearances, a history has too few flights for that.
#ifdef CLEARANCES
#define FLIGHTS_PER_START 1
#else
#define FLIGHTS_PER_START 2
#endif

// The random variates of one flight.
typedef struct {
    // The optical depth to the next collision, and the variate that accepts or rejects it.
    Real depth, acceptance;
    Word spare_bits;
} Flight;

// Moves the photons that are in the grid to the end of `flight`. `zone` and `majorants` are their
// table rows.
INLINE FlightEnd track_in_grid(const Scene *scene, const Tables *tables, Photon *photon, Ray ray,
                               Flight flight, Row zone, Row majorants);

// The distance along a ray to the grid, or infinity if it misses, and the point where it enters.
INLINE Real intersect_grid(const Scene *scene, Vector from, Ray ray, Vector *entry) {
    const Vector size = broadcast_vector(scene->size), zero = broadcast_vector((float4)0.0f);
    const Vector near = {ray.inverse.x > 0.0f ? zero.x : size.x,
                         ray.inverse.y > 0.0f ? zero.y : size.y,
                         ray.inverse.z > 0.0f ? zero.z : size.z};
    const Vector to_near = intersect_planes(from, near, ray),
                 to_far = intersect_planes(from, add_scaled(size, near, (Real)-1.0f), ray);
    const Real to_entry = max_real(max_real(to_near.x, to_near.y), max_real(to_near.z, (Real)0.0f));
    // For a distant source, rounding error would put the entry point noticeably past the face.
    const Vector end = add_scaled(from, ray.along, to_entry);
    *entry = clamp_to_grid(scene, (Vector){to_near.x == to_entry ? near.x : end.x,
                                           to_near.y == to_entry ? near.y : end.y,
                                           to_near.z == to_entry ? near.z : end.z});
    return to_entry < min_real(min_real(to_far.x, to_far.y), to_far.z) ? to_entry : (Real)INFINITY;
}

// Simulates one flight: through the surroundings to the grid, through the grid, and through the
// surroundings again. A photon that ends outside the grid has stopped, possibly beyond the world
// bounds.
INLINE FlightEnd simulate_flight(const Scene *scene, const Tables *tables, Photon *photon,
                                 Flight flight) {
    const Ray ray = make_ray(scene, photon->direction);
    Real entry_distance = (Real)INFINITY;
    Vector entry = photon->position;
    if (ANY(photon->is_outside)) {
        entry_distance = intersect_grid(scene, photon->position, ray, &entry);
#ifndef SINGLE_ZONE
        const Word zone = load_byte(tables->voxels + scene->padded_voxel_count,
                                    photon->is_outside ? get_voxel_index(scene, entry) : (Word)0);
        photon->zone = photon->is_outside ? zone : photon->zone;
#endif
    }
#ifdef SINGLE_ZONE
    const Row zone = {0};
#else
    const Row zone = load_row(tables->zones, photon->zone);
#endif
    const Row majorants =
        load_row(tables->majorants, (AS_WORD(zone.w) >> 9) + get_energy_bin(photon->energy));
    const Mask is_entering = photon->is_outside & (flight.depth > entry_distance * majorants.z);
    photon->position = select_vector(is_entering, entry, photon->position);
    photon->is_outside &= !is_entering;
    flight.depth = is_entering ? flight.depth - entry_distance * majorants.z : flight.depth;

    FlightEnd flight_end = track_in_grid(scene, tables, photon, ray, flight, zone, majorants);

    const Mask is_outside = photon->is_outside;
    photon->position = add_scaled(photon->position, ray.along,
                                  is_outside ? flight_end.depth * majorants.w : (Real)0.0f);
    flight_end.is_stopped |= is_outside;
    flight_end.material = is_outside ? (Word)scene->surroundings : flight_end.material;
    flight_end.majorant = is_outside ? majorants.z : flight_end.majorant;
    return flight_end;
}

// The state of one lane's current history.
typedef struct {
    Word number, steps;
    Mask uncollided;
    Photon photon;
} History;

// The second annihilation photon, tracked after the first. Neither has enough energy for pair
// production.
typedef struct {
    Vector position, direction;
    // The photon's zone, and these flags.
    Word state;
} SecondPhoton;
#define IS_PENDING 0x100u
#define IS_OUTSIDE 0x200u

typedef struct {
    EnergyBalance balance;
#ifdef PAIR_PRODUCTION
    SecondPhoton second_photon;
#endif
} ColdState;

// Stores the opposite of `photon` after pair production, and resumes it when `photon` has ended.
INLINE void update_second_photon(Mask is_pair_production, Photon *photon,
                                 COLD SecondPhoton *second) {
    const Word state = second->state;
    const Mask is_resuming = (photon->energy == 0.0f) & (state >= IS_PENDING);
    if (ANY(is_pair_production | is_resuming)) {
        const Photon stored = {second->position, second->direction, (Real)ELECTRON_EV,
                               state & 0xffu, state >= IS_OUTSIDE, (Real)0.0f};
        const Word new_state =
            photon->zone | (photon->is_outside ? (Word)IS_OUTSIDE : (Word)0) | IS_PENDING;
        second->position = select_vector(is_pair_production, photon->position, stored.position);
        second->direction = select_vector(
            is_pair_production, scale_vector(photon->direction, (Real)-1.0f), stored.direction);
        second->state = is_pair_production ? new_state : (is_resuming ? (Word)0 : state);
        copy_photon_masked(is_resuming, photon, &stored);
    }
}

INLINE void start_history(const Scene *scene, const Tables *tables, RandomStream stream,
                          Mask is_starting, Word number, History *history,
                          COLD EnergyBalance *balance) {
    const RandomBits random = generate_random(stream, number, (Word)0);
    const Photon source_photon = {
        broadcast_vector(scene->source), sample_beam_direction(scene->field, random.x, random.y),
        sample_source_energy(scene, tables, random.z, random.w), (Word)0, MASK_TRUE, (Real)0.0f};
    copy_photon_masked(is_starting, &history->photon, &source_photon);
    history->number = is_starting ? number : history->number;
    history->steps = is_starting ? (Word)0 : history->steps;
    history->uncollided |= is_starting;
    balance->emitted_energy += TO_COUNTER(is_starting ? TO_WORD(source_photon.energy) : (Word)0);
    balance->history_checksum += TO_COUNTER(is_starting ? number : (Word)0);
    balance->histories += is_starting ? (Word)1 : (Word)0;
}

// Simulates one flight and the interaction at its end.
INLINE void advance_history(const Scene *scene, const Tables *tables, RandomStream stream,
                            History *history, Tallies *tallies, COLD ColdState *cold) {
    COLD EnergyBalance *balance = &cold->balance;
    Photon *photon = &history->photon;
    const Mask is_active = photon->energy > 0.0f;
    history->steps += 1;
    const RandomBits random = generate_random(stream, history->number, history->steps);
    const Flight flight = {to_optical_depth(random.x), to_uniform(random.y),
                           collect_spare_bits(random)};
    FlightEnd flight_end = simulate_flight(scene, tables, photon, flight);
    const Mask is_escaping =
        is_active & !is_inside_box(photon->position, scene->world_low, scene->world_high);
    flight_end.is_stopped &= is_active & !is_escaping;
    const Interaction interaction = sample_interaction(scene, tables, photon, flight_end, random);

    const Word released_energy =
        TO_WORD(is_escaping ? photon->energy : interaction.transferred_energy);
    deposit_energy(tallies, flight_end.voxel, photon->is_outside ? (Word)0 : released_energy);
    balance->lost_energy += TO_COUNTER(photon->is_outside ? released_energy : (Word)0);
    balance->uncollided += (is_escaping & history->uncollided) ? (Word)1 : (Word)0;
    history->uncollided &= !interaction.is_real;
    photon->energy = (is_escaping | (history->steps >= MAX_STEPS)) ? (Real)0.0f : photon->energy;

#ifdef PAIR_PRODUCTION
    update_second_photon(interaction.is_pair_production, photon, &cold->second_photon);
#endif
}

// GCN has no scalar floating-point unit, so each value that is hoisted out of the history loop
// occupies a vector register. This copy looks different to the compiler on each iteration.
INLINE Scene prevent_hoisting(Scene scene) {
#ifdef __AMDGCN__
    float x = scene.size.x, y = scene.size.y, z = scene.size.z, sine = scene.field.z;
    __asm__ volatile("" : "+s"(x), "+s"(y), "+s"(z), "+s"(sine));
    scene.size.xyz = (float3)(x, y, z);
    scene.field.z = sine;
#endif
    return scene;
}

// Runs `count` histories starting at `first`. The range must not cross a multiple of 2^32.
#ifdef __AMDGCN__
__attribute__((amdgpu_flat_work_group_size(1, MAX_GROUP_SIZE), amdgpu_waves_per_eu(4)))
#endif
kernel void transport(const Scene scene, global const uchar *restrict voxels,
                      global const float4 *restrict zones, global const float4 *restrict majorants,
                      global const float4 *restrict attenuation,
                      global const float4 *restrict angles, global const float4 *restrict spectrum,
                      global uint *restrict low, global uint *restrict carries,
                      global ulong *restrict balances, const RandomStream stream, uint first,
                      uint count) {
    const Tables tables = {voxels, zones, majorants, attenuation, angles, spectrum};
#ifdef PRIVATE_TALLIES
    low += get_global_id(0) * scene.padded_voxel_count;
#endif
    Tallies tallies = {low, carries};
    const uint stride = get_global_size(0) * LANES;

#ifdef LOCAL_COLD_STATE
    local ColdState cold_states[MAX_GROUP_SIZE];
    COLD ColdState *cold = &cold_states[get_local_id(0)];
#else
    ColdState cold_state, *cold = &cold_state;
#endif
    *cold = (ColdState){0};
    History history = {0};
    history.photon.direction.z = 1.0f;
    Word next = (uint)get_global_id(0) * LANES + LANE_NUMBERS;
    while (ANY((history.photon.energy > 0.0f) | (next < count))) {
        const Mask is_starting = (history.photon.energy == 0.0f) & (next < count);
        if (ANY(is_starting)) {
            const Scene source_scene = prevent_hoisting(scene);
            start_history(&source_scene, &tables, stream, is_starting, first + next, &history,
                          &cold->balance);
            next = is_starting ? next + stride : next;
        }
#pragma unroll 1
        for (int flight = 0; flight < FLIGHTS_PER_START && ANY(history.photon.energy > 0.0f);
             flight++) {
            const Scene flight_scene = prevent_hoisting(scene);
            advance_history(&flight_scene, &tables, stream, &history, &tallies, cold);
        }
    }
    deposit_energy(&tallies, (Word)0, (Word)0);
    // This is the global ID, which would otherwise occupy a register throughout the loop.
    store_balance(balances, LANE(next, 0) % stride / LANES, &cold->balance);
}
