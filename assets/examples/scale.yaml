source: scale.cl
kernel: scale
constants: { count: 4194304 }
parameters:
  GROUP: [64, 32, 128, 256]      # not used in the source, so changing it needs no rebuild
  WIDTH: [1, 2, 4]
global: ["round_up(ceil_div(count, WIDTH), GROUP)"]
local: [GROUP]
args:
  - { name: y, type: float, count: count, fill: random, output: true }
  - { name: x, type: float, count: count, fill: random }
  - { name: a, type: float, value: 2.0 }
  - { name: n, type: int, value: count }
expect: { kernel: scale_plain, global: [count] }
flops: 2 * count
bytes: 12 * count
