# One layer of each kind in ResNet-50.
layers:
  - { name: stem, channels: 3, size: 224, filters: 64, kernel: 7, stride: 2, pad: 3 }
  - { name: res2-3x3, channels: 64, size: 56, filters: 64, kernel: 3, pad: 1 }
  - { name: res2-expand, channels: 64, size: 56, filters: 256, kernel: 1 }
  - { name: res3-down, channels: 128, size: 56, filters: 128, kernel: 3, stride: 2, pad: 1 }
  - { name: res4-3x3, channels: 256, size: 14, filters: 256, kernel: 3, pad: 1 }
  - { name: res4-reduce, channels: 1024, size: 14, filters: 256, kernel: 1 }
  - { name: res5-3x3, channels: 512, size: 7, filters: 512, kernel: 3, pad: 1 }
