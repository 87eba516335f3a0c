# @package _global_
defaults:
  - /protocol/detection@_global_
  - _self_

data:
  name: voc2007
  format: voc2007
  split: random
  copies: identical
  val_fraction: 0.2
  share_sample: true
  conv_defaults:
    alpha: -0.01 # chosen on validation data under this protocol
