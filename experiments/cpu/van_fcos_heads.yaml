# Rematch against Quad, about 20 minutes per run on one CPU core. Far shorter than the paper's.
defaults:
  - override /model: van_fcos
  - override /data: wider
  - override /augment: face_crops
  - override /optim: adamw

model:
  scheme: null

data:
  image_size: 192
  workers: 0

trainer:
  max_steps: 1200
  val_check_interval: 1200

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      head: fcos_rematch,fcos_quad
