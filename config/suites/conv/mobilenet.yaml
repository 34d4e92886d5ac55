# Layers of MobileNetV2's 56x56 blocks. They are memory-bound.
layers:
  - { name: depthwise, channels: 144, size: 56, filters: 144, kernel: 3, pad: 1, groups: 144 }
  - { name: depthwise-down, channels: 144, size: 56, filters: 144, kernel: 3, stride: 2, pad: 1, groups: 144 }
  - { name: project, channels: 144, size: 56, filters: 24, kernel: 1 }
