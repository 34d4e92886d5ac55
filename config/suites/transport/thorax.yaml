# An adult's chest in air, in a posteroanterior field of a 100 kVp tube. x is lateral, y is craniocaudal.

grid: { voxels: [256, 256, 256], voxel_cm: [0.15, 0.125, 0.1] }
materials:
  adipose: { density: 0.95, composition: { H: 11.4, C: 59.8, N: 0.7, O: 27.8, Na: 0.1, S: 0.1, Cl: 0.1 } }
fill: air
shapes:
  # Fat and muscle.
  - { shape: cylinder, material: adipose, axis: y, centre_cm: [0, 12.8], radius_cm: [17.5, 12] }
  - { shape: cylinder, material: soft-tissue, axis: y, centre_cm: [0, 12.8], radius_cm: [16.5, 11] }
  # Ten pairs of ribs: discs, which the next cylinder reduces to rings.
  - { shape: cylinder, material: bone, axis: y, centre_cm: [0, 12.8], radius_cm: [15, 9.8], y: [-14.125, -12.875] }
  - { shape: cylinder, material: bone, axis: y, centre_cm: [0, 12.8], radius_cm: [15, 9.8], y: [-11.125, -9.875] }
  - { shape: cylinder, material: bone, axis: y, centre_cm: [0, 12.8], radius_cm: [15, 9.8], y: [-8.125, -6.875] }
  - { shape: cylinder, material: bone, axis: y, centre_cm: [0, 12.8], radius_cm: [15, 9.8], y: [-5.125, -3.875] }
  - { shape: cylinder, material: bone, axis: y, centre_cm: [0, 12.8], radius_cm: [15, 9.8], y: [-2.125, -0.875] }
  - { shape: cylinder, material: bone, axis: y, centre_cm: [0, 12.8], radius_cm: [15, 9.8], y: [0.875, 2.125] }
  - { shape: cylinder, material: bone, axis: y, centre_cm: [0, 12.8], radius_cm: [15, 9.8], y: [3.875, 5.125] }
  - { shape: cylinder, material: bone, axis: y, centre_cm: [0, 12.8], radius_cm: [15, 9.8], y: [6.875, 8.125] }
  - { shape: cylinder, material: bone, axis: y, centre_cm: [0, 12.8], radius_cm: [15, 9.8], y: [9.875, 11.125] }
  - { shape: cylinder, material: bone, axis: y, centre_cm: [0, 12.8], radius_cm: [15, 9.8], y: [12.875, 14.125] }
  - { shape: cylinder, material: soft-tissue, axis: y, centre_cm: [0, 12.8], radius_cm: [14.3, 9.1] }
  # Lungs, heart, aorta and trachea.
  - { shape: sphere, material: lung, centre_cm: [-7.5, 1, 12.8], radius_cm: [6.2, 14, 7.4] }
  - { shape: sphere, material: lung, centre_cm: [7.5, 1, 12.8], radius_cm: [6.2, 14, 7.4] }
  - { shape: sphere, material: soft-tissue, centre_cm: [2, -3, 15.5], radius_cm: [5.5, 5, 4.5] }
  - { shape: cylinder, material: soft-tissue, axis: y, centre_cm: [2.5, 9.5], radius_cm: 1.3 }
  - { shape: cylinder, material: air, axis: y, centre_cm: [0, 12], radius_cm: 0.9, y: [4, 16] }
  # Spine, spinal canal and sternum.
  - { shape: cylinder, material: bone, axis: y, centre_cm: [0, 5.6], radius_cm: [1.9, 3] }
  - { shape: cylinder, material: soft-tissue, axis: y, centre_cm: [0, 4.4], radius_cm: 0.8 }
  - { shape: box, material: bone, x: [-1.5, 1.5], y: [-6, 11], z: [21.8, 22.9] }
surroundings: { material: air, margin_cm: 50 }
source:
  position_cm: [0, 0, -150]
  field_cm: [35, 30]
  field_distance_cm: 162.8
  spectrum: [[30, 16], [40, 22], [50, 20], [60, 21], [70, 11], [80, 6], [90, 3], [100, 1]]
