defaults:
  - base
  - _self_

name: sgd
lr: 0.01
weight_decay: 0.0005
warmup: 0.015
