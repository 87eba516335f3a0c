# @package _global_
# experiment=ddc_classification, cut to what two CPU cores train in about two hours.
hydra:
  sweeper:
    params:
      row: short_yolo11n_cls,short_vgg16,short_efficientnet_b0
      conv: ddc,conv
