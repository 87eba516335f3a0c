defaults:
  - override /data@_global_.data: voc2007

name: yolov8n
task: detection
source: ultralytics
arch: yolov8n
