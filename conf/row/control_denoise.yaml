# @package _global_
eval:
  denoise: median
