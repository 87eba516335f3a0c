# @package _global_
defaults:
  - /protocol/detection@_global_
  - _self_

data:
  name: coco
  format: coco
train:
  epochs: 100
