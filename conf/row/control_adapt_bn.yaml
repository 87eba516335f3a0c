# @package _global_
eval:
  adapt_bn: true
