defaults:
  - /protocol/paper_alpha@_global_
  - _self_
  - override /data@_global_.data: voc2007

name: yolov8n
task: detection
source: ultralytics
arch: yolov8n
