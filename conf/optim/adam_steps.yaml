# VAN-FCOS: 3 of 300 epochs warm up, and the learning rate drops at epochs 120 and 240.
defaults:
  - base
  - _self_

name: adam
schedule: steps
warmup: 0.01
milestones: [0.4, 0.8]
