# @package _global_
defaults:
  - override /model: yolo11n_cls

train:
  epochs: 4
  precision: fp32
