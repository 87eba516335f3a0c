# @package _global_
defaults:
  - override /model: vgg16

train:
  epochs: 1
  precision: bf16
