# @package _global_
defaults:
  - /protocol/converged@_global_
  - override /model: small_cnn
  - override /data: cifar10
