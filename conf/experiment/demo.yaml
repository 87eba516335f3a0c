# @package _global_
# Classification, detection and DEN on scikit-learn's digits. Needs no network.
runs_dir: runs/demo
rows:
  demo_classify_ddc: model=yolo11n_cls data=digits conv=ddc
  demo_classify_conv: model=yolo11n_cls data=digits conv=conv
  demo_detect_ddc: model=yolov8n data=digit_scenes conv=ddc
  demo_detect_conv: model=yolov8n data=digit_scenes conv=conv
  # Two classes, as in the DEN paper.
  demo_den: >
    model=den data=digits data.name=digits_4_9 data.classes=[4,9]
    train.epochs=8 train.batch_size=32 train.lr=0.001
  demo_linear_head: >
    model=den model.name=linear_head model.head=linear
    data=digits data.name=digits_4_9 data.classes=[4,9]
    train.epochs=8 train.batch_size=32 train.lr=0.001
