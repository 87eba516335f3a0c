# @package _global_
# The DEN paper's Tables 1 to 3, and a linear head on the same 128 features.
defaults:
  - override /data: retinopathy

conv:
  alpha: -0.001 # with conv=ddc, every row gets the same α
hydra:
  sweeper:
    params:
      row: den,mobilenet_v2,resnet50,densenet161,wide_resnet50,resnet152,den_m2,den_m4,den_m8,den_m10,efficientnet_b0,efficientnet_b2,linear_head
