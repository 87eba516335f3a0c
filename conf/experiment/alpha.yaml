# @package _global_
# Choose α for any model and data. Scores the validation split, never the test split.
data:
  val_fraction: 0.1
eval:
  split: val
hydra:
  sweeper:
    params:
      conv: conv,ddc
      conv.alpha: -0.1,-0.03,-0.01,-0.001,0.001,0.01
