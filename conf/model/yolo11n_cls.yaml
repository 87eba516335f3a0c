name: yolo11n_cls
source: ultralytics
arch: yolo11n-cls
