defaults:
  - base
  - _self_

name: muon
lr: 0.008
weight_decay: 0.03
