// Energy tallies: the voxel sums, and the counters that must balance against them.

#pragma once

#include "lanes.h"

typedef struct {
    // The low 32 bits of each voxel's sum in this batch, and how often they wrapped around.
    global uint *low, *carries;
    // The pending deposit.
    Word voxel, energy, previous_low;
} Tallies;

// Mirrored by `EnergyBalance` on the host.
typedef struct {
    Counter emitted_energy, lost_energy;
    // The sum of the history numbers, which detects a duplicated history.
    Counter history_checksum;
    Word histories, uncollided;
} EnergyBalance;

INLINE uint add_atomically(const Tallies *tallies, uint voxel, uint energy) {
    return energy > 0 ? atomic_add(&tallies->low[voxel], energy) : 0;
}

INLINE void propagate_carry(const Tallies *tallies, uint voxel, uint previous_sum, uint energy) {
    if (previous_sum + energy < previous_sum) {
        atomic_inc(&tallies->carries[voxel]);
    }
}

// `begin_deposit` starts the slow memory access, and `end_deposit` uses its result one flight
// later. An atomic stalls a CPU until it completes, so there only a prefetch can be issued early.
#if defined(PRIVATE_TALLIES) || LANES > 1

INLINE uint begin_deposit(const Tallies *tallies, uint voxel, uint energy) {
#ifdef __clang__
    // The standard `prefetch` is less effective on PoCL and Intel.
    __builtin_prefetch(&tallies->low[voxel]);
#endif
    return 0;
}

INLINE void end_deposit(const Tallies *tallies, uint voxel, uint energy, uint previous_low) {
#ifdef PRIVATE_TALLIES
    const uint previous_sum = tallies->low[voxel];
    tallies->low[voxel] = previous_sum + energy;
#else
    const uint previous_sum = add_atomically(tallies, voxel, energy);
#endif
    propagate_carry(tallies, voxel, previous_sum, energy);
}

#else

INLINE uint begin_deposit(const Tallies *tallies, uint voxel, uint energy) {
    return add_atomically(tallies, voxel, energy);
}

INLINE void end_deposit(const Tallies *tallies, uint voxel, uint energy, uint previous_low) {
    propagate_carry(tallies, voxel, previous_low, energy);
}

#endif

// Ends the previous deposit and begins this one, so the last must be followed by an empty one.
INLINE void deposit_energy(Tallies *tallies, Word voxel, Word energy) {
#define END(lane)                                                                                  \
    end_deposit(tallies, LANE(tallies->voxel, lane), LANE(tallies->energy, lane),                  \
                LANE(tallies->previous_low, lane))
#define BEGIN(lane) begin_deposit(tallies, LANE(tallies->voxel, lane), LANE(energy, lane))
    EACH_LANE(END);
    // Lanes without a deposit all access voxel 0, which stays in the cache.
    tallies->voxel = energy > 0 ? voxel : (Word)0;
    tallies->energy = energy;
    tallies->previous_low = (Word)(EACH_LANE(BEGIN));
}

INLINE ulong sum_lanes(Counter count) {
    ulong sum = 0;
#define ADD(lane) sum += LANE(count, lane)
    EACH_LANE(ADD);
    return sum;
}

// Adds to this work-item's own row of `balances`.
INLINE void store_balance(global ulong *balances, uint work_item,
                          COLD const EnergyBalance *balance) {
    global ulong *row = balances + work_item * 5;
    row[0] += sum_lanes(balance->emitted_energy);
    row[1] += sum_lanes(balance->lost_energy);
    row[2] += sum_lanes(balance->history_checksum);
    row[3] += sum_lanes(TO_COUNTER(balance->histories));
    row[4] += sum_lanes(TO_COUNTER(balance->uncollided));
}
