# @package _global_
defaults:
  - override /model: efficientnet_b0

train:
  epochs: 2
  precision: fp32
