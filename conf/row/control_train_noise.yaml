# @package _global_
# One noise is trained on, so that the other five stay unseen.
train:
  noise: [gaussian]
