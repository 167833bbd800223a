# Time to accuracy: boxes and landmarks on WIDER FACE from scratch, in under six minutes on one core.
defaults:
  - override /model: anyface_swift
  - override /data: wider

optim:
  lr: 0.016

augment:
  cutter: {per_scene: [1, 2]}

data:
  workers: 0

trainer:
  max_steps: 1250
  val_check_interval: 1250
