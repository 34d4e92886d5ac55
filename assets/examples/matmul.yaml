source: matmul.cl
kernel: multiply
parameters:
  GROUP_X: [8, 16, 32]
  GROUP_Y: [4, 8, 16]
  ROWS: [1, 2, 4, 8]
  WIDTH: [4, 8, 16]
  STAGE: [0, 1]
  DEPTH: [16, 32]
defines: { SIZE: 512 }           # a large GPU needs 4096 for full occupancy
restrictions:
  - STAGE or DEPTH == 16         # without STAGE, DEPTH has no effect
  - not STAGE or 4 * DEPTH * (GROUP_X * WIDTH + GROUP_Y * ROWS) <= 30000
global: [SIZE / WIDTH, SIZE / ROWS]
local: [GROUP_X, GROUP_Y]
args:
  - { name: c, type: float, count: SIZE ** 2, output: true }
  - { name: a, type: float, count: SIZE ** 2, fill: random }
  - { name: b, type: float, count: SIZE ** 2, fill: random }
expect: { kernel: multiply_plain, global: [SIZE, SIZE] }
flops: 2 * SIZE ** 3
