# @package _global_
defaults:
  - /protocol/detection@_global_
  - _self_

data:
  name: digit_scenes
  format: digit_scenes
  image_size: 64
  share_sample: true
train:
  epochs: 4
  lr: 0.004
  warmup: 0.05
  augment: { flip: 0.0, shift: 0.0, scale: 0.0, hsv: [0.0, 0.0, 0.0], mosaic: 0.0 }
