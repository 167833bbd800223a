# The baseline of the sweeps in this directory: boxes on WIDER FACE, two minutes on one CPU core.
# Select by the dev metric in log.csv. Only one batch of val is evaluated.
defaults:
  - override /model: anyface_swift
  - override /data: wider

model:
  scheme: null

data:
  workers: 0

trainer:
  max_steps: 700
  val_check_interval: 700
  limit_test_batches: 1
