# @package _global_
defaults:
  - override /model: yolo11n_cls

train:
  epochs: 12
  precision: fp32
