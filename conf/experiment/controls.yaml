# @package _global_
# Each layer against Conv, alone and under each control.
defaults:
  - override /model: yolo11n_cls

train:
  epochs: 12
  precision: fp32
rows:
  control_none: ""
  control_adapt_bn: eval.adapt_bn=true
  control_denoise: eval.denoise=median
  control_train_noise: train.noise=[gaussian] # one noise, so that the other five stay unseen
hydra:
  sweeper:
    params:
      conv: conv,ddc,shunt
