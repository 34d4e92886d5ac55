# Three layers of VGG-16 with equal work, from wide and shallow to narrow and deep.
layers:
  - { name: conv1_2, channels: 64, size: 224, filters: 64, kernel: 3, pad: 1 }
  - { name: conv3_2, channels: 256, size: 56, filters: 256, kernel: 3, pad: 1 }
  - { name: conv4_2, channels: 512, size: 28, filters: 512, kernel: 3, pad: 1 }
