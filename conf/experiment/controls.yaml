# @package _global_
# Each layer against Conv, alone and under each control.
defaults:
  - override /model: yolo11n_cls

train:
  epochs: 12
  precision: fp32
hydra:
  sweeper:
    params:
      conv: conv,ddc,shunt
      row: control_none,control_adapt_bn,control_denoise,control_train_noise
