# A small gate, sized for a few minutes on one CPU core.
defaults:
  - override /model: gate

backbone:
  name: resnet18.a1_in1k

data:
  mix: wider:1.5+fairface:1.5+cartoon_dexter:1.2+cat_dataset:0.6
  image_size: 64
  workers: 0

trainer:
  max_steps: 500
  val_check_interval: 500
  limit_val_batches: 3
  limit_test_batches: 4
