# The private arrays of a large work-group overflow the stack of PoCL 3.1.
source: private_array.cl
kernel: shuffle_big
global: [4096]
local: [4096]
args:
  - { name: out, type: int, count: 4096, output: true }
  - { name: in, type: int, count: 4096, fill: random }
