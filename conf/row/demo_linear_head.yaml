# @package _global_
defaults:
  - demo_den
  - _self_

model:
  name: linear_head
  head: linear
