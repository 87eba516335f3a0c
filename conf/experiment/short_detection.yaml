# @package _global_
# A check that the detectors train on a small part of VOC2007: small images, flips alone, one seed.
data:
  image_size: 128
train:
  epochs: 50
  augment: { shift: 0.0, scale: 0.0, hsv: [0.0, 0.0, 0.0], mosaic: 0.0 }
hydra:
  sweeper:
    params:
      model: yolo11n,yolov8n,yolov5n
      conv: ddc,conv
      eval.split: train,test
      seed: "0"
