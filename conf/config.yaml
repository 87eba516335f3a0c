# Every key and its default. docs/config.md explains them.
# Precedence: command line, row, experiment, data, model, this file.
defaults:
  - _self_
  - data: cifar10 # before model, so that a model can name its default data
  - model: vgg16
  - conv: null
  - noise: all
  - experiment: null
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

seed: 0
runs_dir: runs
run: null
device: auto
layout: auto
workers: null
row: null
rows: {}

model:
  name: null
  task: classification
  source: timm
  arch: null
  pretrained: false
  weights: null
  head: native
  features: 128
  branches: 6
  target: null
  args: {}

# Each layer has its own keys. A null is filled from the run that model.weights belongs to, from
# data.conv_defaults, or else from the layer's defaults. With no choice at all, the layer is conv.
conv:
  name: null
  kind: null

data:
  name: null
  format: null
  root: null
  image_size: 224
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
  split: official
  split_seed: 0
  test_fraction: 0.2
  val_fraction: 0.0
  limit: null
  classes: null
  id_column: null
  label_column: null
  group_column: null
  split_column: null
  copies: similar
  share_sample: false
  conv_defaults: {}

train:
  epochs: 50
  batch_size: 32
  optimizer: adam
  lr: 0.001
  momentum: 0.9
  weight_decay: 0.0
  schedule: cosine
  final_lr: 0.0
  warmup: 0.0
  clip: null
  accumulate: 1
  precision: auto
  augment:
    flip: 0.5
    shift: 0.125
    scale: 0.0
    hsv: [0.0, 0.0, 0.0]
    mosaic: 0.0
    mosaic_until: 1.0
  noise: []
  noise_share: 0.5
  label_smoothing: 0.0
  keep: last
  freeze: []
  class_weights: null
  checkpointing: auto
  compile: false
  cuda_graph: auto

noise:
  kind: paper
  clean: true
  names: null
  seed: 0

eval:
  split: test
  batch_size: null
  every: null
  positive: null
  probabilities: false
  adapt_bn: false
  denoise: null
  confidence: 0.001
  nms_iou: 0.7
  max_detections: null
  draw: 0

wandb:
  mode: ${oc.env:WANDB_MODE,offline}
  project: ${oc.env:WANDB_PROJECT,dendritic}
  entity: ${oc.env:WANDB_ENTITY,null}
  name: ${oc.env:WANDB_NAME,null}

hydra:
  output_subdir: null
  job:
    chdir: false
  run:
    dir: ${runs_dir}/.launcher
  sweep:
    dir: ${runs_dir}/.launcher
    subdir: .
