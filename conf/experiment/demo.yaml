# @package _global_
# On scikit-learn's digits, so it needs no network. Three layers are compared over three seeds, and
# a detector and DEN train once each.
runs_dir: runs/demo
data:
  limit: 300
train:
  epochs: 3
  batch_size: 20
rows:
  demo_classify_conv: model=small_cnn data=digits conv=conv
  demo_classify_ddc: model=small_cnn data=digits conv=ddc
  demo_classify_denoising: model=small_cnn data=digits conv=denoising
  demo_detect_ddc: >
    model=yolov8n data=digit_scenes conv=ddc seed=0
    data.limit=320 train.epochs=4 train.batch_size=16
  # Two classes, as in the DEN paper.
  demo_den: >
    model=den data=digits data.name=digits_4_9 data.classes=[4,9] seed=0
    train.epochs=5 train.batch_size=32 train.lr=0.001
