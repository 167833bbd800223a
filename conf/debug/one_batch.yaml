# @package _global_
# One training, one validation and one test batch.
defaults:
  - base

trainer:
  fast_dev_run: true
