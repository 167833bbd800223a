# MTCNN's second stage. It needs init=, the run of identity/pnet_cpu.
defaults:
  - identity/pnet_cpu
  - _self_

model:
  stage: 2
  windows: 48

optim:
  lr: 0.002

trainer:
  max_steps: 1700
  val_check_interval: 1700
