# @package _global_
# Chosen on the validation split, for small_cnn on CIFAR-10.
data:
  val_fraction: 0.1
train:
  epochs: 18
  batch_size: 125
  optimizer: muon
  lr: 0.014
  momentum: 0.7
  weight_decay: 0.15
  schedule: linear
  label_smoothing: 0.2
  augment:
    shift: 0.0625
