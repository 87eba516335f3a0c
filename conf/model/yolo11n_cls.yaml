defaults:
  - /protocol/paper_alpha@_global_
  - _self_

name: yolo11n_cls
source: ultralytics
arch: yolo11n-cls
