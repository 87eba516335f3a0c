# @package _global_
data:
  name: digits
  format: digits
  image_size: 32
  mean: [0.3, 0.3, 0.3]
  std: [0.3, 0.3, 0.3]
  share_sample: true
train:
  epochs: 5
  batch_size: 64
  lr: 0.003
  warmup: 0.1
  augment: { flip: 0.0, shift: 0.0 }
