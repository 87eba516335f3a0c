# @package _global_
# YOLOv8n's rows of Tables III and IV, at a size and length that a CPU trains in hours.
defaults:
  - override /model: yolov8n

data:
  image_size: 160
train:
  epochs: 60
eval:
  every: 10
hydra:
  sweeper:
    params:
      conv: conv,ddc
