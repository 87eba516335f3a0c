# @package _global_
# The layers and the usual remedies for noise, on the network of experiment=converged.
defaults:
  - converged

rows:
  control_none: conv=conv
  default_alpha: conv=ddc
  best_negative_alpha: conv=ddc conv.alpha=-0.001 # both by noisy accuracy on the validation split
  best_positive_alpha: conv=ddc conv.alpha=0.01
  shunting: conv=shunt
  control_median: conv=conv eval.denoise=median
  control_tv: conv=conv eval.denoise=tv
  control_nl_means: conv=conv eval.denoise=nl_means
  control_train_noise: conv=conv train.noise=[gaussian] # one noise, so that five stay unseen
hydra:
  sweeper:
    params:
      seed: 0,1,2,3,4
