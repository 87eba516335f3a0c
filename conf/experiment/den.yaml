# @package _global_
# The DEN paper's Tables 1 to 3, and a linear head on the same 128 features.
defaults:
  - override /data: retinopathy

rows:
  den: model=den
  mobilenet_v2: model=mobilenet_v2
  resnet50: model=resnet50
  densenet161: model=densenet161
  wide_resnet50: model=wide_resnet50
  resnet152: model=resnet152
  den_m2: model=den model.branches=2
  den_m4: model=den model.branches=4
  den_m8: model=den model.branches=8
  den_m10: model=den model.branches=10
  efficientnet_b0: model=efficientnet_b0
  efficientnet_b2: model=efficientnet_b2
  linear_head: model=den model.name=linear_head model.head=linear
