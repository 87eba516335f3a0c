# @package _global_
train:
  noise: all
