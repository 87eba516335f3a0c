defaults:
  - override /data@_global_.data: voc2007

name: yolov5n
task: detection
source: ultralytics
arch: yolov5n
