# @package _global_
# The most robust recipe found on validation data. It adapts to the unlabelled images that it scores.
defaults:
  - override /conv: shunt

eval:
  adapt_bn: true
