# @package _global_
# Chosen on the validation split, for small_cnn on CIFAR-10.
data:
  val_fraction: 0.1
train:
  epochs: 20
  batch_size: 250
  optimizer: muon
  lr: 0.02
  momentum: 0.7
  weight_decay: 0.15
  schedule: linear
  label_smoothing: 0.2
  augment:
    shift: 0.0625
