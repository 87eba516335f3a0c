# @package _global_
# Score a pretrained classifier on the images in data.root, with and without the denoising stem.
defaults:
  - override /model: resnet18
  - override /data: folder

model:
  pretrained: true
train:
  epochs: 0
hydra:
  sweeper:
    params:
      conv: conv,denoising
      seed: "0"
