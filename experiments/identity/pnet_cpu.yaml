# MTCNN's first stage on WIDER FACE, sized for a few minutes on one CPU core.
defaults:
  - override /model: mtcnn
  - override /data: wider

model:
  windows: 192

data:
  batch_size: 4
  workers: 0

optim:
  lr: 0.008

trainer:
  max_steps: 3600
  val_check_interval: 1800
  # Score the finished cascade with `anyface evaluate`.
  limit_val_batches: 12
  limit_test_batches: 4
