# @package _global_
# The DDC paper gives the optimiser, learning rate, batch and epochs.
data:
  name: cifar10
  format: cifar10
  image_size: 32
  mean: [0.4914, 0.4822, 0.4465]
  std: [0.2470, 0.2435, 0.2616]
  share_sample: true
  conv_defaults:
    alpha: -0.01 # chosen on validation data under this protocol
train:
  epochs: 200
  batch_size: 64
  optimizer: sgd
  lr: 0.001
  weight_decay: 0.0005
