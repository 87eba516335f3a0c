# @package _global_
# The DEN paper's protocol. It names no schedule, decay or augmentation, so there is none.
data:
  name: retinopathy
  format: retinopathy
  root: data/retinopathy
  image_size: 512
  copies: named
  test_fraction: 0.3
train:
  epochs: 100
  batch_size: 32
  optimizer: adam
  lr: 0.001
  schedule: constant
  augment: { flip: 0.0, shift: 0.0 }
