# PoCL and rusticl miscompile this kernel, and it hangs NVIDIA's GPUs.
source: guarded_barrier.cl
kernel: trips
global: [64]
local: [16]
args:
  - { name: out, type: int, count: 64, output: true }
