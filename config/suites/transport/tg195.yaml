# AAPM TG-195 Case 2 at 56.4 keV and normal incidence: a radiograph of a block of soft tissue, in
# air.

grid: { voxels: [78, 78, 40], voxel_cm: [0.5, 0.5, 0.5] }
fill: soft-tissue
surroundings: { material: air, margin_cm: 50 }
source: { position_cm: [0, 0, -155], field_cm: [39, 39], field_distance_cm: 180, energy_kev: 56.4 }

# The means of EGSnrc, Geant4, MCNP and PENELOPE, for the block and for nine 3 cm cubes.
truths:
  - { name: TG-195, ev_per_history: 33171.4, percent: 0.3 }
  - { name: cube at x = -15, x: [-16.5, -13.5], y: [-1.5, 1.5], z: [8.5, 11.5], ev_per_history: 27.01, percent: 2 }
  - { name: cube at x = 15, x: [13.5, 16.5], y: [-1.5, 1.5], z: [8.5, 11.5], ev_per_history: 27.01, percent: 2 }
  - { name: cube at y = -15, x: [-1.5, 1.5], y: [-16.5, -13.5], z: [8.5, 11.5], ev_per_history: 27.01, percent: 2 }
  - { name: cube at y = 15, x: [-1.5, 1.5], y: [13.5, 16.5], z: [8.5, 11.5], ev_per_history: 27.01, percent: 2 }
  - { name: cube 4 cm deep, x: [-1.5, 1.5], y: [-1.5, 1.5], z: [2.5, 5.5], ev_per_history: 72.86, percent: 2 }
  - { name: cube 7 cm deep, x: [-1.5, 1.5], y: [-1.5, 1.5], z: [5.5, 8.5], ev_per_history: 53.35, percent: 2 }
  - { name: central cube, x: [-1.5, 1.5], y: [-1.5, 1.5], z: [8.5, 11.5], ev_per_history: 36.67, percent: 2 }
  - { name: cube 13 cm deep, x: [-1.5, 1.5], y: [-1.5, 1.5], z: [11.5, 14.5], ev_per_history: 23.83, percent: 2 }
  - { name: cube 16 cm deep, x: [-1.5, 1.5], y: [-1.5, 1.5], z: [14.5, 17.5], ev_per_history: 14.60, percent: 2 }
