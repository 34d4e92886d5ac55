# Caffe's AlexNet: 1,331,569,728 FLOP an image.
layers:
  - { name: conv1, channels: 3, size: 227, filters: 96, kernel: 11, stride: 4 }
  - { name: conv2, channels: 96, size: 27, filters: 256, kernel: 5, pad: 2, groups: 2 }
  - { name: conv3, channels: 256, size: 13, filters: 384, kernel: 3, pad: 1 }
  - { name: conv4, channels: 384, size: 13, filters: 384, kernel: 3, pad: 1, groups: 2 }
  - { name: conv5, channels: 384, size: 13, filters: 256, kernel: 3, pad: 1, groups: 2 }
