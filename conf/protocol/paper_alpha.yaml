# @package _global_
# For the DDC paper's six networks, chosen on validation data. docs/results.md has the study.
# Weights trained elsewhere give larger activations, so they keep the general default.
conv:
  alpha: ${if:${model.pretrained},-0.001,${if:${model.weights},-0.001,-0.01}}
