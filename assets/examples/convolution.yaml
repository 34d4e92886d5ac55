source: convolution.cl
kernel: convolve
parameters:
  GROUP_X: [16, 32, 64]
  GROUP_Y: [1, 4, 8]
  TILE_X: [1, 2, 4]
  TILE_Y: [1, 2, 4]
  STAGE: [0, 1]
defines: { SIZE: 2048, TAPS: 7 }
global: [SIZE / TILE_X, SIZE / TILE_Y]
local: [GROUP_X, GROUP_Y]
args:
  - { name: out, type: float, count: SIZE ** 2, output: true }
  - { name: in, type: float, count: (SIZE + TAPS - 1) ** 2, fill: random }
  - { name: filter, type: float, count: TAPS ** 2, fill: random, memory: constant }
expect: { kernel: convolve_plain, global: [SIZE, SIZE] }
flops: 2 * TAPS ** 2 * SIZE ** 2
bytes: 8 * SIZE ** 2
