# The slab phantom at the energies of radiotherapy, with bone or lung. Each document is one phantom.
---
name: slab-1.25mev-bone
grid: { voxels: [61, 61, 150], voxel_cm: [0.5, 0.5, 0.2] }
fill: water
boxes:
  - { material: bone, z: [5, 10] }
source: { position_cm: [0, 0, -100], field_cm: [10, 10], field_distance_cm: 100, energy_kev: 1250 }
---
name: slab-1.25mev-lung
grid: { voxels: [61, 61, 150], voxel_cm: [0.5, 0.5, 0.2] }
fill: water
boxes:
  - { material: lung, z: [5, 10] }
source: { position_cm: [0, 0, -100], field_cm: [10, 10], field_distance_cm: 100, energy_kev: 1250 }
---
name: slab-6mev-bone
grid: { voxels: [61, 61, 150], voxel_cm: [0.5, 0.5, 0.2] }
fill: water
boxes:
  - { material: bone, z: [5, 10] }
source: { position_cm: [0, 0, -100], field_cm: [10, 10], field_distance_cm: 100, energy_kev: 6000 }
---
name: slab-6mev-lung
grid: { voxels: [61, 61, 150], voxel_cm: [0.5, 0.5, 0.2] }
fill: water
boxes:
  - { material: lung, z: [5, 10] }
source: { position_cm: [0, 0, -100], field_cm: [10, 10], field_distance_cm: 100, energy_kev: 6000 }
