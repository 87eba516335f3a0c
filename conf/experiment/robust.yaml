# @package _global_
# The most robust recipe found on validation data. It adapts to the unlabelled images that it scores.
defaults:
  - override /conv: denoising

conv:
  after_training: true
train:
  noise: [gaussian]
eval:
  adapt_bn: true
