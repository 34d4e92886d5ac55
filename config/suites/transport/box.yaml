# The geometry of TG-195 Case 2, with water in vacuum.

grid: { voxels: [78, 78, 40], voxel_cm: [0.5, 0.5, 0.5] }
fill: water
source: { position_cm: [0, 0, -155], field_cm: [39, 39], field_distance_cm: 180, energy_kev: 56.4 }

# MC-GPU 1.3 has other cross sections and models Doppler broadening, so it is not matched as closely
# as TG-195.
truths:
  - { name: MC-GPU, ev_per_history: 34431, percent: 0.5 }
