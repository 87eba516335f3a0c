# @package _global_
defaults:
  - override /model: efficientnet_b0

train:
  epochs: 6
  precision: fp32
