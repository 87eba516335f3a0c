defaults:
  - override /data@_global_.data: voc2007

name: yolo11n
task: detection
source: ultralytics
arch: yolo11n
