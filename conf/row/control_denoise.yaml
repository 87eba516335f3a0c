# @package _global_
eval:
  denoise: tv
