# Water with a layer of bone, in a 10 x 10 cm field of 100 keV photons.

grid: { voxels: [61, 61, 150], voxel_cm: [0.5, 0.5, 0.2] }
fill: water
boxes:
  - { material: bone, z: [5, 10] }
source: { position_cm: [0, 0, -100], field_cm: [10, 10], field_distance_cm: 100, energy_kev: 100 }

# MC-GPU 1.3 has other cross sections and models Doppler broadening, so it is not matched as closely
# as TG-195.
truths:
  - { name: MC-GPU, ev_per_history: 71280, percent: 0.5 }
