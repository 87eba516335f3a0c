# @package _global_
# experiment=ddc_classification, cut to what two CPU cores train in about two hours.
rows:
  short_yolo11n_cls: model=yolo11n_cls train.epochs=12 train.precision=fp32
  short_vgg16: model=vgg16 train.epochs=1 train.precision=bf16
  short_efficientnet_b0: model=efficientnet_b0 train.epochs=6 train.precision=fp32
hydra:
  sweeper:
    params:
      conv: ddc,conv
