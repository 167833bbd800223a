# MTCNN's third stage. It needs init=, the run of identity/rnet_cpu.
defaults:
  - identity/pnet_cpu
  - _self_

model:
  stage: 3
  windows: 20

optim:
  lr: 0.001

trainer:
  max_steps: 1500
  val_check_interval: 1500
