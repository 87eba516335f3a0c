# @package _global_
# For the DDC paper's six networks, chosen on validation data. docs/results.md has the study.
conv:
  alpha: -0.01
